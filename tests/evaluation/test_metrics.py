import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from scipy.stats import binomtest, norm
from sklearn import metrics as sklearn_metrics

from amsf_ray.evaluation.metrics import compute_patient_metrics, compute_slice_metrics

pytestmark = pytest.mark.filterwarnings("error")


@given(st.integers(0, 999), st.integers(2, 40))
def test_compute_patient_and_slice_metrics_match_scikit_learn(seed, patient_count):
    rng = np.random.default_rng(seed)
    labels = np.arange(patient_count) % 2
    slices = [rng.integers(0, 11, rng.integers(1, 4)) / 10 for _ in labels]
    slices[0][0] = 0.5  # on the threshold, so positive
    first_scores, all_scores = (
        np.array([patient_scores[0] for patient_scores in slices]),
        np.concatenate(slices),
    )
    for metrics, scores, true_labels in [
        (compute_patient_metrics(first_scores, labels, 0.5), first_scores, labels),
        (
            compute_slice_metrics(slices, labels, 0.5),
            all_scores,
            labels.repeat([*map(len, slices)]),
        ),
    ]:
        predicted = scores >= 0.5
        expected = {
            "auc": sklearn_metrics.roc_auc_score(true_labels, scores),
            "sensitivity": sklearn_metrics.recall_score(true_labels, predicted),
            "specificity": sklearn_metrics.recall_score(true_labels, predicted, pos_label=0),
            "accuracy": sklearn_metrics.accuracy_score(true_labels, predicted),
            "precision": sklearn_metrics.precision_score(true_labels, predicted),
            "f1": sklearn_metrics.f1_score(true_labels, predicted),
        }
        assert metrics["n"] == len(scores)
        for name, value in expected.items():
            low, high = metrics[f"{name}_ci"]
            assert metrics[name] == pytest.approx(value)
            assert 0 <= low <= metrics[name] <= high <= 1
            assert low < high


@pytest.mark.parametrize("true_positive_count", [0, 7, 12])
def test_compute_patient_metrics_gives_wilson_intervals(true_positive_count):
    metrics = compute_patient_metrics(
        1.0 * (np.arange(12) < true_positive_count), np.ones(12, dtype=int), 0.5
    )
    assert metrics["sensitivity_ci"] == pytest.approx(
        binomtest(true_positive_count, 12).proportion_ci(method="wilson")
    )


def test_compute_patient_and_slice_metrics_give_a_reason_for_undefined_values():
    labels, probabilities = np.zeros(3, dtype=int), np.full(3, 0.1)
    for metrics in (
        compute_patient_metrics(probabilities, labels, 0.5),
        compute_slice_metrics([probabilities] * 3, labels, 0.5),
    ):
        assert metrics["specificity"] == 1
        assert [*metrics["reasons"]] == ["auc", "sensitivity", "precision", "f1"]
        assert all(metrics[name] is metrics[f"{name}_ci"] is None for name in metrics["reasons"])


def test_compute_slice_metrics_interval_is_unchanged_by_duplicate_slices():
    labels = np.arange(120) % 2
    scores = expit(np.random.default_rng(0).normal(labels - 0.5))
    patient_metrics = compute_patient_metrics(scores, labels, 0.5)
    slice_metrics = compute_slice_metrics([np.full(30, score) for score in scores], labels, 0.5)
    for name in ("auc_ci", "sensitivity_ci", "f1_ci"):
        assert slice_metrics[name] == pytest.approx(patient_metrics[name], abs=0.025)


def test_compute_slice_metrics_covers_the_true_value_with_correlated_slices():
    rng, labels, covered = np.random.default_rng(0), np.arange(70) % 2, []
    for _ in range(200):
        slices = rng.normal(rng.normal(labels, 0.8)[:, None], 0.6, (70, 4))
        metrics = compute_slice_metrics(slices, labels, 0.5)
        true_values = {"auc_ci": norm.cdf(0.5**0.5), "sensitivity_ci": norm.cdf(0.5)}
        covered.append(
            [metrics[key][0] <= value <= metrics[key][1] for key, value in true_values.items()]
        )
    assert np.mean(covered, axis=0).min() >= 0.9
