"""`amsf` as a user runs it, in a process of its own."""

import os
import subprocess
import sys
import time

import psutil

import amsf_ray

AMSF = [sys.executable, "-m", "amsf_ray"]


def get_user_environment(**overrides):
    """Return the environment without the variables of this session's Ray, amsf, pytest and CI."""
    excluded_prefixes = ("RAY_", "PYTEST_", "MLFLOW_DISABLE", "HF_HUB_DISABLE_TELEMETRY")
    variables = {
        k: v for k, v in os.environ.items() if not k.startswith(excluded_prefixes) and k != "CI"
    }
    return variables | {name: str(value) for name, value in overrides.items()}


def start_command(*arguments, command=AMSF, cwd=None, **environment):
    return subprocess.Popen(
        [*map(str, [*command, *arguments])],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=get_user_environment(**environment),
        cwd=cwd,
        start_new_session=True,
    )


def run_command(*arguments, **options):
    """Return the exit status and the combined output."""
    process = start_command(*arguments, **options)
    output = process.communicate(timeout=900)[0]
    return process.returncode, output


def wait_until(condition, timeout_seconds=300):
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was not met within {timeout_seconds} s"
        time.sleep(0.02)
    return result


def find_marked_processes(marker):
    """Return the running descendants of a process started with `MARK=marker`."""
    processes = []
    for process in psutil.process_iter(["environ", "status"]):
        environment = process.info["environ"] or {}
        if environment.get("MARK") == str(marker) and process.info["status"] != "zombie":
            processes.append(process)
    return processes


class RecordingProgress(amsf_ray.Progress):
    def __init__(self):
        self.lines = []

    def note(self, text):
        self.lines.append(text)
