import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_selection import f_classif
from sklearn.utils.estimator_checks import check_estimator

from amsf_ray.method.selection import CANDIDATE_COUNT, MRMR, compute_mrmr_order


def generate_correlated_features(seed, patient_count, feature_count):
    """Return synthetic features from five class-dependent latent factors, and their labels."""
    rng = np.random.default_rng(seed)
    labels = np.arange(patient_count) % 2
    factors = rng.normal(size=(patient_count, 5)) + labels[:, None] * rng.normal(size=5)
    signal = factors @ rng.normal(size=(5, feature_count))
    return signal + rng.normal(size=(patient_count, feature_count)), labels


def compute_reference_order(features, labels, count):
    relevance = f_classif(features, labels)[0]
    correlations = np.abs(np.corrcoef(features.T)).clip(0.001)
    order = [relevance.argmax()]
    while len(order) < count:
        scores = relevance / correlations[order].mean(axis=0)
        scores[order] = -1
        order.append(scores.argmax())
    return order


@given(
    st.integers(0, 999),
    st.integers(6, 60),
    st.sampled_from([7, CANDIDATE_COUNT + 1, 3 * CANDIDATE_COUNT]),
)
def test_compute_mrmr_order_equals_brute_force(seed, patient_count, feature_count):
    features, labels = generate_correlated_features(seed, patient_count, feature_count)
    count = min(feature_count, 300)
    expected = compute_reference_order(features, labels, count)
    assert compute_mrmr_order(features, labels, count).tolist() == expected


def test_mrmr_order_for_a_smaller_fraction_is_a_prefix():
    features, labels = generate_correlated_features(0, 40, 1000)
    short_order, long_order = (MRMR(f).fit(features, labels).order_ for f in (0.07, 0.5))
    assert len(short_order) == 70
    assert short_order.tolist() == long_order[:70].tolist()


def test_mrmr_skips_constant_features_but_not_small_ones():
    features, labels = generate_correlated_features(0, 20, 6)
    features[:, 0] = 0
    features[:, 1] = 0.1
    features[:, 2] = np.where(labels, np.nextafter(np.float32(3), np.float32(4)), 3)
    features[:, 3] *= 1e-20
    assert sorted(MRMR(1.0).fit(features, labels).order_) == [3, 4, 5]


def test_compute_mrmr_order_selects_a_perfect_separator_first():
    features, labels = generate_correlated_features(0, 20, 6)
    features[:, 4] = labels
    assert compute_mrmr_order(features, labels, 6)[0] == 4


def test_mrmr_refuses_a_fraction_above_one():
    with pytest.raises(ValueError, match="fraction"):
        MRMR(10).fit(*generate_correlated_features(0, 20, 6))


def test_mrmr_passes_the_scikit_learn_estimator_checks():
    check_estimator(MRMR(), on_skip=None)
