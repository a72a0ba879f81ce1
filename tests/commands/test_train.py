import json
import shutil
import zipfile
from functools import partial

import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score

import amsf_ray
from amsf_ray.core.output_files import OUTPUT_FILES
from amsf_ray.core.ownership import FILE_RECORD_NAME
from amsf_ray.core.storage import StoragePath
from amsf_ray.pipelines.output_directory import open_output_directory
from tests.processes import RecordingProgress, run_command
from tests.studies import read_rows, write_table, write_tiny_study
from tests.training.factories import create_tiny_weights

train_locally = partial(amsf_ray.train, executor=amsf_ray.LocalExecutor())


def read_fitted_outputs(run_directory):
    rows = read_rows(run_directory / "predictions.csv")
    weights = (run_directory / "model/weights.safetensors").read_bytes()
    return [(row["patient"], row["probability"], row["predicted"]) for row in rows], weights


def test_train_writes_patient_level_results(study_directory):
    rows = read_rows(study_directory / "run/predictions.csv")
    metrics = json.loads((study_directory / "run/metrics.json").read_text())
    assert list(rows[0]) == ["patient", "cohort", "label", "probability", "predicted", "warnings"]
    assert len(rows) == len(read_rows(study_directory / "run/cohorts.csv")) == 40
    for row in rows:
        assert (row["predicted"] == "sick") == (float(row["probability"]) >= metrics["threshold"])
    held_out = [row for row in rows if row["cohort"] == "internal"]
    labels = [row["label"] == "sick" for row in held_out]
    auc = roc_auc_score(labels, [float(row["probability"]) for row in held_out])
    internal = metrics["cohorts"]["internal"]
    assert internal["patient"]["auc"] == pytest.approx(auc)
    assert auc > 0.9
    assert (internal["patient"]["n"], internal["slice"]["n"]) == (16, 31)
    assert metrics["cohorts"]["train"]["optimistic"]


def test_train_is_independent_of_held_out_labels_and_pixels(study_directory, tmp_path):
    """Also of the study's location and its row order."""
    study = write_tiny_study(tmp_path)
    held_out = {r["patient"] for r in read_rows(tmp_path / "target.csv") if r["cohort"] != "train"}
    for name in ("target", "phase"):
        rows = read_rows(tmp_path / f"{name}.csv")
        for row in (row for row in rows if row["patient"] in held_out):
            row["label"] = {"sick": "well", "well": "sick"}[row["label"]]
        write_table(tmp_path / f"{name}.csv", rows[::-1])
    Image.linear_gradient("L").save(tmp_path / "phase/39-0.png")
    train_locally(study, tmp_path / "run")
    assert read_fitted_outputs(tmp_path / "run") == read_fitted_outputs(study_directory / "run")


def test_train_writes_no_id_or_path_into_shareable_files_and_no_pickle(study_directory):
    run_directory = study_directory / "run"
    for file in [*(run_directory / "model").iterdir(), run_directory / "report.html"]:
        assert not any(text in file.read_bytes() for text in (b"case-0", b"Planted"))
    for file in (path for path in run_directory.rglob("*") if path.is_file()):
        assert file.suffix not in (".pkl", ".pt")
        assert not zipfile.is_zipfile(file)
        assert file.read_bytes()[:2] not in (b"\x80\x04", b"\x80\x05") or "safetensors" in file.name


def test_train_reports_a_moved_run_as_finished(study_directory, tmp_path):
    directory, progress = shutil.copytree(study_directory, tmp_path / "moved"), RecordingProgress()
    modified_time = (directory / "run/predictions.csv").stat().st_mtime_ns
    train_locally(directory / "study.yaml", directory / "run", progress=progress)
    assert progress.lines == ["This run is finished."]
    assert (directory / "run/predictions.csv").stat().st_mtime_ns == modified_time


def test_train_refuses_another_study_and_names_the_difference(study_directory, tmp_path):
    run_directory = study_directory / "run"
    with pytest.raises(amsf_ray.InputError, match=r"elm.beta was 0.01 and is now 0.02"):
        train_locally(study_directory / "study.yaml", run_directory, overrides={"elm.beta": 0.02})
    study = write_tiny_study(tmp_path)
    write_table(tmp_path / "tiles.csv", read_rows(tmp_path / "tiles.csv")[1:])
    with pytest.raises(
        amsf_ray.InputError, match=r"another study: the data of tiles has changed\."
    ):
        train_locally(study, run_directory)


def test_train_refuses_a_locked_output_directory(study_directory, tmp_path):
    with open_output_directory(StoragePath.parse(tmp_path), "train", ()):
        status, output = run_command("train", study_directory / "study.yaml", "--out", tmp_path)
    assert (status, "Another amsf command" in output) == (2, True)


def test_train_refuses_to_overwrite_its_study_file(tmp_path):
    with pytest.raises(amsf_ray.InputError, match=r"already contains study.yaml"):
        train_locally(write_tiny_study(tmp_path, patients=10), tmp_path)


def test_train_reuses_the_network_after_beta_is_corrected(tmp_path):
    study, run_directory = write_tiny_study(tmp_path, sources=()), tmp_path / "run"
    with pytest.raises(amsf_ray.InputError, match="no weight"):
        train_locally(study, run_directory, overrides={"elm.beta": 50})
    assert not (run_directory / "model").exists()
    (weights_file,) = run_directory.glob("stages/network-*/network.safetensors")
    modified_time = weights_file.stat().st_mtime_ns
    run = train_locally(study, run_directory)
    assert run.metrics["cohorts"]["internal"]["patient"]["auc"] > 0.9
    assert weights_file.stat().st_mtime_ns == modified_time


def test_train_screens_sources_and_accepts_one_too_small_for_the_folds(tmp_path):
    study = write_tiny_study(tmp_path, sources=("tiles", "noise", "phase"))
    (tmp_path / "weights").write_bytes(create_tiny_weights())
    rows = read_rows(tmp_path / "noise.csv")
    shuffled_rows = [row | {"label": rows[index // 2]["label"]} for index, row in enumerate(rows)]
    write_table(tmp_path / "noise.csv", shuffled_rows)
    write_table(tmp_path / "phase.csv", read_rows(tmp_path / "phase.csv")[:2])
    overrides = {"network.weights": str(tmp_path / "weights"), "training.frozen_stages": 1}
    progress = RecordingProgress()
    run = train_locally(study, tmp_path / "run", overrides=overrides, progress=progress)
    assert run.metrics["cohorts"]["internal"]["patient"]["auc"] > 0.9
    for text in ("".join(progress.lines), (tmp_path / "run/report.html").read_text()):
        assert "noise was left out" in text and "tiles was left out" not in text


def test_train_writes_the_files_that_output_files_lists(study_directory):
    recorded = json.loads((study_directory / "run" / FILE_RECORD_NAME).read_text())["sha256"]
    unlisted = recorded.keys() - OUTPUT_FILES["train"]
    assert unlisted == {f"figures/density-2-{moment}.svg" for moment in ("before", "after")}
