"""Each method's metrics in each cohort, and its paired test against the full method."""

from dataclasses import dataclass, replace

import numpy as np

from amsf_ray.config.methods import FULL_METHOD, NO_SOURCES
from amsf_ray.evaluation.auc import (
    Interval,
    apply_holm_correction,
    compute_auc,
    compute_paired_variance,
)
from amsf_ray.evaluation.calibration import add_calibration_metrics
from amsf_ray.evaluation.cohorts import Cohort
from amsf_ray.evaluation.comparison import (
    SIMPLE_METHODS,
    Comparison,
    MethodResult,
    average_over_seeds,
)
from amsf_ray.evaluation.metrics import Metrics, compute_patient_metrics
from amsf_ray.evaluation.seed_variance import MIN_SEED_COUNT, add_seed_variance
from amsf_ray.evaluation.verdict_codes import VerdictCode, check_class_size, classify_difference


@dataclass(frozen=True)
class Contrast:
    """The full method's AUC minus another's, tested over both patients and seeds."""

    difference: float
    interval: Interval | None  # None if the variance over both patients and seeds is 0
    p: float
    by_seed: list[float]
    p_holm: float = 1.0
    family_size: int = 1  # the number of tests corrected together

    @property
    def code(self) -> VerdictCode:
        """The verdict code of the full method, from the corrected p value."""
        return classify_difference(self.difference, self.p_holm)

    @property
    def is_consistent_across_seeds(self) -> bool:
        """Whether every seed's difference has the sign of `difference`."""
        return all(seed_difference * self.difference > 0 for seed_difference in self.by_seed)


@dataclass(frozen=True, eq=False)
class MethodMetrics:
    """The metrics of one method in one cohort."""

    method: str
    cohort: Cohort
    probabilities: np.ndarray  # each patient's mean over seeds
    metrics: Metrics  # of those means, at the mean threshold
    by_seed: dict[int, Metrics]
    is_full: bool  # the full method, by that name or as the subset of all sources
    contrast: Contrast | None
    difference: float | None  # the full method's AUC minus this one's; untested with one seed
    untested_code: VerdictCode | None  # why `contrast` is None

    @property
    def code(self) -> VerdictCode:
        """The verdict code of the full method against this method."""
        return self.contrast.code if self.contrast else self.untested_code or "not_compared"

    @property
    def seed_aucs(self) -> list[float]:
        """The defined AUCs of the individual seeds."""
        return [metrics["auc"] for metrics in self.by_seed.values() if metrics["auc"] is not None]


def compute_method_metrics(comparison: Comparison) -> list[MethodMetrics]:
    """Return the metrics of `comparison`, ordered by cohort and then by method."""
    results_by_method = comparison.group_by_method()
    full_names = {FULL_METHOD, f"sources:{'+'.join(sorted(comparison.sources)) or 'none'}"}
    index_by_id = {patient.id: index for index, patient in enumerate(comparison.patients)}
    entries = []
    for cohort in comparison.list_cohorts():
        indices = np.array([index_by_id[patient.id] for patient in cohort.patients])
        for name, results in results_by_method.items():
            contrast = difference = None
            untested_code: VerdictCode | None = "not_compared"
            if FULL_METHOD in results_by_method and cohort.is_held_out and name not in full_names:
                untested_code = check_class_size(cohort.minority_count)
            if untested_code is None:
                difference, contrast = compute_contrast(
                    results_by_method[FULL_METHOD], results, indices, cohort.labels
                )
                untested_code = None if contrast else "one_seed"
            entries.append(
                MethodMetrics(
                    method=name,
                    cohort=cohort,
                    probabilities=average_over_seeds(results)[0][indices],
                    metrics=_compute_mean_metrics(results, indices, cohort.labels),
                    by_seed={
                        result.seed: _compute_mean_metrics([result], indices, cohort.labels)
                        for result in results
                    },
                    is_full=name in full_names,
                    contrast=contrast,
                    difference=difference,
                    untested_code=untested_code,
                )
            )
    return _correct_p_values(entries)


def _compute_mean_metrics(
    results: list[MethodResult], indices: np.ndarray, labels: np.ndarray
) -> Metrics:
    probabilities, threshold = average_over_seeds(results)
    metrics = compute_patient_metrics(probabilities[indices], labels, threshold)
    return add_calibration_metrics(metrics, probabilities[indices], labels)


def compute_contrast(
    full_results: list[MethodResult],
    other_results: list[MethodResult],
    indices: np.ndarray,
    labels: np.ndarray,
) -> tuple[float, Contrast | None]:
    """Return the AUC of `full_results` minus that of `other_results`, and its test.

    `indices` selects the patients, whose classes are `labels`. The test is None with fewer than
    `MIN_SEED_COUNT` seeds.
    """
    difference, patient_variance = compute_paired_variance(
        average_over_seeds(full_results)[0][indices],
        average_over_seeds(other_results)[0][indices],
        labels,
    )
    if len(full_results) < MIN_SEED_COUNT:
        return difference, None

    def compute_seed_auc(result: MethodResult) -> float:
        return compute_auc(np.array(result.probabilities)[indices], labels)

    by_seed = [
        compute_seed_auc(full_result) - compute_seed_auc(other_result)
        for full_result, other_result in zip(full_results, other_results, strict=True)
    ]
    test = add_seed_variance(difference, patient_variance, by_seed)
    interval = test.interval if np.ptp(test.interval) > 1e-9 else None
    return difference, Contrast(difference, interval, test.p, by_seed)


def _correct_p_values(entries: list[MethodMetrics]) -> list[MethodMetrics]:
    """Return `entries` with Holm's correction over methods and cohorts, within three families.

    The families are the method without sources, the simple methods, and all others, so additional
    ablations never change the verdicts of the first two.
    """
    families: dict[tuple[bool, bool], dict[int, Contrast]] = {}
    for index, entry in enumerate(entries):
        if entry.contrast:
            family_key = entry.method == NO_SOURCES, entry.method in SIMPLE_METHODS
            families.setdefault(family_key, {})[index] = entry.contrast
    corrected = {}
    for family in families.values():
        p_values = apply_holm_correction([contrast.p for contrast in family.values()])
        for (index, contrast), p_holm in zip(family.items(), p_values, strict=True):
            corrected[index] = replace(contrast, p_holm=p_holm, family_size=len(family))
    return [replace(entry, contrast=corrected.get(index)) for index, entry in enumerate(entries)]
