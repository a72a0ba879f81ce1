"""Asynchronous successive halving (ASHA; Li et al. 2020), with folds as the resource.

Ray's `ASHAScheduler` is not used, for two reasons. It compares a trial with those that reported
before it, so `trials.csv` would depend on completion order; here the comparison is with the
networks proposed earlier. And it stops any trial below the cutoff, which on one fold of a small
study is mostly chance; here the trial must also be worse by one standard error.
"""

from collections.abc import Sequence
from statistics import median

from amsf_ray.config.tuning import TuningConfig
from amsf_ray.tuning.scores import CrossValidatedAuc


def is_rung(fold_count: int, config: TuningConfig) -> bool:
    """Return whether `config` compares networks after `fold_count` folds: 1, 2, 4 and so on."""
    return config.stop_early and fold_count < config.folds and fold_count.bit_count() == 1


def should_prune(score: CrossValidatedAuc, earlier_scores: Sequence[CrossValidatedAuc]) -> bool:
    """Return whether `score` is below the median of `earlier_scores` and worse than their best.

    Each score is that of a network's best classifier, on the same folds.
    """
    if not earlier_scores or score.auc >= median(other.auc for other in earlier_scores):
        return False
    return score.is_worse_than(max(earlier_scores, key=lambda other: other.auc))
