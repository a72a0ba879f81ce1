"""The verdict sentences of one model's report."""

from dataclasses import dataclass
from typing import Literal

from amsf_ray.core.text import format_count
from amsf_ray.evaluation.metrics import Metrics
from amsf_ray.evaluation.results import Results, ScoredCohort
from amsf_ray.evaluation.verdict_codes import (
    MIN_TESTABLE_CLASS_SIZE,
    CalibrationCode,
    VerdictCode,
    compute_probability_range,
)
from amsf_ray.reporting.table import format_interval, format_number, format_p_value

Severity = Literal["good", "warning", "error"]

# Any other code is a "warning".
SEVERITY_BY_CODE: dict[VerdictCode, Severity] = {"better": "good", "worse": "error"}


@dataclass(frozen=True)
class Verdict:
    """The verdict on one cohort. `code` is the machine-readable form of `headline`."""

    cohort: str
    headline: str
    details: list[str]
    severity: Severity
    code: VerdictCode


def list_verdicts(results: Results, metrics: Metrics) -> list[Verdict]:
    """Return a verdict for each non-training cohort of `results`, from its `metrics`."""
    cohorts = [cohort for cohort in results.list_cohorts() if not cohort.is_training]
    return [_build_verdict(cohort, metrics["cohorts"][cohort.name]) for cohort in cohorts]


def format_metric(metrics: Metrics, name: str) -> str:
    """Return the metric `name` of `metrics` with its interval, as "0.80 (0.70 to 0.90)"."""
    return f"{format_number(metrics[name])} ({format_interval(metrics[f'{name}_ci'])})"


def describe_small_class(minority_count: int) -> str:
    """Return the reason that a smaller class of `minority_count` patients allows no verdict."""
    return (
        f"too few patients, with {minority_count} in one class "
        f"where {MIN_TESTABLE_CLASS_SIZE} are needed"
    )


def list_caveats(results: Results) -> list[str]:
    """Return sentences on the limitations of `results`."""
    caveats = []
    if all(cohort.is_training for cohort in results.list_cohorts()):
        caveats.append(
            "No patient was held out, so nothing here shows how the model does on new patients."
        )
    if results.is_overlap_unknown:
        caveats.append(
            "Overlap was not checked: if any of these patients were used to train the model, "
            "the figures are too high. Give `amsf evaluate` the run with --run to check."
        )
    if results.training and results.training.sources:
        caveats.append(
            "One run cannot show whether the sources helped. `amsf compare` does: it trains the "
            "same method without them, over several seeds, and tests it on the same patients."
        )
    caveats.append(
        "Intervals are at 95%. They cover the sampling of patients, not a change of seed, "
        "scanner or hospital."
    )
    return caveats


def _build_verdict(cohort: ScoredCohort, cohort_metrics: Metrics) -> Verdict:
    metrics, codes = cohort_metrics["patient"], cohort_metrics["verdict"]
    code, patients = codes["chance"], format_count(metrics["n"], "patient")
    if code == "one_class":
        headline = f"No AUC can be given for its {patients}: {metrics['reasons']['auc']}."
        return Verdict(cohort.title, headline, _describe_warnings(cohort), "warning", code)

    claim = {
        "better": "The model ranks patients better than chance:",
        "worse": "The model ranks patients worse than chance:",
        "no_evidence": "No evidence that the model ranks patients better than chance:",
        "too_few_patients": f"No verdict: {describe_small_class(cohort.minority_count)}.",
    }[code]
    auc = f"AUC {format_number(metrics['auc'])}, interval {format_interval(metrics['auc_ci'])}"
    details = [
        f"At its threshold, sensitivity is {format_metric(metrics, 'sensitivity')} "
        f"and specificity {format_metric(metrics, 'specificity')}."
    ]
    if size_metrics := cohort_metrics["lesion_size"]:
        details.append(_describe_lesion_size(size_metrics, codes["lesion_size"]))
    for calibration_code in codes["calibration"]:
        details.append(_describe_calibration(cohort, metrics, calibration_code))
    details += _describe_warnings(cohort)

    severity = SEVERITY_BY_CODE.get(code, "warning")
    is_size_competitive = codes["lesion_size"] not in ("better", "not_compared")
    has_caveat = is_size_competitive or codes["calibration"] or not cohort.is_held_out
    if severity == "good" and has_caveat:
        severity = "warning"
    return Verdict(cohort.title, f"{claim} {auc}, {patients}.", details, severity, code)


def _describe_calibration(cohort: ScoredCohort, metrics: Metrics, code: CalibrationCode) -> str:
    if code == "nearly_constant":
        return (
            "Its probabilities are nearly constant, so they say little about one patient's risk: "
            f"90% of each class lie from {format_interval(compute_probability_range(cohort), 3)}."
        )
    claim = f"Calibration is poor: its probabilities are {code.replace('_', ' ')}."
    if code in ("too_extreme", "too_cautious"):
        return f"{claim} The calibration slope is {format_metric(metrics, 'calibration_slope')}."
    return (
        f"{claim} Mean predicted risk is {cohort.probabilities.mean():.1%} against "
        f"{cohort.labels.mean():.1%} observed; observed over expected is "
        f"{format_metric(metrics, 'observed_over_expected')}, and the calibration intercept "
        f"{format_metric(metrics, 'calibration_intercept')}."
    )


def _describe_warnings(cohort: ScoredCohort) -> list[str]:
    if not cohort.warned_patients:
        return []
    patients = format_count(len(cohort.patients), "patient")
    return [f"{len(cohort.warned_patients):,} of {patients} had input warnings: see Patient flow."]


def _describe_lesion_size(metrics: Metrics, code: VerdictCode) -> str:
    auc = format_number(metrics["auc"])
    if code == "too_few_patients":
        return f"Lesion size alone gives AUC {auc}; the patients are too few to test a difference."
    claim = {
        "better": "It does better than lesion size alone",
        "no_evidence": "No evidence that it does better than lesion size alone",
        "worse": "It does worse than lesion size alone",
    }[code]
    correction = "" if metrics["p_holm"] == metrics["p"] else " after Holm's correction"
    return (
        f"{claim} (AUC {auc}): difference {format_number(metrics['difference'])}, "
        f"interval {format_interval(metrics['difference_ci'])}, "
        f"{format_p_value(metrics['p_holm'])}{correction}."
    )
