import json
import shutil
import stat
from pathlib import Path

import pytest
import yaml

from amsf_ray.commands.prepare import prepare
from amsf_ray.core.errors import InputError
from amsf_ray.core.progress import SILENT, Progress
from amsf_ray.core.storage import StoragePath
from amsf_ray.data.dataset import prepare_study
from amsf_ray.data.prepared_domain import ParquetIndex
from amsf_ray.pipelines.executor import LocalExecutor
from amsf_ray.study.loader import load_study
from tests.data.studies import TaskRecorder, read_training_samples


def export_prepared_study(builder, *overrides, output_directory=None, progress=SILENT):
    """Run `prepare` without Ray, and return the prepared study file."""
    file = prepare(
        builder.write_study(),
        output_directory or builder.directory.parent / "out",
        overrides=overrides,
        cache=builder.cache,
        executor=LocalExecutor(),
        progress=progress,
    )
    return Path(file.path)


def load_prepared_study(file, overrides=()):
    recorder, cache = TaskRecorder(), StoragePath.parse(file.parent.parent / "second cache")
    return prepare_study(
        load_study(file, overrides), cache=cache, map_function=recorder.map_tasks
    ), recorder


def get_prepared_path(file, name="tiles"):
    return yaml.safe_load(file.read_text())["sources"][name]["prepared"]


def test_prepare_output_is_equivalent_without_the_originals_or_the_cache(builder, tmp_path):
    builder.settings["target"] = {"clinical": ["age"]}
    builder.add_patient("t4", builder.write_series("ct"), age="61")
    builder.add_patient("t6", builder.write_picture("t6"), exclude="motion")
    builder.add_row("tiles", builder.write_picture("arterial"), 1, patient="h1")
    builder.add_row("tiles", builder.write_picture("withdrawn"), 1, patient="t6")
    builder.add_row("tiles", builder.write_picture("copy", seed_name="h0a"), 0)
    (builder.directory / "custom.safetensors").write_bytes(b"weights")
    raw_dataset = builder.prepare()
    expected = read_training_samples(raw_dataset)
    study_file = export_prepared_study(
        builder, f"network.weights={builder.directory}/custom.safetensors"
    )
    modes = [stat.S_IMODE(path.stat().st_mode) for path in study_file.parent.iterdir()]
    assert not any(mode & 0o077 for mode in modes)
    moved = study_file.parent.rename(tmp_path / "moved")
    shutil.rmtree(builder.directory)
    builder.cache.remove()

    prepared, recorder = load_prepared_study(moved / "study.yaml")
    assert recorder.map_call_count == 0
    assert (prepared.fingerprints, prepared.flow) == (raw_dataset.fingerprints, raw_dataset.flow)
    assert (prepared.patients, read_training_samples(prepared)) == (raw_dataset.patients, expected)
    assert Path(prepared.study.network.weights).read_bytes() == b"weights"
    for file in filter(Path.is_file, moved.rglob("*")):
        assert tmp_path.name.encode() not in file.read_bytes() and b".png" not in file.read_bytes()


def test_prepare_study_removes_new_held_out_patients_from_a_prepared_source(builder):
    builder.add_row("tiles", builder.write_picture("arterial"), 1, patient="h3")
    builder.add_row("tiles", builder.write_picture("seven"), 1, patient="7")
    file = export_prepared_study(builder)
    builder.settings["tiles"] = {
        "manifest": None,
        "prepared": str(file.parent / get_prepared_path(file)),
    }
    builder.add_patient("h3", builder.write_picture("h3"))
    builder.add_patient("h4", builder.write_picture("h4", seed_name="tile4"))
    assert builder.prepare().flow["sources"]["tiles"]["held_out_rows"] == 2
    builder.add_patient("007", builder.write_picture("padded"))
    with pytest.raises(InputError, match="`7` may be"):
        builder.prepare()


def test_parquet_index_find_groups_equals_a_scan_across_row_groups(builder):
    for number in range(600):
        builder.add_row(
            "tiles", builder.write_picture(f"more{number}"), number % 2, patient=f"p{number}"
        )
    file = export_prepared_study(builder)
    domain = ParquetIndex(StoragePath.parse(file.parent / get_prepared_path(file)))
    groups = list(domain)
    keys = {key for group in groups[::41] for key in group.identity_keys} | {"id:absent"}
    assert domain.find_groups(keys) == {
        n: group for n, group in enumerate(groups) if group.identity_keys & keys
    }


