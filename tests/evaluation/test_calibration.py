import numpy as np
import pytest
from scipy.special import expit, logit
from scipy.stats import binomtest
from sklearn import metrics as sklearn_metrics
from sklearn.linear_model import LogisticRegression

from amsf_ray.evaluation.calibration import (
    add_calibration_metrics,
    compute_calibration_curve,
    compute_net_benefit,
)

pytestmark = pytest.mark.filterwarnings("error")


def compute_calibration(probabilities, labels):
    return add_calibration_metrics({"reasons": {}}, np.array(probabilities), np.array(labels))


def test_add_calibration_metrics_matches_the_closed_forms():
    metrics = compute_calibration([0.15] * 200, [1] * 12 + [0] * 188)
    intercept, standard_error = logit(0.06) - logit(0.15), (1 / 12 + 1 / 188) ** 0.5
    assert metrics["calibration_intercept"] == pytest.approx(intercept)
    assert metrics["calibration_intercept_ci"] == pytest.approx(
        [intercept - 1.96 * standard_error, intercept + 1.96 * standard_error], abs=1e-4
    )
    assert metrics["observed_over_expected"] == pytest.approx(0.4)
    assert metrics["observed_over_expected_ci"] == pytest.approx(
        np.divide(binomtest(12, 200).proportion_ci(method="wilson"), 0.15)
    )


def test_add_calibration_metrics_intervals_cover_the_true_values():
    rng, covered = np.random.default_rng(0), []
    for _ in range(200):
        logits = rng.normal(-2, 1, 200)
        metrics = compute_calibration(expit(logits + 1), rng.binomial(1, expit(logits)))
        expected = {
            "calibration_intercept_ci": -1,
            "observed_over_expected_ci": expit(logits).sum() / expit(logits + 1).sum(),
        }
        covered.append(
            [metrics[key][0] <= value <= metrics[key][1] for key, value in expected.items()]
        )
    assert np.mean(covered, axis=0).min() >= 0.92


@pytest.mark.parametrize("probabilities", [[0.0, 0.0], [1.0, 1.0], [0.0, 1.0], [1.0, 0.0]])
@pytest.mark.parametrize("labels", [[0, 0], [0, 1]])
def test_add_calibration_metrics_is_finite_for_saturated_probabilities(probabilities, labels):
    metrics = compute_calibration(probabilities, labels)
    assert np.isfinite(metrics["observed_over_expected_ci"]).all()
    if any(labels):
        assert np.isfinite(metrics["calibration_intercept_ci"]).all()
    else:
        assert metrics["reasons"]["calibration_intercept"] == "only one class is present"


def test_calibration_metrics_and_curve_match_scikit_learn_for_an_overconfident_model():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=2000)
    labels, probabilities = rng.binomial(1, expit(logits)), expit(2 * logits)
    metrics = add_calibration_metrics({"reasons": {}}, probabilities, labels)
    regression = LogisticRegression(C=1e12, tol=1e-10).fit(logit(probabilities)[:, None], labels)
    assert metrics["brier"] == pytest.approx(
        sklearn_metrics.brier_score_loss(labels, probabilities)
    )
    assert metrics["calibration_slope"] == pytest.approx(regression.coef_.item(), abs=1e-5)
    assert 0.4 < metrics["calibration_slope_ci"][0] < 0.5 < metrics["calibration_slope_ci"][1] < 0.6
    predicted, observed, _, _, counts = compute_calibration_curve(expit(logits), labels).T
    assert observed == pytest.approx(predicted, abs=0.1)
    assert counts.tolist() == [200] * 10


def test_compute_net_benefit_matches_a_manual_calculation():
    benefit = compute_net_benefit(np.array([0.9, 0.3, 0.2, 0.1]), np.array([1, 0, 1, 0]))
    assert benefit[19] == pytest.approx((2 - 1 * 0.2 / 0.8) / 4)
