"""`amsf demo` installed outside the checkout, with Ray's default environment."""

import ipaddress
import json
import re
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from huggingface_hub.constants import HF_HOME

import amsf_ray
from amsf_ray.study.loader import load_study
from tests.processes import find_marked_processes, run_command, start_command
from tests.studies import read_rows

pytestmark = pytest.mark.slow

CHECKOUT = Path(__file__).parents[2]
SHORT_TRAINING_FLAGS = [
    "--set",
    "training={steps: 4, batch_size: 4}",
    "--set",
    "network.image_size=32",
]
ADDRESS_PATTERN = re.compile(r'inet_addr\("([^"]+)"\)|inet_pton\(AF_INET6, "([^"]+)"')


def install_package(requirement, directory):
    """Return the `amsf` command, and the options with which it imports this installation."""
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "--target", directory / "site", requirement], check=True)
    options = {"cwd": directory, "PYTHONPATH": directory / "site"}
    print_location = [sys.executable, "-c", "import amsf_ray; print(amsf_ray.__file__)"]
    assert run_command(command=print_location, **options)[1].startswith(str(directory / "site"))
    return [sys.executable, directory / "site/bin/amsf"], options


def is_loopback(text):
    address = ipaddress.ip_address(text)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def test_demo_from_a_wheel_stays_on_loopback_and_leaves_no_process(tmp_path):
    if not shutil.which("strace"):
        pytest.skip("strace is not installed")
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path]
    subprocess.run([*build, CHECKOUT], check=True, capture_output=True)
    amsf, options = install_package(next(tmp_path.glob("*.whl")), tmp_path)
    amsf_ray.weights(tmp_path / "resnet18", backbone="resnet18")  # now they are in the hub's cache
    home, trace = tmp_path / "home", tmp_path / "trace"
    home.mkdir()
    strace = ["strace", "-f", "--seccomp-bpf", "-qq", "-e", "connect,sendto,sendmmsg", "-o", trace]
    process = start_command(
        *("demo", "--out", "demo", "--workers", 2, *SHORT_TRAINING_FLAGS),
        command=[*strace, *amsf],
        **options,
        **{"HOME": home, "HF_HOME": HF_HOME, "HF_HUB_OFFLINE": 0, "MLFLOW_TRACKING_URI": ""},
        MARK=tmp_path,
    )
    listening = set()
    while process.poll() is None:
        process_ids = {item.pid for item in find_marked_processes(tmp_path)}
        with suppress(psutil.Error):
            sockets = [item for item in psutil.net_connections() if item.pid in process_ids]
            listening |= {item.laddr for item in sockets if item.status == "LISTEN"}
        time.sleep(1)
    output = process.stdout.read()
    assert process.returncode == 0, output

    assert len(listening) > 5
    assert [address for address in listening if not is_loopback(address.ip)] == []
    contacted = {v4 or v6 for v4, v6 in ADDRESS_PATTERN.findall(trace.read_text())}
    assert contacted
    assert [address for address in contacted if not is_loopback(address)] == []
    assert find_marked_processes(tmp_path) == []
    assert not (home / ".ray").exists() and not (home / "ray_bootstrap_config.yaml").exists()
    assert len(list(home.rglob("mlflow.db"))) == 1
    assert "synthetic" in output and "MLflow has the model" in output
    assert not re.search("INFO|WARNING|pid=", output)


def test_demo_from_git_trains_a_model_that_predicts_from_dicom(tmp_path):
    if not (CHECKOUT / ".git").exists():
        pytest.skip("this is not a git checkout")
    amsf, options = install_package(f"git+{CHECKOUT.as_uri()}", tmp_path)
    tiny_network_flags = [
        "--set",
        "network={backbone: tiny, weights: random}",
        "--set",
        "elm.beta=0.01",
    ]
    status, output = run_command(
        "demo", "--out", "demo", *SHORT_TRAINING_FLAGS, *tiny_network_flags, command=amsf, **options
    )
    assert status == 0, output
    metrics = json.loads((tmp_path / "demo/run/metrics.json").read_text())
    assert list(metrics["cohorts"]) == ["train", "internal", "external"]

    manifest = load_study(tmp_path / "demo/study.yaml").target.manifest
    patients = amsf_ray.predict(tmp_path / "demo/run/model", manifest, tmp_path / "p.csv")
    rows = read_rows(tmp_path / "demo/run/predictions.csv")
    expected = {row["patient"]: float(row["probability"]) for row in rows}
    assert {p.id: p.probability for p in patients} == pytest.approx(expected, abs=1e-5)
