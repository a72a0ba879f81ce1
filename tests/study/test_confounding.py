import numpy as np
import pytest
from scipy.stats import fisher_exact

from amsf_ray.study.confounding import ImageAcquisition, find_confounders, measure_association


def has_confounder(values, labels, images_per_patient=1):
    acquisitions = [
        ImageAcquisition(
            str(index), "train" if index % 5 < 3 else "test", int(label), {"scanner": value}
        )
        for index, (value, label) in enumerate(zip(values, labels, strict=True))
    ]
    return bool(find_confounders(acquisitions * images_per_patient))


def test_measure_association_agrees_with_fishers_exact_test():
    association = measure_association(
        ["a"] * 7 + ["b"] * 3 + ["a"] * 2 + ["b"] * 8, [0] * 10 + [1] * 10
    )
    assert association.balanced_accuracy == pytest.approx((0.7 + 0.8) / 2)
    assert association.p_value == pytest.approx(fisher_exact([[7, 3], [2, 8]]).pvalue, abs=0.01)


def test_find_confounders_reports_a_strong_association():
    labels = np.arange(100) % 2
    assert has_confounder(np.where(np.arange(100) < 15, 1 - labels, labels).tolist(), labels)
    assert has_confounder("aaaabbbb", [0, 0, 0, 0, 1, 1, 1, 1])


def test_find_confounders_has_few_false_positives_with_several_images_per_patient():
    rng = np.random.default_rng(0)
    trials = [(rng.integers(0, 3, 30).tolist(), rng.integers(0, 2, 30)) for _ in range(100)]
    assert sum(has_confounder(*trial, images_per_patient=10) for trial in trials) <= 3


def test_find_confounders_ignores_unique_constant_and_weak_attributes():
    labels = np.arange(2000) % 2
    assert not has_confounder(range(40), labels[:40])  # a distinct value per patient
    assert not has_confounder([None] * 40, labels[:40])
    assert not has_confounder(np.where(np.arange(2000) < 880, 1 - labels, labels).tolist(), labels)
