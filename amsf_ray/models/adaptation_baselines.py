"""The baseline and ablation networks. Each defines its objective for the shared `Trainer`."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from amsf_ray.config.methods import NetworkVariant
from amsf_ray.config.training import NetworkConfig
from amsf_ray.models.amsf import AmsfNetwork, BaseNetwork
from amsf_ray.models.backbones import build_backbone
from amsf_ray.models.devices import to_device
from amsf_ray.models.losses import Losses, LossWeights, Outputs, compute_amsf_losses
from amsf_ray.models.timm_description import TimmDescription
from amsf_ray.models.transfer_losses import (
    GradientReversal,
    compute_dynamic_adversarial_loss,
    compute_local_mmd,
    compute_nuclear_norm_loss,
)

DISCRIMINATOR_WIDTH = 1024


def build_network(
    variant: NetworkVariant,
    config: NetworkConfig,
    sources: Sequence[str],
    description: TimmDescription | None = None,
) -> BaseNetwork:
    """Return a randomly initialised network of `variant` for `config` and the named `sources`.

    `description` is passed to `build_backbone`.
    """
    if variant.loss == "amsf":
        return AmsfNetwork(config, len(sources), description, mu=variant.mu)
    if variant.has_kernel_classifier:
        ablation_type = UnalignedNetwork if variant.loss == "no-mmd" else JointHeadNetwork
        return ablation_type(config, len(sources), description)
    baseline_types = {
        "resnet": SingleHeadNetwork,
        "daan": DaanNetwork,
        "bnm": BnmNetwork,
        "dsan": DsanNetwork,
    }
    return baseline_types[variant.loss](config, description)


class UnalignedNetwork(AmsfNetwork):
    """The `no-mmd` ablation: `AmsfNetwork` with α = 0."""

    def compute_losses(self, outputs: Outputs, labels: np.ndarray, weights: LossWeights) -> Losses:
        return compute_amsf_losses(outputs, labels, weights._replace(alpha=0))


class JointHeadNetwork(AmsfNetwork):
    """The `no-ensemble` ablation: one linear head on the concatenated branch features.

    That head equals the sum of one linear head for each branch.
    """

    def compute_losses(self, outputs: Outputs, labels: np.ndarray, weights: LossWeights) -> Losses:
        joint_outputs = outputs._replace(logits=outputs.logits.sum(dim=1, keepdim=True))
        return compute_amsf_losses(joint_outputs, labels, weights)


class SingleHeadNetwork(BaseNetwork):
    """The backbone of `config` with one softmax head. Subclasses add a transfer loss."""

    has_bottleneck = False

    def __init__(self, config: NetworkConfig, description: TimmDescription | None = None) -> None:
        super().__init__()
        self.backbone = build_backbone(config.backbone, description)
        backbone_channels = self.backbone.channel_count
        self.feature_count = config.branch_channels if self.has_bottleneck else backbone_channels
        self.bottleneck = (
            nn.Linear(backbone_channels, self.feature_count)
            if self.has_bottleneck
            else nn.Identity()
        )
        self.head = nn.Linear(self.feature_count, 2)

    def forward(self, images: torch.Tensor, source_indices: range) -> Outputs:
        features, logits = (
            tensor.unflatten(0, (len(images), -1)).transpose(0, 1)
            for tensor in self._forward_head(self.forward_backbone(images))
        )
        return Outputs(features[:, None], logits[:, :1], logits[:, 1:])

    def classify(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return self._forward_head(self.backbone(self.backbone.normalize_images(images)))

    def compute_losses(self, outputs: Outputs, labels: np.ndarray, weights: LossWeights) -> Losses:
        """Return the sum of every domain's cross-entropy on `labels` and the transfer loss."""
        features, logits = outputs.features[:, 0], torch.cat(outputs[1:], dim=1)
        label_tensor = to_device(labels, logits.device)
        task = torch.stack(
            [functional.nll_loss(domain_logits, label_tensor) for domain_logits in logits.unbind(1)]
        ).sum()
        transfer = self.compute_transfer_loss(features, logits.exp(), labels, weights.alpha)
        return Losses(task + transfer, task, transfer, [])

    def compute_transfer_loss(
        self, features: torch.Tensor, probabilities: torch.Tensor, labels: np.ndarray, alpha: float
    ) -> torch.Tensor:
        """Return the weighted transfer loss, which is 0 in this class.

        `features` and `probabilities` are [batch, target then source, ...]. `labels` apply to
        both domains, and `alpha` is the alignment schedule's current value.
        """
        return features.new_zeros(())

    def _forward_head(self, feature_maps: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        features = self.bottleneck(feature_maps.mean(dim=(2, 3)))
        return features, self.head(features).log_softmax(dim=1)


class BnmNetwork(SingleHeadNetwork):
    """Batch nuclear-norm maximisation (Cui et al. 2020), with a constant weight of 1."""

    has_bottleneck = True

    def compute_transfer_loss(
        self, features: torch.Tensor, probabilities: torch.Tensor, labels: np.ndarray, alpha: float
    ) -> torch.Tensor:
        return compute_nuclear_norm_loss(probabilities[:, 0])


class DsanNetwork(SingleHeadNetwork):
    """The deep subdomain adaptation network (Zhu et al. 2021)."""

    has_bottleneck = True

    def compute_transfer_loss(
        self, features: torch.Tensor, probabilities: torch.Tensor, labels: np.ndarray, alpha: float
    ) -> torch.Tensor:
        return alpha * compute_local_mmd(features[:, 0], features[:, 1], labels)


class DaanNetwork(SingleHeadNetwork):
    """The dynamic adversarial adaptation network (Yu et al. 2019)."""

    has_bottleneck = True

    def __init__(self, config: NetworkConfig, description: TimmDescription | None = None) -> None:
        super().__init__(config, description)
        self.discriminators = nn.ModuleList(
            nn.Sequential(
                nn.Linear(self.feature_count, DISCRIMINATOR_WIDTH),
                nn.ReLU(),
                nn.Linear(DISCRIMINATOR_WIDTH, DISCRIMINATOR_WIDTH),
                nn.ReLU(),
                nn.Linear(DISCRIMINATOR_WIDTH, 1),
            )
            for _ in range(3)  # the global discriminator, then one for each class
        )

    def compute_transfer_loss(
        self, features: torch.Tensor, probabilities: torch.Tensor, labels: np.ndarray, alpha: float
    ) -> torch.Tensor:
        global_input = GradientReversal.apply(features, alpha)
        class_inputs = [
            probability[..., None] * global_input
            for probability in probabilities.detach().unbind(2)
        ]
        pairs = zip(self.discriminators, [global_input, *class_inputs], strict=True)
        domain_logits = [discriminator(inputs) for discriminator, inputs in pairs]
        return compute_dynamic_adversarial_loss(torch.cat(domain_logits, dim=2))
