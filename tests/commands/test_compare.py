import json
from functools import partial

import mlflow
import pytest
from sklearn.metrics import roc_auc_score

import amsf_ray
from tests.processes import RecordingProgress
from tests.studies import read_probabilities, read_rows, write_tiny_study

METHODS = "amsf-l1elm,amsf,plain-elm,sources:none,resnet,daan,clinical,lesion-size,frozen"

compare_locally = partial(amsf_ray.compare, executor=amsf_ray.LocalExecutor())


@pytest.fixture(scope="module")
def comparison(tmp_path_factory):
    """The output directory, summary and notes of a study with 12 held-out patients a class."""
    directory, progress = tmp_path_factory.mktemp("Jane Planted"), RecordingProgress()
    study = write_tiny_study(directory, patients=60, name="compared")
    summary = compare_locally(study, directory / "out", methods=METHODS, seeds=2, progress=progress)
    return directory / "out", summary, progress.lines


def test_compare_shares_networks_between_methods(comparison):
    notes = "\n".join(comparison[2])
    assert "This comparison trains 8 network(s)." in notes
    assert "frozen has no result" in notes


def test_compare_gives_the_verdicts_that_the_data_implies(comparison):
    """The pictures alone separate the classes, and the clinical column is noise."""
    summary = comparison[1]
    verdicts = {row.method: row.verdict for row in summary.rows}
    assert (verdicts["sources:none"], verdicts["clinical"]) == ("no_evidence", "better")
    assert summary.verdicts[0].startswith("internal: No evidence that the sources")


def test_compare_writes_aucs_that_match_the_predictions(comparison):
    directory = comparison[0]
    rows = read_rows(directory / "comparison.csv")
    assert list(rows[0])[:6] == ["method", "seed", "cohort", "auc", "auc_low", "auc_high"]
    assert len(rows) == 8 * 2 * 2
    for row in (row for row in rows if row["cohort"] == "internal"):
        file = (
            directory / "predictions" / f"{row['method'].replace(':', '-')}-seed{row['seed']}.csv"
        )
        patients = [patient for patient in read_rows(file) if patient["cohort"] == "internal"]
        labels = [patient["label"] == "sick" for patient in patients]
        expected = roc_auc_score(labels, [float(patient["probability"]) for patient in patients])
        assert float(row["auc"]) == pytest.approx(expected, abs=1e-4)


def test_compare_writes_the_run_of_the_first_seed(comparison):
    directory = comparison[0]
    first, second = (
        read_probabilities(directory / f"predictions/amsf-l1elm-seed{seed}.csv") for seed in (0, 1)
    )
    assert first == pytest.approx(read_probabilities(directory / "run/predictions.csv"), abs=1e-4)
    assert first != second


def test_compare_writes_no_id_or_path_into_the_report(comparison):
    page = (comparison[0] / "report.html").read_text()
    assert "case-0" not in page and "Planted" not in page


def test_compare_logs_each_method_to_mlflow(comparison):
    client = mlflow.MlflowClient()
    experiment_id = client.get_experiment_by_name("compared").experiment_id
    assert client.search_runs([experiment_id], "params.method = 'daan'")[0].data.metrics


def test_compare_trains_only_the_new_networks_of_a_second_call(tmp_path):
    study = write_tiny_study(tmp_path, patients=20, training={"steps": 2, "batch_size": 8})
    directory, progress = tmp_path / "out", RecordingProgress()
    compare_locally(study, directory, methods="amsf", seeds=1)
    compare_locally(study, directory, methods="amsf,no-mmd", seeds=1, progress=progress)
    assert progress.lines[0].startswith("This comparison trains 2 network(s); 1 are done already.")
    assert json.loads((directory / "run.json").read_text())["command"] == "compare"


def test_compare_lists_a_diverging_method_and_continues(tmp_path):
    overrides = {"training.backbone_rate": 1e30, "training.branch_rate": 1e30}
    study, progress = write_tiny_study(tmp_path), RecordingProgress()
    options = {"methods": "bnm,lesion-size", "seeds": 1, "overrides": overrides}
    summary = compare_locally(study, tmp_path / "out", progress=progress, **options)
    assert [row.method for row in summary.rows] == ["lesion-size"]
    assert any("bnm has no result" in line and "not finite" in line for line in progress.lines)
