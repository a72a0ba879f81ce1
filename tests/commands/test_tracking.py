import json
import shutil
import socket
import sys
from pathlib import Path

import httpx
import mlflow
import pandas as pd
import psutil
import pytest

import amsf_ray
from tests.processes import RecordingProgress, start_command, wait_until
from tests.studies import read_rows


def read_mlflow_run_id(run_directory):
    return json.loads((run_directory / "run.json").read_text())["notes"].get("mlflow_run")


def assert_run_is_logged(study_directory, run_directory, monkeypatch):
    monkeypatch.chdir(study_directory)
    client, run = mlflow.MlflowClient(), read_mlflow_run_id(run_directory)
    run_data = client.get_run(run).data
    metrics = json.loads((run_directory / "metrics.json").read_text())
    assert (
        run_data.metrics["internal/patient/auc"] == metrics["cohorts"]["internal"]["patient"]["auc"]
    )
    assert run_data.params["training.steps"] == "12"
    assert {"code", "torch", "data.target", "data.tiles"} <= set(run_data.tags)
    assert [point.step for point in client.get_metric_history(run, "mu/tiles")] == [
        *range(0, 12, 2)
    ]

    files = [p for p in Path(client.download_artifacts(run, "")).rglob("*") if p.is_file()]
    assert {"report.html", "weights.safetensors", "MLmodel"} <= {file.name for file in files}
    assert not any(file.suffix == ".pkl" for file in files)
    logged_bytes = b"".join(file.read_bytes() for file in files) + repr(run_data).encode()
    assert not any(word in logged_bytes for word in (b"case-0", b"Planted"))

    predictions = mlflow.pyfunc.load_model(f"runs:/{run}/model").predict(pd.read_csv("target.csv"))
    expected = [float(row["probability"]) for row in read_rows(run_directory / "predictions.csv")]
    assert list(predictions.probability) == pytest.approx(expected, abs=1e-5)


def test_train_logs_the_run_and_a_loadable_model_to_sqlite(study_directory, monkeypatch):
    assert_run_is_logged(study_directory, study_directory / "run", monkeypatch)


@pytest.mark.slow
def test_train_finishes_while_the_server_is_down_and_logs_later(
    study_directory, tmp_path, monkeypatch
):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
    out, progress = tmp_path / "run", RecordingProgress()
    shutil.copytree(study_directory / "run/stages", out / "stages")
    amsf_ray.train(
        study_directory / "study.yaml", out, executor=amsf_ray.LocalExecutor(), progress=progress
    )
    assert "run the same command again" in progress.lines[-1]
    assert (out / "model/model.json").exists() and not read_mlflow_run_id(out)

    def is_server_ready():
        try:
            return httpx.get(f"http://127.0.0.1:{port}/health").is_success
        except httpx.TransportError:
            return False

    server = start_command(
        *("server", "--host", "127.0.0.1", "--port", port, "--workers", 1),
        *("--backend-store-uri", f"sqlite:///{tmp_path}/server.db"),
        command=[sys.executable, "-m", "mlflow"],
        cwd=tmp_path,
        MLFLOW_DISABLE_TELEMETRY="true",
        MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false",
    )
    try:
        wait_until(is_server_ready)
        amsf_ray.train(study_directory / "study.yaml", out, executor=amsf_ray.LocalExecutor())
        assert_run_is_logged(study_directory, out, monkeypatch)
    finally:
        for process in [*psutil.Process(server.pid).children(recursive=True), server]:
            process.kill()
        server.communicate()
