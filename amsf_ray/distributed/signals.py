"""SIGTERM handling, and restoring the signal handlers that Ray replaces."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from amsf_ray.distributed import ray_compat

SIGTERM_EXIT_STATUS = 128 + signal.SIGTERM


@contextmanager
def exit_on_sigterm() -> Iterator[None]:
    """Unwind the block on SIGTERM as on Ctrl-C, then raise `SystemExit` with status 143.

    It has no effect outside the main thread, or if the program has set a SIGTERM handler.
    """
    if not _is_main_thread() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    received = False

    def handle_sigterm(*_: object) -> None:
        nonlocal received
        if not received:  # `timeout` sends two, and the second must not interrupt the cleanup
            received = True
            # Not `SystemExit`: inside `ray.get`, Ray replaces its status with 1.
            raise KeyboardInterrupt

    signal.signal(signal.SIGTERM, handle_sigterm)
    try:
        yield
    finally:
        # After a SIGTERM the handler stays, so that a repeat cannot change the exit status.
        if received:
            raise SystemExit(SIGTERM_EXIT_STATUS) from None
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


@contextmanager
def preserve_sigterm_handler() -> Iterator[None]:
    """Wrap `ray.init`, so that the calling program keeps its SIGTERM handler.

    `timeout`, systemd and Slurm signal every process of a job. Ray's processes inherit a signal
    mask that blocks SIGTERM, because a driver that loses its raylet exits without any cleanup.
    """
    ray_compat.disable_failure_signal_handler()
    previous_handler = signal.getsignal(signal.SIGTERM)
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    try:
        yield
    except SystemExit as error:
        if error.code == signal.SIGTERM:  # from the handler that `ray.init` installs
            signal.raise_signal(signal.SIGTERM)  # pending until the mask is restored
        raise
    finally:
        if _is_main_thread():
            signal.signal(signal.SIGTERM, previous_handler)
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


@contextmanager
def restore_signal_handlers() -> Iterator[None]:
    """Restore the SIGINT and SIGUSR1 handlers, which Ray Train and Ray Tune replace."""
    numbers = [getattr(signal, name) for name in ("SIGINT", "SIGUSR1") if hasattr(signal, name)]
    handlers = {number: signal.getsignal(number) for number in numbers}
    try:
        yield
    finally:
        if _is_main_thread():
            for number, handler in handlers.items():
                signal.signal(number, handler)


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
