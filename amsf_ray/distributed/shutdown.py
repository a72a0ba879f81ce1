"""Safe shutdown of Ray.

If a thread uses or releases a Ray object during `ray.shutdown`, the process aborts before the
command can report its error. An unclosed dataset iterator hangs the process at exit.
"""

import gc
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any

from amsf_ray.distributed import ray_compat

if TYPE_CHECKING:
    from ray.data import Dataset

THREAD_JOIN_TIMEOUT_SECONDS = 30


@contextmanager
def iterate_blocks(
    dataset: "Dataset", *, prefetch_count: int
) -> Iterator[Iterator[dict[str, Any]]]:
    """Yield an iterator over the blocks of `dataset` that reads `prefetch_count` blocks ahead.

    On exit this joins Ray Data's threads, which Ray only signals to stop.
    """
    previous_threads = set(threading.enumerate())
    blocks: Any = iter(dataset.iter_batches(batch_size=None, prefetch_batches=prefetch_count))
    try:
        with closing(blocks):
            yield blocks
    finally:
        for thread in set(threading.enumerate()) - previous_threads - {threading.current_thread()}:
            if ray_compat.is_data_thread(thread) and thread.is_alive():
                thread.join(THREAD_JOIN_TIMEOUT_SECONDS)


def shutdown_ray() -> None:
    """Call `ray.shutdown` with garbage collection disabled, since any thread can trigger it."""
    import ray

    was_gc_enabled = gc.isenabled()
    gc.disable()
    try:
        ray.shutdown()
    finally:
        if was_gc_enabled:
            gc.enable()
