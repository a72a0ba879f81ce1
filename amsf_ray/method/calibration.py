"""Platt scaling, model selection and the decision threshold, all from out-of-fold scores."""

import numpy as np
from scipy.optimize import minimize

from amsf_ray.config.training import Threshold
from amsf_ray.method.fitted_elm import sigmoid

# In logits per unit of score, whose regression targets are ±1. A slope at or below 0 would erase
# or invert the ranking, and one above the maximum would round the highest probabilities to 1.
SLOPE_BOUNDS = (0.01, 25.0)
# The pseudocount of the opposite class in each smoothed target. Platt's value of 1 makes a small
# study underconfident, since the fold models are already weaker than the final model.
SMOOTHING_PSEUDOCOUNT = 0.25


def fit_platt(scores: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """Return `(slope, offset)` such that sigmoid(slope · `scores` + offset) predicts `labels`.

    Label smoothing keeps the fit finite if the scores separate the classes.
    """
    class_sizes = np.bincount(labels, minlength=2)[labels]
    smoothing = SMOOTHING_PSEUDOCOUNT / (class_sizes + 2 * SMOOTHING_PSEUDOCOUNT)
    targets = np.where(labels == 1, 1 - smoothing, smoothing)
    scale = max(scores.std(), 1.0)  # an unpenalised ELM's scores can be far outside ±1
    design = np.column_stack([scores / scale, np.ones(len(scores))])

    def compute_loss_and_gradient(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        logits = design @ coefficients
        loss = np.sum(np.logaddexp(0, logits) - targets * logits)
        return loss, (sigmoid(logits) - targets) @ design

    bounds = [SLOPE_BOUNDS, (None, None)]
    slope, offset = minimize(
        compute_loss_and_gradient, [1, 0], jac=True, bounds=bounds, method="L-BFGS-B", tol=1e-12
    ).x
    return float(slope / scale), float(offset)


def select_by_one_standard_error(scores: np.ndarray, labels: np.ndarray) -> int:
    """Return the first index of `scores` [candidate, patient] that is tied with the best.

    A tie is a calibrated log loss on `labels` within one paired standard error of the minimum.
    """
    slopes, offsets = np.hsplit(np.array([fit_platt(row, labels) for row in scores]), 2)
    losses = np.logaddexp(0, (1 - 2 * labels) * (slopes * scores + offsets))
    excess = losses - losses[losses.mean(axis=1).argmin()]
    return int(np.argmax(excess.mean(axis=1) <= excess.std(axis=1) / np.sqrt(len(labels))))


def choose_threshold(probabilities: np.ndarray, labels: np.ndarray, rule: Threshold) -> float:
    """Return the threshold on `probabilities` that satisfies `rule` for `labels`.

    It is the midpoint of two observed values, so rounding changes no patient's predicted class.
    """
    values = np.unique(probabilities)
    thresholds = (np.append(0, values[:-1]) + values) / 2  # at index i, values[i:] are positive
    negatives, positives = (np.sort(probabilities[labels == label]) for label in (0, 1))
    true_positive_counts = len(positives) - np.searchsorted(positives, values)
    if rule != "youden":
        return float(thresholds[true_positive_counts / len(positives) >= rule.sensitivity][-1])
    if len(values) == 1:
        return float(thresholds[0])
    # Sensitivity + specificity, scaled to integers so that ties are exact. Index 0 is excluded,
    # since it classifies every patient as positive.
    true_negative_counts = np.searchsorted(negatives, values)
    youden = (true_positive_counts * len(negatives) + true_negative_counts * len(positives))[1:]
    best_thresholds = thresholds[1:][youden == youden.max()]
    return float(best_thresholds[(len(best_thresholds) - 1) // 2])
