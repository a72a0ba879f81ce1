"""The transfer losses of the baseline networks, as their original papers define them."""

from typing import Any

import numpy as np
import torch
from torch.nn import functional

from amsf_ray.models.losses import compute_gaussian_kernel, compute_mmd, compute_squared_distances


def compute_nuclear_norm_loss(probabilities: torch.Tensor) -> torch.Tensor:
    """Return BNM's loss (Cui et al. 2020): −‖`probabilities` [batch, class]‖∗ / batch size."""
    # The SVD raises on NaN; the trainer reports divergence more clearly from the cross-entropy.
    return -torch.linalg.svdvals(probabilities.nan_to_num()).sum() / len(probabilities)


def compute_local_mmd(
    target: torch.Tensor, source: torch.Tensor, labels: np.ndarray
) -> torch.Tensor:
    """Return DSAN's LMMD (Zhu et al. 2021): the mean over classes of the within-class MMD.

    `target` and `source` are features [batch, channel], and `labels` apply to both. The paper has
    only predicted labels for the target.
    """
    kernel = compute_gaussian_kernel(compute_squared_distances(torch.cat([target, source])))
    is_source, point_labels = np.repeat([False, True], len(labels)), np.tile(labels, 2)
    class_masks = [point_labels == label for label in set(labels)]
    terms = [compute_mmd(kernel, ~is_source & mask, is_source & mask) for mask in class_masks]
    return torch.stack(terms).mean()


def compute_dynamic_adversarial_loss(domain_logits: torch.Tensor) -> torch.Tensor:
    """Return DAAN's loss (Yu et al. 2019): (1 − ω)·L_global + ω·L_local.

    `domain_logits` [batch, target then source, discriminator] are logits for "source", from the
    global discriminator and then one for each class. ω = d_global / (d_global + mean d_local),
    where the A-distance d = 2·(1 − 2·L) is estimated on this batch and has no gradient.
    """
    domain_labels = domain_logits.new_tensor([0, 1])[:, None].expand_as(domain_logits)
    losses = functional.binary_cross_entropy_with_logits(
        domain_logits, domain_labels, reduction="none"
    ).mean(dim=(0, 1))
    global_loss, local_loss = losses[0], losses[1:].mean()
    d_global, d_local = (2 * (1 - 2 * loss.detach()) for loss in (global_loss, local_loss))
    omega = (d_global / (d_global + d_local)).nan_to_num(0.5).clamp(0, 1)
    return (1 - omega) * global_loss + omega * local_loss


class GradientReversal(torch.autograd.Function):
    """Returns `values`, and multiplies their gradient by −`weight` (Ganin and Lempitsky 2015)."""

    @staticmethod
    def forward(ctx: Any, values: torch.Tensor, weight: float) -> torch.Tensor:
        ctx.weight = weight
        return values.view_as(values)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        return -ctx.weight * gradient, None
