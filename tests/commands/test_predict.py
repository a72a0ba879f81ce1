import json
import shutil
import sys

import pytest

import amsf_ray
from tests.processes import run_command
from tests.studies import read_probabilities, read_rows, write_table


@pytest.fixture
def model_directory(study_directory, tmp_path):
    return shutil.copytree(study_directory / "run/model", tmp_path / "elsewhere")


def write_manifest(study_directory, file, row_filter=lambda row: True, **changes):
    rows = [row for row in read_rows(study_directory / "target.csv") if row_filter(row)]
    rows = [row | {"image": study_directory / row["image"]} for row in rows]
    return write_table(file, [row | {k: f(row) for k, f in changes.items()} for row in rows])


def is_held_out(row):
    return row["cohort"] == "internal"


def test_predict_reproduces_the_run_without_labels_or_ray(
    study_directory, model_directory, tmp_path
):
    manifest = write_manifest(study_directory, tmp_path / "new.csv", label=lambda row: "")
    without_ray = "import sys; sys.modules['ray'] = None; import amsf_ray.__main__"
    status, output = run_command(
        "predict",
        model_directory,
        manifest,
        "--out",
        tmp_path / "p.csv",
        command=[sys.executable, "-c", without_ray],
    )
    assert status == 0, output
    expected = read_probabilities(study_directory / "run/predictions.csv")
    assert read_probabilities(tmp_path / "p.csv") == pytest.approx(expected, abs=1e-5)


def test_predict_lists_every_invalid_row_and_writes_nothing(
    study_directory, model_directory, tmp_path
):
    (tmp_path / "cut.png").write_bytes((study_directory / "target/0-0.png").read_bytes()[:60])
    images = [study_directory / "target/0-0.png", "cut.png", "absent.png"]
    manifest = write_table(
        tmp_path / "m.csv", [{"patient": i, "image": f} for i, f in enumerate(images)]
    )
    with pytest.raises(amsf_ray.InputError) as error:
        amsf_ray.predict(model_directory, manifest, tmp_path / "p.csv")
    assert sorted(problem.row for problem in error.value.problems) == [3, 4]
    assert not (tmp_path / "p.csv").exists()
    with pytest.raises(amsf_ray.InputError, match="no record of writing"):
        amsf_ray.predict(model_directory, manifest, manifest)


@pytest.mark.parametrize(
    ("name", "corrupt", "message"),
    [
        ("weights.safetensors", lambda data: data[:-1], "damaged"),
        ("model.json", lambda data: data[:50], "damaged"),
        ("model.json", lambda data: data.replace(b"sick", b"hale"), "edited"),
        ("model.json", lambda data: data.replace(b'version": ', b'version": 9'), "Upgrade"),
    ],
)
def test_predict_refuses_a_damaged_or_newer_model(
    study_directory, model_directory, tmp_path, name, corrupt, message
):
    (model_directory / name).write_bytes(corrupt((model_directory / name).read_bytes()))
    with pytest.raises(amsf_ray.InputError, match=message):
        amsf_ray.predict(model_directory, study_directory / "target.csv", tmp_path / "p.csv")


def test_evaluate_reproduces_the_metrics_of_the_run(study_directory, model_directory, tmp_path):
    manifest = write_manifest(study_directory, tmp_path / "m.csv", is_held_out)
    checked = amsf_ray.evaluate(
        model_directory, manifest, tmp_path / "a", run=study_directory / "run"
    )
    expected = json.loads((study_directory / "run/metrics.json").read_text())["cohorts"]["internal"]
    for name in ("n", "auc", "sensitivity", "specificity"):
        assert checked.metrics["cohorts"]["internal"]["patient"][name] == expected["patient"][name]
    amsf_ray.evaluate(model_directory, manifest, tmp_path / "b")
    has_caveat = ["not checked" in (tmp_path / out / "report.html").read_text() for out in "ab"]
    assert has_caveat == [False, True]


@pytest.mark.parametrize(
    ("prefix", "message"), [("", "id of the training patient"), ("new-", "identical pixels")]
)
def test_evaluate_refuses_training_patients(
    study_directory, model_directory, tmp_path, prefix, message
):
    changes = {"patient": lambda row: prefix + row["patient"], "cohort": lambda row: "external"}
    manifest = write_manifest(study_directory, tmp_path / "m.csv", **changes)
    with pytest.raises(amsf_ray.InputError, match=message):
        amsf_ray.evaluate(model_directory, manifest, tmp_path / "out", run=study_directory / "run")


def test_evaluate_finds_the_run_that_holds_the_model(study_directory, tmp_path):
    with pytest.raises(amsf_ray.InputError, match="id of the training patient"):
        amsf_ray.evaluate(
            study_directory / "run/model", study_directory / "target.csv", tmp_path / "out"
        )


def test_evaluate_gives_predictions_but_no_auc_for_one_class(
    study_directory, model_directory, tmp_path
):
    manifest = write_manifest(
        study_directory, tmp_path / "m.csv", lambda r: is_held_out(r) and r["label"] == "sick"
    )
    result = amsf_ray.evaluate(model_directory, manifest, tmp_path / "out")
    assert result.metrics["cohorts"]["internal"]["patient"]["auc"] is None
    assert len(read_rows(tmp_path / "out/predictions.csv")) == 8
