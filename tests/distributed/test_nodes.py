"""Jobs submitted over HTTP to a head and two worker nodes, on S3 if SeaweedFS is installed."""

import re
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import safetensors.torch
from pyarrow import fs

from amsf_ray.core.storage import StoragePath
from amsf_ray.inference.model import Model
from amsf_ray.models.backbones import build_backbone
from amsf_ray.training.job import CHECKPOINT_FILE, WEIGHTS_FILE
from tests.distributed.nodes import REPOSITORY_ROOT, start_multi_node_cluster
from tests.distributed.tunnel import open_tunnel
from tests.processes import start_command, wait_until
from tests.studies import write_tiny_study

pytestmark = pytest.mark.slow

# Each process resolves this to a different directory, which simulates a node-local disk.
UNSHARED_DIRECTORY = "/proc/self/cwd"


@pytest.fixture(scope="module")
def nodes():
    with start_multi_node_cluster() as cluster:
        yield cluster


@pytest.fixture(scope="module")
def shared_storage(optional_bucket, tmp_path_factory):
    if optional_bucket:
        return optional_bucket / "nodes"
    return StoragePath.parse(tmp_path_factory.mktemp("shared"))


@pytest.fixture(scope="module")
def study_file(tmp_path_factory):
    directory = tmp_path_factory.mktemp("client")
    tensors = build_backbone("tiny").state_dict()
    safetensors.torch.save_file(tensors, directory / "initial.safetensors")
    return write_tiny_study(directory, sources=["tiles"], training={"steps": 120, "batch_size": 8})


@pytest.fixture(scope="module")
def train_arguments(nodes, optional_bucket, shared_storage, study_file):
    """The arguments of `amsf submit` that train the study, which a job has prepared."""
    names = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"] if optional_bucket else []
    submit_options = [*(f"--env={name}" for name in names), "--"]
    prepared = shared_storage / "prepared"
    command = ["prepare", study_file.name, "--set", "network.weights=initial.safetensors"]
    status, output = nodes.submit_job(
        *submit_options, *command, "--out", prepared, cwd=study_file.parent
    )
    assert status == 0, output
    selector = fs.FileSelector(shared_storage.path, recursive=True)
    entries = shared_storage.filesystem.get_file_info(selector)
    assert not [entry.path for entry in entries if entry.is_file and "/amsf-cache" in entry.path]
    return [*submit_options, "train", prepared / "study.yaml", "--workers", 2]


def parse_job_id(output):
    return re.search(r"Submitted (amsf-\w+-\w+)", output)[1]


def has_train_worker(raylet):
    with suppress(psutil.Error):
        children = raylet.children(recursive=True)
        return any("RayTrainWorker" in " ".join(child.cmdline()) for child in children)


def test_train_gives_identical_results_after_a_node_failure(nodes, shared_storage, train_arguments):
    reference_run, interrupted_run = shared_storage / "reference", shared_storage / "interrupted"
    status, output = nodes.submit_job(*train_arguments, "--out", reference_run)
    assert status == 0, output
    assert "Training: 180/180" in output

    status, output = nodes.submit_job("--detach", *train_arguments, "--out", interrupted_run)
    assert status == 0, output

    def list_network_stages():
        stages = (interrupted_run / "stages").list_children()
        return [stage for stage in stages if stage.name.startswith("network")]

    (stage,) = wait_until(list_network_stages)
    wait_until((stage / CHECKPOINT_FILE).exists)
    assert [has_train_worker(raylet) for raylet in nodes.raylets] == [True, True]
    nodes.kill_node(nodes.raylets[0])
    assert not (stage / WEIGHTS_FILE).exists()
    nodes.add_node()
    job_id = parse_job_id(output)
    status, output = nodes.run_command("job", "follow", job_id, "--address", nodes.url)
    assert status == 0, output
    for name in ("predictions.csv", "model/weights.safetensors"):
        assert (interrupted_run / name).read_bytes() == (reference_run / name).read_bytes()
    assert Model.load(interrupted_run / "model").metadata.name == "tiny"


