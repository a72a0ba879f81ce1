import numpy as np
import pytest

from amsf_ray.config.training import ElmConfig, MethodConfig
from amsf_ray.core.errors import InputError
from amsf_ray.data.dataset import PreparedPatient
from amsf_ray.data.splits import group_by_person
from amsf_ray.method.classifier import Classifier
from amsf_ray.method.elm import ElmPath
from amsf_ray.method.fit import CalibrationFold, ClassifierFitter
from amsf_ray.method.selection import compute_mrmr_order
from amsf_ray.pipelines.fit import TrainingFeatures
from tests.method.test_selection import generate_correlated_features

pytestmark = pytest.mark.filterwarnings("error")


def fit_classifier(features, labels, seed=0, folds=(), **elm) -> Classifier:
    config = MethodConfig(elm={"hidden_size": 100, "members": 2, **elm})
    return ClassifierFitter(features, labels, folds, seed=seed).fit(config)


def test_fit_is_determined_by_the_seed():
    features, labels = generate_correlated_features(0, 40, 200)
    first, repeated, other = (fit_classifier(features, labels, seed) for seed in (1, 1, 2))
    assert first.threshold == repeated.threshold != other.threshold
    assert np.array_equal(first.output, repeated.output)


def test_fit_gives_a_small_slope_for_noise_features():
    """Feature selection outside the folds would make the scores appear well separated."""
    features = np.random.default_rng(0).normal(size=(60, 1000))
    assert 0 < fit_classifier(features, np.arange(60) % 2).slope < 1


def test_fit_with_calibration_folds_is_not_overconfident_for_an_overfitted_network():
    rng, labels = np.random.default_rng(0), np.arange(80) % 2

    def simulate_features(train_mask):
        """Only the network's training patients have informative features."""
        return rng.normal(size=(80, 100)) + (2 * labels - 1)[:, None] * train_mask[:, None]

    features, masks = simulate_features(np.ones(80)), [np.arange(80) < 40, np.arange(80) >= 40]
    folds = [CalibrationFold(simulate_features(mask), mask) for mask in masks]
    without_folds = fit_classifier(features, labels)
    with_folds = fit_classifier(features, labels, folds=folds)
    test_features = simulate_features(np.zeros(80))[:, with_folds.selected]
    assert with_folds.predict_probability(test_features).std() < 0.15
    assert without_folds.predict_probability(test_features).std() > 0.15


def test_fit_with_the_paper_preset_does_not_validate_on_a_linked_id():
    """With noise features, a copy in the training folds would make the probabilities confident."""
    features = np.random.default_rng(0).normal(size=(240, 300))
    features[40:80] = features[:40]
    labels, config = np.arange(80) % 2, MethodConfig(preset="paper", elm={"hidden_size": 200})
    patients = [PreparedPatient(f"p{i}", "train", i % 2, (), [], []) for i in range(80)]

    def measure_confidence(linked):
        inputs = TrainingFeatures(labels, group_by_person(patients, linked), features[:80])
        classifier = inputs.create_fitter(config.training.seed).fit(config)
        probabilities = classifier.predict_probability(features[80:, classifier.selected])
        return np.abs(probabilities - 0.5).mean()

    assert measure_confidence([{f"p{i}", f"p{i + 40}"} for i in range(40)]) < 0.1
    assert measure_confidence([]) > 0.2


@pytest.mark.parametrize("penalty", ["l1", "ridge", "none"])
def test_fit_accepts_two_patients_in_each_class(penalty):
    features, labels = generate_correlated_features(0, 4, 100)
    classifier = fit_classifier(features, labels, penalty=penalty)
    probabilities = classifier.predict_probability(features[:, classifier.selected])
    assert probabilities[labels == 1].min() > probabilities[labels == 0].max()
    assert 0 < classifier.threshold < 1


def test_fit_accepts_a_beta_that_leaves_no_unit_in_a_fold():
    features, labels = generate_correlated_features(0, 60, 10)
    best_feature = features[:, compute_mrmr_order(features, labels, 1)]
    path = ElmPath(best_feature, labels, ElmConfig(hidden_size=100, members=1), seed=0)
    classifier = fit_classifier(features, labels, beta=0.999 * path.max_beta, members=1)
    assert classifier.active_unit_count == 1
    assert 0 < classifier.threshold < 1


def test_fit_refuses_constant_features():
    with pytest.raises(InputError, match="No feature differs"):
        fit_classifier(np.ones((6, 10)), np.arange(6) % 2)


def test_classifier_fitter_refuses_a_class_with_one_patient():
    with pytest.raises(InputError, match="at least 2"):
        ClassifierFitter(*generate_correlated_features(0, 3, 10))


def test_classifier_fitter_refuses_a_class_whose_ids_are_one_person():
    labels, groups = np.array([0, 0, 1, 1]), np.array([0, 1, 2, 2])
    with pytest.raises(InputError, match="1 training patient"):
        ClassifierFitter(np.eye(4), labels, groups=groups)
