"""The tables of a comparison: the paper's Tables 2 to 4, sanity checks and the CSV files."""

from dataclasses import astuple, dataclass, fields, replace
from statistics import fmean, stdev

from amsf_ray.config.methods import FULL_METHOD
from amsf_ray.evaluation.comparison import Comparison
from amsf_ray.evaluation.method_metrics import MethodMetrics
from amsf_ray.evaluation.metrics import CONFUSION_KEYS
from amsf_ray.evaluation.verdict_codes import VerdictCode
from amsf_ray.reporting.run.tables import CALIBRATION_METRICS, METRIC_TITLES, get_estimates
from amsf_ray.reporting.table import Cell, Estimate, Table
from amsf_ray.study.table_reader import format_csv

UNDEFINED_ESTIMATE = Estimate(None, None)


@dataclass(frozen=True)
class MethodGroup:
    """Methods that share one table and one ROC figure."""

    title: str
    description: str
    method_prefixes: tuple[str, ...]  # method names, without any `:` suffix


METHOD_GROUPS = {
    "methods": MethodGroup(
        "Other methods",
        "Classic models and other ways to transfer, as in the paper's Table 2.",
        ("radiomics", "clinical", "daan", "bnm", "dsan"),
    ),
    "ablations": MethodGroup(
        "Ablations",
        "The method with one part taken away, as in the paper's Table 3.",
        ("resnet", "amsf", "no-mmd", "no-ensemble", "plain-elm"),
    ),
    "subsets": MethodGroup(
        "Subsets of the sources",
        "The same method with fewer sources, as in the paper's Table 4. To pick the best row "
        "is to tune on held-out patients, and its AUC is then too high.",
        ("sources",),
    ),
    "sanity": MethodGroup(
        "Sanity checks",
        "Whether size, a frozen network or a fixed μ would have done as well.",
        ("lesion-size", "frozen", "fixed-mu"),
    ),
}


@dataclass(frozen=True)
class SummaryRow:
    """A row of `summary.csv`: one method in one cohort. None means undefined or not tested."""

    method: str
    cohort: str
    seeds: int
    auc: float | None  # of each patient's mean over seeds
    auc_low: float | None
    auc_high: float | None
    seed_auc_mean: float | None
    seed_auc_sd: float | None
    difference: float | None = None  # the full method's AUC minus this one's
    difference_low: float | None = None
    difference_high: float | None = None
    p: float | None = None
    p_holm: float | None = None
    verdict: VerdictCode = "not_compared"  # on the full method against this one


def build_summary_row(entry: MethodMetrics) -> SummaryRow:
    """Return the row of `summary.csv` for `entry`."""
    aucs, contrast = entry.seed_aucs, entry.contrast
    values = [entry.metrics["auc"], *(entry.metrics["auc_ci"] or (None, None))]
    values += [fmean(aucs) if aucs else None, stdev(aucs) if len(aucs) > 1 else None]
    values.append(entry.difference)
    if contrast:
        values += [*(contrast.interval or (None, None)), contrast.p, contrast.p_holm]
    row = SummaryRow(entry.method, entry.cohort.name, len(entry.by_seed), *values)
    return replace(row, verdict=entry.code)


def format_summary_csv(rows: list[SummaryRow]) -> str:
    """Return `rows` as the text of `summary.csv`."""
    return format_csv([field.name for field in fields(SummaryRow)], map(astuple, rows))


def format_comparison_csv(comparison: Comparison, entries: list[MethodMetrics]) -> str:
    """Return the text of `comparison.csv` for `comparison` and its metrics `entries`.

    It has one row per method, seed and cohort. An undefined value is an empty cell.
    """
    header = ["method", "seed", "cohort"]
    header += [f"{name}{suffix}" for name in METRIC_TITLES for suffix in ("", "_low", "_high")]
    rows = []
    for method, results in comparison.group_by_method().items():
        for result in results:
            for entry in (entry for entry in entries if entry.method == method):
                metrics = entry.by_seed[result.seed]
                row = [method, result.seed, entry.cohort.name]
                for name in METRIC_TITLES:
                    row += [metrics[name], *(metrics[f"{name}_ci"] or (None, None))]
                rows.append(
                    [*row, result.threshold, *(metrics[key] for key in ("n", *CONFUSION_KEYS))]
                )
    return format_csv([*header, "threshold", "n", *CONFUSION_KEYS], rows)


def select_group_members(group: MethodGroup, entries: list[MethodMetrics]) -> list[MethodMetrics]:
    """Return the `entries` of `group` and of the full method; empty if `group` has none."""
    members = [
        entry for entry in entries if entry.method.partition(":")[0] in group.method_prefixes
    ]
    return (
        [entry for entry in entries if entry in members or entry.method == FULL_METHOD]
        if members
        else []
    )


def build_comparison_tables(
    comparison: Comparison, entries: list[MethodMetrics]
) -> dict[str, Table]:
    """Return the non-empty tables of `comparison` and its metrics `entries`, by file stem."""
    tables = {
        name: _build_ranking_table(select_group_members(group, entries))
        for name, group in METHOD_GROUPS.items()
    }
    if not any(table.rows for table in tables.values()):
        tables["alone"] = _build_ranking_table(entries)
    metric_names = ["precision", "f1", *CALIBRATION_METRICS]
    tables["calibration"] = Table(
        ["Cohort", "Method", *(METRIC_TITLES[name] for name in metric_names)],
        [
            [entry.cohort.title, entry.method, *get_estimates(entry.metrics, metric_names)]
            for entry in entries
        ],
    )
    completed_methods = comparison.group_by_method()
    tables["tuning"] = Table(
        ["Method", "What it is", "Tuning"],
        [
            [name, method.description, method.tuning]
            for name, method in comparison.methods.items()
            if name in completed_methods
        ],
    )
    redactor = comparison.create_redactor()
    tables["not-run"] = Table(
        ["Method", "Reason"],
        [[name, redactor.redact_message(reason)] for name, reason in comparison.skipped.items()],
    )
    return {f"compared-{name}": table for name, table in tables.items() if table.rows}


def _build_ranking_table(entries: list[MethodMetrics]) -> Table:
    proportion_names = ["sensitivity", "specificity", "accuracy"]
    has_multiple_seeds = any(len(entry.by_seed) > 1 for entry in entries)
    has_differences = any(entry.difference is not None for entry in entries)
    header = ["Cohort", "Method", "AUC"]
    header += ["Full minus this", "Holm's p"] * has_differences + [
        "AUC by seed"
    ] * has_multiple_seeds
    rows = []
    for entry in entries:
        row: list[Cell] = [entry.cohort.title, entry.method, *get_estimates(entry.metrics, ["auc"])]
        if contrast := entry.contrast:
            p = "< 0.001" if contrast.p_holm < 0.001 else f"{contrast.p_holm:.3f}"
            row += [Estimate(contrast.difference, contrast.interval), p]
        elif has_differences:
            row += [Estimate(entry.difference, None), "–" if entry.is_full else "not tested"]
        if has_multiple_seeds:
            aucs = entry.seed_aucs
            row.append(
                Estimate(fmean(aucs), (min(aucs), max(aucs))) if aucs else UNDEFINED_ESTIMATE
            )
        rows.append([*row, *get_estimates(entry.metrics, proportion_names)])
    return Table([*header, *(METRIC_TITLES[name] for name in proportion_names)], rows)
