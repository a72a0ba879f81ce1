"""The effect of each searched key on the validation AUC, with a confidence interval."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import comb

import numpy as np
from scipy.special import ndtri

from amsf_ray.evaluation.auc import Interval
from amsf_ray.tuning.formatting import format_value
from amsf_ray.tuning.scores import CrossValidatedAuc
from amsf_ray.tuning.search_space import LIST_KINDS, Dimension, Space
from amsf_ray.tuning.trials import Trial

RANGE_BIN_COUNT = 3  # the number of levels into which a numeric range is divided


@dataclass(frozen=True)
class Effect:
    """The mean AUC of the trials at `best_level` of `key`, minus that at `worst_level`."""

    key: str
    best_level: str
    worst_level: str
    auc_difference: float
    interval: Interval

    @property
    def is_significant(self) -> bool:
        """Whether the interval excludes 0."""
        return self.interval[0] > 0


def group_trials_by_level(
    key: str, dimension: Dimension, trials: Sequence[Trial], bin_count: int
) -> dict[str, list[Trial]]:
    """Return `trials` by their formatted value of `key`.

    If `dimension` is a range, a level is one of `bin_count` bins with equally many distinct values.
    """
    trials = [trial for trial in trials if key in trial.values]
    if dimension.kind in LIST_KINDS:
        groups = [[value] for value in dimension.values]
        if all(type(value) in (int, float) for value in dimension.values):
            groups.sort()
    else:
        distinct_values = sorted({trial.values[key] for trial in trials})
        groups = [
            value_bin.tolist()
            for value_bin in np.array_split(distinct_values, bin_count)
            if len(value_bin)
        ]
    levels = {}
    for group in groups:
        name = " to ".join(
            dict.fromkeys(format_value(key, bound) for bound in (group[0], group[-1]))
        )
        levels[name] = [trial for trial in trials if trial.values[key] in group]
    return {name: members for name, members in levels.items() if members}


def estimate_effects(space: Space, trials: Sequence[Trial]) -> list[Effect]:
    """Return the effect in `trials` of each key of `space` with several levels, largest first.

    Pruned trials are included, since the worst levels would otherwise be missing. Levels are
    therefore compared on the folds that all of them have.
    """
    scored_trials, effects = [trial for trial in trials if trial.score], []
    for key, dimension in space.items():
        means = {
            name: CrossValidatedAuc.combine(
                [trial.score for trial in members if trial.score], [1 / len(members)] * len(members)
            )
            for name, members in group_trials_by_level(
                key, dimension, scored_trials, RANGE_BIN_COUNT
            ).items()
        }
        if len(means) < 2:
            continue
        fold_count = min(len(mean.positive) for mean in means.values())
        means = {
            name: CrossValidatedAuc(mean.positive[:fold_count], mean.negative[:fold_count])
            for name, mean in means.items()
        }
        worst, *_, best = sorted(means, key=lambda name: means[name].auc)
        difference = means[best].subtract(means[worst])
        # The largest pairwise difference was selected, so the interval is Bonferroni-corrected.
        half_width = float(ndtri(1 - 0.025 / comb(len(means), 2))) * difference.standard_error
        interval = difference.auc - half_width, difference.auc + half_width
        effects.append(Effect(key, best, worst, difference.auc, interval))
    return sorted(effects, key=lambda effect: -effect.auc_difference)
