"""Trial values and search plans as text that contains no path."""

from collections.abc import Sequence
from typing import Any

from amsf_ray.config.training import NAMED_WEIGHTS
from amsf_ray.core.storage import compute_fingerprint
from amsf_ray.core.text import format_count
from amsf_ray.tuning.budget import SearchPlan
from amsf_ray.tuning.search_space import WEIGHTS_KEY, TrialValues


def format_value(key: str, value: Any) -> str:
    """Return `value` of `key` as text. A weights file is named by a digest of its path."""
    if key == WEIGHTS_KEY and value not in NAMED_WEIGHTS:
        return f"file {compute_fingerprint(value)[:6]}"
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    return f"{value:g}" if isinstance(value, float) else str(value)


def format_values(values: TrialValues) -> str:
    """Return `values` as comma-separated `KEY=VALUE` pairs."""
    return (
        ", ".join(f"{key}={format_value(key, value)}" for key, value in values.items())
        or "the study's settings"
    )


def describe_plan(plan: SearchPlan, minutes: float | None) -> Sequence[str]:
    """Return the lines that state the cost of `plan`, and its time limit in `minutes`, if any."""
    from amsf_ray.tuning.classifier_search import selects_beta  # imports scikit-learn

    setting_count, trial_count = len(plan.trial_counts), sum(plan.trial_counts)
    fold_count = plan.study.tuning.folds
    lines = [
        f"This campaign trains up to {format_count(setting_count * fold_count + 1, 'network')}: "
        f"{format_count(setting_count, 'setting')} of the network in {fold_count} folds each, then "
        "the winner with any calibration networks. It scores up to "
        f"{format_count(trial_count, 'trial')}."
    ]
    if (calibration_count := plan.study.calibration.folds) > 1 and selects_beta(plan.classifiers):
        lines.append(
            f"To select elm.beta, each fold also trains {calibration_count} calibration networks: "
            f"up to {setting_count * fold_count * calibration_count:,} in total."
        )
    if minutes:
        lines.append(f"After {minutes:g} min, and one complete trial, it starts no further fold.")
    if (grid_size := len(plan.networks.grid) * len(plan.classifiers.grid)) > trial_count:
        lines.append(f"The grid has {grid_size:,} points, so only a random subset is tried.")
    if plan.inactive_keys:
        lines.append(f"Not searched, as they have no effect here: {', '.join(plan.inactive_keys)}.")
    return lines
