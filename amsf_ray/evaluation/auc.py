"""The area under the ROC curve, its interval, and the paired test of two (DeLong et al. 1988)."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit, ndtr, ndtri

Interval = tuple[float, float]

Z_95 = float(ndtri(0.975))  # every interval is two-sided, at 95%
MIN_DELONG_CLASS_SIZE = 30  # patients; with fewer, the empirical variance is often too small


def merge_intervals(*intervals: Interval) -> Interval:
    """Return the smallest interval that contains all `intervals`."""
    return float(np.min(intervals)), float(np.max(intervals))


def compute_placements(scores: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return DeLong's placement values of `scores`, for the positive and the negative `labels`.

    A placement value is the fraction of the other class against which a sample is ranked correctly,
    with a tie counted as 0.5. The mean of either array is the AUC.
    """
    positive, negative = scores[labels == 1], scores[labels != 1]
    return _compute_fraction_below(negative, positive), 1 - _compute_fraction_below(
        positive, negative
    )


def _compute_fraction_below(reference_scores: np.ndarray, scores: np.ndarray) -> np.ndarray:
    reference_scores = np.sort(reference_scores)
    doubled_ranks = np.searchsorted(reference_scores, scores, "left") + np.searchsorted(
        reference_scores, scores, "right"
    )
    return doubled_ranks / (2 * len(reference_scores))


def compute_auc(scores: np.ndarray, labels: np.ndarray) -> float:
    """Return the AUC of `scores` on `labels`, which must contain both classes."""
    return float(compute_placements(scores, labels)[0].mean())


def find_score_direction(scores: np.ndarray, labels: np.ndarray) -> int:
    """Return 1 if larger `scores` indicate the positive class of `labels` (AUC ≥ 0.5), else -1."""
    return 1 if compute_auc(scores, labels) >= 0.5 else -1


def compute_delong_variance(positive: np.ndarray, negative: np.ndarray) -> float:
    """Return DeLong's variance of an AUC from its `positive` and `negative` placement values.

    Differences of placement values give the variance of a paired difference.
    """
    return float(
        sum(placements.var(ddof=1) / len(placements) for placements in (positive, negative))
    )


def compute_score_interval(auc: float, positive_count: int, negative_count: int) -> Interval:
    """Return the 95% score interval of `auc` for `positive_count` and `negative_count` patients.

    It contains every θ within Z standard errors of `auc`, with the standard error evaluated at θ by
    Hanley and McNeil's variance in Newcombe's symmetric form. Like Wilson's interval, it has a
    nonzero width at an AUC of 1.
    """

    def compute_excess(theta: float) -> float:
        shape = (1 - theta) / (2 - theta) + theta / (1 + theta)
        variance = theta * (1 - theta) * (1 + ((positive_count + negative_count) / 2 - 1) * shape)
        return (auc - theta) ** 2 - Z_95**2 * variance / (positive_count * negative_count)

    clipped_auc = min(max(auc, 1e-12), 1 - 1e-12)
    return (
        brentq(compute_excess, 0, clipped_auc) if auc > 0 else 0.0,
        brentq(compute_excess, clipped_auc, 1) if auc < 1 else 1.0,
    )


def compute_auc_with_interval(scores: np.ndarray, labels: np.ndarray) -> tuple[float, Interval]:
    """Return the AUC of `scores` on `labels`, and its 95% interval.

    The interval is DeLong's on the logit scale, merged with the score interval if a class has fewer
    than `MIN_DELONG_CLASS_SIZE` patients.
    """
    positive, negative = compute_placements(scores, labels)
    auc = float(positive.mean())
    minority_count = min(len(positive), len(negative))
    score_interval = compute_score_interval(auc, len(positive), len(negative))
    if minority_count < 2 or (variance := compute_delong_variance(positive, negative)) == 0:
        return auc, score_interval
    half_width = Z_95 * np.sqrt(variance) / (auc * (1 - auc))
    delong_interval = float(expit(logit(auc) - half_width)), float(expit(logit(auc) + half_width))
    return auc, delong_interval if minority_count >= MIN_DELONG_CLASS_SIZE else merge_intervals(
        delong_interval, score_interval
    )


@dataclass(frozen=True)
class Difference:
    """A difference in AUC, its 95% interval and its two-sided p value."""

    value: float
    interval: Interval
    p: float


def compute_paired_variance(
    first: np.ndarray, second: np.ndarray, labels: np.ndarray
) -> tuple[float, float]:
    """Return the AUC of `first` minus that of `second` on `labels`, and DeLong's variance of it."""
    pairs = zip(compute_placements(first, labels), compute_placements(second, labels), strict=True)
    positive, negative = (minuend - subtrahend for minuend, subtrahend in pairs)
    return float(positive.mean()), compute_delong_variance(positive, negative)


def compute_paired_difference(
    first: np.ndarray, second: np.ndarray, labels: np.ndarray
) -> Difference:
    """Return DeLong's paired test of the AUC of scores `first` minus that of scores `second`.

    `labels` must contain at least 2 patients of each class.
    """
    value, variance = compute_paired_variance(first, second, labels)
    standard_error = variance**0.5
    p = float(2 * ndtr(-abs(value) / standard_error)) if standard_error else float(value == 0)
    return Difference(
        value,
        (max(value - Z_95 * standard_error, -1.0), min(value + Z_95 * standard_error, 1.0)),
        p,
    )


def apply_holm_correction(p_values: list[float]) -> list[float]:
    """Return `p_values` with Holm's correction for multiple tests, in the input order."""
    order = np.argsort(p_values)
    corrected = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1))
    return np.minimum(corrected, 1)[np.argsort(order)].tolist()
