import pytest

from amsf_ray.core.stages import MARKER_FILE, Stage
from amsf_ray.core.storage import StoragePath, compute_fingerprint


def test_stage_runs_once_per_distinct_input_and_ignores_unmarked_files(tmp_path):
    root, calls = StoragePath.parse(tmp_path), []
    interrupted_stage = Stage.from_inputs(root, "a", {"x": 1, "y": 2})
    (interrupted_stage.directory / "partial-result").write_bytes(b"")
    for inputs in ({"x": 1, "y": 2}, {"y": 2, "x": 1}, {"x": 1, "y": 3}):
        Stage.from_inputs(root, "a", inputs).run(calls.append)
    assert len(calls) == len(set(calls)) == 2


@pytest.mark.parametrize("name", ["network", "calibration", "classifier", "fold", "variant"])
def test_stage_does_not_reuse_a_result_of_an_earlier_algorithm(tmp_path, name):
    unversioned = f"{name}-{compute_fingerprint([name, [1]])[:16]}"  # as 0.1.0 named it
    (StoragePath.parse(tmp_path / unversioned) / MARKER_FILE).write_json({})
    assert not Stage.from_inputs(StoragePath.parse(tmp_path), name, [1]).is_complete
