"""The figures of a comparison, each with its title."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from amsf_ray.config.methods import FULL_METHOD, NO_SOURCES
from amsf_ray.evaluation.comparison import SIMPLE_METHODS, Comparison, make_file_stems
from amsf_ray.evaluation.method_metrics import MethodMetrics
from amsf_ray.reporting.charts import (
    COLORS,
    GRAY,
    REFERENCE_LINE_STYLE,
    Chart,
    format_label,
    get_line_styles,
)
from amsf_ray.reporting.comparison.tables import METHOD_GROUPS, select_group_members
from amsf_ray.reporting.run.figures import (
    Curve,
    render_calibration_figure,
    render_decision_figure,
    render_embedding_figure,
    render_roc_figure,
)

MAIN_METHODS = (FULL_METHOD, NO_SOURCES, *SIMPLE_METHODS)  # those that the verdicts compare
FOREST_WIDTH_INCHES = 5.0
FOREST_ROW_INCHES = 0.23
MAX_FOREST_LABEL_LENGTH = 30


@dataclass(frozen=True)
class Panel:
    """One SVG figure and its title."""

    name: str  # the file name, without its extension
    title: str
    svg: bytes


def render_comparison_figures(
    comparison: Comparison, entries: list[MethodMetrics]
) -> dict[str, list[Panel]]:
    """Return the figures of `comparison` and its metrics `entries`, by report section."""
    panels: dict[str, list[Panel]] = {}

    def add_panel(section: str, suffix: str, title: str, svg: bytes) -> None:
        panels.setdefault(section, []).append(Panel(f"compared-{section}-{suffix}", title, svg))

    entries_by_title: dict[str, list[MethodMetrics]] = {}
    for entry in entries:
        if entry.cohort.minority_count:
            entries_by_title.setdefault(entry.cohort.title, []).append(entry)
    for title, stem in make_file_stems(entries_by_title).items():
        cohort_entries = entries_by_title[title]
        if any(entry.contrast for entry in cohort_entries):
            add_panel(
                "forest", stem, f"Differences in AUC, {title}", _render_forest_plot(cohort_entries)
            )
        for key, group in METHOD_GROUPS.items():
            if curves := _build_curves(select_group_members(group, cohort_entries)):
                add_panel(f"roc-{key}", stem, f"ROC curves, {title}", render_roc_figure(curves))
        main_entries = [entry for entry in cohort_entries if entry.method in MAIN_METHODS]
        curves = _build_curves(main_entries or cohort_entries[: len(COLORS)])
        svg = render_calibration_figure(curves, show_intervals=False)
        add_panel("calibration", stem, f"Calibration, {title}", svg)
        add_panel("decision", stem, f"Decision curves, {title}", render_decision_figure(curves))

    results_by_method = comparison.group_by_method()
    for method, stem in make_file_stems(results_by_method).items():
        if embedded := [result for result in results_by_method[method] if result.embedding]:
            svg = render_embedding_figure(comparison.to_results(embedded[0]), embedded[0].embedding)
            add_panel("tsne", stem, f"{method}, seed {embedded[0].seed}", svg)
    return panels


def _build_curves(entries: list[MethodMetrics]) -> list[Curve]:
    """Return a curve for each of `entries`. The full method occurs once, last and in black."""
    other_entries = [entry for entry in entries if not entry.is_full]
    styled_entries = [
        *zip(other_entries, get_line_styles(len(other_entries), COLORS[:-1]), strict=True)
    ]
    full_style: dict[str, Any] = {"color": COLORS[-1], "linewidth": 2}
    styled_entries += [(entry, full_style) for entry in entries if entry.is_full][:1]
    return [
        Curve(entry.method, entry.cohort.labels, entry.probabilities, {"linewidth": 1.2} | style)
        for entry, style in styled_entries
    ]


def _render_forest_plot(entries: list[MethodMetrics]) -> bytes:
    contrasts = {entry.method: entry.contrast for entry in entries if entry.contrast}
    chart = Chart("AUC, full minus this", "Method", ylim=(len(contrasts) - 0.4, -0.7))
    chart.axes.axvline(0, **REFERENCE_LINE_STYLE)
    chart.axes.locator_params("x", nbins=4)
    names = [name.removeprefix("sources:") if "+" in name else name for name in contrasts]
    labels = [format_label(name, MAX_FOREST_LABEL_LENGTH) for name in names]
    chart.axes.set_yticks(range(len(contrasts)), labels, fontsize=9, parse_math=False)
    rows = [*enumerate(contrasts.values())]
    if seed_points := [
        (x, row) for row, contrast in rows if len(contrast.by_seed) > 1 for x in contrast.by_seed
    ]:
        seed_x, seed_y = np.transpose(seed_points)
        chart.draw_line(seed_x, seed_y, "one seed", linestyle="", marker="|", color=GRAY)
    for code, label, marker, color in [
        ("better", "the full method is better", ">", COLORS[0]),
        ("worse", "the full method is worse", "<", COLORS[1]),
        ("no_evidence", "no evidence, after Holm's correction", "o", COLORS[-1]),
    ]:
        points = [
            (row, contrast.difference, *(contrast.interval or [contrast.difference] * 2))
            for row, contrast in rows
            if contrast.code == code
        ]
        if points:
            y, x, low, high = np.transpose(points)
            chart.axes.hlines(y, low, high, color=color, linewidth=1.2)
            chart.draw_line(x, y, label, linestyle="", marker=marker, markersize=5, color=color)
    row_count = max(len(contrasts), 3) + 4  # 4 rows for the padding and the x axis
    return chart.render_svg(width=FOREST_WIDTH_INCHES, height=FOREST_ROW_INCHES * row_count)
