"""Minimum-redundancy, maximum-relevance selection: F-statistic over mean absolute correlation."""

from typing import Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from amsf_ray.method.fitted_elm import find_varying_columns

MIN_CORRELATION = 0.001  # prevents an infinite score for an uncorrelated, irrelevant feature
CANDIDATE_COUNT = 256  # features whose redundancy is updated eagerly; they fit in the CPU cache


def count_selected_features(fraction: float, feature_count: int) -> int:
    """Return how many of `feature_count` features `fraction` selects; at least 1."""
    return max(1, round(fraction * feature_count))


def compute_mrmr_order(features: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """Return the indices of the first `count` columns of `features` that mRMR selects.

    There are fewer if fewer columns vary with `labels`. Each selection maximises
    F / Σ|correlation with the selected columns|. That sum never decreases, so a stale sum gives an
    upper bound on a feature's score, and only the features with the highest bounds are updated
    (lazy greedy evaluation). The order equals that of the plain greedy rule for any `count`.
    """
    columns = np.flatnonzero(find_varying_columns(features))
    if len(labels) < 3:
        return columns[:count]  # with two patients, all varying features are equivalent
    unit_rows = np.ascontiguousarray(features.T[columns], dtype=np.float64)  # [feature, patient]
    unit_rows -= unit_rows.mean(axis=1, keepdims=True)
    unit_rows /= np.sqrt(np.einsum("ij,ij->i", unit_rows, unit_rows))[:, None]
    relevance = _compute_relevance(unit_rows, labels)
    count = min(count, int(np.count_nonzero(relevance)))
    if count == 0:
        return columns[:0]

    order = [int(relevance.argmax())]
    selected_rows = np.empty((count, unit_rows.shape[1]))
    selected_rows[0] = unit_rows[order[0]]
    relevance[order[0]] = 0
    redundancy = np.zeros(len(unit_rows))
    term_counts = np.zeros(len(unit_rows), dtype=int)  # the selections summed in `redundancy`
    while len(order) < count:
        bounds = relevance / (redundancy + MIN_CORRELATION * (len(order) - term_counts))
        candidates, max_other_bound = _select_candidates(bounds)
        rows = unit_rows[candidates]
        for start in np.unique(term_counts[candidates]):
            is_stale = term_counts[candidates] == start
            new_terms = _compute_correlations(rows[is_stale], selected_rows[start : len(order)].T)
            redundancy[candidates[is_stale]] += new_terms.sum(axis=1)
        while len(order) < count:
            scores = relevance[candidates] / redundancy[candidates]
            best_index = scores.argmax()
            if scores[best_index] < max_other_bound:
                break
            selected_rows[len(order)] = rows[best_index]
            order.append(candidates[best_index])
            relevance[candidates[best_index]] = 0
            redundancy[candidates] += _compute_correlations(rows, rows[best_index])
        term_counts[candidates] = len(order)
    return columns[order]


def _compute_relevance(unit_rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return between-class over within-class sum of squares: F, up to a common factor."""
    one_hot = labels[:, None] == np.unique(labels)
    between_class = ((unit_rows @ one_hot) ** 2 / one_hot.sum(axis=0)).sum(axis=1)
    return between_class / np.maximum(1 - between_class, 1e-12)  # finite for a perfect separator


def _select_candidates(bounds: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the sorted indices of the highest `bounds`, and the maximum of the other bounds."""
    if len(bounds) <= CANDIDATE_COUNT:
        return np.arange(len(bounds)), 0.0
    partition = np.argpartition(-bounds, CANDIDATE_COUNT)
    return np.sort(partition[:CANDIDATE_COUNT]), bounds[partition[CANDIDATE_COUNT]]


def _compute_correlations(unit_rows: np.ndarray, unit_columns: np.ndarray) -> np.ndarray:
    return np.maximum(np.abs(unit_rows @ unit_columns), MIN_CORRELATION)


class MRMR(SelectorMixin, BaseEstimator):
    """A scikit-learn selector of `fraction` of the features.

    After `fit`, `order_` holds the selected column indices in order of selection.

    >>> MRMR(fraction=0.1).fit_transform(features, labels)  # doctest: +SKIP
    """

    def __init__(self, fraction: float = 0.1) -> None:
        self.fraction = fraction

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        """Select columns of `X` [sample, feature] for the classes `y`, and return the estimator."""
        if not 0 < self.fraction <= 1:
            raise ValueError(f"fraction must be above 0 and at most 1, not {self.fraction}")
        X, y = validate_data(self, X, y, dtype=[np.float64, np.float32], ensure_min_samples=2)
        check_classification_targets(y)
        self.order_ = compute_mrmr_order(X, y, count_selected_features(self.fraction, X.shape[1]))
        return self

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self)
        return np.isin(np.arange(self.n_features_in_), self.order_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
