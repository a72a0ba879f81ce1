"""Construction of a backbone, and the interface that both kinds implement.

- `normalize_images(images)` converts [n, height, width, 3], from 0 to 255, to the input `batch`.
- `backbone(batch)` returns the last feature map, [n, `channel_count`, height, width].
  `build_inference_function()` returns the fastest equivalent that computes no gradients.
- `freeze(stage_count)` is called once before training. A `stage_count` above 0 freezes that many
  of four stages, the stem and all BatchNorm statistics.
- `forward_training(batch, domain_count)` returns the last feature map of a batch that consists of
  `domain_count` equal chunks.
- `forward_recording(batch, record)` also calls `record(name, feature_map)` for each layer in
  `feature_counts`, which maps the layer's name to its channel count. A feature is the spatial
  mean of one channel. `record` must not retain `feature_map`, which may be overwritten.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, TypeAlias

import torch

from amsf_ray.config.backbones import RESNET_NAMES
from amsf_ray.models.resnet import ResNetBackbone, build_resnet
from amsf_ray.models.timm_description import TimmDescription, find_description

if TYPE_CHECKING:
    from amsf_ray.models.timm_backbone import TimmBackbone

Backbone: TypeAlias = "ResNetBackbone | TimmBackbone"


def build_backbone(name: str, description: TimmDescription | None = None) -> Backbone:
    """Return the randomly initialised backbone `name`.

    A timm model is built from `description`, which its weights contain, or by default from
    timm's registry.
    """
    if name in RESNET_NAMES:
        return build_resnet(name)
    from amsf_ray.models.timm_backbone import TimmBackbone  # importing timm is slow
    from amsf_ray.models.timm_models import describe_model

    return TimmBackbone(description or describe_model(name))


def load_backbone(name: str, state: Mapping[str, torch.Tensor]) -> Backbone:
    """Return the backbone `name` with the weights in `state`, in evaluation mode."""
    with get_construction_device(name):
        backbone = build_backbone(name, find_description(state))
    backbone.load_state_dict(state, assign=True)
    return backbone.eval()


def get_construction_device(name: str) -> torch.device:
    """Return the device on which to build the backbone `name` before its weights are assigned.

    `meta` skips the random initialisation, but timm models have buffers that are not stored.
    """
    return torch.device("meta" if name in RESNET_NAMES else "cpu")
