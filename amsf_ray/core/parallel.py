"""Batching of work items, and running tasks through a parallel map function."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol, TypeVar

from amsf_ray.core.progress import Progress

T = TypeVar("T")
R = TypeVar("R")


class MapFunction(Protocol):
    """Calls `function` on each of `tasks`, and yields the results in any order, like `map`."""

    def __call__(self, function: Callable[[T], R], tasks: Sequence[T], /) -> Iterator[R]: ...


def run_tasks(
    title: str,
    function: Callable[[T], R],
    tasks: Sequence[T],
    map_function: MapFunction,
    progress: Progress,
) -> list[R]:
    """Return the result of `function` for each of `tasks`, in completion order.

    Completed tasks are reported to `progress` under `title`. If `tasks` is empty, `map_function` is
    not called, so no cluster starts.
    """
    results: list[R] = []
    if tasks:
        progress.advance(title, 0, len(tasks))
        for result in map_function(function, tasks):
            results.append(result)
            progress.advance(title, len(results), len(tasks))
    return results


def split_into_batches(
    items: Iterable[T], get_size: Callable[[T], int], *, max_items: int, max_bytes: int
) -> list[list[T]]:
    """Return `items`, in order, in batches of at most `max_items` items and `max_bytes` bytes.

    `get_size` returns an item's size in bytes. An item larger than `max_bytes` is a batch of one.
    """
    batches: list[list[T]] = []
    batch_bytes = 0
    for item in items:
        item_bytes = get_size(item)
        if not batches or len(batches[-1]) == max_items or batch_bytes + item_bytes > max_bytes:
            batches.append([])
            batch_bytes = 0
        batches[-1].append(item)
        batch_bytes += item_bytes
    return batches
