"""The first training step of each configuration, in one process or in a process group of two."""

import os
from contextlib import contextmanager

import safetensors.torch
import torch
import torch.distributed as dist
import torch.multiprocessing

from amsf_ray.models.collectives import get_local_batch_indices
from tests.training.factories import (
    BATCH_SIZE,
    DOMAIN_COUNT_BY_PRESET,
    create_noise_batches,
    create_tiny_trainer,
)

BACKBONES_AND_PRESETS = [
    ("tiny", "paper"),
    ("tiny", None),
    ("test_vit", "paper"),
    ("test_efficientnet", "paper"),
]


def run_first_steps(device, dtype=torch.float32):
    """Return the gradients, buffers and history after each configuration's step on `device`."""
    results, batch_indices = {}, get_local_batch_indices(BATCH_SIZE)
    for backbone, preset in BACKBONES_AND_PRESETS:
        domain_count = DOMAIN_COUNT_BY_PRESET[preset]
        # Disabling oneDNN disables bfloat16, whose rounding depends on the local batch.
        with (
            torch.backends.mkldnn.flags(enabled=bool(preset), allow_tf32=None),
            _override_default_dtype(dtype),
        ):
            trainer = create_tiny_trainer(preset=preset, device=device, backbone=backbone, steps=1)
            list(trainer.train(create_noise_batches(domain_count, batch_indices)[:1]))
        trainable = [(n, p) for n, p in trainer.network.named_parameters() if p.requires_grad]
        state = {f"gradient/{name}": p.grad.contiguous() for name, p in trainable}
        state |= dict(trainer.network.named_buffers())
        state |= {f"history/{n}": torch.tensor(curve) for n, curve in trainer.history.items()}
        results |= {f"{backbone}/{preset}/{name}": value.cpu() for name, value in state.items()}
    return results


def run_in_two_workers(device, directory, dtype=torch.float32):
    """Return `run_first_steps` of each rank. Their local batch sizes are 3 and 4."""
    torch.multiprocessing.spawn(_run_rank, (device, directory, dtype), nprocs=2)
    return [safetensors.torch.load_file(directory / f"{rank}.safetensors") for rank in range(2)]


@contextmanager
def _override_default_dtype(dtype):
    previous_dtype = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(previous_dtype)


def _run_rank(rank, device, directory, dtype):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    store = dist.FileStore(str(directory / "store"), 2)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=2)
    safetensors.torch.save_file(run_first_steps(device, dtype), directory / f"{rank}.safetensors")
    dist.destroy_process_group()
