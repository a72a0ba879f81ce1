"""A local Ray that listens only on loopback, contacts no host, and stops with the command."""

import os
import secrets
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from amsf_ray.core.storage import StoragePath
from amsf_ray.distributed import ray_compat
from amsf_ray.distributed.ray_logs import append_log
from amsf_ray.distributed.shutdown import shutdown_ray
from amsf_ray.distributed.signals import preserve_sigterm_handler
from amsf_ray.distributed.slurm import get_slurm_resources

# A Unix socket's path has at most 103 characters. Ray adds 65 to its temporary directory, and
# `create_private_home` adds 14.
MAX_TEMPORARY_ROOT_LENGTH = 24


@contextmanager
def start_local_ray(log_file: StoragePath | None, **options: Any) -> Iterator[None]:
    """Run the block with a private local Ray, unless the calling program has started one.

    The workers' output is appended to `log_file` on exit. `options` are passed to `ray.init`.
    """
    import ray

    if ray.is_initialized():
        yield
        return
    defaults = {"include_dashboard": False, "log_to_driver": False, **get_slurm_resources()}
    with (
        create_private_home() as (home, variables),
        override_environment(variables),
        ray_compat.bind_to_loopback(),
    ):
        ray_compat.clear_auth_token_cache()
        try:
            with override_environment({"HOME": str(home)}), preserve_sigterm_handler():
                ray_compat.init_local_ray(str(home), **defaults | options)
            yield
        finally:
            _stop_local_ray(home)
            append_log(log_file, _read_worker_logs(home))
            ray_compat.clear_auth_token_cache()


@contextmanager
def create_private_home() -> Iterator[tuple[Path, dict[str, str]]]:
    """Yield a temporary HOME directory for Ray's processes, and their environment variables."""
    root = None if len(tempfile.gettempdir()) <= MAX_TEMPORARY_ROOT_LENGTH else "/tmp"
    with tempfile.TemporaryDirectory(prefix="amsf-", dir=root, ignore_cleanup_errors=True) as name:
        home = Path(name)
        # Without this file in HOME, the head queries the cloud metadata endpoints.
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        (home / "token").write_text(secrets.token_hex(32))
        variables = {
            "RAY_AUTH_TOKEN_PATH": str(home / "token"),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # binds to loopback, on Linux too
            # The default of 1 s would restart a data loader that waits for a training step.
            "RAY_idle_worker_killing_time_threshold_ms": "120000",
        }
        yield home, variables


@contextmanager
def override_environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set the environment `variables` inside the block, and restore their previous values."""
    previous = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(previous)


def _stop_local_ray(home: Path) -> None:
    # Ray's processes block SIGTERM, so `ray.shutdown` would wait 1 s for each before killing it.
    with ray_compat.defer_process_cleanup():
        try:
            shutdown_ray()
        finally:
            _kill_ray_processes(home)


def _kill_ray_processes(home: Path) -> None:
    """Kill the child processes that have `home` in their command line, and their descendants."""
    ray_processes = []
    for process in psutil.Process().children():
        with suppress(psutil.Error):
            if str(home) in " ".join(process.cmdline()):
                ray_processes += [process, *process.children(recursive=True)]
    for process in ray_processes:
        with suppress(psutil.Error):
            process.kill()


def _read_worker_logs(home: Path) -> bytes:
    directory = home / "session_latest" / "logs"
    files = [*directory.glob("worker-*"), *directory.glob("raylet.err")]
    return b"".join(file.read_bytes() for file in files)
