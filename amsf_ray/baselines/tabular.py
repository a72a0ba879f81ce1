"""Baselines on one feature vector for each patient, fitted only on the training cohort."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Literal

import numpy as np
from scipy.special import expit

from amsf_ray.baselines.logistic import fit_logistic_regression
from amsf_ray.config.training import Threshold
from amsf_ray.core.text import is_missing_value, normalize_text, parse_number
from amsf_ray.data.dataset import PreparedPatient
from amsf_ray.data.splits import group_by_person
from amsf_ray.evaluation.auc import find_score_direction
from amsf_ray.method.calibration import choose_threshold, fit_platt
from amsf_ray.method.splits import build_train_masks, count_minority_groups
from amsf_ray.study.records import TRAIN_COHORT

MAX_CATEGORY_CODES = 5  # a numeric column with at most this many values may be categorical


class NotApplicableError(Exception):
    """The study lacks the input that a baseline requires. The message names no patient."""


@dataclass(frozen=True, eq=False)
class BaselineScores:
    """A baseline's calibrated predictions and its decision threshold."""

    probabilities: np.ndarray  # of every patient, in input order
    threshold: float


def fit_regression_baseline(
    features: np.ndarray,
    patients: Sequence[PreparedPatient],
    rule: Threshold,
    seed: int,
    *,
    penalty: Literal["l1", "l2"],
    linked_ids: Sequence[Collection[str]] = (),
) -> BaselineScores:
    """Return the scores of a penalised logistic regression.

    Args:
        features: [patient, feature]. NaN and infinity are missing values.
        patients: The patients of all cohorts.
        rule: The study's `threshold` setting.
        seed: Shuffles the folds.
        penalty: Lasso or ridge.
        linked_ids: Sets of patient ids that must be in the same fold.
    """
    is_training, labels, train_masks = _split_training_cohort(patients, linked_ids, seed)
    features = np.where(np.isfinite(features), features, np.nan).astype(np.float64)
    fit = fit_logistic_regression(features[is_training], labels, train_masks, penalty=penalty)
    if fit is None:
        raise NotApplicableError("None of its inputs differs between the two training classes.")
    return _calibrate_scores(fit.compute_logits(features), fit.out_of_fold_logits, labels, rule)


def fit_clinical_baseline(
    patients: Sequence[PreparedPatient],
    rule: Threshold,
    seed: int,
    *,
    linked_ids: Sequence[Collection[str]] = (),
) -> BaselineScores:
    """Return the scores of a ridge logistic regression on the clinical columns of `patients`.

    `rule`, `seed` and `linked_ids` are as in `fit_regression_baseline`.
    """
    names = sorted({name for patient in patients for name in patient.clinical})
    if not names:
        raise NotApplicableError("The study names no column in `target.clinical`.")
    is_training = _get_training_mask(patients)
    columns = [
        _encode_column([patient.clinical.get(name, "") for patient in patients], is_training)
        for name in names
    ]
    return fit_regression_baseline(
        np.hstack(columns), patients, rule, seed, penalty="l2", linked_ids=linked_ids
    )


def fit_size_baseline(
    patients: Sequence[PreparedPatient],
    rule: Threshold,
    seed: int,
    *,
    linked_ids: Sequence[Collection[str]] = (),
) -> BaselineScores:
    """Return scores that rank `patients` by mean lesion area.

    `rule`, `seed` and `linked_ids` are as in `fit_regression_baseline`.
    """
    is_training, labels, train_masks = _split_training_cohort(patients, linked_ids, seed)
    sizes = np.log1p(np.array([patient.area for patient in patients], dtype=float))
    train_sizes = sizes[is_training]
    if len(np.unique(train_sizes[np.isfinite(train_sizes)])) < 2:
        raise NotApplicableError("The training patients' lesion areas are unknown, or all equal.")
    out_of_fold = np.empty(len(labels))
    for mask in train_masks:
        out_of_fold[~mask] = _score_sizes(train_sizes[~mask], train_sizes[mask], labels[mask])
    return _calibrate_scores(_score_sizes(sizes, train_sizes, labels), out_of_fold, labels, rule)


def _score_sizes(sizes: np.ndarray, train_sizes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return `sizes`, centred, scaled and signed by `train_sizes` and their `labels`. NaN is 0."""
    finite_sizes = train_sizes[np.isfinite(train_sizes)]
    if len(np.unique(finite_sizes)) < 2:
        return np.zeros(len(sizes))
    median = np.median(finite_sizes)
    sign = find_score_direction(np.nan_to_num(train_sizes - median), labels)
    return sign * np.nan_to_num((sizes - median) / finite_sizes.std())


def _get_training_mask(patients: Sequence[PreparedPatient]) -> np.ndarray:
    return np.array([patient.cohort == TRAIN_COHORT for patient in patients])


def _split_training_cohort(
    patients: Sequence[PreparedPatient], linked_ids: Sequence[Collection[str]], seed: int
) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    """Return the training cohort's mask, its labels, and each fold's training mask within it."""
    is_training = _get_training_mask(patients)
    training_patients = list(compress(patients, is_training))
    labels = np.array([patient.label for patient in training_patients], dtype=int)
    groups = group_by_person(training_patients, linked_ids)
    if count_minority_groups(labels, groups) < 2:
        raise NotApplicableError("A class has fewer than two training patients.")
    return is_training, labels, build_train_masks(labels, groups, seed)


def _encode_column(cells: list[str], is_training: np.ndarray) -> np.ndarray:
    """Return [patient, 1 + category]: each of `cells` as a number, then its one-hot category.

    Categories come from the rows in `is_training`. Text and missing values are categories, so a
    numeric column with some `<0.5` retains both. Numbers with few distinct values are also
    categories, since they may be unordered codes.
    """
    numbers = np.array([parse_number(cell) for cell in cells], dtype=float)
    distinct_count = len(np.unique(numbers[is_training & np.isfinite(numbers)]))
    are_codes = 2 < distinct_count <= MAX_CATEGORY_CODES

    def get_category(cell: str, value: float) -> str | None:
        if np.isnan(value):
            return "" if is_missing_value(cell) else normalize_text(cell)
        return str(value) if are_codes else None

    categories = np.array([*map(get_category, cells, numbers)], dtype=object)
    training_categories = sorted(set(categories[is_training]) - {None})
    return np.column_stack([numbers, *(categories == name for name in training_categories)])


def _calibrate_scores(
    scores: np.ndarray, out_of_fold: np.ndarray, labels: np.ndarray, rule: Threshold
) -> BaselineScores:
    """Calibrate `scores` and choose the threshold on `out_of_fold`, as the full method does."""
    slope, offset = fit_platt(out_of_fold, labels)
    threshold = choose_threshold(expit(slope * out_of_fold + offset), labels, rule)
    return BaselineScores(expit(slope * scores + offset), threshold)
