from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import scale

from amsf_ray.baselines.logistic import C_GRIDS, fit_logistic_regression
from amsf_ray.baselines.tabular import (
    NotApplicableError,
    fit_clinical_baseline,
    fit_regression_baseline,
    fit_size_baseline,
)
from amsf_ray.config.training import SensitivityThreshold
from amsf_ray.data.dataset import PreparedPatient
from amsf_ray.method.calibration import choose_threshold, fit_platt
from amsf_ray.method.splits import build_train_masks

pytestmark = pytest.mark.filterwarnings("error")


def create_patients(count, train_count, clinical=lambda i, label: {}, area=lambda i, label: None):
    """Return patients with alternating labels. The first `train_count` are the training cohort."""
    return [
        PreparedPatient(
            id=f"p{i}",
            cohort="train" if i < train_count else "internal",
            label=i % 2,
            clinical=clinical(i, i % 2),
            area=area(i, i % 2),
            positions=(),
            metadata=[],
            identities=[],
        )
        for i in range(count)
    ]


def generate_features(patient_count, feature_count, seed=0):
    """Only the first column depends on the class; the optimal AUC is Φ(2 / √2) = 0.92."""
    features = np.random.default_rng(seed).normal(size=(patient_count, feature_count))
    features[1::2, 0] += 2
    return features


def compute_held_out_auc(scores, patients):
    indices = [i for i, patient in enumerate(patients) if patient.cohort != "train"]
    return roc_auc_score([patients[i].label for i in indices], scores.probabilities[indices])


BASELINES = {
    "l1": lambda x, patients: fit_regression_baseline(x, patients, "youden", 1, penalty="l1"),
    "l2": lambda x, patients: fit_regression_baseline(x, patients, "youden", 1, penalty="l2"),
    "clinical": lambda x, patients: fit_clinical_baseline(patients, "youden", 1),
    "size": lambda x, patients: fit_size_baseline(patients, "youden", 1),
}


@pytest.mark.parametrize("name", BASELINES)
def test_baseline_fit_is_independent_of_held_out_labels_and_values(name):
    x = generate_features(60, 50)
    x[3, 1] = np.nan
    patients = create_patients(
        60,
        30,
        lambda i, _: {"age": f"{x[i, 0]:.2f}" if i % 7 else "", "stage": str(i % 3)},
        lambda i, _: np.exp(x[i, 0]) if i % 7 else None,
    )
    changed_patients = [
        replace(p, label=1 - p.label) if i >= 30 else p for i, p in enumerate(patients)
    ]
    changed_patients[40:] = [
        replace(p, clinical={"age": "unknown", "stage": str(i)}, area=1e9)
        for i, p in enumerate(changed_patients[40:])
    ]
    changed_x = np.vstack([x[:40], np.where(x[40:] > 0, 1e6, np.inf)])
    before, after = BASELINES[name](x, patients), BASELINES[name](changed_x, changed_patients)
    assert after.threshold == before.threshold
    assert after.probabilities[:40].tolist() == before.probabilities[:40].tolist()
    assert np.isfinite(after.probabilities).all()


@pytest.mark.parametrize("link", ["identity", "source"])
def test_fit_regression_baseline_does_not_validate_on_a_linked_id(link):
    """With noise features, a copy in the training folds would make the probabilities confident."""
    x = np.random.default_rng(0).normal(size=(240, 100))
    x[40:80] = x[:40]
    patients, options = create_patients(240, 80), {}
    if link == "source":
        options = {"linked_ids": [{f"p{i}", f"p{i + 40}"} for i in range(40)]}
    else:
        patients[:80] = [replace(patients[i], identities=[{"study": i % 40}]) for i in range(80)]
    scores = fit_regression_baseline(x, patients, "youden", 0, penalty="l2", **options)
    assert np.abs(scores.probabilities[80:] - 0.5).mean() < 0.06


def test_fit_size_baseline_chooses_the_threshold_on_out_of_fold_scores():
    sizes, labels = generate_features(40, 1)[:, 0] + 9, np.arange(40) % 2
    patients = create_patients(40, 40, area=lambda i, _: np.expm1(sizes[i]))
    out_of_fold = np.empty(40)
    for train, test in StratifiedKFold(5, shuffle=True, random_state=3).split(sizes, labels):
        out_of_fold[test] = (sizes[test] - np.median(sizes[train])) / sizes[train].std()
    slope, offset = fit_platt(out_of_fold, labels)
    expected = choose_threshold(expit(slope * out_of_fold + offset), labels, "youden")
    assert fit_size_baseline(patients, "youden", 3).threshold == pytest.approx(expected)


