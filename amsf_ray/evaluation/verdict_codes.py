"""The rules that turn one cohort's statistics into machine-readable verdict codes."""

from typing import Literal, TypedDict

import numpy as np

from amsf_ray.evaluation.auc import Interval
from amsf_ray.evaluation.metrics import Metrics
from amsf_ray.evaluation.results import ScoredCohort

SIGNIFICANCE_LEVEL = 0.05
MIN_TESTABLE_CLASS_SIZE = 10  # patients; with fewer, DeLong's test rejects too often
MIN_PROBABILITY_RANGE = 0.1  # probabilities within a narrower range are nearly constant

VerdictCode = Literal[
    "better", "worse", "no_evidence", "too_few_patients", "one_class", "one_seed", "not_compared"
]
CalibrationCode = Literal["too_high", "too_low", "too_extreme", "too_cautious", "nearly_constant"]


class CohortVerdict(TypedDict):
    """The `verdict` of a cohort in `metrics.json`."""

    chance: VerdictCode
    lesion_size: VerdictCode
    calibration: list[CalibrationCode]


def check_class_size(minority_count: int) -> VerdictCode | None:
    """Return the code that prevents a test with `minority_count` patients in a class, or None."""
    if minority_count >= MIN_TESTABLE_CLASS_SIZE:
        return None
    return "too_few_patients" if minority_count else "one_class"


def classify_auc(interval: Interval, minority_count: int) -> VerdictCode:
    """Return the verdict against chance of an AUC's `interval`, given the smaller class's size."""
    if code := check_class_size(minority_count):
        return code
    low, high = interval
    return "better" if low > 0.5 else "worse" if high < 0.5 else "no_evidence"


def classify_difference(difference: float, p: float) -> VerdictCode:
    """Return the verdict on a `difference` in AUC whose corrected p value is `p`."""
    if p >= SIGNIFICANCE_LEVEL:
        return "no_evidence"
    return "better" if difference > 0 else "worse"


def classify_cohort(
    cohort: ScoredCohort, patient_metrics: Metrics, size_metrics: Metrics | None
) -> CohortVerdict:
    """Return the verdict on `cohort` from its `patient_metrics` and lesion `size_metrics`."""
    size_code: VerdictCode = "not_compared"
    if size_metrics:
        size_code = check_class_size(cohort.minority_count) or classify_difference(
            size_metrics["difference"], size_metrics["p_holm"]
        )
    return {
        "chance": classify_auc(patient_metrics["auc_ci"], cohort.minority_count),
        "lesion_size": size_code,
        "calibration": _classify_calibration(cohort, patient_metrics),
    }


def compute_probability_range(cohort: ScoredCohort) -> Interval:
    """Return the range that covers the central 90% of each class's probabilities in `cohort`.

    Percentiles of all patients together would omit a rare class.
    """
    percentiles = [
        np.percentile(cohort.probabilities[cohort.labels == label], [5, 95])
        for label in np.unique(cohort.labels)
    ]
    return float(np.min(percentiles)), float(np.max(percentiles))


def _classify_calibration(cohort: ScoredCohort, patient_metrics: Metrics) -> list[CalibrationCode]:
    if not cohort.minority_count:
        return []
    codes: list[CalibrationCode] = []
    # The intercept is the more powerful test, except where probabilities saturate at 0 and 1.
    if _excludes_value(patient_metrics["calibration_intercept_ci"], 0) or _excludes_value(
        patient_metrics["observed_over_expected_ci"], 1
    ):
        codes.append("too_low" if patient_metrics["calibration_intercept"] > 0 else "too_high")
    if cohort.minority_count >= MIN_TESTABLE_CLASS_SIZE and _excludes_value(
        patient_metrics["calibration_slope_ci"], 1
    ):
        codes.append("too_cautious" if patient_metrics["calibration_slope"] > 1 else "too_extreme")
    if np.ptp(compute_probability_range(cohort)) < MIN_PROBABILITY_RANGE:
        codes.append("nearly_constant")
    return codes


def _excludes_value(interval: Interval | None, value: float) -> bool:
    return interval is not None and not interval[0] <= value <= interval[1]
