"""The page of a tuning campaign. It contains no patient id and no path."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex

from amsf_ray.core.text import format_count
from amsf_ray.evaluation.verdict_codes import check_class_size, classify_auc
from amsf_ray.reporting.charts import Chart, get_line_styles
from amsf_ray.reporting.html import render_template
from amsf_ray.reporting.run.conclusions import describe_small_class
from amsf_ray.reporting.run.tables import get_estimates
from amsf_ray.reporting.table import Cell, Estimate, Table
from amsf_ray.study.loader import override_study
from amsf_ray.study.records import TRAIN_COHORT
from amsf_ray.training.schedules import compute_alpha
from amsf_ray.tuning.budget import SearchPlan
from amsf_ray.tuning.effects import estimate_effects, group_trials_by_level
from amsf_ray.tuning.formatting import format_value
from amsf_ray.tuning.trials import Trial, find_best_trial, find_tied_trials

MAX_LEADERBOARD_ROWS = 15
MAX_PLOTTED_SCHEDULES = 10
HEAT_MAP_BIN_COUNT = 6
MIN_HEAT_MAP_AUC_RANGE = 0.1  # so that differences within the noise do not span the colour scale
MAX_HEAT_MAP_INTENSITY = 0.55  # of the colour map; light enough for dark text


@dataclass(frozen=True)
class HeatMapCell:
    """The best trial at one hidden size and β. `auc` is None if no trial there has a score."""

    auc: float | None = None
    active_units: int = 0
    has_failed: bool = False
    color: str = "transparent"
    is_winner: bool = False


def render_campaign_page(
    plan: SearchPlan, trials: Sequence[Trial], metrics: Mapping[str, Any]
) -> str:
    """Return the HTML page of the `trials` of `plan`. `metrics` is the winner's metrics.json."""
    tied_trials = find_tied_trials(trials)
    winner = tied_trials[0]
    complete_trials = [trial for trial in trials if trial.outcome.status == "complete"]
    ranked_trials = sorted(complete_trials, key=lambda trial: -trial.auc)
    top_trials = list(dict.fromkeys([*ranked_trials[: MAX_LEADERBOARD_ROWS - 1], winner]))
    network_trials = _select_trial_per_network(trials)
    held_out_aucs = {
        name: (cohort["patient"]["n"], *get_estimates(cohort["patient"], ["auc"]))
        for name, cohort in metrics["cohorts"].items()
        if name != TRAIN_COHORT
    }
    score = winner.score
    assert score is not None  # tied trials are complete
    minority_count = min(sum(map(len, folds)) for folds in (score.positive, score.negative))
    is_testable = check_class_size(minority_count) is None
    return render_template(
        "campaign.html",
        name=plan.study.name,
        fold_count=plan.study.tuning.folds,
        patient_count=metrics["cohorts"][TRAIN_COHORT]["patient"]["n"],
        search_size=f"{format_count(len(trials), 'trial')} on "
        f"{format_count(len(network_trials), 'setting')} of the network",
        winner_number=winner.number,
        winner_values={
            key: format_value(key, winner.values[key]) for key in plan.space if key in winner.values
        },
        validation_auc=_get_auc_estimate(winner),
        validation_code=classify_auc(score.interval, minority_count),
        small_class_reason="" if is_testable else describe_small_class(minority_count),
        held_out_aucs=held_out_aucs,
        highest_number=ranked_trials[0].number,
        highest_auc=ranked_trials[0].auc,
        tied_count=len(tied_trials),
        complete_count=len(complete_trials),
        leaderboard=_build_leaderboard(plan, top_trials, tied_trials),
        heat_map=_build_heat_map(plan, trials, winner),
        schedule_svg=_render_schedules(plan, network_trials, winner)
        if plan.study.sources
        else None,
        network_table=_build_network_table(plan, network_trials),
        effect_table=_build_effect_table(plan, trials, is_testable),
        incomplete_table=_build_incomplete_table(trials),
        space_table=_build_space_table(plan),
    )


def _get_auc_estimate(trial: Trial) -> Estimate:
    return Estimate(trial.auc, trial.score.interval) if trial.score else Estimate(None, None)


def _format_cells(trial: Trial, keys: Sequence[str]) -> list[Cell]:
    return [format_value(key, trial.values[key]) if key in trial.values else "–" for key in keys]


def _insert_break_points(keys: Sequence[str]) -> list[str]:
    return [key.replace(".", ".\N{ZERO WIDTH SPACE}") for key in keys]


def _select_trial_per_network(trials: Sequence[Trial]) -> list[Trial]:
    """Return each network's trial with the highest AUC, or its first if none has a score."""
    trials_by_network: dict[int, list[Trial]] = {}
    for trial in trials:
        trials_by_network.setdefault(trial.network, []).append(trial)
    return [find_best_trial(group) or group[0] for group in trials_by_network.values()]


