"""Writes the output files of a comparison of methods."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any

from amsf_ray.config.methods import FULL_METHOD
from amsf_ray.core.output_files import OUTPUT_FILES
from amsf_ray.core.storage import StoragePath
from amsf_ray.evaluation.comparison import Comparison, ComparisonRecord, make_file_stems
from amsf_ray.evaluation.method_metrics import MethodMetrics, compute_method_metrics
from amsf_ray.evaluation.results import RunRecord
from amsf_ray.evaluation.summary import summarize_results
from amsf_ray.reporting.comparison.conclusions import list_caveats, list_verdicts
from amsf_ray.reporting.comparison.figures import render_comparison_figures
from amsf_ray.reporting.comparison.tables import (
    METHOD_GROUPS,
    SummaryRow,
    build_comparison_tables,
    build_summary_row,
    format_comparison_csv,
    format_summary_csv,
)
from amsf_ray.reporting.html import render_template
from amsf_ray.reporting.run.flow import build_flow_tables
from amsf_ray.reporting.run.writer import (
    build_model_context,
    write_cases_page,
    write_predictions,
    write_tables_and_figures,
)

OUTPUT_SUBDIRECTORIES = ("predictions", "figures", "tables")
PAGE_FILES = ("report.html", "cases.html")
COMPARISON_FILES = (
    "comparison.csv",
    "summary.csv",
    ComparisonRecord.file_name,
    *PAGE_FILES,
    *OUTPUT_SUBDIRECTORIES,
)


@dataclass(frozen=True)
class ComparisonSummary:
    """The rows of `summary.csv` and the verdict sentences."""

    rows: list[SummaryRow]  # of the held-out cohorts, or of `train` if there is none
    verdicts: list[str]  # on the sources, then on the simple methods


def list_comparison_files(methods: Iterable[str], seeds: Collection[int]) -> list[str]:
    """Return the relative paths of the predictions of `methods` and `seeds`, and of shared files.

    The shared files are the figures and tables that `amsf train` also writes.
    """
    stems = make_file_stems(methods).values()
    run_files = [
        name for name in OUTPUT_FILES["train"] if name.partition("/")[0] in OUTPUT_SUBDIRECTORIES
    ]
    return [*(_get_predictions_path(stem, seed) for stem in stems for seed in seeds), *run_files]


def _get_predictions_path(stem: str, seed: int) -> str:
    return f"predictions/{stem}-seed{seed}.csv"


def write_comparison(directory: StoragePath, comparison: Comparison) -> ComparisonSummary:
    """Write the `COMPARISON_FILES` of `comparison` to `directory`, and return its summary.

    The report includes the full method's run, if `directory/run` contains one. Existing
    `PAGE_FILES` and `OUTPUT_SUBDIRECTORIES` are removed, so a user's directory must be passed as
    `FileRecord.directory`.
    """
    results_by_method = comparison.group_by_method()
    has_run = (
        FULL_METHOD in results_by_method and (directory / "run" / RunRecord.file_name).exists()
    )
    record = ComparisonRecord(
        comparison=comparison, run=RunRecord.load(directory / "run") if has_run else None
    )
    for name in (
        *OUTPUT_SUBDIRECTORIES,
        *PAGE_FILES,
    ):  # an earlier comparison may have had other methods
        (directory / name).remove()
    for method, stem in make_file_stems(results_by_method).items():
        for result in results_by_method[method]:
            path = directory / _get_predictions_path(stem, result.seed)
            write_predictions(path, comparison.to_results(result))
    record.save(directory)
    return write_comparison_pages(directory, record)


def write_comparison_pages(directory: StoragePath, record: ComparisonRecord) -> ComparisonSummary:
    """Write the pages, figures and tables of `record` to `directory`, and return the summary."""
    comparison = record.comparison
    entries = compute_method_metrics(comparison)
    reported_entries = _select_reported_entries(entries)
    summary = _build_summary(comparison, entries)
    (directory / "comparison.csv").write_text(format_comparison_csv(comparison, entries))
    (directory / "summary.csv").write_text(format_summary_csv(summary.rows))
    page = render_template(
        "comparison.html",
        verdicts_by_question=list_verdicts(comparison, entries),
        caveats=list_caveats(comparison, entries),
        **_write_assets(directory, record, reported_entries),
    )
    (directory / "report.html").write_text(page)
    return summary


def summarize_comparison(comparison: Comparison) -> ComparisonSummary:
    """Return the summary of `comparison`, without writing any file."""
    return _build_summary(comparison, compute_method_metrics(comparison))


def _select_reported_entries(entries: list[MethodMetrics]) -> list[MethodMetrics]:
    return [entry for entry in entries if entry.cohort.is_held_out] or entries


def _build_summary(comparison: Comparison, entries: list[MethodMetrics]) -> ComparisonSummary:
    sentences = [
        f"{verdict.cohort}: {verdict.headline}" if verdict.cohort else verdict.headline
        for verdicts in list_verdicts(comparison, entries).values()
        for verdict in verdicts
    ]
    return ComparisonSummary(
        [build_summary_row(entry) for entry in _select_reported_entries(entries)], sentences
    )


def _write_assets(
    directory: StoragePath, record: ComparisonRecord, reported_entries: list[MethodMetrics]
) -> dict[str, Any]:
    """Write the figures, tables and `cases.html` to `directory`; return the template context."""
    comparison, results_by_method = record.comparison, record.comparison.group_by_method()
    if record.run:
        metrics = summarize_results(record.run.results)
        if (
            "lesion-size" in results_by_method
        ):  # the comparison's test, over all seeds, replaces the run's
            for cohort in metrics["cohorts"].values():
                cohort["lesion_size"] = None
        context = build_model_context(record.run, metrics)
        write_cases_page(directory, record.run.results, record.run.pictures)
    else:
        context = {"tables": build_flow_tables(comparison), "figures": {}}
        if (
            method := FULL_METHOD
            if FULL_METHOD in results_by_method
            else next(iter(results_by_method), None)
        ):
            first_result = results_by_method[method][0]
            name = f"{comparison.name} ({method}, seed {first_result.seed})"
            write_cases_page(directory, replace(comparison.to_results(first_result), name=name), {})
    panels = render_comparison_figures(comparison, reported_entries)
    context["tables"] |= build_comparison_tables(comparison, reported_entries)
    context["figures"] |= {panel.name: panel.svg for group in panels.values() for panel in group}
    write_tables_and_figures(directory, context["tables"], context["figures"])
    return context | {
        "comparison": comparison,
        "full_method": FULL_METHOD,
        "has_run": record.run is not None,
        "completed_methods": results_by_method,
        "seeds": comparison.seeds,
        "has_tests": any(entry.contrast for entry in reported_entries),
        "groups": METHOD_GROUPS,
        "panels": panels,
    }
