"""The input of one tuning trial: its settings, data, folds and initial weights."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

from amsf_ray.config.study import StudyConfig
from amsf_ray.config.training import MethodConfig
from amsf_ray.core.errors import InputError
from amsf_ray.core.storage import StoragePath, compute_fingerprint
from amsf_ray.data.dataset import PreparedStudy
from amsf_ray.data.splits import assign_folds
from amsf_ray.pipelines.networks import store_pretrained_weights
from amsf_ray.study.loader import override_study
from amsf_ray.study.provenance import flatten_settings
from amsf_ray.tuning.search_space import TrialValues

NETWORK_KEY_PREFIXES = ("network.", "training.", "alignment.")


@dataclass(frozen=True, repr=False)  # Ray Tune would log the patients' ids
class Candidate:
    """One network setting to cross-validate. Its `dataset` has no held-out patient."""

    number: int
    config: MethodConfig
    dataset: PreparedStudy
    folds: dict[str, int]  # the fold index of each patient id
    pretrained: StoragePath | None
    identity: str  # a fingerprint of the network's settings and data
    stage_directory: StoragePath


class CandidateFactory:
    """Creates candidates with equal folds, so that any two can be compared patient by patient.

    Args:
        dataset: The study as prepared with its own settings.
        prepare: Prepares a study whose image settings differ.
        stage_directory: Where the initial weights and the folds' features are stored.
    """

    def __init__(
        self,
        dataset: PreparedStudy,
        prepare: Callable[[StudyConfig], PreparedStudy],
        stage_directory: StoragePath,
    ) -> None:
        self.dataset, self.prepare, self.stage_directory = dataset, prepare, stage_directory
        self.folds = assign_folds(
            dataset.training_patients,
            dataset.study.tuning.folds,
            seed=dataset.study.training.seed,
            linked_ids=dataset.linked_ids,
        )
        self._get_pretrained = cache(
            partial(store_pretrained_weights, stage_directory=stage_directory)
        )

    def prepare_dataset(self, values: TrialValues) -> PreparedStudy:
        """Return the study with `values` applied, prepared again if they change its images."""
        original = self.dataset.study
        study = override_study(original, values)
        if (study.target, study.sources) == (original.target, original.sources):
            return replace(self.dataset, study=study)
        return self.prepare(study)

    def create_candidate(self, number: int, values: TrialValues) -> Candidate:
        """Return the candidate `number` with `values`. Raises `InputError` if they are unusable."""
        dataset = self.prepare_dataset(values)
        dataset = replace(dataset, patients=dataset.training_patients)
        if {patient.id for patient in dataset.patients} != self.folds.keys():
            raise InputError.from_cause(
                f"The values of {', '.join(values)} change the training set, from "
                f"{len(self.folds)} to {len(dataset.patients)} patients",
                "Remove them from the search space: all trials must use the same patients.",
            )
        study = dataset.study
        settings = flatten_settings(study).items()
        network_settings = {k: v for k, v in settings if k.startswith(NETWORK_KEY_PREFIXES)}
        identity = compute_fingerprint([network_settings, dataset.fingerprints])
        pretrained = self._get_pretrained(study.network)
        return Candidate(
            number, study, dataset, self.folds, pretrained, identity, self.stage_directory
        )