def _build_leaderboard(
    plan: SearchPlan, trials: Sequence[Trial], tied_trials: Sequence[Trial]
) -> Table:
    keys = [key for key in plan.space if key not in plan.inactive_keys]
    choices = dict.fromkeys(tied_trials, "tied") | {tied_trials[0]: "winner"}
    rows: list[list[Cell]] = [
        [
            trial.number,
            choices.get(trial, ""),
            _get_auc_estimate(trial),
            round(trial.units),
            *_format_cells(trial, keys),
        ]
        for trial in trials
    ]
    header = ["trial", "choice", "validation AUC", "active units", *_insert_break_points(keys)]
    return Table(header, rows)


def _build_network_table(plan: SearchPlan, trials: Sequence[Trial]) -> Table:
    keys = list(plan.networks.active_dimensions)
    rows: list[list[Cell]] = [
        [
            trial.network,
            *_format_cells(trial, keys),
            _get_auc_estimate(trial),
            len(trial.score.positive) if trial.score else 0,
            trial.outcome.status,
        ]
        for trial in trials
    ]
    return Table(["network", *_insert_break_points(keys), "highest AUC", "folds", "status"], rows)


def _build_effect_table(plan: SearchPlan, trials: Sequence[Trial], is_testable: bool) -> Table:
    rows: list[list[Cell]] = []
    for effect in estimate_effects(plan.space, trials):
        verdict = "too few patients"
        if is_testable:
            verdict = "mattered" if effect.is_significant else "within chance"
        difference = Estimate(effect.auc_difference, effect.interval)
        rows.append([effect.key, effect.best_level, effect.worst_level, difference, verdict])
    return Table(["setting", "best level", "worst level", "gap in AUC", "verdict"], rows)


def _build_incomplete_table(trials: Sequence[Trial]) -> Table:
    counts = Counter(
        (trial.outcome.status, trial.outcome.reason) for trial in trials if trial.outcome.reason
    )
    return Table(["status", "why", "trials"], [[*key, count] for key, count in counts.items()])


def _build_space_table(plan: SearchPlan) -> Table:
    rows: list[list[Cell]] = []
    for key, dimension in plan.space.items():
        values = ", ".join(format_value(key, value) for value in dimension.values)
        suffix = " (no effect in this study)" if key in plan.inactive_keys else ""
        rows.append([key, dimension.kind, values + suffix])
    return Table(["setting", "search", "values"], rows)


def _build_heat_map(plan: SearchPlan, all_trials: Sequence[Trial], winner: Trial) -> dict[str, Any]:
    """Return the template context of the hidden size × β grid on the network of `winner`."""
    trials = [trial for trial in all_trials if trial.network == winner.network]

    def group_trials(key: str) -> dict[str, list[Trial]]:
        if key in plan.space and (
            groups := group_trials_by_level(key, plan.space[key], trials, HEAT_MAP_BIN_COUNT)
        ):
            return groups
        value = plan.classifiers.settings[key]
        return {"automatic" if value is None else format_value(key, value): trials}

    rows, columns = group_trials("elm.hidden_size"), group_trials("elm.beta")
    aucs = [trial.auc for trial in trials if trial.score]
    max_auc = max(aucs)
    min_auc = min(*aucs, max_auc - MIN_HEAT_MAP_AUC_RANGE)

    def build_cell(cell_trials: list[Trial]) -> HeatMapCell:
        if (best := find_best_trial(cell_trials)) is None:
            return HeatMapCell(has_failed=bool(cell_trials))
        intensity = MAX_HEAT_MAP_INTENSITY * (best.auc - min_auc) / (max_auc - min_auc)
        color = to_hex(colormaps["Blues"](intensity))
        return HeatMapCell(best.auc, round(best.units), False, color, winner in cell_trials)

    cells = {
        hidden_size: [
            build_cell([trial for trial in row if trial in column]) for column in columns.values()
        ]
        for hidden_size, row in rows.items()
    }
    return {"betas": list(columns), "rows": cells, "min_auc": min_auc, "max_auc": max_auc}


def _render_schedules(plan: SearchPlan, trials: Sequence[Trial], winner: Trial) -> bytes:
    """Return an SVG of the α schedules of `winner` and the best of `trials`, one per network."""
    scored_trials = sorted(
        (trial for trial in trials if trial.score),
        key=lambda trial: (trial.network != winner.network, trial.outcome.status, -trial.auc),
    )
    plotted_trials = sorted(scored_trials[:MAX_PLOTTED_SCHEDULES], key=lambda trial: trial.network)
    chart = Chart("Fraction of the training steps", "α", xlim=(0, 1))
    fractions = np.linspace(0, 1, 101)
    for trial, style in zip(plotted_trials, get_line_styles(len(plotted_trials)), strict=True):
        overrides = {
            key: value for key, value in trial.values.items() if key.startswith("alignment.")
        }
        alignment = override_study(plan.study, overrides).alignment
        is_winner = trial.network == winner.network
        label = f"network {trial.network}: {alignment.schedule}{' (winner)' if is_winner else ''}"
        alphas = [compute_alpha(alignment, fraction) for fraction in fractions]
        chart.draw_line(fractions, alphas, label, linewidth=3 if is_winner else 1.3, **style)
    chart.axes.set_ylim(bottom=0)
    return chart.render_svg()