def test_submit_reports_a_missing_path_without_shell_expansion(nodes, tmp_path):
    study = f"{tmp_path}/it's $(touch {tmp_path}/a); `touch {tmp_path}/b`.yaml"
    status, output = nodes.submit_job(
        "--", "compare", study, "--out", tmp_path / "out", RAY_ADDRESS="not_a_scheme://overridden"
    )
    assert status == 2, output
    assert f"{study}: This path does not exist on the cluster" in output
    assert not list(tmp_path.iterdir())
    _, job_table = nodes.run_command("job", "show", "--address", nodes.url)
    assert f"{parse_job_id(output)}  failed (2)" in job_table


def test_submit_rejects_an_infeasible_gpu_count(nodes, study_file, tmp_path):
    command = ["tune", study_file, "--space", "classifier", "--out", tmp_path]
    status, output = nodes.submit_job("--gpus", 1, "--", *command)
    assert status == 2, output
    assert "needs 1 GPU(s), and the cluster has 0" in output


def test_train_rejects_directories_that_the_nodes_do_not_share(nodes, study_file, tmp_path):
    options = ["--out", f"{UNSHARED_DIRECTORY}/run", "--cache", f"{UNSHARED_DIRECTORY}/cache"]
    status, output = nodes.run_command(
        "train", study_file, *options, "--address", nodes.address, cwd=tmp_path
    )
    assert status == 2, output
    assert re.findall(r"(\w+): This directory is not shared", output) == ["run", "cache"]


def test_job_commands_stop_a_job_and_reject_a_wrong_token_or_id(nodes, study_file, tmp_path):
    _, output = nodes.submit_job("--detach", "--", "train", study_file, "--out", tmp_path)
    assert output.startswith("Submitted"), output  # no log line of Ray's upload precedes it
    job_arguments = [parse_job_id(output), "--address", nodes.url]
    assert " stopped " in nodes.run_command("job", "stop", *job_arguments)[1]
    status, output = nodes.run_command("job", "follow", *job_arguments)
    assert (status, "was stopped" in output) == (1, True), output
    status, output = nodes.run_command("job", "show", *job_arguments, RAY_AUTH_TOKEN="wrong")
    assert (status, "get-auth-token" in output) == (2, True), output
    status, output = nodes.run_command("job", "stop", "amsf-none", "--address", nodes.url)
    assert (status, "There is no job" in output) == (2, True), output


def test_job_follow_survives_a_lost_connection(nodes, study_file, tmp_path):
    command = ["train", study_file, "--out", tmp_path, "--set", "training.steps=100000"]
    job_id = parse_job_id(nodes.submit_job("--detach", "--", *command)[1])
    with open_tunnel(nodes.url) as tunnel:
        follower = start_command(
            "job", "follow", job_id, "--address", tunnel.url, **nodes.client_variables
        )
        try:
            wait_until(lambda: tunnel.forwarded_count >= 8)  # past the client's version checks
            tunnel.is_interrupted = True
            wait_until(lambda: tunnel.dropped_count >= 2, 60)
        finally:
            tunnel.is_interrupted = False
            nodes.run_command("job", "stop", job_id, "--address", nodes.url)
            output = follower.communicate(timeout=300)[0]
    assert (follower.returncode, "was stopped" in output) == (1, True), output
    assert output.count("Running entrypoint") == 1, output


def test_ray_job_submit_runs_the_example_entrypoint(nodes, study_file, tmp_path):
    command = [Path(sys.executable).with_name("ray"), "job", "submit", "--address", nodes.url]
    entrypoint = ["python", "train.py", study_file, tmp_path, "absent.key=1"]
    arguments = ["--runtime-env=jobs/runtime_env.yaml", "--", *entrypoint]
    _, output = nodes.run_command(*arguments, command=command, cwd=REPOSITORY_ROOT)
    assert "--set absent.key" in output
    assert "exit code 2" in output, output
