"""Proposal of trial values: round-robin grid points, with Optuna's samples of other keys.

Ray's `OptunaSearch` is not used. It reports scores in completion order, so the proposals, and
`trials.csv`, would differ between runs. Here the caller fixes the order of `ask` and `tell`.
"""

from itertools import cycle

import numpy as np
import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from amsf_ray.tuning.budget import Subspace, compute_signature
from amsf_ray.tuning.search_space import Dimension, TrialValues

MAX_RETRY_COUNT = 200  # repeated samples before a space counts as exhausted


class TrialSampler:
    """Proposes `point_count` distinct points of `subspace`, determined by `seed` and the calls.

    The first point is as close to the study's settings as the space allows. Optuna's TPE samples at
    random until it has `startup_count` scores.
    """

    def __init__(
        self, subspace: Subspace, point_count: int, *, seed: int, startup_count: int
    ) -> None:
        self.subspace, grid = subspace, list(subspace.grid)
        if point_count < len(grid):  # in grid order, the first keys would not vary
            grid = [grid[index] for index in np.random.default_rng(seed).permutation(len(grid))]
        grid.sort(key=lambda point: any(subspace.settings[key] != point[key] for key in point))
        self._grid_points = cycle(grid)
        self._seen_signatures: set[str] = set()
        self._distributions = {
            key: _create_distribution(dimension)
            for key, dimension in subspace.sampled_dimensions.items()
        }
        self._tpe_sampler = optuna.samplers.TPESampler(
            seed=seed, n_startup_trials=startup_count, multivariate=False, constant_liar=False
        )
        self._random_sampler = optuna.samplers.RandomSampler((seed + 1) % 2**32)
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._optuna_study = optuna.create_study(direction="maximize")

    def ask(self) -> TrialValues | None:
        """Return the next point, or None if the subspace is exhausted."""
        for attempt in range(len(self.subspace.grid) + MAX_RETRY_COUNT):
            sampled_values = self._sample_values(
                self._random_sampler if attempt else self._tpe_sampler
            )
            if not self._seen_signatures:
                study_values = self.subspace.settings
                sampled_values |= {
                    key: study_values[key]
                    for key, dimension in self.subspace.sampled_dimensions.items()
                    if study_values[key] in dimension
                }
            values = self.subspace.drop_inactive_keys(next(self._grid_points) | sampled_values)
            if compute_signature(values) not in self._seen_signatures:
                self._seen_signatures.add(compute_signature(values))
                return values
        return None

    def tell(self, values: TrialValues, score: float) -> None:
        """Record the `score` of `values`. Higher is better, and only the ranking matters."""
        params = {
            key: dimension.values.index(values[key]) if dimension.kind == "choice" else values[key]
            for key, dimension in self.subspace.sampled_dimensions.items()
            if key in values
        }
        distributions = {key: self._distributions[key] for key in params}
        trial = optuna.trial.create_trial(params=params, distributions=distributions, value=score)
        self._optuna_study.add_trial(trial)

    def _sample_values(self, sampler: optuna.samplers.BaseSampler) -> TrialValues:
        if not self._distributions:
            return {}
        self._optuna_study.sampler = sampler
        params = self._optuna_study.ask(self._distributions).params
        return {
            key: _convert_sample(dimension, params[key])
            for key, dimension in self.subspace.sampled_dimensions.items()
        }


def _create_distribution(dimension: Dimension) -> BaseDistribution:
    if dimension.kind == "choice":  # by index, since a value may be a list
        return CategoricalDistribution(range(len(dimension.values)))
    low, high = dimension.values
    if dimension.kind == "randint":
        return IntDistribution(low, high)
    return FloatDistribution(low, high, log=dimension.kind == "loguniform")


def _convert_sample(dimension: Dimension, sample: float) -> object:
    if dimension.kind == "choice":
        return dimension.values[int(sample)]
    rounded = float(f"{sample:.4g}")  # so that tables show exactly the trained value
    return rounded if dimension.kind != "randint" and rounded in dimension else sample
