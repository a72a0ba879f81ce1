"""What 0.1.0 stored still opens, with the same results."""

import json
import shutil

import pandas as pd
import pytest

import amsf_ray
from amsf_ray.core.storage import StoragePath
from amsf_ray.data.dataset import prepare_study
from amsf_ray.inference.model import Model
from amsf_ray.study.loader import load_study
from tests.processes import RecordingProgress
from tests.studies import read_probabilities, read_rows

METHODS = "amsf-l1elm,clinical,lesion-size"
TOLERANCE = 1e-4  # another CPU rounds float32 differently


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def read_json(file):
    return json.loads(file.read_text())


@pytest.mark.parametrize(
    ("directory", "manifest"),
    [
        ("run", "pictures/target.csv"),
        ("campaign/run", "pictures/target.csv"),
        ("comparison/run", "pictures/target.csv"),
        ("ct", "ct/patients.csv"),
    ],
)
def test_predict_reproduces_the_stored_probabilities(release, directory, manifest):
    patients = amsf_ray.predict(release / directory / "model", release / manifest, release / "p")
    expected = read_probabilities(release / directory / "predictions.csv")
    assert {p.id: p.probability for p in patients} == pytest.approx(expected, abs=TOLERANCE)


def test_mlflow_pyfunc_reproduces_the_stored_probabilities(release, monkeypatch):
    import mlflow.pyfunc

    monkeypatch.chdir(release / "pictures")
    model = mlflow.pyfunc.load_model(str(release / "mlflow/model"))
    result = model.predict(pd.read_csv("target.csv", dtype=str)).set_index("patient")
    expected = read_probabilities(release / "run/predictions.csv")
    assert result["probability"].to_dict() == pytest.approx(expected, abs=TOLERANCE)


def test_save_keeps_the_stored_id_and_values(release):
    model, stored = Model.load(release / "ct/model"), read_json(release / "ct/model/model.json")
    model.save(StoragePath.parse(release / "copy"))
    assert model.metadata.model_id == Model.load(release / "copy").metadata.model_id == stored["id"]
    assert read_json(release / "copy/model.json")["inputs"] == stored["inputs"]
    assert model.metadata.model_copy(update={"threshold": 0.123}).model_id != stored["id"]


def test_prepare_study_gives_the_stored_fingerprints(release):
    shutil.rmtree(release / "pictures")
    study = load_study(release / "prepared/study.yaml")
    dataset = prepare_study(study, cache=StoragePath.parse(release / "cache"), map_function=map)
    assert dataset.fingerprints == read_json(release / "run/run.json")["identity"]["data"]
    progress = RecordingProgress()
    amsf_ray.train(release / "prepared/study.yaml", release / "run", progress=progress)
    assert progress.lines == ["This run is finished."]


def test_train_leaves_a_finished_run_unchanged(release, study):
    before, progress = read_files(release), RecordingProgress()
    run = amsf_ray.train(study, release / "run", progress=progress)
    assert progress.lines == ["This run is finished."]
    assert run.metrics == read_json(release / "run/metrics.json")
    assert read_files(release) == before


def test_tune_leaves_a_finished_campaign_unchanged(release, study):
    (winner,) = [r for r in read_rows(release / "campaign/trials.csv") if r["choice"] == "winner"]
    before, space = read_files(release), study.with_name("space.yaml")
    campaign = amsf_ray.tune(study, release / "campaign", space=space, folds=2)
    assert campaign.winner.values == {"elm.hidden_size": int(winner["elm.hidden_size"])}
    assert read_files(release) == before


def test_compare_leaves_a_finished_comparison_unchanged(release, study):
    before, directory = read_files(release), release / "comparison"
    summary = amsf_ray.compare(study, directory, methods=METHODS, seeds=1)
    expected = {row["method"]: float(row["auc"]) for row in read_rows(directory / "summary.csv")}
    assert {row.method: row.auc for row in summary.rows} == pytest.approx(expected, abs=1e-3)
    with pytest.raises(amsf_ray.InputError, match=r"earlier version.*--seeds 1"):
        amsf_ray.compare(study, directory, methods=METHODS, seeds=2)
    assert read_files(release) == before


@pytest.mark.parametrize("name", ["run", "comparison"])
def test_report_keeps_every_unrecorded_file_that_it_replaces(release, name):
    directory = release / name
    (directory / "tables/cohorts.csv").write_text("edited by the user")
    before = read_files(directory)
    assert "<html" in amsf_ray.report(directory).read_bytes().decode()
    assert (directory / "amsf-backup/tables/cohorts.csv").read_text() == "edited by the user"
    assert set(before.values()) <= set(read_files(directory).values())

    (directory / "tables/cohorts.csv").write_text("edited again")
    with pytest.raises(amsf_ray.InputError, match=r"cohorts\.csv: This file was modified"):
        amsf_ray.report(directory)


def test_evaluate_repeats_a_stored_evaluation(release):
    file = release / "evaluation/predictions.csv"
    expected, stored = read_probabilities(file), file.read_bytes()
    amsf_ray.evaluate(release / "run/model", release / "pictures/held-out.csv", file.parent)
    assert read_probabilities(file) == pytest.approx(expected, abs=TOLERANCE)
    assert (file.parent / "amsf-backup/predictions.csv").read_bytes() == stored


def test_predict_refuses_to_replace_unrecorded_predictions(release):
    with pytest.raises(amsf_ray.InputError, match="no record of writing"):
        amsf_ray.predict(
            release / "ct/model", release / "ct/patients.csv", release / "predictions.csv"
        )


def test_train_resumes_a_run_that_was_killed_before_its_model(release, study):
    directory = release / "run"
    shutil.rmtree(directory / "model")
    state = read_json(directory / "run.json")
    (directory / "run.json").write_text(json.dumps(state | {"notes": {}}))
    run = amsf_ray.train(study, directory, executor=amsf_ray.LocalExecutor())
    assert run.metrics["cohorts"]["internal"]["patient"]["n"] == 12
    assert read_json(directory / "run.json")["identity"] == state["identity"]
    assert Model.load(directory / "model").metadata.name == "tiny"
