"""`amsf tune` on Ray Tune."""

import os
import signal
from functools import partial

import pytest
from mlflow import MlflowClient

import amsf_ray
from amsf_ray.study.loader import load_study
from tests.processes import RecordingProgress, find_marked_processes, start_command, wait_until
from tests.studies import read_rows, relabel_patients, write_tiny_study

pytestmark = pytest.mark.slow

SPACE = """
training.branch_rate: {grid: [0.01, 1e30]}
elm.hidden_size: {grid: [20, 50]}
elm.beta: {loguniform: [0.002, 0.1]}
"""


@pytest.fixture(scope="module")
def finished_campaign(tmp_path_factory, cluster):
    """The study's directory, the call that made the campaign, and its result."""
    directory = tmp_path_factory.mktemp("campaign")
    study = write_tiny_study(directory, signal=12, name="campaign", tuning={"folds": 2})
    space = directory / "space.yaml"
    space.write_text(SPACE)
    run_campaign = partial(amsf_ray.tune, study, directory / "out", space=space, trials=20)
    return directory, run_campaign, run_campaign()


def test_tune_records_a_failed_network_and_trains_the_winner(finished_campaign):
    directory, run_campaign, campaign = finished_campaign
    out = directory / "out"
    rows = read_rows(out / "trials.csv")
    assert [row["status"] for row in rows] == ["complete"] * 10 + ["failed"] * 10
    assert all("not finite" in row["cause"] and not row["validation_auc"] for row in rows[10:])
    (winner,) = [row for row in rows if row["choice"] == "winner"]
    assert load_study(out / "best.yaml").elm.beta == float(winner["elm.beta"])
    stage_files = {file.name for file in (out / "campaign/stages").rglob("*") if file.is_file()}
    assert stage_files == {"features.safetensors", "complete.json"}

    progress = RecordingProgress()
    assert amsf_ray.train(out / "best.yaml", out / "run", progress=progress) == campaign.run
    assert run_campaign(progress=progress).winner.number == campaign.winner.number
    assert progress.lines.count("This run is finished.") == 2
    with pytest.raises(amsf_ray.InputError, match=r"tuning\.folds was 2 and is now 3"):
        run_campaign(folds=3)


def test_tune_logs_nested_trials_with_no_id_or_path(finished_campaign):
    directory, _, campaign = finished_campaign
    client = MlflowClient()
    runs = client.search_runs([client.get_experiment_by_name("campaign").experiment_id])
    (parent,) = [run for run in runs if run.info.run_name == "campaign campaign"]
    nested = [run for run in runs if run.data.tags.get("mlflow.parentRunId") == parent.info.run_id]
    assert sorted(run.info.status for run in nested) == ["FAILED"] * 10 + ["FINISHED"] * 10
    assert parent.data.metrics["validation_auc"] == campaign.winner.auc
    text = str([run.data for run in runs]) + (directory / "out/report.html").read_text()
    assert "case-" not in text and str(directory) not in text


def test_tune_is_independent_of_held_out_labels_and_of_interruptions(finished_campaign, tmp_path):
    def invert_held_out_labels(patients):
        inverse = {"sick": "well", "well": "sick"}
        return {id: inverse[label] for id, (label, cohort) in patients.items() if cohort != "train"}

    directory, _, expected_campaign = finished_campaign
    study = write_tiny_study(tmp_path, signal=12, tuning={"folds": 2})
    relabel_patients(tmp_path, invert_held_out_labels)
    out, space = tmp_path / "out", directory / "space.yaml"
    stages = out / "campaign/stages"

    def count_complete_folds():
        return len(list(stages.glob("fold-*/complete.json")))

    for number, new_fold_count in ((signal.SIGINT, 0), (signal.SIGKILL, 1)):
        arguments = "tune", study, "--out", out, "--space", space, "--trials", 20
        expected_count = count_complete_folds() + new_fold_count
        process, output = start_command(*arguments, MARK=tmp_path), ""
        while "Training a fold" not in output:
            line = process.stdout.readline()
            assert line, output
            output += line
        wait_until(lambda p=process, n=expected_count: p.poll() or count_complete_folds() >= n)
        os.killpg(process.pid, number)
        output += process.communicate(timeout=120)[0]
        assert process.returncode == (130 if number == signal.SIGINT else -number), output
        assert output.startswith("This campaign trains up to 5 networks")
        assert "Traceback" not in output and "raylet" not in output
        wait_until(lambda: not find_marked_processes(tmp_path), 60)
    modified_times = {file: file.stat().st_mtime_ns for file in stages.glob("fold-*/complete.json")}

    campaign = amsf_ray.tune(study, out, space=space, trials=20)
    assert {file: file.stat().st_mtime_ns for file in modified_times} == modified_times
    assert (out / "trials.csv").read_bytes() == (directory / "out/trials.csv").read_bytes()
    auc, expected_auc = (
        each.run.metrics["cohorts"]["internal"]["patient"]["auc"]
        for each in (campaign, expected_campaign)
    )
    assert auc == pytest.approx(1 - expected_auc)
