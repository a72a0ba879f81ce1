"""Collective operations with which several workers compute the loss of one global batch."""

from typing import Any

import torch
import torch.distributed as dist

from amsf_ray.data.sampler import get_worker_indices


def get_world_size() -> int:
    """Return the number of workers in the process group, or 1 if there is no group."""
    return dist.get_world_size() if dist.is_initialized() else 1


def get_local_batch_indices(batch_size: int) -> range:
    """Return this worker's indices in a global batch of `batch_size` images."""
    rank = dist.get_rank() if dist.is_initialized() else 0
    return get_worker_indices(batch_size, rank, get_world_size())


def gather_batch(values: torch.Tensor, batch_size: int) -> torch.Tensor:
    """Return [`batch_size`, ...] from all workers' `values` [local batch, ...], differentiably."""
    if get_world_size() == 1 or 0 in values.shape:
        return values
    return _AllGather.apply(values, batch_size)


class _AllGather(torch.autograd.Function):
    """Hand-written because torch 2.14's differentiable collectives are deprecated or private."""

    @staticmethod
    def forward(ctx: Any, values: torch.Tensor, batch_size: int) -> torch.Tensor:
        batch_indices = get_local_batch_indices(batch_size)
        ctx.local_slice = slice(batch_indices.start, batch_indices.stop)
        # A sum of zero-padded tensors, since the local batch sizes may differ.
        gathered = values.new_zeros((batch_size, *values.shape[1:]))
        gathered[ctx.local_slice] = values
        dist.all_reduce(gathered)
        return gathered

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        # Every worker computes the same loss, so their gradients must be summed; DDP averages.
        return gradient[ctx.local_slice] * get_world_size(), None
