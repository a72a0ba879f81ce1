"""The private directory that caches decoded images and shards between commands."""

import os
import shutil
import stat
from pathlib import Path

import platformdirs

from amsf_ray.core.errors import InputError, LimitError
from amsf_ray.core.storage import StoragePath, make_access_error

# Only this subdirectory is made private. The directory that the user names keeps its permissions.
CACHE_SUBDIRECTORY = "amsf-cache-1"


def open_cache(parent: StoragePath | None) -> StoragePath:
    """Create and return the cache under `parent`, else `AMSF_CACHE`, else the user's cache."""
    parent = parent or StoragePath.parse(
        os.getenv("AMSF_CACHE") or platformdirs.user_cache_dir("amsf")
    )
    create_private_directory(parent / CACHE_SUBDIRECTORY)
    return parent / CACHE_SUBDIRECTORY


def create_private_directory(directory: StoragePath) -> None:
    """Create `directory` with mode 0700. On object storage, the bucket's access rules apply."""
    if not directory.is_local:
        try:
            directory.filesystem.create_dir(directory.path)
        except OSError as error:
            raise make_access_error(directory, error) from None
        return
    path, remedy = Path(directory.path), "Choose a writable directory that belongs to you."
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.mkdir(mode=0o700, exist_ok=True)
        status = path.stat()
        if hasattr(os, "geteuid") and status.st_uid != os.geteuid():
            raise InputError.from_cause("This directory belongs to another user", remedy, directory)
        if stat.S_IMODE(status.st_mode) != 0o700:
            path.chmod(0o700)
    except OSError as error:
        cause = f"Cannot create this directory ({error.strerror})"
        raise InputError.from_cause(cause, remedy, directory) from error


def require_disk_space(directory: StoragePath, required_bytes: int) -> None:
    """Raise `LimitError` if `directory` is local and has less than `required_bytes` free."""
    if not directory.is_local:
        return
    if required_bytes > (free_bytes := shutil.disk_usage(directory.path).free):
        raise LimitError.from_cause(
            f"The samples need about {required_bytes / 1e9:,.1f} GB, but the disk has "
            f"{free_bytes / 1e9:,.1f} GB free",
            "Free disk space, choose a larger disk (--cache, --out), or reduce slides.max_tiles.",
            directory,
        )
