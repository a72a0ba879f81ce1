"""torchvision's ResNets as backbones. Every convolution kernel is a feature."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from functools import cache, partial

import numpy as np
import torch
from torch import nn
from torchvision.models.resnet import BasicBlock, Bottleneck, ResNet

from amsf_ray.models.batch_norm import DomainBatchNorm, forward_by_domain
from amsf_ray.models.devices import forward_in_frozen_dtype
from amsf_ray.models.folded import FoldedBackbone

# The block type, and the number of blocks in each stage.
RESNET_LAYOUTS: dict[str, tuple[type[BasicBlock | Bottleneck], list[int]]] = {
    "resnet18": (BasicBlock, [2, 2, 2, 2]),
    "resnet34": (BasicBlock, [3, 4, 6, 3]),
    "resnet50": (Bottleneck, [3, 4, 6, 3]),
    "resnet101": (Bottleneck, [3, 4, 23, 3]),
    "resnet152": (Bottleneck, [3, 8, 36, 3]),
    "tiny": (BasicBlock, [1, 1]),
}
STEM_MODULE_COUNT = 4  # the modules before the first stage
# The mean, then the standard deviation, of each RGB channel.
IMAGENET_MEAN_AND_STD = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)

_HOOK_LOCK = threading.Lock()  # a forward hook applies to every thread's pass


class ResNetBackbone(nn.Sequential):
    """A ResNet up to its last stage, with torchvision's state dict keys. See `backbones.py`."""

    _frozen_split: tuple[FoldedBackbone, nn.Sequential] | None = None  # frozen, then trainable

    @property
    def channel_count(self) -> int:
        return list(self.feature_counts.values())[-1]

    @property
    def feature_counts(self) -> dict[str, int]:
        return {name: conv.out_channels for name, conv in get_convolutions(self).items()}

    @staticmethod
    def normalize_images(images: torch.Tensor) -> torch.Tensor:
        mean, std = _get_imagenet_statistics(images.device)
        return ((images / 255 - mean) / std).permute(0, 3, 1, 2)

    def freeze(self, stage_count: int) -> None:
        if stage_count:
            boundary = STEM_MODULE_COUNT + stage_count
            frozen, trainable = self[:boundary], self[boundary:]
            self._frozen_split = FoldedBackbone(frozen.requires_grad_(False), {}), trainable

    def forward_training(self, batch: torch.Tensor, domain_count: int) -> torch.Tensor:
        if self._frozen_split is None:
            return forward_by_domain(self, batch, domain_count)
        frozen, trainable = self._frozen_split
        return forward_in_frozen_dtype(lambda x: trainable.eval()(frozen(x)), batch)

    def forward_recording(
        self, batch: torch.Tensor, record: Callable[[str, torch.Tensor], None]
    ) -> torch.Tensor:
        def record_output(name: str, _module: object, _input: object, output: torch.Tensor) -> None:
            record(name, output)

        with _HOOK_LOCK:
            hooks = [
                conv.register_forward_hook(partial(record_output, name))
                for name, conv in get_convolutions(self).items()
            ]
            try:
                return self(batch)
            finally:
                for hook in hooks:
                    hook.remove()

    def build_inference_function(self) -> Callable[[torch.Tensor], torch.Tensor]:
        return FoldedBackbone(self, {})


def build_resnet(name: str) -> ResNetBackbone:
    """Return the randomly initialised ResNet `name`, a key of `RESNET_LAYOUTS`."""
    block, depths = RESNET_LAYOUTS[name]
    resnet = ResNet(block, [*depths, 1, 1][:4], num_classes=1, norm_layer=DomainBatchNorm)
    layers = list(resnet.named_children())[: STEM_MODULE_COUNT + len(depths)]
    return ResNetBackbone(OrderedDict(layers))


def get_convolutions(module: nn.Module) -> dict[str, nn.Conv2d]:
    """Return every convolution of `module` by its qualified name."""
    return {name: layer for name, layer in module.named_modules() if isinstance(layer, nn.Conv2d)}


@cache  # CUDA graph capture does not allow a copy from the host
@torch.inference_mode(False)
def _get_imagenet_statistics(device: torch.device) -> torch.Tensor:
    return torch.tensor(IMAGENET_MEAN_AND_STD, device=device)
