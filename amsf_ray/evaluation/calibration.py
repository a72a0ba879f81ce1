"""Calibration metrics, calibration curves and net benefit."""

import numpy as np
from scipy.optimize import brentq, minimize
from scipy.special import expit, logit

from amsf_ray.evaluation.auc import Z_95
from amsf_ray.evaluation.metrics import (
    ONE_CLASS_REASON,
    RESAMPLE_COUNT,
    Metrics,
    compute_wilson_interval,
)

DECISION_THRESHOLDS = np.arange(1, 100) / 100
MIN_PROBABILITY = 1e-12  # probabilities are clipped to keep their logits finite


def add_calibration_metrics(
    metrics: Metrics, probabilities: np.ndarray, labels: np.ndarray
) -> Metrics:
    """Return `metrics` extended with the calibration of `probabilities` on `labels`.

    The added keys are `brier`, `observed_over_expected`, `calibration_intercept` and
    `calibration_slope`, each with a `_ci` key. An undefined value is None, with an entry in
    `reasons`.
    """
    squared_errors = (probabilities - labels) ** 2
    calibration: Metrics = {"brier": float(squared_errors.mean()), "brier_ci": None}
    reasons = dict(metrics["reasons"])
    if len(squared_errors) > 1:
        resampled_means = (
            np.random.default_rng(0)
            .choice(squared_errors, (RESAMPLE_COUNT, len(squared_errors)))
            .mean(axis=1)
        )
        calibration["brier_ci"] = np.quantile(resampled_means, [0.025, 0.975]).tolist()
    else:
        reasons["brier_ci"] = "there is only one patient"

    clipped = np.clip(probabilities, MIN_PROBABILITY, 1 - MIN_PROBABILITY)
    observed, expected = float(labels.mean()), float(clipped.mean())
    calibration["observed_over_expected"] = observed / expected
    calibration["observed_over_expected_ci"] = [
        bound / expected for bound in compute_wilson_interval(observed, len(labels))
    ]

    logits = logit(clipped)
    calibration |= {"calibration_intercept": None, "calibration_intercept_ci": None}
    if np.ptp(labels):
        intercept, standard_error = fit_calibration_intercept(logits, labels)
        calibration["calibration_intercept"] = intercept
        calibration["calibration_intercept_ci"] = [
            intercept - Z_95 * standard_error,
            intercept + Z_95 * standard_error,
        ]
    else:
        reasons["calibration_intercept"] = ONE_CLASS_REASON

    calibration |= {"calibration_slope": None, "calibration_slope_ci": None}
    positive, negative = logits[labels == 1], logits[labels == 0]
    if not np.ptp(labels):
        reasons["calibration_slope"] = ONE_CLASS_REASON
    elif positive.min() >= negative.max() or negative.min() >= positive.max():
        reasons["calibration_slope"] = "the two classes' probabilities do not overlap"
    else:
        slope, standard_error = fit_calibration_slope(logits, labels)
        calibration["calibration_slope"] = slope
        calibration["calibration_slope_ci"] = [
            slope - Z_95 * standard_error,
            slope + Z_95 * standard_error,
        ]
    return metrics | calibration | {"reasons": reasons}


def fit_calibration_intercept(logits: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """Fit a logistic regression of `labels` (both classes present) with `logits` as an offset.

    Returns:
        The intercept (calibration-in-the-large) and its standard error. That is the larger of
        the model-based error, which assumes a calibration slope of 1, and the sandwich error.
    """
    observed_logit = logit(labels.mean())
    bracket = observed_logit - logits.max() - 1, observed_logit - logits.min() + 1
    intercept = brentq(lambda offset: expit(logits + offset).mean() - labels.mean(), *bracket)
    information = np.sum(expit(logits + intercept) * expit(-logits - intercept))
    squared_residuals = np.sum((labels - expit(logits + intercept)) ** 2)
    return float(intercept), float(np.sqrt(max(information, squared_residuals)) / information)


def fit_calibration_slope(logits: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """Return the slope of a logistic regression of `labels` on `logits`, and its standard error."""
    design = np.column_stack([(logits - logits.mean()) / logits.std(), np.ones(len(logits))])

    def compute_information(coefficients: np.ndarray) -> np.ndarray:
        return design.T * (expit(design @ coefficients) * expit(-design @ coefficients)) @ design

    coefficients = minimize(
        lambda coefficients: np.logaddexp(0, (1 - 2 * labels) * (design @ coefficients)).sum(),
        np.zeros(2),
        jac=lambda coefficients: (expit(design @ coefficients) - labels) @ design,
        hess=compute_information,
        method="trust-exact",
        tol=1e-8,
    ).x
    standard_error = np.sqrt(np.linalg.pinv(compute_information(coefficients))[0, 0])
    return float(coefficients[0] / logits.std()), float(standard_error / logits.std())


def compute_calibration_curve(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the calibration curve of `probabilities` on `labels`, with shape [bins, 5].

    The columns are the mean probability, the observed positive fraction, its lower and upper bound,
    and the patient count. Bins are quantiles of at least 20 patients where there are enough; equal
    probabilities are in the same bin.
    """
    edges = np.quantile(probabilities, np.linspace(0, 1, np.clip(len(labels) // 20, 2, 10) + 1))
    bin_indices = np.searchsorted(edges[1:-1], probabilities)
    rows = []
    for bin_index in np.unique(bin_indices):
        mask = bin_indices == bin_index
        positive_fraction, patient_count = labels[mask].mean(), mask.sum()
        rows.append(
            [
                probabilities[mask].mean(),
                positive_fraction,
                *compute_wilson_interval(positive_fraction, patient_count),
                patient_count,
            ]
        )
    return np.array(rows)


def compute_net_benefit(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the net benefit of `probabilities` on `labels` at each of `DECISION_THRESHOLDS`.

    At threshold t it is (true positives − false positives · t / (1 − t)) / n.
    """
    is_treated = probabilities >= DECISION_THRESHOLDS[:, None]
    odds = DECISION_THRESHOLDS / (1 - DECISION_THRESHOLDS)
    return (is_treated @ labels - is_treated @ (1 - labels) * odds) / len(labels)
