"""Any timm model as a backbone, through its `forward_intermediates`."""

import inspect
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from amsf_ray.models.batch_norm import DomainBatchNorm, forward_by_domain, use_domain_batch_norm
from amsf_ray.models.devices import forward_in_frozen_dtype
from amsf_ray.models.timm_description import DESCRIPTION_KEY, TimmDescription
from amsf_ray.models.timm_models import create_model, has_dynamic_size

STAGE_COUNT = 4  # the range of `training.frozen_stages`
SAMPLE_IMAGE_SIZE = 96  # of the image that determines the layers' channels and parameters
# The modules whose `forward_intermediates` refuses `norm=True`.
MODULES_WITHOUT_NORM = ("timm.models.hiera", "timm.models.hieradet_sam2")
CLASS_TOKEN_SUFFIX = ".class_token"


class TimmBackbone(nn.Module):
    """The model of `description` without its head. See `backbones.py` for the interface.

    The feature layers are a transformer's blocks, each with its patch tokens and its class token,
    or the output of each resolution level of any other model.
    """

    model: Any
    mean: Tensor
    std: Tensor

    def __init__(self, description: TimmDescription) -> None:
        super().__init__()
        self.model = use_domain_batch_norm(create_model(description, num_classes=0))
        self.register_buffer(DESCRIPTION_KEY, description.to_tensor())
        self.register_buffer("mean", torch.tensor(description.mean), persistent=False)
        self.register_buffer("std", torch.tensor(description.std), persistent=False)
        self._is_grayscale, self._is_frozen = description.input_size[0] == 1, False
        self._patch_size, self._fixed_size = 1, None
        self._min_size = description.min_input_size[-1] if description.min_input_size else 1
        if has_dynamic_size(description):
            self._patch_size = self.model.patch_embed.patch_size[0]
        elif description.fixed_input_size:
            self._fixed_size = description.input_size[1:]

        # Without its final LayerNorm, a transformer block's output has a few very large channels.
        use_norm = type(self.model).__module__ not in MODULES_WITHOUT_NORM
        self._options = {"norm": use_norm, "intermediates_only": True}
        parameters = inspect.signature(self.model.forward_intermediates).parameters
        if "return_prefix_tokens" in parameters and self._has_class_token():
            self._options["return_prefix_tokens"] = True
        with torch.no_grad():
            layer_maps, last_map = self.eval()._compute_layer_maps(self._create_sample())
        self.feature_counts = {name: maps.shape[1] for name, maps in layer_maps.items()}
        self.channel_count = last_map.shape[1]

    def normalize_images(self, images: Tensor) -> Tensor:
        pixels = images / 255
        if self._is_grayscale:
            pixels = pixels.mean(dim=-1, keepdim=True)
        batch = ((pixels - self.mean) / self.std).permute(0, 3, 1, 2)
        side = round(max(batch.shape[-1], self._min_size) / self._patch_size) * self._patch_size
        size = self._fixed_size or (side, side)
        if batch.shape[-2:] == size:
            return batch
        return functional.interpolate(batch, size, mode="bilinear", antialias=True)

    def forward(self, batch: Tensor) -> Tensor:
        return self._compute_layer_maps(batch)[1]

    def train(self, mode: bool = True) -> Self:
        # Dropout and stochastic depth stay off, so that a step is independent of the worker count.
        super().train(False)
        for layer in self.modules():
            if isinstance(layer, DomainBatchNorm):
                layer.train(mode and not self._is_frozen)
        return self

    def freeze(self, stage_count: int) -> None:
        """Also freeze the parameters that do not affect the output, which DDP requires."""
        self._is_frozen = stage_count > 0
        trainable = self.eval()._find_trainable_parameters(stage_count)
        for parameter in self.parameters():
            parameter.requires_grad_(parameter in trainable)

    def forward_training(self, batch: Tensor, domain_count: int) -> Tensor:
        # On a CPU, torch 2.14 corrupts the heap in the channels-last weight gradient of some
        # convolutions, such as those of `mobileone_s0`.
        batch = batch.contiguous()
        if self._is_frozen:
            return forward_in_frozen_dtype(self, batch)
        return forward_by_domain(self, batch, domain_count)

    def forward_recording(self, batch: Tensor, record: Callable[[str, Tensor], None]) -> Tensor:
        layer_maps, last_map = self._compute_layer_maps(batch)
        for name, feature_map in layer_maps.items():
            record(name, feature_map)
        return last_map

    def build_inference_function(self) -> Callable[[Tensor], Tensor]:
        return torch.no_grad()(lambda batch: torch.cat([*map(self, batch.split(16))]))

    def _compute_layer_maps(self, batch: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        """Return each feature layer's map by name, and the last map. A class token is 1 × 1."""
        outputs = self.model.forward_intermediates(batch, **self._options)
        if "return_prefix_tokens" not in self._options:
            outputs = [(feature_map, None) for feature_map in outputs]
        kind = "block" if outputs[0][0].shape == outputs[-1][0].shape else "level"
        layer_maps = {}
        for number, (feature_map, prefix_tokens) in enumerate(outputs, start=1):
            layer_maps[name := f"{kind}{number:02}"] = feature_map
            if prefix_tokens is not None:
                layer_maps[name + CLASS_TOKEN_SUFFIX] = prefix_tokens[:, 0, :, None, None]
        return layer_maps, outputs[-1][0]

    def _find_trainable_parameters(self, frozen_stage_count: int) -> set[Tensor]:
        if frozen_stage_count == STAGE_COUNT:
            return set()
        sample = self._create_sample()
        parameters = _find_input_parameters(self(sample))
        if not frozen_stage_count:
            return parameters
        # Without `norm`, the final LayerNorm is not an input of the frozen blocks.
        maps = self.model.forward_intermediates(sample, intermediates_only=True)
        trainable_map_count = max(1, len(maps) * (STAGE_COUNT - frozen_stage_count) // STAGE_COUNT)
        return parameters - _find_input_parameters(maps[-trainable_map_count - 1])

    def _has_class_token(self) -> bool:
        return getattr(self.model, "cls_token", None) is not None

    def _create_sample(self) -> Tensor:
        shape = (1, SAMPLE_IMAGE_SIZE, SAMPLE_IMAGE_SIZE, 3)
        return self.normalize_images(torch.zeros(shape, device=self.mean.device))


def _find_input_parameters(output: Tensor) -> set[Tensor]:
    """Return the parameters on which `output` depends: the leaves of its autograd graph."""
    visited, pending = set(), [output.grad_fn]
    while pending:
        if (node := pending.pop()) is not None and node not in visited:
            visited.add(node)
            pending += [next_node for next_node, _ in node.next_functions]
    return {node.variable for node in visited if hasattr(node, "variable")}
