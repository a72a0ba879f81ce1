import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import StratifiedKFold

from amsf_ray.method.splits import build_train_masks, split_groups


@given(st.integers(0, 1000))
def test_split_groups_equals_stratified_k_fold_without_linked_rows(seed):
    labels = np.random.default_rng(seed).permutation(np.arange(31) % 3 == 0).astype(int)
    folds = split_groups(labels, np.arange(31), 4, seed)
    expected = StratifiedKFold(4, shuffle=True, random_state=seed).split(labels, labels)
    for fold, (_, rows) in enumerate(expected):
        assert np.flatnonzero(folds == fold).tolist() == rows.tolist()


@given(st.lists(st.tuples(st.integers(0, 1), st.integers(0, 15))), st.integers(0, 1000))
def test_build_train_masks_splits_no_group_and_has_both_classes_in_every_fold(rows, seed):
    labels, groups = np.array([(0, 0), (0, 1), (1, 2), (1, 3), *rows]).T
    masks = build_train_masks(labels, groups, seed)
    assert (np.sum(np.logical_not(masks), axis=0) == 1).all()
    for mask in masks:
        assert set(groups[mask]).isdisjoint(groups[~mask])
        assert set(labels[mask]) == set(labels[~mask]) == {0, 1}
