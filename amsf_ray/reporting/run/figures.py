"""The figures of one model's report. A comparison reuses some, with one curve per method."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import gaussian_kde
from sklearn.metrics import auc, roc_curve

from amsf_ray.evaluation.calibration import (
    DECISION_THRESHOLDS,
    compute_calibration_curve,
    compute_net_benefit,
)
from amsf_ray.evaluation.results import Densities, Results, RunRecord, ScoredCohort, TrainingSummary
from amsf_ray.reporting.charts import COLORS, GRAY, REFERENCE_LINE_STYLE, Chart, get_line_styles
from amsf_ray.reporting.table import Table, format_number

UNIT_SQUARE = {"xlim": (-0.02, 1.02), "ylim": (-0.02, 1.02)}
TRAINING_STYLE = {"color": GRAY, "linestyle": "--"}
MAX_CURVE_POINTS = 200
OVERLAP_NOTE = "Overlap not checked: may be training patients"


@dataclass(frozen=True, eq=False)
class Curve:
    """The labels and scores of one curve, with its legend name and line style."""

    name: str
    labels: np.ndarray
    scores: np.ndarray
    style: dict[str, Any]


def render_report_figures(record: RunRecord, tables: dict[str, Table]) -> dict[str, bytes]:
    """Return the SVG figures of `record` and its `tables`, by file stem.

    A cohort has the same colour in every figure, and the training cohort is grey.
    """
    results = record.results
    cohorts = results.list_cohorts()
    note = _get_overlap_note(results)
    evaluated = [cohort for cohort in cohorts if not cohort.is_training]
    styles = dict(zip(evaluated, get_line_styles(len(evaluated)), strict=True))
    figures = {}
    if two_class_cohorts := [cohort for cohort in cohorts if cohort.minority_count]:
        for level, build_curve in [
            ("patient", _build_patient_curve),
            ("slice", _build_slice_curve),
        ]:
            curves = [
                build_curve(cohort, styles.get(cohort, TRAINING_STYLE))
                for cohort in two_class_cohorts
            ]
            figures[f"roc-{level}"] = render_roc_figure(curves, results.threshold, note=note)
    if curves := [
        _build_patient_curve(cohort, styles[cohort])
        for cohort in evaluated
        if cohort.minority_count
    ]:
        figures["calibration"] = render_calibration_figure(curves, note=note)
        figures["decision"] = render_decision_figure(curves, note=note)
    if training := results.training:
        figures |= _render_training_figures(training)
        for index, source in enumerate(training.sources, 1):
            for phase, values in training.densities.get(source, {}).items():
                figures[f"density-{index}-{phase}"] = _render_density_figure(source, values)
    if "layers" in tables:
        figures["layers"] = _render_layer_figure(tables["layers"])
    if record.embedding:
        figures["tsne"] = render_embedding_figure(results, record.embedding)
    return figures


def _get_overlap_note(results: Results) -> str:
    return OVERLAP_NOTE if results.is_overlap_unknown else ""


def _get_curve_name(cohort: ScoredCohort) -> str:
    """Return the legend label of `cohort`. Labels are truncated, so overlap is in the note."""
    return f"{cohort.name} (optimistic)" if cohort.is_training else cohort.name


def _build_patient_curve(cohort: ScoredCohort, style: dict[str, Any]) -> Curve:
    return Curve(_get_curve_name(cohort), cohort.labels, cohort.probabilities, style)


def _build_slice_curve(cohort: ScoredCohort, style: dict[str, Any]) -> Curve:
    labels = np.repeat(cohort.labels, [*map(len, cohort.slices)])
    return Curve(_get_curve_name(cohort), labels, np.concatenate(cohort.slices), style)


def render_roc_figure(
    curves: list[Curve], threshold: float | None = None, *, note: str = ""
) -> bytes:
    """Return an SVG of the ROC `curves`, with a marker at `threshold` and a legend `note`."""
    chart = Chart("1 − specificity", "Sensitivity", note=note, **UNIT_SQUARE)
    chart.axes.plot([0, 1], [0, 1], **REFERENCE_LINE_STYLE)
    for curve in curves:
        x, y, _ = roc_curve(curve.labels, curve.scores)
        chart.draw_line(x, y, f"{curve.name}, AUC {format_number(auc(x, y))}", **curve.style)
        if threshold is not None:
            operating_point = [
                np.mean(curve.scores[curve.labels == label] >= threshold) for label in (0, 1)
            ]
            chart.axes.plot(*operating_point, "o", color=curve.style["color"])
    return chart.render_svg()


def render_calibration_figure(
    curves: list[Curve], *, show_intervals: bool = True, note: str = ""
) -> bytes:
    """Return an SVG of the calibration `curves`, with a legend `note`.

    With `show_intervals`, each bin has its 95% interval.
    """
    chart = Chart(
        "Predicted probability", "Observed fraction of positives", note=note, **UNIT_SQUARE
    )
    for curve in curves:
        predicted, observed, low, high, _ = compute_calibration_curve(curve.scores, curve.labels).T
        if show_intervals:
            chart.axes.vlines(predicted, low, high, color=curve.style["color"], alpha=0.35)
        chart.draw_line(predicted, observed, curve.name, marker="o", markersize=4, **curve.style)
    chart.draw_line([0, 1], [0, 1], "perfect calibration", **REFERENCE_LINE_STYLE)
    return chart.render_svg()


def render_decision_figure(curves: list[Curve], *, note: str = "") -> bytes:
    """Return an SVG of the net benefit of `curves`, with a legend `note`.

    "Treat all" is drawn once if all curves have the same prevalence, and otherwise once per curve.
    """
    prevalences = {curve.labels.mean() for curve in curves}
    max_prevalence = max(prevalences)
    chart = Chart(
        "Threshold probability",
        "Net benefit",
        note=note,
        xlim=(0, 1),
        ylim=(-max_prevalence / 5, max_prevalence * 1.05),
    )
    for curve in curves:
        benefit = compute_net_benefit(curve.scores, curve.labels)
        chart.draw_line(DECISION_THRESHOLDS, benefit, curve.name, **curve.style)
    has_one_prevalence = len(prevalences) == 1
    for curve in curves[:1] if has_one_prevalence else curves:
        treat_all_benefit = compute_net_benefit(np.ones(len(curve.labels)), curve.labels)
        name = "treat all" if has_one_prevalence else f"{curve.name}: treat all"
        color = GRAY if has_one_prevalence else curve.style["color"]
        chart.draw_line(
            DECISION_THRESHOLDS, treat_all_benefit, name, color=color, linestyle=":", linewidth=1.2
        )
    chart.draw_line([0, 1], [0, 0], "treat none", color=GRAY, linewidth=0.8)
    return chart.render_svg()


def _render_density_figure(source: str, values: Densities) -> bytes:
    """Return an SVG of Gaussian kernel density estimates (Scott's bandwidth) of `values`."""
    chart = Chart("First principal component", "Density")
    chart.axes.locator_params(nbins=5)
    all_values = np.concatenate([values["target"], values["source"]])
    grid = np.linspace(
        all_values.min() - all_values.std(), all_values.max() + all_values.std(), MAX_CURVE_POINTS
    )
    for key, name, color, linestyle in [
        ("target", "target", COLORS[0], "-"),
        ("source", source, COLORS[1], "--"),
    ]:
        if np.ptp(values[key]) > 1e-9:
            density = gaussian_kde(values[key])(grid)
            chart.axes.fill_between(grid, density, color=color, alpha=0.15, linewidth=0)
            chart.draw_line(grid, density, name, color=color, linestyle=linestyle)
        else:  # a branch with only inactive units has a constant output
            vertical_line = chart.axes.axvline(values[key][0], color=color, linestyle=linestyle)
            chart.add_legend_entry(vertical_line, f"{name}, all equal")
    chart.axes.set_ylim(bottom=0)
    return chart.render_svg(height=2.5)


def _render_training_figures(training: TrainingSummary) -> dict[str, bytes]:
    history, step_count = training.history, len(training.history["loss"])
    losses = {"total": history["loss"]}
    if training.sources:
        losses |= {
            "target's cross-entropy": history["task"],
            "alignment, before α": history["alignment"],
        }
    figures = {"loss": _render_history_figure(step_count, "Loss", losses)}
    if training.sources:
        figures["alpha"] = _render_history_figure(
            step_count, "α, the weight of alignment", {"α": history["alpha"]}
        )
        mu = {name: history[f"mu/{name}"] for name in training.sources}
        figures["mu"] = _render_history_figure(
            step_count, "μ, the weight of the classes' terms", mu, ylim=(0, 1)
        )
    return figures


def _render_history_figure(
    step_count: int, y_label: str, curves: dict[str, list[float]], **axes_options: Any
) -> bytes:
    chart = Chart("Step", y_label, **axes_options)
    chart.axes.locator_params("x", integer=True, nbins=5)
    for (name, values), style in zip(curves.items(), get_line_styles(len(curves)), strict=True):
        if not values:
            continue  # training ended before this source's first step
        points = np.column_stack([np.linspace(0, step_count, len(values) + 1)[1:], values])
        windows = np.array_split(points, min(len(values), MAX_CURVE_POINTS))
        window_steps, means = np.transpose([window.mean(axis=0) for window in windows])
        chart.draw_line(
            window_steps, means, name, linewidth=1.2, marker="." * (len(values) < 20), **style
        )
    return chart.render_svg()


def _render_layer_figure(table: Table) -> bytes:
    chart = Chart("Selected features", "Part of the network")
    chart.axes.locator_params("x", integer=True, nbins=5)
    parts, counts = zip(*table.rows, strict=True)
    chart.axes.barh(parts, counts, color=COLORS[0])
    chart.axes.invert_yaxis()
    return chart.render_svg()


def render_embedding_figure(results: Results, embedding: dict[str, tuple[float, float]]) -> bytes:
    """Return an SVG of the t-SNE `embedding` (by patient id) of the patients in `results`."""
    cohorts = results.list_cohorts()
    chart = Chart("t-SNE 1", "t-SNE 2", note=_get_overlap_note(results), xticks=[], yticks=[])
    evaluated_role = "evaluated" if results.is_overlap_unknown else "held out"
    for is_training, role in [(True, "training"), (False, evaluated_role)]:
        patients = [
            patient
            for cohort in cohorts
            if cohort.is_training == is_training
            for patient in cohort.patients
        ]
        for label, marker in enumerate("o^"):
            ids = [
                patient.id
                for patient in patients
                if patient.label == label and patient.id in embedding
            ]
            if ids:
                x, y = np.transpose([embedding[patient_id] for patient_id in ids])
                chart.draw_line(
                    x,
                    y,
                    f"{results.get_class_name(label)}, {role}",
                    linestyle="",
                    marker=marker,
                    markersize=4,
                    color=COLORS[label],
                    fillstyle="none" if is_training else "full",
                    alpha=0.5 if is_training else 0.85,
                )
    return chart.render_svg()
