"""The cross-validation splitter: grouped by person, stratified by class, and seeded."""

import numpy as np
from sklearn.model_selection import StratifiedKFold

INNER_FOLD_COUNT = 5  # for fits that train no network in each fold


def count_minority_groups(labels: np.ndarray, groups: np.ndarray) -> int:
    """Return the number of `groups` in the smaller class, which is the maximum fold count.

    A group's class is the value of `labels` (0 or 1) at its first row.
    """
    first_rows = np.unique(groups, return_index=True)[1]
    return int(np.bincount(labels[first_rows], minlength=2).min())


def split_groups(labels: np.ndarray, groups: np.ndarray, fold_count: int, seed: int) -> np.ndarray:
    """Return each row's fold index. Rows with equal `groups` share a fold.

    Groups are stratified by the value of `labels` at their first row, and shuffled by `seed`. If
    `fold_count` is at most `count_minority_groups`, every fold contains both classes, which
    `StratifiedGroupKFold` does not guarantee.
    """
    _, first_rows, group_indices = np.unique(groups, return_index=True, return_inverse=True)
    group_labels, group_folds = labels[first_rows], np.empty(len(first_rows), dtype=int)
    splitter = StratifiedKFold(fold_count, shuffle=True, random_state=seed)
    for fold, (_, validation_groups) in enumerate(splitter.split(group_labels, group_labels)):
        group_folds[validation_groups] = fold
    return group_folds[group_indices]


def build_train_masks(labels: np.ndarray, groups: np.ndarray, seed: int) -> list[np.ndarray]:
    """Return the training rows of each fold of `split_groups`, as boolean masks.

    There are `INNER_FOLD_COUNT` folds, or fewer if a class of `labels` has fewer `groups`.
    """
    fold_count = min(INNER_FOLD_COUNT, count_minority_groups(labels, groups))
    folds = split_groups(labels, groups, fold_count, seed)
    return [folds != fold for fold in range(fold_count)]
