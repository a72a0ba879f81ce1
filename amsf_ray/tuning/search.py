"""The decisions of a campaign: which network to train next, and which to prune.

Each decision depends only on networks with lower numbers, never on completion order. A campaign
therefore has the same trials when it is resumed, repeated or run with any concurrency.
"""

import math
import time
from collections.abc import Iterator
from dataclasses import replace

from amsf_ray.tuning.budget import SearchPlan
from amsf_ray.tuning.pruning import is_rung, should_prune
from amsf_ray.tuning.sampler import TrialSampler
from amsf_ray.tuning.scores import CrossValidatedAuc
from amsf_ray.tuning.search_space import TrialValues
from amsf_ray.tuning.trial_store import NetworkResult, TrialStore
from amsf_ray.tuning.trials import Trial, TrialOutcome, TrialReason, find_best_trial

STARTUP_NETWORK_COUNT = 3  # networks scored before Optuna uses their scores


class Search:
    """Proposes the networks of `plan`, numbered from 1, and writes their results to `store`.

    After `timeout_seconds`, no fold starts, provided that one trial is complete.
    """

    def __init__(
        self, plan: SearchPlan, store: TrialStore, *, timeout_seconds: float = math.inf
    ) -> None:
        self.plan, self.store, self.config = plan, store, plan.study.tuning
        self.deadline = time.monotonic() + timeout_seconds
        self.proposed_values: dict[int, TrialValues] = {}
        self.results: dict[int, NetworkResult] = {}
        self._fold_counts: dict[int, int] = {}
        self._best_trials: dict[tuple[int, int], Trial | None] = {}

    @property
    def running_networks(self) -> list[int]:
        """The numbers of the proposed networks that have no result."""
        return [network for network in self.proposed_values if network not in self.results]

    def propose_networks(self) -> Iterator[int | None]:
        """Yield the number of each network to train; None while the next must wait for a result."""
        subspace, network_count = self.plan.networks, len(self.plan.trial_counts)
        sampler = TrialSampler(
            subspace,
            network_count,
            seed=self.plan.study.training.seed,
            startup_count=STARTUP_NETWORK_COUNT,
        )
        for network in range(1, network_count + 1):
            if (
                subspace.sampled_dimensions
                and (scored_network := network - self.config.lookahead) > 0
            ):
                while scored_network not in self.results:
                    yield None
                fold_count = self.results[scored_network].folds
                best = self.get_best_trial(scored_network, fold_count)
                # A pruned network ranks below every network with more folds.
                sampler.tell(
                    self.proposed_values[scored_network], fold_count + best.auc if best else 0
                )
            values, result = sampler.ask(), self.store.read_result(network)
            if result:
                self.proposed_values[network], self.results[network] = result.values, result
            elif values is None or self._is_timed_out():
                return
            else:
                self.proposed_values[network] = values
                yield network

    def report_folds(self, network: int, fold_count: int) -> bool:
        """Record that `network` has scored `fold_count` folds, and return whether it continues."""
        self._fold_counts[network] = fold_count
        best = self.get_best_trial(network, fold_count)
        if best is None or best.score is None or fold_count == self.config.folds:
            self.end_network(network, TrialOutcome())
        elif is_rung(fold_count, self.config) and should_prune(
            best.score, self._list_earlier_scores(network, fold_count)
        ):
            self.end_network(network, TrialOutcome("stopped", TrialReason.PRUNED))
        elif self._is_timed_out():
            self.end_network(network, TrialOutcome("stopped", TrialReason.OUT_OF_TIME))
        return network not in self.results

    def end_network(self, network: int, outcome: TrialOutcome) -> None:
        """Store `outcome` as the result of `network`."""
        self.results[network] = NetworkResult(
            self.proposed_values[network], self._fold_counts.get(network, 0), outcome
        )
        self.store.write_result(network, self.results[network])

    def get_best_trial(self, network: int, fold_count: int) -> Trial | None:
        """Return the best trial of `network` after `fold_count` folds, or None if it has none."""
        if (network, fold_count) not in self._best_trials:
            trial = find_best_trial(self.store.read_trials(network, fold_count))
            if trial and network in self.proposed_values:
                trial = replace(trial, values=self.proposed_values[network] | trial.values)
            self._best_trials[network, fold_count] = trial
        return self._best_trials[network, fold_count]

    def get_leading_trial(self) -> Trial | None:
        """Return the best trial among the networks with the most folds, or None."""
        best_trials = (
            self.get_best_trial(network, self._get_fold_count(network))
            for network in self.proposed_values
        )
        scored_trials = [trial for trial in best_trials if trial and trial.score]
        return max(
            scored_trials,
            key=lambda trial: (trial.score and len(trial.score.positive), trial.auc),
            default=None,
        )

    def count_finished_folds(self) -> int:
        """Return the number of folds that were scored, or skipped because their network ended."""
        return self.config.folds * len(self.results) + sum(
            map(self._get_fold_count, self.running_networks)
        )

    def _list_earlier_scores(self, network: int, fold_count: int) -> list[CrossValidatedAuc]:
        best_trials = (self.get_best_trial(earlier, fold_count) for earlier in range(1, network))
        return [trial.score for trial in best_trials if trial and trial.score]

    def _get_fold_count(self, network: int) -> int:
        result = self.results.get(network)
        return result.folds if result else self._fold_counts.get(network, 0)

    def _is_timed_out(self) -> bool:
        """The deadline applies only once a trial is complete, since a campaign needs a winner."""
        return time.monotonic() > self.deadline and any(
            self.get_best_trial(network, result.folds) and result.outcome.status == "complete"
            for network, result in self.results.items()
        )


def load_trials(plan: SearchPlan, store: TrialStore) -> list[Trial]:
    """Return the trials in `store` of each ended network of `plan`, numbered from 1."""
    trials: list[Trial] = []
    for network, trial_count in enumerate(plan.trial_counts, 1):
        if (result := store.read_result(network)) is None:
            continue
        network_trials = store.read_trials(network, result.folds)
        if result.outcome.status == "failed":
            seed = plan.study.training.seed
            sampler = TrialSampler(
                plan.classifiers, trial_count, seed=seed, startup_count=trial_count
            )
            network_trials = [
                Trial(values) for _ in range(trial_count) if (values := sampler.ask()) is not None
            ]
        for trial in network_trials:
            outcome = trial.outcome if trial.outcome.status == "failed" else result.outcome
            values, number = result.values | trial.values, len(trials) + 1
            trials.append(
                replace(trial, values=values, outcome=outcome, number=number, network=network)
            )
    return trials
