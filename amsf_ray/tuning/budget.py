"""Division of a search space into network and classifier keys, and of a budget between them."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

from amsf_ray.config.study import StudyConfig
from amsf_ray.core.errors import InputError, LimitError
from amsf_ray.study.provenance import flatten_settings
from amsf_ray.tuning.search_space import Space, TrialValues

CLASSIFIER_KEY_PREFIXES = ("selection.", "elm.")
MAX_TRIAL_COUNT = 10_000
MAX_GRID_POINT_COUNT = 100_000  # a smaller budget samples from the grid
# The counts without `--trials`, for a subspace that has sampled keys.
DEFAULT_NETWORK_COUNT = 6
DEFAULT_CLASSIFIER_COUNT = 32


def compute_signature(values: TrialValues) -> str:
    """Return a string that is equal for equal `values`, regardless of key order."""
    return json.dumps(values, sort_keys=True)


@dataclass(frozen=True)
class Subspace:
    """The dimensions that need a new network, or those that need only a new classifier."""

    space: Space
    settings: TrialValues  # the study's value of every key
    has_sources: bool

    def drop_inactive_keys(self, values: TrialValues) -> TrialValues:
        """Return `values` without the keys that have no effect, given the other values."""
        resolved = self.settings | dict.fromkeys(self.space) | values
        inactive_keys = set()
        if not self.has_sources:
            inactive_keys |= {"alignment.schedule", "alignment.theta", "alignment.weight"}
            inactive_keys |= {
                "alignment.screen_sources",
                "training.sources_in_turn",
                "training.source_weight",
            }
        if resolved["alignment.weight"] == 0:
            inactive_keys |= {"alignment.schedule", "alignment.theta"}
        if resolved["alignment.schedule"] not in ("ramp", None):
            inactive_keys.add("alignment.theta")
        if resolved["elm.penalty"] == "none":
            inactive_keys.add("elm.beta")
        return {key: value for key, value in values.items() if key not in inactive_keys}

    @cached_property
    def active_dimensions(self) -> Space:
        """The dimensions that have an effect at some point of the space."""
        return {
            key: dimension
            for key, dimension in self.space.items()
            if self.drop_inactive_keys({key: None})
        }

    @cached_property
    def sampled_dimensions(self) -> Space:
        """The active dimensions whose values Optuna samples."""
        return {
            key: dimension
            for key, dimension in self.active_dimensions.items()
            if dimension.kind != "grid"
        }

    @cached_property
    def grid(self) -> list[TrialValues]:
        """The distinct points of the active grid dimensions."""
        grid_values = {
            key: dimension.values
            for key, dimension in self.active_dimensions.items()
            if dimension.kind == "grid"
        }
        if math.prod(map(len, grid_values.values())) > MAX_GRID_POINT_COUNT:
            remedy = "Use `choice` for some keys, and Optuna will sample them."
            cause = f"The grid has more than {MAX_GRID_POINT_COUNT:,} points"
            raise LimitError.from_cause(cause, remedy)
        return self._list_distinct_points(grid_values)

    @cached_property
    def capacity(self) -> int:
        """The number of distinct points, or `MAX_GRID_POINT_COUNT` if that exceeds any budget."""
        if not self.sampled_dimensions:
            return len(self.grid)
        options = {
            key: dimension.options or range(MAX_GRID_POINT_COUNT)
            for key, dimension in self.active_dimensions.items()
        }
        if math.prod(map(len, options.values())) > MAX_TRIAL_COUNT:
            return MAX_GRID_POINT_COUNT
        return len(self._list_distinct_points(options))

    def get_default_count(self, sample_count: int) -> int:
        """Return the larger of `sample_count` and the grid size, limited to `capacity`."""
        return min(self.capacity, max(sample_count, len(self.grid)))

    def _list_distinct_points(self, options: Mapping[str, Sequence[Any]]) -> list[TrialValues]:
        points = (dict(zip(options, point, strict=True)) for point in product(*options.values()))
        active_points = map(self.drop_inactive_keys, points)
        return list({compute_signature(point): point for point in active_points}.values())


@dataclass(frozen=True)
class SearchPlan:
    """The subspaces of a campaign, and the number of trials of each network."""

    study: StudyConfig
    space: Space
    networks: Subspace
    classifiers: Subspace
    trial_counts: list[int]

    @property
    def inactive_keys(self) -> list[str]:
        """The keys of `space` that have no effect in this study."""
        return [
            key
            for key in self.space
            if key not in self.networks.active_dimensions | self.classifiers.active_dimensions
        ]


def make_plan(
    study: StudyConfig, space: Space, trial_count: int | None, *, has_time_limit: bool = False
) -> SearchPlan:
    """Return the plan that searches `space` for `study` with `trial_count` trials.

    If `trial_count` is None, the plan has the whole grid and a default number of samples; if it
    also `has_time_limit`, as many networks as `MAX_TRIAL_COUNT` allows.
    """
    settings, has_sources = flatten_settings(study), bool(study.sources)
    classifier_space = {
        key: dimension
        for key, dimension in space.items()
        if key.startswith(CLASSIFIER_KEY_PREFIXES)
    }
    networks = Subspace(
        {key: dimension for key, dimension in space.items() if key not in classifier_space},
        settings,
        has_sources,
    )
    classifiers = Subspace(classifier_space, settings, has_sources)
    if trial_count is not None and trial_count < 1:
        raise InputError.from_cause(f"--trials is {trial_count}", "Pass 1 or more.")
    if trial_count is None:
        classifier_count = classifiers.get_default_count(DEFAULT_CLASSIFIER_COUNT)
        network_count = networks.get_default_count(
            MAX_TRIAL_COUNT // classifier_count if has_time_limit else DEFAULT_NETWORK_COUNT
        )
        trial_count = network_count * classifier_count
    else:
        trial_count = min(trial_count, networks.capacity * classifiers.capacity)
        network_count = _allocate_network_count(networks, classifiers, trial_count)
    if trial_count > MAX_TRIAL_COUNT:
        cause = f"This campaign has {trial_count:,} trials; the limit is {MAX_TRIAL_COUNT:,}"
        raise LimitError.from_cause(cause, "Pass a smaller --trials.")
    trial_counts = [
        trial_count // network_count + (number < trial_count % network_count)
        for number in range(network_count)
    ]
    return SearchPlan(study, space, networks, classifiers, trial_counts)


def _allocate_network_count(networks: Subspace, classifiers: Subspace, trial_count: int) -> int:
    """Cover the grid if `trial_count` allows; scale both subspaces equally with the rest."""
    grid_size = len(networks.grid)
    repeat_count = trial_count // (grid_size * len(classifiers.grid))
    network_count = (
        grid_size * math.isqrt(repeat_count)
        if repeat_count
        else min(math.isqrt(trial_count), grid_size)
    )
    return min(max(network_count, math.ceil(trial_count / classifiers.capacity)), networks.capacity)
