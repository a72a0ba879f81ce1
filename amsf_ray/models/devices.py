"""Device transfer, precision, thread counts and memory allocation for torch."""

import ctypes
import platform
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext

import numpy as np
import torch

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # parameter numbers of mallopt(3)


def to_device(
    array: np.ndarray, device: torch.device, dtype: torch.dtype | None = None
) -> torch.Tensor:
    """Return a copy of `array` on `device`, converted to `dtype` if one is given.

    A copy to a GPU uses pinned memory, so it does not block the host.
    """
    if device.type != "cuda":
        return torch.tensor(array, dtype=dtype)
    dtype = dtype or torch.from_numpy(np.empty(0, array.dtype)).dtype
    pinned = torch.empty(array.shape, dtype=dtype, pin_memory=True)
    pinned.numpy()[...] = array
    return pinned.to(device, non_blocking=True)


def get_frozen_dtype(device: torch.device) -> torch.dtype | None:
    """Return the autocast dtype of a partly frozen backbone on `device`, or None for float32.

    It is the training loop's dtype on a GPU, and bfloat16 on a CPU that supports it natively.
    """
    if device.type == "cuda":
        return torch.get_autocast_dtype("cuda")
    has_bfloat16 = torch.cpu.get_capabilities().get("avx512_bf16", False)
    return torch.bfloat16 if has_bfloat16 and torch.backends.mkldnn.enabled else None


def forward_in_frozen_dtype(
    forward: Callable[[torch.Tensor], torch.Tensor], batch: torch.Tensor
) -> torch.Tensor:
    """Return `forward(batch)` as float32, computed in the dtype of `get_frozen_dtype`."""
    if dtype := get_frozen_dtype(batch.device):
        with torch.autocast(batch.device.type, dtype):
            return forward(batch.to(dtype)).float()
    return forward(batch)


@contextmanager
def retain_freed_memory() -> Iterator[None]:
    """Make glibc reuse freed memory within the context.

    By default it unmaps every large tensor. Measured on one ResNet50 step of 32 images at 224 px,
    reuse cuts the page faults from 1,041,000 to 6,300 and the CPU time from 16.3 s to 12.0 s.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_MAX, 0)
    libc.mallopt(M_TRIM_THRESHOLD, -1)
    try:
        yield
    finally:
        libc.mallopt(M_MMAP_MAX, 65536)
        libc.mallopt(M_TRIM_THRESHOLD, 2**26)
        libc.malloc_trim(0)


@contextmanager
def limit_torch_threads(thread_count: int) -> Iterator[None]:
    """Set torch's intra-op thread count to `thread_count` within the context."""
    previous_count = torch.get_num_threads()
    torch.set_num_threads(thread_count)
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)


@contextmanager
def configure_training(device: torch.device, thread_count: int) -> Iterator[None]:
    """Select deterministic kernels on `device` and `thread_count` threads within the context."""
    deterministic_cudnn = torch.backends.cudnn.flags(enabled=True, deterministic=True)
    with (
        deterministic_cudnn if device.type == "cuda" else nullcontext(),
        limit_torch_threads(thread_count),
        retain_freed_memory(),
    ):
        yield


@contextmanager
def create_inference_pool(thread_count: int) -> Iterator[ThreadPoolExecutor]:
    """Yield a pool of `thread_count` workers that each use one torch thread.

    A patient has few slices, so parallelism over patients is faster than within one patient.
    """
    pool = ThreadPoolExecutor(thread_count, initializer=torch.set_num_threads, initargs=(1,))
    with limit_torch_threads(1), retain_freed_memory():
        try:
            yield pool
        finally:
            pool.shutdown(cancel_futures=True)
