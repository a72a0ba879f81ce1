"""The paper's losses, as pure functions of one global batch."""

from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from amsf_ray.models.devices import to_device

BANDWIDTH_FACTORS = (0.25, 0.5, 1.0, 2.0, 4.0)


class Outputs(NamedTuple):
    """The result of a training forward pass. The batch axis is first, since workers split it."""

    features: torch.Tensor  # [batch, source in this step, target then source, channel]
    logits: torch.Tensor  # [batch, branch, class], of the target
    source_logits: torch.Tensor  # [batch, source in this step, class], from that source's head


class LossWeights(NamedTuple):
    """The coefficients of the alignment loss, and of the target's and sources' cross-entropy."""

    alpha: float
    target: float = 1
    source: float = 0


class Losses(NamedTuple):
    """The objective of one step, and its terms for the history."""

    total: torch.Tensor
    task: torch.Tensor
    alignment: torch.Tensor
    mu: list[float]  # one for each source in this step


def compute_squared_distances(points: torch.Tensor) -> torch.Tensor:
    """Return the squared Euclidean distances [..., n, n] among `points` [..., n, channel]."""
    points = points - points.detach().mean(dim=-2, keepdim=True)  # reduces cancellation below
    products = points @ points.mT
    norms = products.diagonal(dim1=-2, dim2=-1)
    return (norms[..., None] + norms[..., None, :] - 2 * products).clamp_min(0)


def compute_gaussian_kernel(squared_distances: torch.Tensor) -> torch.Tensor:
    """Return the sum of five Gaussian kernels on `squared_distances` [n, n].

    The bandwidths are `BANDWIDTH_FACTORS` times the mean off-diagonal squared distance.
    """
    n = len(squared_distances)
    scale = (squared_distances.detach().sum() / (n * n - n)).clamp_min(1e-12)
    kernels = [torch.exp(-squared_distances / (scale * factor)) for factor in BANDWIDTH_FACTORS]
    return torch.stack(kernels).sum(dim=0)


def compute_mmd(
    kernel: torch.Tensor, first_mask: np.ndarray, second_mask: np.ndarray
) -> torch.Tensor:
    """Return Eq. 3 between the points of `kernel` [n, n] in `first_mask` and in `second_mask`.

    The cross term has a factor of 2, which the paper omits.
    """
    difference = first_mask / first_mask.sum() - second_mask / second_mask.sum()
    weights = to_device(difference, kernel.device, kernel.dtype)
    return weights @ kernel @ weights


def compute_wasserstein_distance(distances: np.ndarray) -> float:
    """Return the exact Wasserstein-1 distance (Eq. 5) from two samples' pairwise `distances`."""
    import ot  # slow to import, and not required for prediction

    costs = np.ascontiguousarray(distances, dtype=np.float64)
    # POT's default iteration limit stops before the optimum on a large batch.
    return float(ot.emd2([], [], costs, numItermax=10**9))


def compute_adaptive_mmd(
    squared_distances: torch.Tensor,
    is_source: np.ndarray,
    labels: np.ndarray,
    mu: float | None = None,
) -> list[tuple[torch.Tensor, float]]:
    """Return the loss of Eq. 7 and its μ for each branch.

    Args:
        squared_distances: [branch, n, n], among the target's and one source's points together.
        is_source: Whether each point is from the source.
        labels: Each point's class. A class that either domain lacks has no conditional term.
        mu: A constant in place of the estimate of Eq. 6, which has no gradient.
    """
    class_pairs = [(~is_source & (labels == c), is_source & (labels == c)) for c in (0, 1)]
    mask_pairs = [(~is_source, is_source), *(p for p in class_pairs if p[0].any() and p[1].any())]
    terms = [
        [compute_mmd(kernel, *pair) for pair in mask_pairs]
        for kernel in map(compute_gaussian_kernel, squared_distances)
    ]
    # This copy synchronises the host with a GPU, so it follows the kernel launches above.
    distances = np.sqrt(squared_distances.detach().cpu().numpy())
    if not np.isfinite(distances).all():
        raise FloatingPointError("the branches' features are not finite")
    mu_values = [_estimate_mu(matrix, mask_pairs) if mu is None else mu for matrix in distances]
    return [
        ((1 - branch_mu) * marginal + branch_mu * sum(conditional), branch_mu)
        for (marginal, *conditional), branch_mu in zip(terms, mu_values, strict=True)
    ]


def _estimate_mu(distances: np.ndarray, mask_pairs: list[tuple[np.ndarray, np.ndarray]]) -> float:
    costs = [compute_wasserstein_distance(distances[np.ix_(*pair)]) for pair in mask_pairs]
    return sum(costs[1:]) / sum(costs) if sum(costs) > 0 else 0.0


def log_mean_softmax(logits: torch.Tensor) -> torch.Tensor:
    """Return the log of the heads' mean softmax (Eq. 9), from `logits` [batch, head, class]."""
    return logits.log_softmax(dim=2).logsumexp(dim=1) - np.log(logits.shape[1])


def compute_ensemble_cross_entropy(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Return Eq. 10: the cross-entropy of `labels` under the mean softmax of `logits`."""
    return functional.nll_loss(log_mean_softmax(logits), labels)


def compute_amsf_losses(
    outputs: Outputs, labels: np.ndarray, weights: LossWeights, *, mu: float | None = None
) -> Losses:
    """Return Eq. 11 plus the sources' cross-entropy for `outputs`, combined with `weights`.

    `labels` [batch] apply to every domain. `mu` is passed to `compute_adaptive_mmd`.
    """
    features, logits, source_logits = outputs
    label_tensor = to_device(labels, logits.device)
    task = compute_ensemble_cross_entropy(logits, label_tensor)
    if not (source_count := features.shape[1]):
        return Losses(weights.target * task, task, torch.zeros_like(task), [])
    source_loss = functional.cross_entropy(
        source_logits.flatten(0, 1), label_tensor.repeat_interleave(source_count)
    )
    points = features.permute(1, 2, 0, 3).flatten(1, 2)  # [branch, domain × batch, channel]
    is_source = np.repeat([False, True], len(labels))
    terms = compute_adaptive_mmd(
        compute_squared_distances(points), is_source, np.tile(labels, 2), mu
    )
    alignment = torch.stack([loss for loss, _ in terms]).mean()
    total = weights.target * task + weights.source * source_loss + weights.alpha * alignment
    return Losses(total, task, alignment, [branch_mu for _, branch_mu in terms])
