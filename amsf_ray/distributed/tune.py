"""The Ray Tune adapter: runs the trials of a `TrialScheduler`. Import it after Ray starts."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from amsf_ray.core.storage import StoragePath
from amsf_ray.distributed.signals import restore_signal_handlers
from amsf_ray.pipelines.executor import TrialScheduler

RUN_NAME = "ray-tune"  # also the directory of Ray Tune's pickled state
# A trial mostly waits for its fit tasks, so it must not hold a CPU that they need. Tune rejects a
# trial that requests no resource at all.
TRIAL_RESOURCES = {"memory": 2.0**20}
RAY_TUNE_VARIABLES = {
    "RAY_AIR_NEW_OUTPUT": "0",  # the new output prints its tables even with verbose=0
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_RESULT_BUFFER_LENGTH": "1",  # a trial waits for the scheduler before its next fold
}

ReportGenerator = Callable[[Any], Iterator[dict[str, Any]]]


def run_tuner(
    function: ReportGenerator,
    scheduler: TrialScheduler,
    max_concurrent: int,
    scratch_directory: StoragePath,
) -> None:
    """Run `function(trial)` as a Ray Tune trial for each proposal of `scheduler`.

    Tune's state goes into `scratch_directory`, which every node can reach, and is deleted at the
    end. Raises `KeyboardInterrupt` if Tune was interrupted.
    """
    for name, value in RAY_TUNE_VARIABLES.items():
        os.environ.setdefault(name, value)
    searcher = _SearcherAdapter(scheduler)
    tuner = tune.Tuner(
        tune.with_resources(partial(_run_trial, function), TRIAL_RESOURCES),
        tune_config=tune.TuneConfig(
            search_alg=searcher,
            scheduler=_SchedulerAdapter(scheduler),
            num_samples=-1,
            max_concurrent_trials=max_concurrent,
            reuse_actors=True,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            name=RUN_NAME,
            storage_path=scratch_directory.path,
            storage_filesystem=scratch_directory.filesystem,
            verbose=0,
        ),
    )
    try:
        with restore_signal_handlers():
            tuner.fit()
    finally:
        (scratch_directory / RUN_NAME).remove()
    if searcher.running_trials or not searcher.is_exhausted:
        raise KeyboardInterrupt  # on Ctrl-C Tune stops its trials and returns normally


def _run_trial(function: ReportGenerator, config: dict[str, Any]) -> None:
    for report in function(config["trial"]):
        tune.report(report)


class _StatelessMixin:
    """Tune pickles its searcher and scheduler for `Tuner.restore`, which is not used."""

    def __getstate__(self) -> dict[str, Any]:
        return {}

    def get_state(self) -> dict[str, Any]:
        return {}


class _SearcherAdapter(_StatelessMixin, Searcher):
    def __init__(self, scheduler: TrialScheduler) -> None:
        super().__init__()
        self.scheduler = scheduler
        self.running_trials: dict[str, Any] = {}
        self.is_exhausted = False
        self._proposals = scheduler.propose_trials()

    def suggest(self, trial_id: str) -> Any:
        for trial in self._proposals:
            if trial is None:
                return None
            self.running_trials[trial_id] = trial
            return {"trial": trial}
        self.is_exhausted = True
        return Searcher.FINISHED

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        trial = self.running_trials.pop(trial_id)
        if error:
            self.scheduler.handle_crash(trial)


class _SchedulerAdapter(_StatelessMixin, FIFOScheduler):
    def __init__(self, scheduler: TrialScheduler) -> None:
        super().__init__()
        self.scheduler = scheduler

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        continues = self.scheduler.handle_report(trial.config["trial"], result)
        return self.CONTINUE if continues else self.STOP
