"""Batch inference: a loaded network applied to many patients, in threads or in remote tasks."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from amsf_ray.core.progress import Progress
from amsf_ray.core.storage import StoragePath
from amsf_ray.data.dataset import PreparedPatient, PreparedStudy
from amsf_ray.data.shards import read_samples
from amsf_ray.pipelines.context import ExecutionContext

T = TypeVar("T")
R = TypeVar("R")
# Loads a network on a device, and returns the function to apply to one patient's encoded images.
NetworkLoader = Callable[[str], Callable[[list[bytes]], R]]
PositionsByIndex = dict[int, Sequence[int]]  # patients, as their positions in the shards

IMAGES_PER_TASK = 2000  # enough to amortise loading the network


def map_in_threads(
    function: Callable[[T], R], items: Iterable[T], thread_count: int
) -> Iterator[R]:
    """Yield `function(item)` in order, from `thread_count` threads with one torch thread each."""
    from amsf_ray.models.devices import create_inference_pool  # imports torch

    with create_inference_pool(thread_count) as pool:
        yield from pool.map(function, items)


def collect_results(
    task_name: str, results: Iterable[tuple[int, R]], patient_count: int, progress: Progress
) -> list[R]:
    """Return the (index, result) pairs of `results` as a list, reporting each to `progress`."""
    progress.advance(task_name, 0, patient_count)
    by_index: dict[int, R] = {}
    for index, result in results:
        by_index[index] = result
        progress.advance(task_name, len(by_index), patient_count)
    return [by_index[index] for index in range(patient_count)]


def map_patients(
    context: ExecutionContext,
    task_name: str,
    load_network: NetworkLoader[R],
    dataset: PreparedStudy,
    patients: Sequence[PreparedPatient],
) -> list[R]:
    """Return the result of `load_network`'s function for each of `patients`, in order."""

    def generate_results() -> Iterator[tuple[int, R]]:
        resources = context.resources
        arguments = load_network, dataset.target_directory, resources.device_type
        if resources.in_process:
            yield from _map_chunks(*arguments, _split_patients(patients, 1), resources.cpus or 1)
            return
        chunks = _split_patients(patients, context.executor.count_devices(resources.device_type))
        task = partial(_run_task, *arguments)
        for results in context.executor.map_unordered(task, chunks, gpu=resources.gpu):
            yield from results

    return collect_results(task_name, generate_results(), len(patients), context.progress)


def _split_patients(patients: Sequence[PreparedPatient], min_count: int) -> list[PositionsByIndex]:
    image_count = sum(len(patient.positions) for patient in patients)
    chunk_count = min(max(min_count, -(-image_count // IMAGES_PER_TASK)), len(patients))
    return [
        {int(index): patients[index].positions for index in indices}
        for indices in np.array_split(np.arange(len(patients)), chunk_count)
    ]


def _run_task(
    load_network: NetworkLoader[R], directory: StoragePath, device: str, chunk: PositionsByIndex
) -> list[tuple[int, R]]:
    return list(_map_chunks(load_network, directory, device, [chunk], 1))


def _map_chunks(
    load_network: NetworkLoader[R],
    directory: StoragePath,
    device: str,
    chunks: Sequence[PositionsByIndex],
    thread_count: int,
) -> Iterator[tuple[int, Any]]:
    function = load_network(device)
    for chunk in chunks:
        # One read for the chunk, since a patient's images are scattered over the shuffled shards.
        samples = iter(read_samples(directory, [p for patient in chunk.values() for p in patient]))
        images = [[next(samples).image for _ in positions] for positions in chunk.values()]
        yield from zip(chunk, map_in_threads(function, images, thread_count), strict=True)
