"""The classification metrics of one group of patients, each with its 95% interval."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtr, stdtrit

from amsf_ray.evaluation.auc import (
    MIN_DELONG_CLASS_SIZE,
    Z_95,
    Interval,
    compute_auc,
    compute_auc_with_interval,
    compute_score_interval,
    merge_intervals,
)

Metrics = dict[str, Any]

RESAMPLE_COUNT = 1000
CONFUSION_KEYS = ("true_negatives", "false_positives", "false_negatives", "true_positives")
ONE_CLASS_REASON = "only one class is present"


@dataclass(frozen=True)
class Proportion:
    """A ratio of two sums of confusion counts, given as indices into `CONFUSION_KEYS`."""

    numerator: list[int]
    denominator: list[int]
    undefined_reason: str


PROPORTIONS = {
    "sensitivity": Proportion([3], [2, 3], "no patient is of the positive class"),
    "specificity": Proportion([0], [0, 1], "no patient is of the negative class"),
    "accuracy": Proportion([0, 3], [0, 1, 2, 3], "there is no patient"),
    "precision": Proportion([3], [1, 3], "nothing was predicted positive"),
    # The Jaccard index J, a plain proportion; F1 = 2J / (1 + J).
    "f1": Proportion([3], [1, 2, 3], "nothing is positive or was predicted positive"),
}


def compute_wilson_interval(proportion: float, count: int) -> Interval:
    """Return Wilson's 95% interval of a `proportion` of `count` observations."""
    center = proportion + Z_95**2 / (2 * count)
    half_width = Z_95 * np.sqrt(proportion * (1 - proportion) / count + Z_95**2 / (4 * count**2))
    low, high = np.clip(
        np.array([center - half_width, center + half_width]) / (1 + Z_95**2 / count), 0, 1
    )
    # Rounding must not exclude a proportion of exactly 0 or 1.
    return merge_intervals((low, high), (proportion, proportion))


def compute_patient_metrics(
    probabilities: np.ndarray, labels: np.ndarray, threshold: float
) -> Metrics:
    """Return the metrics.json entries of `probabilities` on `labels` at `threshold`."""
    confusion_counts = np.bincount(2 * labels + (probabilities >= threshold), minlength=4)
    estimates = {}
    if np.ptp(labels):
        estimates["auc"] = compute_auc_with_interval(probabilities, labels)
    for name, proportion in PROPORTIONS.items():
        if denominator := confusion_counts[proportion.denominator].sum():
            value = confusion_counts[proportion.numerator].sum() / denominator
            estimates[name] = value, compute_wilson_interval(value, denominator)
    return _build_metrics(estimates, confusion_counts)


def compute_slice_metrics(
    slices: Sequence[np.ndarray], labels: np.ndarray, threshold: float
) -> Metrics:
    """Return the slice-level metrics at `threshold`, keyed as in metrics.json.

    `slices` contains an array of slice scores for each patient in `labels`. The intervals resample
    whole patients.
    """
    scores = np.concatenate(slices)
    if len(scores) == len(labels):
        return compute_patient_metrics(scores, labels, threshold)
    patient_indices = np.repeat(np.arange(len(labels)), [*map(len, slices)])
    confusion_counts = np.zeros((len(labels), 4), dtype=int)
    np.add.at(
        confusion_counts, (patient_indices, 2 * labels[patient_indices] + (scores >= threshold)), 1
    )
    resample_weights = _draw_resample_weights(len(labels))
    positive_count, negative_count = int(np.sum(labels == 1)), int(np.sum(labels == 0))
    # Percentile intervals are too narrow by the ratio of z to Student's t, so expand the tails.
    effective_count = max(min(positive_count, negative_count), MIN_DELONG_CLASS_SIZE)
    tail_probability = ndtr(
        stdtrit(effective_count - 1, 0.025) * np.sqrt(effective_count / (effective_count - 1))
    )

    def compute_interval(resampled: np.ndarray, patient_interval: Interval) -> Interval:
        # The bootstrap underestimates the variance of few patients, or of identical results.
        low, high = np.quantile(
            resampled[np.isfinite(resampled)], [tail_probability, 1 - tail_probability]
        )
        if min(positive_count, negative_count) < MIN_DELONG_CLASS_SIZE or np.isclose(low, high):
            return merge_intervals((low, high), patient_interval)
        return low, high

    estimates = {}
    with np.errstate(invalid="ignore"):  # a resample may lack a class; its NaN is dropped
        if positive_count and negative_count:
            auc = compute_auc(scores, labels[patient_indices])
            resampled = _compute_weighted_aucs(
                scores, labels[patient_indices], patient_indices, resample_weights
            )
            patient_interval = compute_score_interval(auc, positive_count, negative_count)
            estimates["auc"] = auc, compute_interval(resampled, patient_interval)
        for name, proportion in PROPORTIONS.items():
            numerator = confusion_counts[:, proportion.numerator].sum(axis=1)
            denominator = confusion_counts[:, proportion.denominator].sum(axis=1)
            if denominator.any():
                value = numerator.sum() / denominator.sum()
                patient_interval = compute_wilson_interval(
                    value, int(np.count_nonzero(denominator))
                )
                resampled = resample_weights @ numerator / (resample_weights @ denominator)
                estimates[name] = value, compute_interval(resampled, patient_interval)
    return _build_metrics(estimates, confusion_counts.sum(axis=0))


def _draw_resample_weights(patient_count: int) -> np.ndarray:
    """Return each patient's multiplicity in each resample, with shape [resamples, patients]."""
    return np.random.default_rng(0).multinomial(
        patient_count, [1 / patient_count] * patient_count, RESAMPLE_COUNT
    )


def _compute_weighted_aucs(
    scores: np.ndarray,
    labels: np.ndarray,
    patient_indices: np.ndarray,
    resample_weights: np.ndarray,
) -> np.ndarray:
    """Return the slice-level AUC for each row of `resample_weights`, sorting `scores` once."""
    is_positive = labels == 1
    order = np.argsort(scores[~is_positive])
    negative_patients = patient_indices[~is_positive][order]
    positive_patients = patient_indices[is_positive]
    left_ranks = np.searchsorted(scores[~is_positive][order], scores[is_positive], "left")
    right_ranks = np.searchsorted(scores[~is_positive][order], scores[is_positive], "right")
    aucs = np.empty(len(resample_weights))
    for index, patient_weights in enumerate(resample_weights):
        cumulative_weights = np.append(0, patient_weights[negative_patients].cumsum())
        weights = patient_weights[positive_patients]
        outranked_weights = (cumulative_weights[left_ranks] + cumulative_weights[right_ranks]) / 2
        aucs[index] = outranked_weights @ weights / (cumulative_weights[-1] * weights.sum())
    return aucs


def _build_metrics(
    estimates: dict[str, tuple[float, Interval]], confusion_counts: np.ndarray
) -> Metrics:
    metrics: Metrics = {"n": int(confusion_counts.sum())}
    undefined_reasons = {"auc": ONE_CLASS_REASON} | {
        name: proportion.undefined_reason for name, proportion in PROPORTIONS.items()
    }
    for name in undefined_reasons:
        metrics[name] = metrics[f"{name}_ci"] = None
    for name, (value, interval) in estimates.items():
        values = np.array([value, *interval])
        metrics[name], *metrics[f"{name}_ci"] = (
            2 * values / (1 + values) if name == "f1" else values
        ).tolist()
    metrics |= zip(CONFUSION_KEYS, confusion_counts.tolist(), strict=True)
    metrics["reasons"] = {
        name: reason for name, reason in undefined_reasons.items() if name not in estimates
    }
    return metrics
