"""End-to-end tests of one `amsf serve` process, in order: the SIGTERM test stops it."""

import json
import os
import signal
import socket
import statistics
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import httpx
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from amsf_ray.core.storage import StoragePath
from tests.distributed.serve_process import find_server_processes, get_served_model_id, start_server
from tests.processes import wait_until
from tests.serving.models import (
    create_tiny_model,
    generate_pictures,
    predict_probability,
    write_scan,
)
from tests.serving.servers import begin_upload, build_image_parts, build_picture_parts, read_status

pytestmark = pytest.mark.slow

QUEUE_SIZE = 16
AUTH_HEADER = "Authorization: Bearer secret\r\n"


@pytest.fixture(scope="module")
def model():
    return create_tiny_model(series="venous")


@pytest.fixture(scope="module")
def replacement_model():
    """A model with different preprocessing, which extracts different crops from the same files."""
    return create_tiny_model(1, ct={"window": [0, 800], "margin_mm": 15})


@pytest.fixture(scope="module")
def model_directory(model, tmp_path_factory):
    directory = StoragePath.parse(tmp_path_factory.mktemp("model"))
    model.save(directory)
    return directory


@pytest.fixture(scope="module")
def server(model_directory, tmp_path_factory):
    log_file = tmp_path_factory.mktemp("serve") / "log"
    variables = {"AMSF_TOKEN": "secret", "AMSF_LIMITS": json.dumps({"queue": QUEUE_SIZE})}
    with start_server(str(model_directory), log_file, **variables) as running_server:
        yield running_server


@pytest.fixture(scope="module")
def patients(model, replacement_model, tmp_path_factory):
    """For 4 CT and 12 PNG patients: the files to upload, and the probability by model id."""
    models, patients = (model, replacement_model), []
    for seed in range(4):
        source = write_scan(tmp_path_factory.mktemp("scan"), seed)[0]
        expected = {m.metadata.model_id: predict_probability(m, source) for m in models}
        patients.append((build_image_parts(source), expected))
    for seed in range(12):
        images = generate_pictures(seed, 1 + seed)
        expected = {m.metadata.model_id: m.predict(images).probability for m in models}
        patients.append((build_picture_parts(images), expected))
    return patients


def post_and_verify(server, patient):
    """Post `patient`, verify the probability on success, and return the status and model id."""
    files, expected = patient
    response = server.client.post("/predict", files=files)
    body = response.json()
    if response.is_success:
        assert body["probability"] == pytest.approx(expected[body["model"]], abs=1e-4)
    return response.status_code, body.get("model")


@contextmanager
def generate_load(server, patients):
    """Yield the results of three clients, each sending at most 400 requests at two per second."""
    results, stop_event = [], threading.Event()

    def run_client(client_index):
        for request_index in range(400):
            patient = patients[(5 * client_index + request_index) % len(patients)]
            results.append(post_and_verify(server, patient))
            if stop_event.wait(0.5):
                return

    with ThreadPoolExecutor(3) as pool:
        futures = [pool.submit(run_client, client_index) for client_index in range(3)]
        try:
            wait_until(lambda: len(results) >= 3, 30)
            yield results
        finally:
            stop_event.set()
        for future in futures:
            future.result()


def test_predict_matches_the_model_for_concurrent_clients(server, patients):
    with ThreadPoolExecutor(16) as pool:
        results = list(pool.map(lambda patient: post_and_verify(server, patient), patients * 4))
    assert {status for status, _ in results} == {200}


def test_metrics_count_requests_and_batched_slices(server, patients):
    def sum_metric(name):
        families = text_string_to_metric_families(server.client.get("/metrics").text)
        samples = [sample for family in families for sample in family.samples]
        return sum(sample.value for sample in samples if sample.name == name)

    post_and_verify(server, patients[0])
    wait_until(lambda: sum_metric("ray_amsf_slices_total"), 60)
    wait_until(lambda: sum_metric("ray_amsf_requests_total"), 60)
    wait_until(lambda: sum_metric("ray_serve_actual_batch_size_count"), 60)
    slice_count = sum_metric("ray_serve_actual_batch_size_sum")
    assert slice_count > sum_metric("ray_serve_actual_batch_size_count")


def test_serve_listens_only_on_loopback_except_in_replicas(server):
    for process in find_server_processes(server):
        hosts = {
            connection.laddr.ip
            for connection in process.net_connections()
            if connection.status == psutil.CONN_LISTEN
        }
        assert hosts <= {"127.0.0.1", "::ffff:127.0.0.1"} or "ServeReplica" in process.cmdline()[0]


def test_proxy_does_not_share_its_port(server):
    with pytest.raises(OSError, match="in use"):
        socket.create_server(("127.0.0.1", server.port), reuse_port=True)


def test_logs_contain_no_client_supplied_text(server):
    headers = {"X-Request-ID": b"Smith\xff"}
    files = [("image", ("Smith.nii", b"Smith"))]
    assert server.client.post("/predict?Smith", files=files, headers=headers).status_code == 422
    assert server.client.get("/Smith", headers=headers).status_code == 404
    assert server.client.get("/model", headers={"Authorization": "Bearer Smith"}).status_code == 401
    wait_until(lambda: '"status": 401' in server.log.read_text(), 30)
    assert json.loads(server.log.read_text().splitlines()[-1])["route"] == "/model"
    (raylet,) = find_server_processes(server, "raylet/raylet")
    flag = next(argument for argument in raylet.cmdline() if argument.startswith("--log_dir="))
    log_directory = flag.partition("=")[2]
    assert subprocess.run(["grep", "-rl", "Smith", log_directory, server.log]).returncode == 1