def test_fit_regression_baseline_with_l1_finds_one_informative_feature_among_many():
    patients, x = create_patients(700, 100), generate_features(700, 200)
    lasso, ridge = (
        compute_held_out_auc(BASELINES[name](x, patients), patients) for name in ("l1", "l2")
    )
    assert lasso > 0.89 > ridge > 0.6


def test_fit_logistic_regression_with_l2_equals_scikit_learn_on_wide_data():
    x, labels = generate_features(40, 90), np.arange(40) % 2
    train_masks = build_train_masks(labels, np.arange(40), 0)
    logits = fit_logistic_regression(x, labels, train_masks, penalty="l2").compute_logits(x)
    references = [
        LogisticRegression(C=strength, tol=1e-8).fit(scale(x), labels).decision_function(scale(x))
        for strength in C_GRIDS["l2"]
    ]
    assert min(np.abs(expected - logits).max() / np.ptp(expected) for expected in references) < 0.01


def test_fit_regression_baseline_is_calibrated_and_reaches_the_requested_sensitivity():
    patients, x = create_patients(1400, 400), generate_features(1400, 3)
    scores = fit_regression_baseline(
        x, patients, SensitivityThreshold(sensitivity=0.9), 0, penalty="l2"
    )
    assert np.abs(scores.probabilities - expit(2 * x[:, 0] - 2)).mean() < 0.05  # Bayes' rule
    assert np.mean(scores.probabilities[401::2] >= scores.threshold) == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize(
    "format_cell",
    [
        lambda i, label: f"{label},{i:02}",
        lambda i, label: [["F", "f "], ["m", "M"]][label][i % 4 // 2],
        lambda i, label: "2" if label else ["1", "3"][i % 4 // 2],
        lambda i, label: ["", "NA"][i % 4 // 2] if label else str(i),
        lambda i, label: "<0.5" if label else str(i),
    ],
    ids=["decimal commas", "letter case", "codes", "missing", "below a limit"],
)
def test_fit_clinical_baseline_encodes_numbers_categories_and_missing_values(format_cell):
    patients = create_patients(
        40, 24, lambda i, label: {"column": format_cell(i, label), "blank": ""}
    )
    assert compute_held_out_auc(fit_clinical_baseline(patients, "youden", 0), patients) == 1


@pytest.mark.parametrize("sign", [1, -1])
def test_fit_size_baseline_ranks_by_area_in_the_training_direction(sign):
    x = generate_features(100, 1)[:, 0]
    patients = create_patients(100, 40, area=lambda i, _: 100 * np.exp(sign * x[i]))
    expected = roc_auc_score(np.arange(60) % 2, x[40:])
    assert compute_held_out_auc(
        fit_size_baseline(patients, "youden", 0), patients
    ) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "patients", "reason"),
    [
        ("clinical", create_patients(8, 6), "target.clinical"),
        (
            "clinical",
            create_patients(8, 6, lambda i, _: {"sex": "F" if i < 6 else "M"}),
            "None of its",
        ),
        ("size", create_patients(8, 6), "unknown"),
        ("size", create_patients(8, 6, area=lambda i, _: 4096.0 + (i > 5)), "all equal"),
        ("l1", create_patients(8, 6), "None of its"),
        ("l2", create_patients(8, 3), "fewer than two"),
    ],
)
def test_baseline_without_usable_input_raises_not_applicable_with_the_reason(
    name, patients, reason
):
    with pytest.raises(NotApplicableError, match=reason):
        BASELINES[name](np.full((8, 3), 0.1), patients)


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.integers(4, 9), st.integers(1, 12), st.sampled_from(["l1", "l2"]), st.integers(0, 99))
def test_fit_regression_baseline_handles_tiny_studies_with_missing_values(
    train_count, feature_count, name, seed
):
    x = generate_features(12, feature_count, seed)
    x[:, 1:][x[:, 1:] > 0] = np.nan
    scores = BASELINES[name](x, create_patients(12, train_count))
    assert ((scores.probabilities >= 0) & (scores.probabilities <= 1)).all()
    assert np.ptp(scores.probabilities) > 0
    assert 0 <= scores.threshold <= 1
