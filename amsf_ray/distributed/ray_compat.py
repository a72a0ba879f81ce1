"""Every use of Ray's private API. Check each function when Ray's minor version changes.

Imports are local to the functions, so that importing this module does not import Ray.
"""

import json
import logging
import os
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ray.job_submission import JobDetails, JobSubmissionClient

DATA_THREAD_PREFIXES = ("StreamingExecutor", "ray-data", "iter_threaded", "Prefetcher")


# Ray Core


def init_local_ray(temporary_directory: str, *, memory: int | None = None, **options: Any) -> None:
    """Start a head whose session files are in `temporary_directory`, and connect to it.

    `memory` is the node's memory resource in bytes. `options` are passed to `ray.init`.
    """
    import ray

    ray.init(
        "local",
        logging_level=logging.ERROR,
        _temp_dir=temporary_directory,
        _memory=memory,
        **options,
    )


@contextmanager
def bind_to_loopback() -> Iterator[None]:
    """Make a Ray that starts inside the block listen only on the loopback interface.

    Ray reads `RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER` on import, which may already have happened.
    """
    from ray._private import ray_constants

    previous, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
    try:
        yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = previous


def clear_auth_token_cache() -> None:
    """Make Ray read its token from the environment again. It caches the first one it reads."""
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

    AuthenticationTokenLoader.instance().reset_cache()


def get_auth_headers() -> dict[str, str]:
    """Return the HTTP headers that carry Ray's token, or none if authentication is disabled."""
    from ray._private.authentication import http_token_authentication

    return http_token_authentication.get_auth_headers_if_auth_enabled({})


def format_address(host: str, port: int) -> str:
    """Return `host:port`, with brackets around an IPv6 `host`."""
    from ray._common.network_utils import build_address

    return build_address(host, port)


def disable_failure_signal_handler() -> None:
    """Stop `ray.init` from installing the native handler that prints a stack trace on SIGTERM.

    Python's `faulthandler` still reports a crash.
    """
    from ray._private import ray_constants

    ray_constants.RAY_DISABLE_FAILURE_SIGNAL_HANDLER = True


@contextmanager
def defer_process_cleanup() -> Iterator[None]:
    """Hide the local node's processes from `ray.shutdown` inside the block, and reap them after."""
    from ray._private import worker

    if (node := worker._global_node) is None:
        yield
        return
    processes, node.all_processes = node.all_processes, {}
    try:
        yield
    finally:
        node.all_processes = processes
        node.kill_all_processes(check_alive=False, wait=True)


@contextmanager
def silence_raylet() -> Iterator[None]:
    """Discard the raylet's warnings inside the block. Ray prints them, bypassing `logging`."""
    from ray._private import worker

    previous, worker._worker_logs_enabled = worker._worker_logs_enabled, False
    try:
        yield
    finally:
        worker._worker_logs_enabled = previous


def redirect_worker_output(handle_line: Callable[[str], None]) -> None:
    """Pass each line that a worker prints to `handle_line`, in place of Ray's printer.

    Ray's printer adds a prefix and drops similar lines, which would corrupt a JSON access log.
    """
    from ray._private.ray_logging import global_worker_stdstream_dispatcher as dispatcher

    def handle_batch(batch: dict[str, Any]) -> None:
        for line in batch["lines"]:
            handle_line(line)

    dispatcher.remove_handler("ray_print_logs")
    dispatcher.add_handler("ray_print_logs", handle_batch)


# The autoscaler


@dataclass(frozen=True)
class AutoscalerStatus:
    """Whether the autoscaler has rejected a placement group, and whether it is starting nodes."""

    is_infeasible: bool
    is_adding_nodes: bool


def get_autoscaler_status(placement_group_id: str) -> AutoscalerStatus:
    """Return the status for the hexadecimal `placement_group_id`. Version 1 rejects no group."""
    from ray._private.ray_constants import DEBUG_AUTOSCALING_STATUS
    from ray.autoscaler.v2.utils import is_autoscaler_v2
    from ray.core.generated import autoscaler_pb2
    from ray.experimental.internal_kv import internal_kv_get_gcs_client

    gcs_client = internal_kv_get_gcs_client()
    if is_autoscaler_v2():
        reply_type = autoscaler_pb2.GetClusterStatusReply  # type: ignore[attr-defined]
        state = reply_type.FromString(gcs_client.get_cluster_status()).autoscaling_state
        infeasible_requests = state.infeasible_gang_resource_requests
        return AutoscalerStatus(
            any(placement_group_id in request.details for request in infeasible_requests),
            bool(state.pending_instance_requests or state.pending_instances),
        )
    status_json = gcs_client.internal_kv_get(DEBUG_AUTOSCALING_STATUS.encode(), None)
    report = json.loads(status_json or "{}").get("autoscaler_report") or {}
    return AutoscalerStatus(
        False, bool(report.get("pending_nodes") or report.get("pending_launches"))
    )


# Ray Data and Ray Train


def is_data_thread(thread: threading.Thread) -> bool:
    """Return whether Ray Data started `thread` to execute or prefetch a dataset."""
    return thread.name.startswith(DATA_THREAD_PREFIXES)


def find_free_address() -> str:
    """Return `host:port` for this node's address in the cluster and a port that is free on it."""
    from ray.train._internal.utils import get_address_and_port

    return format_address(*get_address_and_port())


# Ray Serve


def get_serve_host() -> str:
    """Return the host that Serve's proxy listens on, or an empty string if Serve is not running."""
    from ray.serve.context import _get_global_client

    client = _get_global_client()
    return client.http_config.host if client else ""


def disable_port_sharing() -> None:
    """Make the Serve proxy in this process set SO_REUSEADDR but not SO_REUSEPORT.

    With SO_REUSEPORT a second server silently shares the port. Serve's setting disables both
    options, and a restart then fails for the minute that the port is in TIME_WAIT.
    """
    from ray.serve._private import http_util

    def set_reuse_address(sock: socket.socket) -> bool:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        return True

    http_util.set_socket_reuse_port = set_reuse_address


# Ray Jobs


def is_job_process() -> bool:
    """Return whether this process is the entry point of a Ray job."""
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


def create_submission_client(
    address: str, timeout_seconds: tuple[float, float]
) -> "JobSubmissionClient":
    """Return a client for `address` whose requests have the (connect, read) `timeout_seconds`.

    Ray sets no timeout, so an unresponsive address or tunnel would hang the command.
    """
    from ray.job_submission import JobSubmissionClient

    class TimeoutClient(JobSubmissionClient):
        def _do_request(self, *arguments: Any, **options: Any) -> Any:
            return super()._do_request(*arguments, timeout=timeout_seconds, **options)

    return TimeoutClient(address)


def disable_upload_logging() -> None:
    """Stop Ray from logging the temporary path of each package that a job uploads."""
    for name in ("ray.dashboard.modules.dashboard_sdk", "ray._private.runtime_env.packaging"):
        logging.getLogger(name).disabled = True


def is_not_found_error(error: RuntimeError) -> bool:
    """Return whether the Jobs client raised `error` for HTTP 404. Only its text has the status."""
    return "status code 404" in str(error)


def get_job_failure_cause(details: "JobDetails") -> str:
    """Return the message in `details` without the log excerpt that Ray appends to it."""
    return (details.message or "").partition(", last available logs")[0].rstrip(".")