def test_proxy_rejects_overload_quickly_with_bounded_memory(server, patients):
    processes = [
        *find_server_processes(server, "ray::ProxyActor"),
        *find_server_processes(server, "ray::ServeReplica"),
    ]
    initial_bytes = sum(process.memory_info().rss for process in processes)
    open_uploads = [begin_upload(server.port, 1000, AUTH_HEADER) for _ in range(QUEUE_SIZE)]
    body = bytes(4 * 2**20)

    def measure_rejection_seconds(_):
        start_time = time.monotonic()
        with begin_upload(server.port, len(body) + 1000, AUTH_HEADER) as connection:
            assert read_status(connection) == 503
            elapsed_seconds = time.monotonic() - start_time
            connection.sendall(body)  # like a client that sends its whole body before reading
        return elapsed_seconds

    with ThreadPoolExecutor(3 * QUEUE_SIZE) as pool:
        latencies = list(pool.map(measure_rejection_seconds, range(12 * QUEUE_SIZE)))  # 768 MiB
    assert server.client.get("/health").is_success
    growth_bytes = sum(process.memory_info().rss for process in processes) - initial_bytes
    for connection in open_uploads:
        connection.close()
    assert statistics.median(latencies) < 1
    assert growth_bytes < 100 * 2**20
    wait_until(lambda: post_and_verify(server, patients[0])[0] == 200, 30)


def test_schemathesis_finds_no_server_error(server, tmp_path):
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json"]
    checks = "not_a_server_error,status_code_conformance,response_schema_conformance"
    options = ["--checks", checks, "--max-examples", "40", "--seed", "0", "-H", AUTH_HEADER.strip()]
    result = subprocess.run([*command, *options], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0 and "passed" in result.stdout, result.stdout + result.stderr


@pytest.mark.parametrize(
    ("deployment", "allowed_statuses"), [("Inference", {200}), ("Reader", {200, 503})]
)
def test_serve_recovers_from_a_killed_replica(server, patients, deployment, allowed_statuses):
    with (
        generate_load(server, patients) as results,
        begin_upload(server.port, 1000, AUTH_HEADER) as open_upload,
    ):
        wait_until(lambda: post_and_verify(server, patients[0])[0] == 200, 30)
        (replica,) = find_server_processes(server, f"ServeReplica:amsf:{deployment}")
        replica.kill()
        if deployment == "Reader":
            assert read_status(open_upload) == 503
        first_index = len(results)
        wait_until(lambda: [status for status, _ in results[first_index:]].count(200) > 6, 180)
    assert {status for status, _ in results} <= allowed_statuses


def test_sighup_reloads_the_model_without_a_failed_request(
    server, patients, model, replacement_model, model_directory
):
    old_id, new_id = model.metadata.model_id, replacement_model.metadata.model_id
    with generate_load(server, patients) as results:
        (model_directory / "weights.safetensors").write_bytes(b"corrupt")
        server.process.send_signal(signal.SIGHUP)
        wait_until(lambda: "not reloaded" in server.log.read_text(), 30)
        replacement_model.save(model_directory)
        server.process.send_signal(signal.SIGHUP)
        wait_until(lambda: f"Serving model {new_id}" in server.log.read_text(), 240)
        wait_until(lambda: results[-1][1] == new_id, 30)
    assert set(results) == {(200, old_id), (200, new_id)}
    assert get_served_model_id(server.client) == new_id


def test_sigterm_finishes_requests_in_flight_and_leaves_no_process(server, patients):
    files, expected = patients[0]
    request = httpx.Request("POST", server.url, files=files)
    content, processes = request.read(), find_server_processes(server)

    def send_sigterm_during_upload():
        yield content[:1000]
        post_and_verify(server, patients[1])
        os.killpg(server.process.pid, signal.SIGTERM)  # the whole process group, as systemd does
        wait_until(lambda: server.client.get("/health").status_code == 503, 30)
        assert post_and_verify(server, patients[1])[0] == 503
        yield content[1000:]

    headers = {"Content-Type": request.headers["Content-Type"]}
    response = server.client.post("/predict", content=send_sigterm_during_upload(), headers=headers)
    body = response.json()
    assert body["probability"] == pytest.approx(expected[body["model"]], abs=1e-4)
    statuses = set()
    with suppress(httpx.TransportError):  # until the port is closed
        while server.process.poll() is None:
            statuses.add(server.client.get("/health").status_code)
            statuses.add(server.client.post("/predict", files=patients[4][0]).status_code)
            time.sleep(0.02)
    assert statuses == {503}
    assert server.process.wait(120) == 0
    assert "raylet" not in server.log.read_text().rpartition("Finishing")[2]
    socket.create_server(("127.0.0.1", server.port)).close()  # a restart can bind the port at once
    _, remaining = psutil.wait_procs(processes, 10)
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in remaining)


def test_serve_reports_why_a_replica_failed_to_start(model, tmp_path):
    model.save(StoragePath.parse(tmp_path / "model"))
    (tmp_path / "pydicom.py").write_text("raise ImportError('a library is missing')")
    python_path = os.pathsep.join([str(tmp_path), *filter(None, [os.getenv("PYTHONPATH")])])
    with (
        pytest.raises(AssertionError, match="did not start: ImportError: a library is missing"),
        start_server(str(tmp_path / "model"), tmp_path / "log", PYTHONPATH=python_path),
    ):
        pass
