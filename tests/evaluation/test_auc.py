import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm
from sklearn.metrics import roc_auc_score

from amsf_ray.evaluation.auc import (
    apply_holm_correction,
    compute_auc_with_interval,
    compute_paired_difference,
    find_score_direction,
)


def compute_pairwise_delong(scores, labels):
    """Return the AUC of each row of `scores` and their covariance, from all patient pairs."""
    score_differences = scores[:, labels == 1, None] - scores[:, None, labels == 0]
    concordance = (score_differences > 0) + 0.5 * (score_differences == 0)
    _, positive_count, negative_count = concordance.shape
    covariance = (
        np.cov(concordance.mean(axis=2)) / positive_count
        + np.cov(concordance.mean(axis=1)) / negative_count
    )
    return concordance.mean(axis=(1, 2)), covariance


@given(st.integers(0, 999), st.integers(90, 150))
def test_compute_paired_difference_and_auc_match_the_pairwise_definition(seed, patient_count):
    labels = (np.arange(patient_count) % 3 == 0).astype(int)
    scores = np.random.default_rng(seed).normal(labels, size=(2, patient_count)).round(1)
    aucs, covariance = compute_pairwise_delong(scores, labels)
    standard_error = np.sqrt([1, -1] @ covariance @ [1, -1])
    difference = compute_paired_difference(*scores, labels)
    assert difference.interval == pytest.approx(
        norm.interval(0.95, aucs[0] - aucs[1], standard_error)
    )
    assert difference.p == pytest.approx(2 * norm.sf(abs(aucs[0] - aucs[1]) / standard_error))

    auc, interval = compute_auc_with_interval(scores[0], labels)
    assert auc == pytest.approx(roc_auc_score(labels, scores[0]))
    logits = norm.interval(0.95, np.log(auc / (1 - auc)), covariance[0, 0] ** 0.5 / auc / (1 - auc))
    assert interval == pytest.approx(1 / (1 + np.exp(-np.array(logits))))


@pytest.mark.parametrize(
    ("class_size", "auc"), [(4, 0.8), (10, 0.95), (30, 0.5), (30, 0.97), (100, 0.8)]
)
def test_compute_auc_with_interval_covers_the_true_auc(class_size, auc):
    labels = np.repeat([0, 1], class_size)
    samples = np.random.default_rng(0).normal(
        labels * 2**0.5 * norm.ppf(auc), size=(500, 2 * class_size)
    )
    low, high = np.transpose([compute_auc_with_interval(scores, labels)[1] for scores in samples])
    assert 0.925 <= np.mean((low <= auc) & (auc <= high)) <= (0.98 if class_size >= 30 else 1)


def test_compute_auc_with_interval_narrows_with_more_patients_at_an_auc_of_one():
    lower_bounds = []
    for class_size in (1, 2, 10, 100):
        labels = np.repeat([0, 1], class_size)
        auc, (low, high) = compute_auc_with_interval(labels, labels)
        assert low < auc == high == 1
        assert compute_auc_with_interval(-labels, labels)[1] == pytest.approx((0, 1 - low))
        lower_bounds.append(low)
    assert lower_bounds == sorted(lower_bounds)
    assert lower_bounds[1] < 0.5  # 2 + 2 patients are perfectly ranked by chance with p = 1/6


def test_compute_paired_difference_matches_the_mlstatkit_p_value():
    index, labels = np.arange(60), np.arange(60) % 2
    difference = compute_paired_difference(
        index * 7 % 11 + 3 * labels, index * 5 % 13 + 2 * labels, labels
    )
    assert difference.p == pytest.approx(0.3983783465690174)  # from its Delong_test, version 0.1.91


def test_compute_paired_difference_gives_a_p_of_one_for_equal_rankings():
    scores, labels = np.arange(8.0), np.arange(8) % 2
    assert compute_paired_difference(scores, scores**2, labels).p == 1


def test_apply_holm_correction_matches_a_manual_calculation():
    assert apply_holm_correction([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])


@pytest.mark.parametrize(
    ("scores", "expected"), [([1, 2, 3, 4], 1), ([4, 3, 2, 1], -1), ([1, 2, 2, 1], 1)]
)
def test_find_score_direction_is_negative_only_below_an_auc_of_one_half(scores, expected):
    assert find_score_direction(np.array(scores), np.array([0, 0, 1, 1])) == expected
