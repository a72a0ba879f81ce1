"""The Ray Data adapter: one worker's part of every batch, in step order."""

import math
from collections.abc import Generator, Sequence
from functools import partial

import numpy as np
import ray.data

from amsf_ray.config.training import MethodConfig
from amsf_ray.data.batches import Batch, Stream, get_step_shape, load_steps
from amsf_ray.distributed.shutdown import iterate_blocks

CPU_BLOCK_BYTES = 16 * 2**20
GPU_BLOCK_BYTES = 64 * 2**20  # a loader is idle for about 0.2 s between blocks
MAX_LOADER_COUNT = 12
MAX_STEPS_PER_BLOCK = 16
PREFETCH_BLOCKS_PER_LOADER = 4  # with the block size, this bounds the memory of a stream
MAX_BLOCKS_PER_DATASET = 500  # Ray Data creates an object for every block before it starts


def stream_batches(
    streams: Sequence[Stream],
    config: MethodConfig,
    steps: range,
    batch_indices: range,
    *,
    gpu: float = 0,
) -> Generator[Batch]:
    """Yield the `batch_indices` of the batch of each of `steps`, as `load_steps` defines them.

    `gpu` is the worker's GPU count or fraction, which sets the number of loader tasks.
    """
    loader_count = _count_loaders(gpu) if gpu else 1
    step_bytes = math.prod(get_step_shape(streams, config, batch_indices))
    block_bytes = GPU_BLOCK_BYTES if gpu else CPU_BLOCK_BYTES
    steps_per_block = min(max(block_bytes // step_bytes, 1), MAX_STEPS_PER_BLOCK)
    prefetch_bytes = PREFETCH_BLOCKS_PER_LOADER * loader_count * steps_per_block * step_bytes
    for blocks in _split_sequence(_split_sequence(steps, steps_per_block), MAX_BLOCKS_PER_DATASET):
        rows = [{"start": block[0], "stop": block[-1] + 1} for block in blocks]
        dataset = ray.data.from_items(rows, override_num_blocks=len(rows)).map_batches(
            partial(_load_block, streams, config, batch_indices),
            batch_size=None,
            compute=ray.data.TaskPoolStrategy(size=min(loader_count, len(blocks))),
            num_cpus=0,  # the training workers may hold every CPU, which would deadlock
        )
        options = dataset.context.execution_options
        options.preserve_order = True
        options.resource_limits = options.resource_limits.copy(object_store_memory=prefetch_bytes)
        with iterate_blocks(dataset, prefetch_count=1) as loaded_blocks:
            for block in loaded_blocks:
                yield from map(Batch, block["images"], block["labels"])


def _count_loaders(gpu: float) -> int:
    """Return the cluster's CPU count in proportion to the worker's `gpu`, within limits."""
    resources = ray.cluster_resources()
    cpu_count = int(resources.get("CPU", 0) * gpu / resources.get("GPU", 1))
    return min(max(cpu_count, 2), MAX_LOADER_COUNT)


def _split_sequence(items: Sequence, length: int) -> list[Sequence]:
    return [items[start : start + length] for start in range(0, len(items), length)]


def _load_block(
    streams: Sequence[Stream],
    config: MethodConfig,
    batch_indices: range,
    block: dict[str, np.ndarray],
) -> dict[str, np.ndarray]:
    steps = range(block["start"][0], block["stop"][-1])
    images, labels = load_steps(streams, config, steps, batch_indices)
    return {"images": images, "labels": labels}
