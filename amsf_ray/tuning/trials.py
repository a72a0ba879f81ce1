"""The trials of a campaign, the selection of the winner, and `trials.csv`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal, Self

import numpy as np

from amsf_ray.study.table_reader import format_csv
from amsf_ray.tuning.scores import CrossValidatedAuc
from amsf_ray.tuning.search_space import TrialValues

Status = Literal["complete", "stopped", "failed"]


class TrialReason(StrEnum):
    """Why a trial did not complete. The values are stored, and name no patient and no file."""

    PRUNED = "Clearly behind earlier networks"
    OUT_OF_TIME = "The time ran out"
    UNUSABLE = "The data or the weights cannot be used with these settings"
    UNTRAINED = "The network could not be trained"
    UNFITTED = "The classifier was left with no weight"
    REPEATED = "These settings give the same network as earlier ones"
    REFUSED = "It could not be fitted on all training patients"


@dataclass(frozen=True)
class TrialOutcome:
    """The status of a trial and, unless it is complete, the reason."""

    status: Status = "complete"
    reason: str = ""
    cause: str = ""  # the error message, which may name a file or a patient


@dataclass(frozen=True, eq=False)
class Trial:
    """One network setting with one classifier setting, and its score. The fields are stored."""

    values: TrialValues  # of the searched keys that have an effect in this study
    score: CrossValidatedAuc | None = None
    units: float = 0  # hidden units with a nonzero weight; mean over the folds
    features: float = 0  # selected features; mean over the folds
    outcome: TrialOutcome = field(default_factory=TrialOutcome)
    number: int = 0
    network: int = 0

    @property
    def auc(self) -> float:
        """The validation AUC, or -1 without a score, so that the trial ranks last."""
        return self.score.auc if self.score else -1.0

    def to_json(self) -> dict[str, Any]:
        """Return the fields as JSON values."""
        score = {}
        if self.score:
            score["positive"] = [fold.tolist() for fold in self.score.positive]
            score["negative"] = [fold.tolist() for fold in self.score.negative]
        return vars(self) | {"score": score, "outcome": vars(self.outcome)}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        """Return the trial whose `to_json` is `fields`, without its `number` and `network`."""
        placements = {name: list(map(np.array, folds)) for name, folds in fields["score"].items()}
        score = CrossValidatedAuc(**placements) if placements else None
        outcome = TrialOutcome(**fields["outcome"])
        return cls(fields["values"], score, fields["units"], fields["features"], outcome)


def find_best_trial(trials: Iterable[Trial]) -> Trial | None:
    """Return the first of `trials` with the highest AUC, or None if none has a score."""
    return max(
        (trial for trial in trials if trial.score), key=lambda trial: trial.auc, default=None
    )


def find_tied_trials(trials: Sequence[Trial]) -> list[Trial]:
    """Return the complete `trials` within one standard error of the best, sparsest first.

    The first of them is the winner.
    """
    complete = [trial for trial in trials if trial.outcome.status == "complete"]
    best = find_best_trial(complete)
    if best is None or best.score is None:
        return []
    tied = [
        trial for trial in complete if trial.score and not trial.score.is_worse_than(best.score)
    ]
    return sorted(tied, key=lambda trial: (trial.units, trial.features, -trial.auc))


def format_trials_csv(trials: Sequence[Trial], keys: Sequence[str]) -> str:
    """Return `trials.csv` for `trials`, with a column for each of the searched `keys`.

    It contains no timing and no held-out result, so a repeated campaign gives the same text.
    """
    metric_columns = [
        "validation_auc",
        "validation_auc_low",
        "validation_auc_high",
        "validation_auc_se",
    ]
    metric_columns += ["folds", "active_units", "features"]
    tied = find_tied_trials(trials)
    choices = dict.fromkeys(tied, "tied") | dict.fromkeys(tied[:1], "winner")
    rows = []
    for trial in trials:
        metric_cells: list[object] = [""] * len(metric_columns)
        if score := trial.score:
            metric_cells = [
                round(value, 6) for value in (score.auc, *score.interval, score.standard_error)
            ]
            metric_cells += [len(score.positive), round(trial.units, 1), round(trial.features, 1)]
        values, outcome = [trial.values.get(key) for key in keys], trial.outcome
        status_cells = [outcome.status, choices.get(trial), outcome.cause or outcome.reason]
        rows.append([trial.number, trial.network, *values, *metric_cells, *status_cells])
    return format_csv(
        ["trial", "network", *keys, *metric_columns, "status", "choice", "cause"], rows
    )
