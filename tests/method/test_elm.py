import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Lasso, LinearRegression, Ridge
from sklearn.utils.estimator_checks import check_estimator

from amsf_ray.config.training import ElmConfig
from amsf_ray.core.errors import InputError
from amsf_ray.method.elm import ELMClassifier, ElmPath
from tests.method.test_selection import generate_correlated_features

pytestmark = pytest.mark.filterwarnings("error")


def create_paper_config(hidden_size):
    return ElmConfig(hidden_size=hidden_size, members=1, scaled_weights=False)


def compute_full_hidden_layer(features, labels, hidden_size):
    """Return the activations of all hidden units for seed 0. A ridge fit prunes none."""
    estimator = ELMClassifier(hidden_size, penalty="ridge").fit(features, labels)
    return estimator.scorer_.compute_hidden(features)


@given(
    st.integers(0, 999),
    st.sampled_from([3, 4, 9, 60]),
    st.sampled_from([1, 2, 30, 2000]),  # few inputs make units collinear; many make them duplicates
    st.sampled_from([0.9, 0.1, 0.001]),
)
def test_solve_meets_the_lasso_optimality_conditions(seed, patient_count, feature_count, fraction):
    features, labels = generate_correlated_features(seed, patient_count, feature_count)
    path = ElmPath(features, labels, create_paper_config(200), seed=0)
    beta = fraction * path.max_beta
    elm = path.solve_nonempty(beta)
    residual = 2 * labels - 1 - elm.compute_scores(features)
    dual = 2 * residual / patient_count / beta
    assert residual.mean() == pytest.approx(0, abs=1e-9)
    assert np.abs(dual @ compute_full_hidden_layer(features, labels, 200)).max() <= 1 + 1e-6
    assert dual @ elm.compute_hidden(features) == pytest.approx(np.sign(elm.output), abs=1e-6)


@pytest.mark.parametrize(
    ("penalty", "reference"),
    [
        ("l1", Lasso(0.05 / 2, tol=1e-12, max_iter=100_000)),
        ("ridge", Ridge(0.05 * 50)),
        ("none", LinearRegression()),
    ],
)
def test_decision_function_equals_scikit_learn_on_the_same_hidden_layer(penalty, reference):
    features, labels = generate_correlated_features(1, 50, 20)
    hidden = compute_full_hidden_layer(features, labels, 30)
    scores = ELMClassifier(30, 0.05, penalty).fit(features, labels).decision_function(features)
    assert scores == pytest.approx(reference.fit(hidden, 2 * labels - 1).predict(hidden), abs=1e-7)


def test_solve_with_warm_starts_equals_separate_fits():
    features, labels = generate_correlated_features(2, 90, 40)
    path = ElmPath(features[:60], labels[:60], create_paper_config(300), seed=0)
    for beta in (0.3, 0.05, 0.002, 0.1):
        estimator = ELMClassifier(300, beta).fit(features[:60], labels[:60])
        expected = estimator.decision_function(features)
        assert path.solve(beta).compute_scores(features) == pytest.approx(expected)


def test_elm_classifier_averages_its_members_and_reduces_the_variance_over_seeds():
    features, labels = generate_correlated_features(4, 50, 20)
    designs = np.hsplit(compute_full_hidden_layer(features, labels, 90), 3)
    lasso = Lasso(0.05 / 2, tol=1e-12, max_iter=100_000)
    member_scores = [lasso.fit(design, 2 * labels - 1).predict(design) for design in designs]

    def fit_and_score(member_count, seed):
        estimator = ELMClassifier(30, members=member_count, random_state=seed)
        return estimator.fit(features, labels).decision_function(features)

    assert fit_and_score(3, 0) == pytest.approx(np.mean(member_scores, axis=0), abs=1e-7)
    single_std, ensemble_std = (
        np.std([fit_and_score(count, seed) for seed in range(8)], axis=0).mean() for count in (1, 8)
    )
    assert ensemble_std < single_std / 2


def test_elm_classifier_refuses_an_excessive_beta_and_names_the_maximum():
    features, labels = generate_correlated_features(3, 30, 10)
    with pytest.raises(InputError, match=r"elm\.beta") as error:
        ELMClassifier(beta=5).fit(features, labels)
    max_beta = float(re.search(r"to ([\d.]+) or less", str(error.value))[1])
    ELMClassifier(beta=max_beta).fit(features, labels)
    with pytest.raises(InputError):
        ELMClassifier(beta=max_beta * 1.11).fit(features, labels)


@pytest.mark.parametrize("penalty", ["l1", "ridge", "none"])
def test_elm_classifier_passes_the_scikit_learn_estimator_checks(penalty):
    check_estimator(ELMClassifier(hidden_size=200, penalty=penalty), on_skip=None)
