import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy

from amsf_ray.method.classifier import Classifier
from tests.method.test_fit import fit_classifier
from tests.method.test_selection import generate_correlated_features

pytestmark = pytest.mark.filterwarnings("error")


def test_from_tensors_restores_exactly_the_same_probabilities():
    features, labels = generate_correlated_features(0, 40, 200)
    original = fit_classifier(features, labels)
    serialized = safetensors.numpy.save(original.to_tensors())
    loaded = Classifier.from_tensors(safetensors.numpy.load(serialized))
    x = features[:, loaded.selected]
    assert loaded.threshold == original.threshold
    assert np.array_equal(loaded.predict_probability(x), original.predict_probability(x))


def test_compute_gradient_equals_finite_differences():
    features, labels = generate_correlated_features(0, 40, 50)
    classifier = fit_classifier(features, labels)
    x = features[:1, classifier.selected]
    steps = 1e-6 * np.eye(x.shape[1])
    expected = (classifier.compute_scores(x + steps) - classifier.compute_scores(x - steps)) / 2e-6
    assert classifier.compute_gradient(x)[0] == pytest.approx(expected, abs=1e-6)


def test_classifier_module_imports_neither_scikit_learn_nor_scipy():
    code = (
        "import sys, amsf_ray.method.classifier; assert not {'sklearn', 'scipy'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
