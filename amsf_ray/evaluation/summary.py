"""`metrics.json`: every statistic of one model, by cohort."""

import numpy as np

from amsf_ray.evaluation.auc import (
    apply_holm_correction,
    compute_auc_with_interval,
    compute_paired_difference,
    find_score_direction,
)
from amsf_ray.evaluation.calibration import add_calibration_metrics
from amsf_ray.evaluation.input_warnings import count_warnings
from amsf_ray.evaluation.metrics import Metrics, compute_patient_metrics, compute_slice_metrics
from amsf_ray.evaluation.results import Results, ScoredCohort
from amsf_ray.evaluation.verdict_codes import MIN_TESTABLE_CLASS_SIZE, classify_cohort


def summarize_results(results: Results) -> Metrics:
    """Return the contents of `metrics.json` for `results`."""
    cohorts, redactor = results.list_cohorts(), results.create_redactor()
    size_metrics_by_cohort = _compare_with_lesion_size(cohorts)
    metrics_by_cohort = {}
    for cohort in cohorts:
        patient_metrics = compute_patient_metrics(
            cohort.probabilities, cohort.labels, results.threshold
        )
        patient_metrics = add_calibration_metrics(
            patient_metrics, cohort.probabilities, cohort.labels
        )
        size_metrics = size_metrics_by_cohort.get(cohort.name)
        metrics_by_cohort[cohort.name] = {
            "role": cohort.role,
            "optimistic": cohort.is_training if cohort.is_training or cohort.is_held_out else None,
            "verdict": None
            if cohort.is_training
            else classify_cohort(cohort, patient_metrics, size_metrics),
            "patient": patient_metrics,
            "slice": compute_slice_metrics(cohort.slices, cohort.labels, results.threshold),
            "lesion_size": size_metrics,
            "input_warnings": count_warnings(cohort, redactor),
        }
    return {
        "threshold": float(results.threshold),
        "overlap_checked": not results.is_overlap_unknown,
        "cohorts": metrics_by_cohort,
    }


def _compare_with_lesion_size(cohorts: list[ScoredCohort]) -> dict[str, Metrics]:
    """Return the `lesion_size` metrics by name, for non-training `cohorts` with varying areas."""
    eligible = [cohort for cohort in cohorts if cohort.minority_count and np.ptp(cohort.areas) > 0]
    metrics_by_cohort: dict[str, Metrics] = {}
    for cohort in eligible:
        if cohort.is_training:
            continue
        # Without training patients, the direction is fitted on the cohort, which favours size.
        reference = eligible[0] if eligible[0].is_training else cohort
        direction = find_score_direction(reference.areas, reference.labels)
        size_scores = direction * cohort.areas
        auc, interval = compute_auc_with_interval(size_scores, cohort.labels)
        metrics: Metrics = {
            "positive_is": "larger" if direction > 0 else "smaller",
            "auc": auc,
            "auc_ci": [*interval],
            **dict.fromkeys(["difference", "difference_ci", "p", "p_holm"]),
        }
        if cohort.minority_count >= MIN_TESTABLE_CLASS_SIZE:
            test = compute_paired_difference(cohort.probabilities, size_scores, cohort.labels)
            metrics.update(difference=test.value, difference_ci=[*test.interval], p=test.p)
        metrics_by_cohort[cohort.name] = metrics
    tested = [metrics for metrics in metrics_by_cohort.values() if metrics["p"] is not None]
    p_values = apply_holm_correction([metrics["p"] for metrics in tested])
    for metrics, p_holm in zip(tested, p_values, strict=True):
        metrics["p_holm"] = p_holm
    return metrics_by_cohort
