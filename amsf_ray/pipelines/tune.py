"""The search of a tuning campaign: candidates proposed, run by an executor, and pruned."""

from collections.abc import Iterator
from typing import Any

from amsf_ray.core.errors import InputError
from amsf_ray.core.progress import Progress
from amsf_ray.pipelines.candidates import Candidate, CandidateFactory
from amsf_ray.pipelines.executor import Executor
from amsf_ray.pipelines.networks import remove_pretrained_weights
from amsf_ray.pipelines.trial import TrialRunner
from amsf_ray.training.job import TrainingStatus
from amsf_ray.tuning.formatting import format_values
from amsf_ray.tuning.search import Search
from amsf_ray.tuning.trials import TrialOutcome, TrialReason


def run_search(
    search: Search,
    factory: CandidateFactory,
    executor: Executor,
    *,
    worker_count: int | None,
    progress: Progress,
) -> None:
    """Cross-validate every network of `search` that has no result, with `worker_count` workers."""
    network_count = len(search.plan.trial_counts)
    if search.plan.networks.sampled_dimensions:
        network_count = min(network_count, search.config.lookahead)
    resources, max_concurrent = executor.allocate_concurrent_workers(network_count, worker_count)
    scheduler = _CandidateScheduler(search, factory, progress)
    scheduler.show_progress()
    with executor.relay_calls(scheduler.show_fold_status) as report_status:
        runner = TrialRunner(search.plan, search.store, resources, report_status)
        executor.run_search(runner, scheduler, max_concurrent, factory.stage_directory)
    remove_pretrained_weights(factory.stage_directory)
    scheduler.show_progress(is_final=True)


class _CandidateScheduler:
    """Implements `TrialScheduler` over a `Search`, and reports its state to `progress`."""

    def __init__(self, search: Search, factory: CandidateFactory, progress: Progress) -> None:
        self.search, self.factory, self.progress = search, factory, progress
        self._running_numbers: frozenset[int] = frozenset()  # replaced: another thread reads it
        self._reported_numbers: set[int] = set()

    def propose_trials(self) -> Iterator[Candidate | None]:
        for number in self.search.propose_networks():
            if number is None:
                yield None
                continue
            try:
                candidate = self.factory.create_candidate(
                    number, self.search.proposed_values[number]
                )
            except InputError as error:
                self.search.end_network(
                    number, TrialOutcome("failed", TrialReason.UNUSABLE, str(error))
                )
                continue
            if self.search.store.register_identity(candidate.identity, number) != number:
                self.search.end_network(number, TrialOutcome("stopped", TrialReason.REPEATED))
                continue
            self.show_progress()
            yield candidate

    def handle_report(self, trial: Candidate, report: dict[str, Any]) -> bool:
        if "cause" in report:
            outcome = TrialOutcome("failed", report["reason"], report["cause"])
            self.search.end_network(trial.number, outcome)
        else:
            self.search.report_folds(trial.number, report["fold_count"])
        self.show_progress()
        return trial.number in self.search.running_networks

    def handle_crash(self, trial: Candidate) -> None:
        if trial.number in self.search.running_networks:
            cause = "The trial's process died. It may have run out of memory: see ray.log."
            self.search.end_network(
                trial.number, TrialOutcome("failed", TrialReason.UNTRAINED, cause)
            )
            self.show_progress()

    def show_progress(self, *, is_final: bool = False) -> None:
        search = self.search
        self._running_numbers = frozenset(search.running_networks)
        for number in sorted(search.results.keys() - self._reported_numbers):
            self._reported_numbers.add(number)
            if (outcome := search.results[number].outcome).reason:
                cause = outcome.cause or outcome.reason
                self.progress.note(f"Network {number} {outcome.status}: {cause}")
        finished_count, best = search.count_finished_folds(), search.get_leading_trial()
        fold_count = len(search.plan.trial_counts) * search.config.folds
        detail = f"best so far {best.auc:.3f}: {format_values(best.values)}" if best else ""
        total = finished_count if is_final else fold_count
        self.progress.advance("Validating", finished_count, total, detail)

    def show_fold_status(self, number: int, fold_index: int, status: TrainingStatus) -> None:
        if number == min(self._running_numbers, default=None):
            detail = f"network {number}, fold {fold_index + 1}, {status.describe()}"
            self.progress.advance("Training a fold", status.step, status.step_count, detail)
