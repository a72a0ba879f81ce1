"""Factories for a tiny network, its trainer and synthetic batches."""

import numpy as np
import safetensors.torch
import torch

from amsf_ray.config.training import MethodConfig
from amsf_ray.data.batches import Batch
from amsf_ray.data.sampler import get_batch_labels
from amsf_ray.models.backbones import build_backbone
from amsf_ray.training.trainer import Trainer

TINY_NETWORK = {"backbone": "tiny", "image_size": 32, "weights": "random", "branch_channels": 8}
DOMAIN_COUNT_BY_PRESET = {"paper": 3, None: 2}  # in one step, with two sources
STEP_COUNT, BATCH_SIZE = 4, 7
CPU = torch.device("cpu")


def create_tiny_weights():
    """Return substitute pretrained weights, with non-default BatchNorm statistics."""
    torch.manual_seed(1)
    state = build_backbone("tiny").state_dict()
    statistics = {k: v + torch.rand(v.shape) / 4 for k, v in state.items() if "running" in k}
    return safetensors.torch.save(state | statistics)


def create_tiny_trainer(
    sources=("a", "b"), preset="paper", device=CPU, build=None, backbone="tiny", **training
):
    """With `preset=None`, start from `create_tiny_weights` and freeze the first of two stages."""
    pretrained, frozen = (None, {}) if preset else (create_tiny_weights(), {"frozen_stages": 1})
    config = MethodConfig(
        preset=preset,
        network=TINY_NETWORK | {"backbone": backbone},
        training={"steps": STEP_COUNT, "batch_size": BATCH_SIZE, **frozen, **training},
        alignment={"schedule": "constant"},
    )
    return Trainer(config, sources, pretrained=pretrained, device=device, build=build)


def create_noise_batches(domain_count=3, batch_indices=range(BATCH_SIZE)):
    """Return one `Batch` of noise for each step. Each domain has a different brightness."""
    shape = (STEP_COUNT, domain_count, BATCH_SIZE, 32, 32, 3)
    noise = np.random.default_rng(0).integers(0, 80, shape)
    steps = (noise + 80 * np.arange(domain_count).reshape(-1, 1, 1, 1, 1)).astype(np.uint8)
    return [Batch(images[:, batch_indices], get_batch_labels(BATCH_SIZE)) for images in steps]
