"""The trials and network results of a campaign, as JSON files from which it resumes.

Resuming replays `Search` over these files in network order. Ray Tune's experiment state records
completion order instead, so restoring it would not reproduce `trials.csv`.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from amsf_ray.core.storage import StoragePath
from amsf_ray.tuning.search_space import TrialValues
from amsf_ray.tuning.trials import Trial, TrialOutcome

FILE_NAME_PATTERN = re.compile(r"(network-\d+(-folds-\d+)?|identity-[0-9a-f]+)\.json")


@dataclass(frozen=True)
class NetworkResult:
    """The values of a network, the number of folds that it scored, and its outcome."""

    values: TrialValues
    folds: int
    outcome: TrialOutcome


@dataclass(frozen=True)
class TrialStore:
    """The files in `directory`. A trial's process writes trials; only the driver writes results.

    A process that fails because the driver was killed therefore stores no failure.
    """

    directory: StoragePath

    def _get_trials_file(self, network: int, fold_count: int) -> StoragePath:
        return self.directory / f"network-{network}-folds-{fold_count}.json"

    def _get_result_file(self, network: int) -> StoragePath:
        return self.directory / f"network-{network}.json"

    def clear(self) -> None:
        """Delete every entry, and no other file in the directory."""
        for file in self.directory.list_children():
            if FILE_NAME_PATTERN.fullmatch(file.name):
                file.remove()

    def write_trials(self, network: int, fold_count: int, trials: Sequence[Trial]) -> None:
        """Store the `trials` of `network`, as scored on its first `fold_count` folds."""
        self._get_trials_file(network, fold_count).write_json([trial.to_json() for trial in trials])

    def read_trials(self, network: int, fold_count: int) -> list[Trial]:
        """Return the trials of `network` after `fold_count` folds; empty if it has fewer folds."""
        file = self._get_trials_file(network, fold_count)
        return list(map(Trial.from_json, file.read_json())) if file.exists() else []

    def write_result(self, network: int, result: NetworkResult) -> None:
        """Store `result`, which marks `network` as ended."""
        self._get_result_file(network).write_json(vars(result) | {"outcome": vars(result.outcome)})

    def read_result(self, network: int) -> NetworkResult | None:
        """Return the result of `network`, or None if it has not ended."""
        if not self._get_result_file(network).exists():
            return None
        fields = self._get_result_file(network).read_json()
        return NetworkResult(fields["values"], fields["folds"], TrialOutcome(**fields["outcome"]))

    def has_passed(self, network: int, fold_count: int) -> bool:
        """Return whether `network` has scored `fold_count` folds or has ended."""
        return (
            self._get_trials_file(network, fold_count).exists()
            or self._get_result_file(network).exists()
        )

    def register_identity(self, identity: str, network: int) -> int:
        """Register `network` under `identity`, and return the first network registered under it."""
        file = self.directory / f"identity-{identity}.json"
        if not file.exists():
            file.write_json(network)
        return file.read_json()
