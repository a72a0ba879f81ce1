"""One tuning trial: a network setting fitted once for each fold, and its classifiers scored."""

import logging
import time
import traceback
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from amsf_ray.core.errors import DivergenceError, InputError, RunError
from amsf_ray.core.stages import Stage
from amsf_ray.core.storage import StoragePath
from amsf_ray.pipelines.candidates import Candidate
from amsf_ray.pipelines.context import ExecutionContext
from amsf_ray.pipelines.executor import Executor
from amsf_ray.pipelines.features import read_arrays, write_arrays
from amsf_ray.pipelines.fit import TrainingFeatures, fit_model
from amsf_ray.training.job import TrainingStatus, WorkerResources
from amsf_ray.tuning.budget import SearchPlan
from amsf_ray.tuning.classifier_search import (
    ValidationFold,
    get_max_fraction,
    search_classifiers,
    selects_beta,
)
from amsf_ray.tuning.pruning import is_rung
from amsf_ray.tuning.trial_store import TrialStore
from amsf_ray.tuning.trials import TrialReason

logger = logging.getLogger(__name__)

POLL_INTERVAL_SECONDS = 0.2
# Receives the candidate's number, the fold index and the status of its training.
FoldStatusCallback = Callable[[int, int, TrainingStatus], None]


@dataclass(frozen=True)
class TrialRunner:
    """The `TrialFunction` of a campaign. It writes each fold's trials to `store`."""

    plan: SearchPlan
    store: TrialStore
    resources: WorkerResources
    report_status: FoldStatusCallback

    def __call__(self, candidate: Candidate, executor: Executor) -> Generator[dict[str, Any]]:
        """Yield `fold_count` after each fold; after a failure, its `reason` and `cause`."""
        try:
            for fold_count in self._validate_folds(candidate, executor):
                yield {"fold_count": fold_count}
        except InputError as error:
            yield {"reason": TrialReason.UNUSABLE, "cause": str(error)}
        except RunError as error:
            yield {"reason": TrialReason.UNTRAINED, "cause": str(error)}
        except Exception as error:  # the failure of one network must not end the campaign
            logger.exception("Network %d failed", candidate.number)
            last_line = traceback.format_exception_only(error)[-1].strip().splitlines()[-1]
            yield {"reason": TrialReason.UNTRAINED, "cause": last_line}

    def _validate_folds(self, candidate: Candidate, executor: Executor) -> Iterator[int]:
        plan, number = self.plan, candidate.number
        if not selects_beta(plan.classifiers):
            candidate = disable_calibration(candidate)
        folds: list[ValidationFold] = []
        for fold_index in range(plan.study.tuning.folds):
            stage = get_fold_stage(candidate, fold_index)
            if not stage.is_complete:
                function = partial(fit_fold, candidate, self.report_status)
                list(executor.map_fits(function, [fold_index], self.resources, 1))
            features, labels, *arrays = read_arrays(stage)
            fitter = TrainingFeatures.from_arrays(arrays).create_fitter(
                candidate.config.training.seed, get_max_fraction(plan.classifiers)
            )
            folds.append(ValidationFold(fitter, features, labels))
            trial_count, seed = plan.trial_counts[number - 1], plan.study.training.seed
            trials = search_classifiers(folds, plan.classifiers, trial_count, seed)
            self.store.write_trials(number, len(folds), trials)
            if is_rung(len(folds), plan.study.tuning):
                self._wait_for_earlier_networks(number, len(folds))
            yield len(folds)

    def _wait_for_earlier_networks(self, number: int, fold_count: int) -> None:
        # Earlier networks started first and never wait for this one, so this cannot deadlock.
        while not all(self.store.has_passed(earlier, fold_count) for earlier in range(1, number)):
            time.sleep(POLL_INTERVAL_SECONDS)


def disable_calibration(candidate: Candidate) -> Candidate:
    """Return `candidate` without calibration networks, which affect an AUC only through β."""
    calibration = candidate.config.calibration.model_copy(update={"folds": 0})
    return replace(
        candidate, config=candidate.config.model_copy(update={"calibration": calibration})
    )


def get_fold_stage(candidate: Candidate, fold_index: int) -> Stage:
    """Return the stage of the validation features and labels, then the `TrainingFeatures`."""
    calibration = candidate.config.calibration.model_dump()
    inputs = [candidate.identity, calibration, candidate.folds, fold_index]
    return Stage.from_inputs(candidate.stage_directory, "fold", inputs)


def fit_fold(
    candidate: Candidate,
    report_status: FoldStatusCallback,
    fold_index: int,
    executor: Executor,
    resources: WorkerResources,
) -> None:
    """Complete `get_fold_stage`, with a model fitted without the patients of `fold_index`."""
    stage, dataset = get_fold_stage(candidate, fold_index), candidate.dataset
    on_status = partial(report_status, candidate.number, fold_index)
    context = ExecutionContext(
        stage.directory / "work", executor, resources, on_training_status=on_status
    )

    def write_stage(directory: StoragePath) -> None:
        train_ids = {id for id, fold in candidate.folds.items() if fold != fold_index}
        fit = fit_model(
            dataset, candidate.config, train_ids, context, pretrained=candidate.pretrained
        )
        validation = [patient for patient in dataset.patients if patient.id not in train_ids]
        labels = np.array([patient.label for patient in validation])
        features = fit.extract_features(validation)
        write_arrays(directory, [features, labels, *fit.training_features.to_arrays()])

    try:
        stage.run(write_stage)
    except DivergenceError:
        stage.directory.remove()  # resuming from its checkpoint would diverge again
        raise
    context.stage_directory.remove()  # the weights are not needed again