@pytest.mark.parametrize(
    "overrides",
    [
        {"target.ct.margin_mm": 3},
        {"sources.tiles.slides.max_tiles": 9},
        {"target.positive": "no", "target.negative": "yes"},
        {"target.clinical": ["age"]},
    ],
)
def test_prepare_study_refuses_to_change_a_fixed_setting(builder, overrides):
    with pytest.raises(InputError, match="prepare"):
        load_prepared_study(export_prepared_study(builder), overrides)


def test_prepare_study_accepts_changed_training_settings_and_sources(builder):
    prepared, _ = load_prepared_study(
        export_prepared_study(builder), {"training.steps": 7, "sources.tiles": None}
    )
    assert list(prepared.fingerprints) == ["target"]


def increment_format(directory):
    file = directory / "domain.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format": 2}))


def edit_description(directory):
    file = directory / "domain.json"
    file.write_text(file.read_text().replace('"rows": 24', '"rows": 25'))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (increment_format, "format 2"),
        (edit_description, "changed after"),
        (shutil.rmtree, "prepared"),
        (lambda directory: (directory / "domain.json").write_text("[1"), "damaged"),
        (lambda directory: (directory / "samples-00000.parquet").unlink(), "missing"),
        (lambda directory: (directory / "marks.parquet").write_bytes(b"PAR1"), "4 bytes of"),
    ],
)
def test_prepare_repairs_a_damaged_domain_that_loading_refuses(builder, damage, cause):
    file = export_prepared_study(builder)
    damage(file.parent / get_prepared_path(file))
    with pytest.raises(InputError, match=cause):
        load_prepared_study(file)
    load_prepared_study(export_prepared_study(builder))


def test_prepare_keeps_the_study_usable_when_an_update_is_interrupted(builder):
    class InterruptingProgress(Progress):
        def advance(self, task, done, total, detail=""):
            if task == "Copying tiles":
                raise KeyboardInterrupt

    file = export_prepared_study(builder)
    before, outdated_directory = load_prepared_study(file)[0], file.parent / get_prepared_path(file)
    (user_file := outdated_directory.parent / "notes.txt").write_text("mine")
    builder.add_row("tiles", builder.write_picture("new"), 1)
    with pytest.raises(KeyboardInterrupt):
        export_prepared_study(builder, progress=InterruptingProgress())
    assert load_prepared_study(file)[0] == before
    assert (
        load_prepared_study(export_prepared_study(builder))[0].flow["sources"]["tiles"]["rows"]
        == 25
    )
    assert user_file.exists() and not outdated_directory.exists()


def test_prepare_preserves_the_fingerprints_of_a_prepared_study(builder, tmp_path):
    file = export_prepared_study(builder)
    before = load_prepared_study(file)[0].fingerprints
    for output_directory in (file.parent, tmp_path / "again"):
        study_file = prepare(file, output_directory, cache=builder.cache)
        assert load_prepared_study(Path(study_file.path))[0].fingerprints == before


def test_prepare_never_overwrites_a_users_study_file(builder):
    with pytest.raises(InputError, match="did not write"):
        export_prepared_study(builder, output_directory=builder.directory)
    file = export_prepared_study(builder)
    file.write_text(text := file.read_text() + "# my note\n")
    with pytest.raises(InputError, match="edited"):
        export_prepared_study(builder)
    assert file.read_text() == text


def test_prepare_gives_equal_samples_with_ray_and_without(builder, cluster, tmp_path):
    builder.add_patient("t4", builder.write_series("ct"))
    study_file = prepare(builder.write_study(), tmp_path / "out", cache=tmp_path / "ray cache")
    assert read_training_samples(
        load_prepared_study(Path(study_file.path))[0]
    ) == read_training_samples(builder.prepare())


def test_prepare_keeps_a_users_file_in_an_outdated_domain(builder):
    file = export_prepared_study(builder)
    (user_file := file.parent / get_prepared_path(file) / "notes.txt").write_text("mine")
    builder.add_row("tiles", builder.write_picture("new"), 1)
    export_prepared_study(builder)
    assert list(user_file.parent.iterdir()) == [user_file]
