"""A cross-validated AUC that supports paired comparisons."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from amsf_ray.evaluation.auc import (
    Z_95,
    Interval,
    compute_delong_variance,
    compute_score_interval,
    merge_intervals,
)


@dataclass(frozen=True, eq=False)
class CrossValidatedAuc:
    """DeLong's placements of the validation patients, fold by fold.

    A patient is ranked only within one fold. The models of different folds have different score
    scales, and pooling their outputs would bias the AUC downwards.
    """

    positive: list[np.ndarray]
    negative: list[np.ndarray]

    @classmethod
    def combine(cls, scores: Sequence["CrossValidatedAuc"], weights: Sequence[float]) -> Self:
        """Return the sum of `scores` times `weights`, over the folds that all of them have."""
        return cls(
            [
                np.dot(weights, fold)
                for fold in zip(*(score.positive for score in scores), strict=False)
            ],
            [
                np.dot(weights, fold)
                for fold in zip(*(score.negative for score in scores), strict=False)
            ],
        )

    @property
    def fold_aucs(self) -> list[float]:
        """The AUC of each fold."""
        return [float(fold.mean()) for fold in self.positive]

    @cached_property
    def auc(self) -> float:
        """The mean of `fold_aucs`."""
        return round(float(np.mean(self.fold_aucs)), 12)  # rounding error must not break ties

    @cached_property
    def standard_error(self) -> float:
        """DeLong's standard error of `auc`."""
        positive, negative = np.concatenate(self.positive), np.concatenate(self.negative)
        return compute_delong_variance(positive, negative) ** 0.5

    @property
    def interval(self) -> Interval:
        """The 95% interval. The score interval widens it at AUC 1, where the variance is 0."""
        counts = sum(map(len, self.positive)), sum(map(len, self.negative))
        half_width = Z_95 * self.standard_error
        wald_interval = max(self.auc - half_width, 0), min(self.auc + half_width, 1)
        return merge_intervals(wald_interval, compute_score_interval(self.auc, *counts))

    def subtract(self, other: "CrossValidatedAuc") -> "CrossValidatedAuc":
        """Return the paired difference between this score and `other`."""
        return self.combine([self, other], [1, -1])

    def is_worse_than(self, other: "CrossValidatedAuc") -> bool:
        """Return whether `other` is higher by more than one standard error of the difference."""
        difference = other.subtract(self)
        return difference.auc > difference.standard_error
