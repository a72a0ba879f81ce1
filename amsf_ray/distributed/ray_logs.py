"""Redirects Ray's log to a file, so that the terminal shows only the command's progress."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from amsf_ray.core.storage import StoragePath
from amsf_ray.distributed import ray_compat

LOGGER_NAMES = ("ray", "ray.data", "ray.train", "ray.tune")


@contextmanager
def redirect_ray_logs(log_file: StoragePath | None) -> Iterator[None]:
    """Capture what Ray logs inside the block, and append it to `log_file` on exit."""
    # Each library installs its console handlers on import, so import them before replacing those.
    import ray.data
    import ray.train

    ray.data.DataContext.get_current().enable_progress_bars = False
    with tempfile.TemporaryFile("w+", encoding="utf-8") as buffer, ray_compat.silence_raylet():
        handler = logging.StreamHandler(buffer)
        handler.setLevel(logging.INFO)
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s %(message)s"))
        loggers = [logging.getLogger(name) for name in LOGGER_NAMES]
        previous_states = [(logger.handlers, logger.propagate) for logger in loggers]
        for logger in loggers:
            logger.handlers, logger.propagate = [handler], False
        try:
            yield
        finally:
            for logger, state in zip(loggers, previous_states, strict=True):
                logger.handlers, logger.propagate = state
            buffer.seek(0)
            append_log(log_file, buffer.read().encode())


def append_log(log_file: StoragePath | None, content: bytes) -> None:
    """Append `content` to `log_file` by rewriting it, since object storage cannot append."""
    if log_file is not None:
        with suppress(OSError):  # on a full disk, this must not mask the original error
            log_file.write_bytes((log_file.read_bytes() if log_file.exists() else b"") + content)
