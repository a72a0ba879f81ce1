"""The tables of one model's report."""

import re
from collections import Counter

from amsf_ray.evaluation.metrics import CONFUSION_KEYS, Metrics, compute_patient_metrics
from amsf_ray.evaluation.results import Results, ScoredCohort
from amsf_ray.evaluation.subgroups import find_subgroups
from amsf_ray.reporting.run.flow import build_flow_tables
from amsf_ray.reporting.table import Cell, Estimate, Table, format_p_value

METRIC_TITLES = {
    "auc": "AUC",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "accuracy": "Accuracy",
    "precision": "Precision",
    "f1": "F1",
    "brier": "Brier score",
    "calibration_slope": "Calibration slope",
    "calibration_intercept": "Calibration intercept",
    "observed_over_expected": "Observed / expected",
}
PERFORMANCE_METRICS = ["auc", "sensitivity", "specificity", "accuracy", "precision", "f1"]
CALIBRATION_METRICS = [
    "brier",
    "calibration_slope",
    "calibration_intercept",
    "observed_over_expected",
]


def build_report_tables(results: Results, metrics: Metrics) -> dict[str, Table]:
    """Return the non-empty tables of `results` and its `metrics`, by file stem."""
    cohorts = [(cohort, metrics["cohorts"][cohort.name]) for cohort in results.list_cohorts()]
    patient_metrics = [
        (cohort.title, cohort_metrics["patient"]) for cohort, cohort_metrics in cohorts
    ]
    slice_metrics = [(cohort.title, cohort_metrics["slice"]) for cohort, cohort_metrics in cohorts]
    tables = {
        **build_flow_tables(results),
        "patients": _build_metric_table(patient_metrics, "Patients", PERFORMANCE_METRICS),
        "slices": _build_metric_table(slice_metrics, "Slices", PERFORMANCE_METRICS),
        "calibration": _build_metric_table(patient_metrics, "Patients", CALIBRATION_METRICS),
        "confusion": Table(
            ["Cohort", *(key.replace("_", " ").capitalize() for key in CONFUSION_KEYS)],
            [
                [title, *(cohort_metrics[key] for key in CONFUSION_KEYS)]
                for title, cohort_metrics in patient_metrics
            ],
        ),
        "lesion-size": _build_size_table(cohorts),
        "subgroups": _build_subgroup_table(results),
        "input-warnings": Table(
            ["Cohort", "Warning", "Patients"],
            [
                [cohort.title, kind, patient_count]
                for cohort, cohort_metrics in cohorts
                for kind, patient_count in cohort_metrics["input_warnings"].items()
            ],
        ),
    }
    if results.training:
        stage_counts = Counter(
            map(_get_stage_name, sorted(results.training.selected_layers, key=_get_layer_sort_key))
        )
        tables["layers"] = Table(
            ["Part", "Selected features"], [[*row] for row in stage_counts.items()]
        )
    return {name: table for name, table in tables.items() if table.rows}


def get_estimates(metrics: Metrics, names: list[str]) -> list[Cell]:
    """Return the value and interval in `metrics` of each of `names`."""
    return [Estimate(metrics[name], metrics[f"{name}_ci"]) for name in names]


def _build_metric_table(
    titled_metrics: list[tuple[str, Metrics]], unit: str, names: list[str]
) -> Table:
    return Table(
        ["Cohort", unit, *(METRIC_TITLES[name] for name in names)],
        [
            [title, metrics["n"], *get_estimates(metrics, names)]
            for title, metrics in titled_metrics
        ],
        [
            f"{METRIC_TITLES[name]} is undefined for {title}: {reason}."
            for title, metrics in titled_metrics
            for name, reason in metrics["reasons"].items()
            if name in names
        ],
    )


def _build_size_table(cohorts: list[tuple[ScoredCohort, Metrics]]) -> Table:
    rows: list[list[Cell]] = [
        [
            cohort.title,
            size_metrics["positive_is"],
            *get_estimates(cohort_metrics["patient"], ["auc"]),
            *get_estimates(size_metrics, ["auc", "difference"]),
            "–" if size_metrics["p_holm"] is None else format_p_value(size_metrics["p_holm"]),
        ]
        for cohort, cohort_metrics in cohorts
        if (size_metrics := cohort_metrics["lesion_size"])
    ]
    return Table(["Cohort", "Positive is", "Model AUC", "Size AUC", "Difference", "Test"], rows)


def _build_subgroup_table(results: Results) -> Table:
    names, redactor = PERFORMANCE_METRICS[:3], results.create_redactor()
    rows: list[list[Cell]] = []
    for cohort in (cohort for cohort in results.list_cohorts() if not cohort.is_training):
        for column in dict.fromkeys(key for patient in cohort.patients for key in patient.clinical):
            values = [patient.clinical.get(column, "") for patient in cohort.patients]
            for group, mask in find_subgroups(values, redactor).items():
                labels = cohort.labels[mask]
                metrics = compute_patient_metrics(
                    cohort.probabilities[mask], labels, results.threshold
                )
                counts = [len(labels), int(labels.sum())]
                rows.append([cohort.title, column, group, *counts, *get_estimates(metrics, names)])
    header = ["Cohort", "Column", "Group", "Patients", "Positive"]
    return Table([*header, *(METRIC_TITLES[name] for name in names)], rows)


def _get_layer_sort_key(layer: str) -> tuple[bool, str]:
    return not layer.startswith("backbone"), layer


def _get_stage_name(layer: str) -> str:
    """Return "stage 2" for `backbone.layer2.0.conv1`, and "branch 1" for `branches.0.conv3`."""
    if match := re.match(r"branches\.(\d+)", layer):
        return f"branch {int(match[1]) + 1}"
    if match := re.match(r"backbone\.(block|level)(\d+)", layer):
        return f"{match[1]} {int(match[2])}"
    match = re.search(r"layer(\d+)", layer)
    return f"stage {match[1]}" if match else "stem"
