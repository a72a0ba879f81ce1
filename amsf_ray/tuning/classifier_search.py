"""The classifier trials of one network, scored on the features of its validation folds."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from statistics import fmean

import numpy as np

from amsf_ray.config.training import ElmConfig
from amsf_ray.core.errors import InputError
from amsf_ray.evaluation.auc import compute_placements
from amsf_ray.method.fit import ClassifierFitter, require_finite
from amsf_ray.tuning.budget import Subspace
from amsf_ray.tuning.sampler import TrialSampler
from amsf_ray.tuning.scores import CrossValidatedAuc
from amsf_ray.tuning.search_space import TrialValues
from amsf_ray.tuning.trials import Trial, TrialOutcome, TrialReason

STARTUP_TRIAL_COUNT = 8  # random trials before Optuna uses their scores
FRACTION_KEY = "selection.fraction"


@dataclass(frozen=True)
class FoldResult:
    """One classifier's DeLong placements and size in one fold."""

    positive_placements: np.ndarray
    negative_placements: np.ndarray
    unit_count: int
    feature_count: int


class ValidationFold:
    """Scores the classifiers of `fitter` on the `features` and `labels` of other patients."""

    def __init__(self, fitter: ClassifierFitter, features: np.ndarray, labels: np.ndarray) -> None:
        require_finite(features)
        self.fitter, self._features, self._labels = fitter, features, labels
        self.validate = cache(self._validate)

    def _validate(self, fraction: float, config: ElmConfig) -> FoldResult:
        selected, elm = self.fitter.fit_uncalibrated(fraction, config)
        placements = compute_placements(
            elm.compute_scores(self._features[:, selected]), self._labels
        )
        return FoldResult(*placements, len(elm.output), len(selected))


def get_max_fraction(subspace: Subspace) -> float:
    """Return the largest `selection.fraction` of any trial in `subspace`."""
    return max(map(float, _list_values(subspace, FRACTION_KEY)))


def selects_beta(subspace: Subspace) -> bool:
    """Return whether a trial in `subspace` can leave `elm.beta` to the calibration folds."""
    has_penalty = _list_values(subspace, "elm.penalty") != ["none"]
    return has_penalty and None in _list_values(subspace, "elm.beta")


def search_classifiers(
    folds: Sequence[ValidationFold], subspace: Subspace, trial_count: int, seed: int
) -> list[Trial]:
    """Return up to `trial_count` trials from `subspace`, each scored on all `folds`."""
    sampler = TrialSampler(subspace, trial_count, seed=seed, startup_count=STARTUP_TRIAL_COUNT)
    # These are sampled without scores, so they can be solved in warm-start order.
    initial_count = min(trial_count, max(STARTUP_TRIAL_COUNT, len(subspace.grid)))
    points = [values for _ in range(initial_count) if (values := sampler.ask()) is not None]
    points.sort(key=lambda values: _get_path_order(*_resolve_config(subspace, values)))
    trials = [_score_trial(folds, subspace, values) for values in points]
    reported_count = 0
    while len(trials) < trial_count:
        for trial in trials[reported_count:]:
            sampler.tell(trial.values, trial.auc)
        if (values := sampler.ask()) is None:
            break
        reported_count = len(trials)
        trials.append(_score_trial(folds, subspace, values))
    for fold in folds:
        fold.fitter.clear_cache()
    return trials


def _list_values(subspace: Subspace, key: str) -> list:
    return subspace.space[key].values if key in subspace.space else [subspace.settings[key]]


def _resolve_config(subspace: Subspace, values: TrialValues) -> tuple[float, ElmConfig]:
    settings = subspace.settings | values
    elm_config = ElmConfig(**{name: settings[f"elm.{name}"] for name in ElmConfig.model_fields})
    return float(settings[FRACTION_KEY]), elm_config


def _get_path_order(fraction: float, config: ElmConfig) -> tuple[object, ...]:
    """Return a sort key that groups equal hidden layers, with β descending."""
    return fraction, *config.model_dump(exclude={"beta"}).values(), -(config.beta or 0)


def _score_trial(folds: Sequence[ValidationFold], subspace: Subspace, values: TrialValues) -> Trial:
    try:
        results = [fold.validate(*_resolve_config(subspace, values)) for fold in folds]
    except InputError as error:
        return Trial(values, outcome=TrialOutcome("failed", TrialReason.UNFITTED, str(error)))
    score = CrossValidatedAuc(
        [result.positive_placements for result in results],
        [result.negative_placements for result in results],
    )
    unit_count = fmean(result.unit_count for result in results)
    return Trial(values, score, unit_count, fmean(result.feature_count for result in results))
