"""Writes the output files of one model's results."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from amsf_ray.core.storage import StoragePath
from amsf_ray.evaluation.embedding import embed_features
from amsf_ray.evaluation.metrics import Metrics
from amsf_ray.evaluation.results import PatientResult, Results, RunRecord, ScoredCohort
from amsf_ray.evaluation.subgroups import MIN_GROUP_SIZE
from amsf_ray.evaluation.summary import summarize_results
from amsf_ray.reporting.html import render_template
from amsf_ray.reporting.run.conclusions import list_caveats, list_verdicts
from amsf_ray.reporting.run.figures import render_report_figures
from amsf_ray.reporting.run.predictions import format_predictions_csv
from amsf_ray.reporting.run.tables import build_report_tables
from amsf_ray.reporting.table import Table

MAX_ERROR_COUNT = 3  # per cohort and true class
OVERLAP_WARNING = "Overlap was not checked: the model may have been trained on this patient."


def write_results(
    directory: StoragePath,
    results: Results,
    *,
    pictures: Callable[[str], Sequence[bytes]] | None = None,
    features: Mapping[str, np.ndarray] | None = None,
) -> Metrics:
    """Write all output files of `results` to `directory`, and return the metrics.

    `pictures` returns the PNG images for a patient id, and is called only for the worst errors.
    `features` contains the selected features by patient id, for the t-SNE figure.
    """
    error_ids = [patient.id for _, errors in _find_worst_errors(results) for patient in errors]
    record = RunRecord(
        results=results,
        embedding=embed_features(features or {}),
        pictures={patient_id: list(pictures(patient_id)) for patient_id in error_ids}
        if pictures
        else {},
    )
    write_predictions(directory / "predictions.csv", results)
    metrics = summarize_results(results)
    (directory / "metrics.json").write_json(metrics)
    record.save(directory)
    write_pages(directory, record, metrics)
    return metrics


def write_predictions(path: StoragePath, results: Results) -> None:
    """Write `results` to the CSV file `path`, with `OVERLAP_WARNING` if overlap is unknown."""
    patients = results.patients
    if results.is_overlap_unknown:  # only in this file: the pages count input warnings alone
        patients = [
            replace(patient, warnings=[*patient.warnings, OVERLAP_WARNING]) for patient in patients
        ]
    text = format_predictions_csv(
        patients, positive=results.positive, negative=results.negative, threshold=results.threshold
    )
    path.write_text(text)


def write_pages(directory: StoragePath, record: RunRecord, metrics: Metrics) -> None:
    """Write the pages, figures and tables of `record` and its `metrics` to `directory`."""
    context = build_model_context(record, metrics)
    write_tables_and_figures(directory, context["tables"], context["figures"])
    write_cases_page(directory, record.results, record.pictures)
    page = render_template(
        "report.html", caveats=list_caveats(record.results), comparison=None, **context
    )
    (directory / "report.html").write_text(page)


def build_model_context(record: RunRecord, metrics: Metrics) -> dict[str, Any]:
    """Return the template context for the model of `record`, whose metrics are `metrics`."""
    tables = build_report_tables(record.results, metrics)
    return {
        "results": record.results,
        "training": record.results.training,
        "verdicts": list_verdicts(record.results, metrics),
        "tables": tables,
        "figures": render_report_figures(record, tables),
        "min_group_size": MIN_GROUP_SIZE,
    }


def write_tables_and_figures(
    directory: StoragePath, tables: dict[str, Table], figures: dict[str, bytes]
) -> None:
    """Write `tables` as CSV and `figures` as SVG under `directory`; the keys are file stems."""
    for name, table in tables.items():
        (directory / "tables" / f"{name}.csv").write_text(table.to_csv())
    for name, svg in figures.items():
        (directory / "figures" / f"{name}.svg").write_bytes(svg)


def write_cases_page(
    directory: StoragePath, results: Results, pictures: dict[str, list[bytes]]
) -> None:
    """Write `cases.html` for `results` to `directory`, with `pictures` by patient id."""
    page = render_template(
        "cases.html", results=results, worst_errors=_find_worst_errors(results), pictures=pictures
    )
    (directory / "cases.html").write_text(page)


def _find_worst_errors(results: Results) -> list[tuple[ScoredCohort, list[PatientResult]]]:
    """Return each held-out cohort's false negatives and positives farthest from the threshold."""
    cohorts = results.list_cohorts()
    errors_by_cohort = []
    for cohort in [cohort for cohort in cohorts if cohort.is_held_out] or cohorts:
        margins = cohort.probabilities - results.threshold
        misclassified = [
            cohort.patients[index]
            for index in np.argsort(-np.abs(margins))
            if (margins[index] >= 0) != cohort.labels[index]
        ]
        errors = []
        for label in (1, 0):
            errors += [patient for patient in misclassified if patient.label == label][
                :MAX_ERROR_COUNT
            ]
        errors_by_cohort.append((cohort, errors))
    return errors_by_cohort
