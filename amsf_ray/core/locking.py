"""Directory locks: a file lock on a disk, and a periodically renewed lease on object storage."""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import filelock
from pyarrow import fs

from amsf_ray.core.errors import InputError
from amsf_ray.core.storage import StoragePath, make_access_error

LEASE_TIMEOUT_SECONDS = 30.0  # a lease not renewed for this long belongs to a killed process
RENEWALS_PER_TIMEOUT = 10
LEASE_SUFFIX = ".lease"


class LockHeldError(Exception):
    """A running process holds the lease."""


@contextmanager
def lock_directory(
    directory: StoragePath, *, name: str = ".lock", blocking: bool = False
) -> Iterator[None]:
    """Hold the lock `name` in `directory`, or raise `InputError` if another process holds it.

    On a disk the lock ends with its process, and `blocking` waits for it. On object storage it is
    a lease, which expires soon after its process ends.
    """
    with ExitStack() as stack:
        try:
            if directory.is_local:
                Path(directory.path).mkdir(parents=True, exist_ok=True)
                stack.enter_context(
                    filelock.FileLock(Path(directory.path, name), blocking=blocking)
                )
            else:
                stack.enter_context(hold_lease(directory / name))
        except (filelock.Timeout, LockHeldError):
            cause = "Another amsf command is using this directory"
            raise InputError.from_cause(cause, "Wait for it to finish.", directory) from None
        except OSError as error:
            if not directory.is_local:
                raise make_access_error(directory, error) from None
            cause = f"The path cannot be used as a directory ({error.strerror})"
            raise InputError.from_cause(cause, "Pass another --out.", directory) from None
        yield


@contextmanager
def hold_lease(
    directory: StoragePath, timeout_seconds: float = LEASE_TIMEOUT_SECONDS
) -> Iterator[None]:
    """Hold the lease on `directory`, or raise `LockHeldError` if a running process holds it.

    A lease expires `timeout_seconds` after its last renewal. A process writes its lease file
    before it lists the others, so two processes never hold the lease at the same time.
    """
    lease_file, released = directory / f"{uuid.uuid4().hex}{LEASE_SUFFIX}", threading.Event()
    lease_file.write_bytes(b"held")

    def renew_lease() -> None:
        while not released.wait(timeout_seconds / RENEWALS_PER_TIMEOUT):
            with suppress(OSError):
                lease_file.write_bytes(b"held")

    renewal_thread = threading.Thread(target=renew_lease, daemon=True)
    renewal_thread.start()
    try:
        _wait_for_other_leases(lease_file, timeout_seconds)
        yield
    finally:
        released.set()
        renewal_thread.join()
        with suppress(OSError):
            lease_file.remove()


def _wait_for_other_leases(lease_file: StoragePath, timeout_seconds: float) -> None:
    """Delete the other leases as they expire. Raise `LockHeldError` if one is renewed.

    Only the object store's timestamps are compared, so clock skew between nodes has no effect.
    """
    directory = lease_file.parent
    initial_times = renewal_times = _read_renewal_times(directory)
    while other_names := renewal_times.keys() - {lease_file.name}:
        latest_time = max(renewal_times.values())
        for name in other_names:
            if renewal_times[name] != initial_times.get(name):
                raise LockHeldError
            if latest_time - renewal_times[name] > timeout_seconds:
                (directory / name).remove()
        time.sleep(timeout_seconds / RENEWALS_PER_TIMEOUT / 2)
        renewal_times = _read_renewal_times(directory)


def _read_renewal_times(directory: StoragePath) -> dict[str, float]:
    selector = fs.FileSelector(directory.path, allow_not_found=True)
    return {
        info.base_name: info.mtime.timestamp()
        for info in directory.filesystem.get_file_info(selector)
        if info.base_name.endswith(LEASE_SUFFIX)
    }
