import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_curve

from amsf_ray.config.training import SensitivityThreshold
from amsf_ray.method.calibration import choose_threshold, fit_platt, select_by_one_standard_error

pytestmark = pytest.mark.filterwarnings("error")
# Two rows: probabilities in tenths, and labels that include both classes.
SCORED_LABELS = st.lists(
    st.tuples(st.integers(1, 9), st.integers(0, 1)), min_size=2, max_size=30
).map(lambda pairs: np.array([(3, 0), (4, 1), *pairs]).T)


def test_select_by_one_standard_error_prefers_the_first_unless_another_is_clearly_better():
    labels, rng = np.arange(200) % 2, np.random.default_rng(0)
    scores = labels + rng.normal(size=200)
    similar_scores = scores + 0.01 * rng.normal(size=200)
    assert select_by_one_standard_error(np.array([scores, similar_scores]), labels) == 0
    assert select_by_one_standard_error(np.array([similar_scores, scores]), labels) == 0
    assert select_by_one_standard_error(np.array([scores, scores + labels]), labels) == 1


def test_fit_platt_equals_logistic_regression_on_smoothed_targets():
    labels = np.array([0] * 12 + [1] * 8)
    scores = np.random.default_rng(0).normal(labels, 0.7)
    targets = np.where(labels, 8.25 / 8.5, 0.25 / 12.5)
    reference = LogisticRegression(C=1e12, tol=1e-10).fit(
        np.tile(scores, 2)[:, None], np.repeat([1, 0], 20), np.append(targets, 1 - targets)
    )
    expected = reference.coef_.item(), reference.intercept_.item()
    assert fit_platt(scores, labels) == pytest.approx(expected, abs=1e-5)
    assert fit_platt(-labels.astype(float), labels)[0] > 0


@given(SCORED_LABELS)
def test_choose_threshold_maximises_youdens_index_between_observed_values(rows):
    probabilities, labels = rows[0] / 10, rows[1]
    threshold = choose_threshold(probabilities, labels, "youden")
    is_positive = probabilities >= threshold
    fpr, tpr, _ = roc_curve(labels, probabilities, drop_intermediate=False)
    youden = is_positive[labels == 1].mean() - is_positive[labels == 0].mean()
    assert youden == pytest.approx((tpr - fpr)[1:-1].max())
    assert threshold not in probabilities


@given(SCORED_LABELS, st.sampled_from([0.5, 0.9, 1.0]))
def test_choose_threshold_returns_the_highest_that_reaches_a_sensitivity(rows, sensitivity):
    probabilities, labels = rows[0] / 10, rows[1]
    rule = SensitivityThreshold(sensitivity=sensitivity)
    threshold = choose_threshold(probabilities, labels, rule)
    next_value = probabilities[probabilities >= threshold].min()
    positives = probabilities[labels == 1]
    assert np.mean(positives > next_value) < sensitivity <= np.mean(positives >= threshold)
