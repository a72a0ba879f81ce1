"""The shared backbone, with a branch and a head for each source."""

from abc import ABC, abstractmethod
from collections import OrderedDict

import numpy as np
import torch
from torch import nn

from amsf_ray.config.training import NetworkConfig
from amsf_ray.models.backbones import Backbone, build_backbone
from amsf_ray.models.batch_norm import DomainBatchNorm, forward_by_domain
from amsf_ray.models.losses import (
    Losses,
    LossWeights,
    Outputs,
    compute_amsf_losses,
    log_mean_softmax,
)
from amsf_ray.models.timm_description import TimmDescription


class BaseNetwork(nn.Module, ABC):
    """The interface that `Trainer` requires of a network."""

    backbone: Backbone
    aligned_source_count = 0  # the sources that have a branch, and therefore a μ

    def forward_backbone(self, images: torch.Tensor) -> torch.Tensor:
        """Return feature maps [domain × batch, channel, height, width] for `forward`'s `images`."""
        batch = self.backbone.normalize_images(images.flatten(0, 1))
        return self.backbone.forward_training(batch, len(images))

    @abstractmethod
    def forward(self, images: torch.Tensor, source_indices: range) -> Outputs:
        """Return the training outputs for `images`, uint8 [domain, batch, height, width, 3].

        The domains are the target, then the sources in `source_indices`.
        """

    @abstractmethod
    def compute_losses(self, outputs: Outputs, labels: np.ndarray, weights: LossWeights) -> Losses:
        """Return the objective for the global batch's `outputs` and `labels`, with `weights`."""

    @abstractmethod
    def classify(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the head inputs and log-probabilities of `images`, uint8 [n, height, width, 3]."""


class AmsfNetwork(BaseNetwork):
    """The backbone of `config`, with `source_count` branches and heads.

    With no source there is one branch, which receives only the target. `description` is passed to
    `build_backbone`. `mu` replaces the estimate of Eq. 6 with a constant.
    """

    def __init__(
        self,
        config: NetworkConfig,
        source_count: int,
        description: TimmDescription | None = None,
        *,
        mu: float | None = None,
    ) -> None:
        super().__init__()
        self.aligned_source_count, self.mu = source_count, mu
        self.backbone = build_backbone(config.backbone, description)
        channels, branch_count = config.branch_channels, max(source_count, 1)
        self.branches = nn.ModuleList(
            _build_branch(self.backbone.channel_count, channels) for _ in range(branch_count)
        )
        self.heads = nn.ModuleList(nn.Linear(channels, 2) for _ in range(branch_count))

    def forward(self, images: torch.Tensor, source_indices: range) -> Outputs:
        """Pass the target through every branch, and each source through the branch at its index."""
        target_maps, *source_maps = self.forward_backbone(images).chunk(len(images))
        maps_by_source = dict(zip(source_indices, source_maps, strict=True))
        features, logits = [], []  # one [batch, domain, ...] for each branch
        for index, (branch, head) in enumerate(zip(self.branches, self.heads, strict=True)):
            maps = [target_maps]
            if index in maps_by_source:
                maps.append(maps_by_source[index])
            pooled = forward_by_domain(branch, torch.cat(maps), len(maps)).mean(dim=(2, 3))
            features.append(pooled.unflatten(0, (len(maps), -1)).transpose(0, 1))
            logits.append(head(features[-1]))
        target_logits = torch.stack([branch_logits[:, 0] for branch_logits in logits], dim=1)
        if not source_indices:
            return Outputs(features[0][:, :0, None], target_logits, target_logits[:, :0])
        paired_features = torch.stack([features[index] for index in source_indices], dim=1)
        source_logits = torch.stack([logits[index][:, 1] for index in source_indices], dim=1)
        return Outputs(paired_features, target_logits, source_logits)

    def compute_losses(self, outputs: Outputs, labels: np.ndarray, weights: LossWeights) -> Losses:
        return compute_amsf_losses(outputs, labels, weights, mu=self.mu)

    def classify(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        feature_maps = self.backbone(self.backbone.normalize_images(images))
        features = [branch(feature_maps).mean(dim=(2, 3)) for branch in self.branches]
        logits = [head(inputs) for head, inputs in zip(self.heads, features, strict=True)]
        return torch.cat(features, dim=1), log_mean_softmax(torch.stack(logits, dim=1))


def _build_branch(backbone_channels: int, channels: int) -> nn.Sequential:
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    shapes = [(backbone_channels, 1), (channels, 3), (channels, 1)]
    for number, (input_channels, kernel_size) in enumerate(shapes, start=1):
        layers[f"conv{number}"] = nn.Conv2d(
            input_channels, channels, kernel_size, padding=kernel_size // 2, bias=False
        )
        layers[f"bn{number}"] = DomainBatchNorm(channels)
        layers[f"relu{number}"] = nn.ReLU(inplace=True)
    return nn.Sequential(layers)
