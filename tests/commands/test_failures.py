"""Kills, Ctrl-C and a full disk. Each run must end with the predictions of an undisturbed one."""

import os
import shutil
import signal
import subprocess
from contextlib import suppress

import psutil
import pytest

import amsf_ray
from tests.processes import find_marked_processes, run_command, start_command, wait_until
from tests.studies import read_history, write_tiny_study

pytestmark = pytest.mark.slow

STEP_COUNT = 100


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return write_tiny_study(
        tmp_path_factory.mktemp("study"), training={"steps": STEP_COUNT, "batch_size": 4}
    )


@pytest.fixture(scope="module")
def expected_predictions(cluster, study):
    amsf_ray.train(study, study.parent / "run", workers=2)
    return (study.parent / "run/predictions.csv").read_text()


def is_training_finished(out):
    return any(out.glob("stages/network-*/history.json"))


def has_checkpoint(out):
    return any(out.glob("stages/network-*/checkpoint.safetensors"))


def wait_for_output(process, text):
    assert any(text in line for line in process.stdout), f"it ended before {text!r}"


def kill_ray_process(driver, title):
    """Kill a process of the driver's Ray as soon as its title contains `title`."""

    def find_process():
        assert driver.poll() is None, driver.stdout.read()
        for process in psutil.Process(driver.pid).children(recursive=True):
            with suppress(psutil.Error):
                if title in " ".join(process.cmdline()):
                    return process
        return None

    wait_until(find_process).kill()


def kill_driver(driver, marker):
    """Ray's processes end by themselves once their driver is gone."""
    driver.kill()
    driver.wait()
    wait_until(lambda: not find_marked_processes(marker), 120)


def test_train_survives_workers_killed_in_every_stage(study, expected_predictions, tmp_path):
    out = tmp_path / "run"
    driver = start_command(
        "train", study, "--out", out, "--workers", 2, "--cache", tmp_path / "cache"
    )
    kill_ray_process(driver, "ray::_run_task")
    wait_until(lambda: has_checkpoint(out))
    kill_ray_process(driver, "ray::RayTrainWorker")
    assert not is_training_finished(out)
    wait_for_output(driver, "Extracting features: 0")
    kill_ray_process(driver, "ray::_run_task")
    output = driver.communicate()[0]
    assert driver.returncode == 0, output
    assert (out / "predictions.csv").read_text() == expected_predictions


def test_train_resumes_after_the_driver_is_killed_in_every_stage(
    study, expected_predictions, tmp_path
):
    out = tmp_path / "run"
    command = ("train", study, "--out", out, "--workers", 2, "--cache", tmp_path / "cache")
    driver = start_command(*command, MARK=tmp_path)
    wait_for_output(driver, "Writing shards: 0")
    kill_driver(driver, tmp_path)

    driver = start_command(*command, MARK=tmp_path)
    wait_until(lambda: has_checkpoint(out))
    kill_driver(driver, tmp_path)
    assert not is_training_finished(out)

    driver = start_command(*command, MARK=tmp_path)
    wait_for_output(driver, "Extracting features: 0")
    kill_driver(driver, tmp_path)
    assert not (out / "model").exists()

    amsf_ray.train(study, out, cache=tmp_path / "cache")
    assert (out / "predictions.csv").read_text() == expected_predictions


def test_train_exits_with_130_on_ctrl_c_and_resumes_with_another_worker_count(
    study, expected_predictions, tmp_path
):
    out = tmp_path / "run"
    driver = start_command("train", study, "--out", out, "--workers", 2, MARK=tmp_path)
    wait_until(lambda: has_checkpoint(out))
    os.killpg(driver.pid, signal.SIGINT)  # as a terminal does
    output = driver.communicate(timeout=120)[0]
    assert driver.returncode == 130 and "Traceback" not in output, output
    wait_until(lambda: not find_marked_processes(tmp_path), 5)

    assert (
        amsf_ray.train(study, out, workers=1).metrics["cohorts"]["internal"]["patient"]["auc"] > 0.9
    )
    resumed, expected = read_history(out)["loss"], read_history(study.parent / "run")["loss"]
    # One worker rounds differently from two, so equal early losses were taken from the checkpoint.
    assert len(resumed) == STEP_COUNT and resumed[:10] == expected[:10]


@pytest.mark.parametrize(("worker_count", "send_signal"), [(1, os.kill), (2, os.killpg)])
def test_train_exits_with_143_on_sigterm_and_resumes(
    study, expected_predictions, tmp_path, worker_count, send_signal
):
    out = tmp_path / "run"
    driver = start_command("train", study, "--out", out, "--workers", worker_count, MARK=tmp_path)
    wait_until(lambda: has_checkpoint(out))
    send_signal(driver.pid, signal.SIGTERM)  # to the group, as `timeout` and systemd do
    output = driver.communicate(timeout=120)[0]
    assert driver.returncode == 143, output
    assert not any(text in output for text in ("Traceback", "SIGTERM", "PC: @")), output
    wait_until(lambda: not find_marked_processes(tmp_path), 5)
    assert has_checkpoint(out) and (out / "ray.log").exists()

    resumed = amsf_ray.train(study, out, workers=worker_count)
    assert resumed.metrics["cohorts"]["internal"]["patient"]["auc"] > 0.9
    if worker_count == 2:
        assert (out / "predictions.csv").read_text() == expected_predictions


def test_train_reports_divergence_and_leaves_no_process(study, tmp_path):
    diverging_rates = ("--set", "training={backbone_rate: 1e30, branch_rate: 1e30}")
    status, output = run_command("train", study, "--out", tmp_path, *diverging_rates, MARK=tmp_path)
    assert status == 1 and "not finite at step" in output and "Traceback" not in output, output
    wait_until(lambda: not find_marked_processes(tmp_path), 5)


def test_train_writes_no_partial_model_on_a_full_disk_and_resumes(
    study, expected_predictions, tmp_path
):
    stages = study.parent / "run/stages"
    size = sum(-(-f.stat().st_size // 4096) * 4096 for f in stages.rglob("*") if f.is_file())
    mount = ["mount", "-t", "tmpfs", "-o", f"size={size + 600_000}", "tmpfs", tmp_path]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("mounting a small disk needs root")
    try:
        shutil.copytree(stages, tmp_path / "stages")
        status, output = run_command("train", study, "--out", tmp_path)
        assert status == 1 and "No space left" in output and "Traceback" not in output, output
        with pytest.raises(amsf_ray.InputError):
            amsf_ray.predict(tmp_path / "model", study.parent / "target.csv", tmp_path / "p.csv")
        assert not list(tmp_path.rglob("*.partial"))
        subprocess.run(["mount", "-o", "remount,size=100M", tmp_path], check=True)
        amsf_ray.train(study, tmp_path)
        assert (tmp_path / "predictions.csv").read_text() == expected_predictions
    finally:
        subprocess.run(["umount", "--lazy", tmp_path], check=True)
