"""The sample at each index of each batch, as a pure function of the seed.

It depends neither on the worker count nor on earlier steps, so any worker can load its slice of
any step. Batches are the same at every worker count, and after resuming.
"""

import zlib
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

# A larger class is shuffled in blocks of adjacent samples. The shard order is already random, and a
# block spans at most two row groups, so training reads few samples that it does not use.
MAX_FULLY_SHUFFLED_COUNT = 4096
BLOCK_SIZE = 16


def get_batch_labels(batch_size: int) -> np.ndarray:
    """Return the labels of a batch of `batch_size`. They alternate, so both classes occur."""
    return np.arange(batch_size) % 2


def get_worker_indices(batch_size: int, rank: int, worker_count: int) -> range:
    """Return the batch indices of worker `rank`. Their counts differ by at most 1 among workers."""
    return range(batch_size * rank // worker_count, batch_size * (rank + 1) // worker_count)


def get_step_sources(step: int, source_count: int, *, in_turn: bool) -> range:
    """Return the source indices in the batch of `step`: one if `in_turn`, otherwise all."""
    return (
        range(step % source_count, step % source_count + 1)
        if in_turn and source_count
        else range(source_count)
    )


@dataclass(frozen=True)
class ClassBalancedSampler:
    """Samples each class of one domain without replacement, reshuffling it every epoch."""

    seed: int
    domain: str  # a name and not an index, so that removing a source changes no other's batches
    counts: tuple[int, int]  # samples in each class
    batch_size: int

    def sample(self, step: int, batch_index: int) -> tuple[int, int]:
        """Return the label, and the ordinal within that class, at `batch_index` of `step`."""
        label = batch_index % 2
        draw_index = step * len(range(label, self.batch_size, 2)) + batch_index // 2
        count = self.counts[label]
        epoch, epoch_offset = divmod(draw_index, count)
        block_size = BLOCK_SIZE if count > MAX_FULLY_SHUFFLED_COUNT else 1
        order = _get_epoch_order(self._build_seed(0, label, epoch), count // block_size)
        # An incomplete final block comes last.
        block_index = epoch_offset // block_size
        block_start = (
            int(order[block_index]) if block_index < len(order) else len(order)
        ) * block_size
        return label, block_start + epoch_offset % block_size

    def create_generator(self, step: int, batch_index: int) -> np.random.Generator:
        """Return the random generator that augments the sample at `batch_index` of `step`."""
        return np.random.default_rng(self._build_seed(1, step, batch_index))

    def _build_seed(self, *parts: int) -> tuple[int, ...]:
        return (self.seed, zlib.crc32(self.domain.encode()), *parts)


@lru_cache(maxsize=32)
def _get_epoch_order(seed: tuple[int, ...], block_count: int) -> np.ndarray:
    return np.random.default_rng(seed).permutation(block_count)
