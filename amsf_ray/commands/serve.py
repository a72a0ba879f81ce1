"""`amsf serve`."""

import errno
import os
import queue
import signal
import socket
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from amsf_ray.core.errors import InputError, RunError
from amsf_ray.core.progress import SILENT, Progress
from amsf_ray.core.storage import StoragePath
from amsf_ray.distributed import ray_compat
from amsf_ray.distributed.cluster import Cluster
from amsf_ray.distributed.local_cluster import start_local_ray
from amsf_ray.inference.model import Model
from amsf_ray.serving.auth import get_token_digest, require_token_off_loopback
from amsf_ray.serving.limits import Limits
from amsf_ray.tracking.model_registry import is_mlflow_uri, load_model

HANDLED_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


def serve(
    model: str | os.PathLike[str],
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    max_replicas: int | None = None,
    address: str | None = None,
    progress: Progress = SILENT,
) -> None:
    """Serve predictions over HTTP until SIGTERM or SIGINT. SIGHUP reloads `model`.

    Call it from the main thread, since only that thread receives signals.

    Args:
        model: A model's directory, `s3://` URI or MLflow URI.
        host: The interface to listen on. Any other than loopback requires `AMSF_TOKEN`.
        port: The TCP port to listen on.
        max_replicas: The limit for each deployment; by default one per GPU, or one per 8 cores.
        address: The `HOST:PORT` of a Ray head; by default a private local Ray starts.
        progress: Receives the access log and status messages.
    """
    require_token_off_loopback(host, get_token_digest())
    Limits.from_environment()  # rejects invalid limits before Ray starts
    initial_model = load_model(model)
    _require_free_port(host, port)
    with ExitStack() as stack:
        snapshot_root = stack.enter_context(tempfile.TemporaryDirectory(prefix="amsf-"))
        _start_ray(address, stack)
        reload_requests = stack.enter_context(_handle_signals())  # replaces Ray's handler
        # Imported after Ray's environment variables are set.
        from amsf_ray.distributed.serving_lifecycle import deploy_model, start_serve

        def deploy_loaded_model(loaded_model: Model) -> None:
            model_id = loaded_model.metadata.model_id
            if address is None:
                # A replica that starts later must load this model, even if `model` has changed.
                snapshot = StoragePath.parse(snapshot_root) / model_id
                loaded_model.save(snapshot)
                source = str(snapshot)
            else:
                source = str(model if is_mlflow_uri(model) else StoragePath.parse(model))
            deploy_model(source, max_replicas)
            url = f"http://{ray_compat.format_address(host, port)}"
            progress.note(f"Serving model {model_id} at {url}")

        with start_serve(host, port, progress.note):
            try:
                deploy_loaded_model(initial_model)
                while reload_requests.get():
                    try:
                        deploy_loaded_model(load_model(model))
                    except (InputError, RunError) as error:
                        progress.note(f"The model was not reloaded. {error}")
            except KeyboardInterrupt:
                progress.note("Finishing the requests in flight.")


def _start_ray(address: str | None, stack: ExitStack) -> None:
    # The raylet reports the normal exit of Serve's controller as a failure.
    stack.enter_context(ray_compat.silence_raylet())
    if address is not None:
        stack.enter_context(Cluster(address=address)).start()
        return
    # systemd and `timeout` signal the whole process group. Ray's processes inherit this mask, so
    # they keep running until the requests in flight have finished.
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, HANDLED_SIGNALS)
    try:
        stack.enter_context(start_local_ray(None, log_to_driver=True))
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def _require_free_port(host: str, port: int) -> None:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host, port), family=family).close()
    except (OSError, OverflowError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise InputError.from_cause(
                f"Port {port} is in use", "Stop the process that uses it, or pass another --port."
            ) from None
        raise InputError.from_cause(
            f"Cannot listen on {host}, port {port} ({error})", "Pass another --host or --port."
        ) from None


@contextmanager
def _handle_signals() -> Iterator[queue.SimpleQueue[int]]:
    """Yield a queue that receives each SIGHUP. SIGTERM and SIGINT raise `KeyboardInterrupt`.

    After that SIGTERM is ignored, so only a further SIGINT interrupts the shutdown.
    """
    reload_requests: queue.SimpleQueue[int] = queue.SimpleQueue()

    def handle_signal(number: int, _: object) -> None:
        if number == signal.SIGHUP:
            reload_requests.put(number)
            return
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        raise KeyboardInterrupt

    previous_handlers = {number: signal.signal(number, handle_signal) for number in HANDLED_SIGNALS}
    try:
        yield reload_requests
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
