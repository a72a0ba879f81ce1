import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import PredefinedSplit

from amsf_ray.config.training import MethodConfig
from amsf_ray.evaluation.auc import compute_placements
from amsf_ray.method.elm import ELMClassifier
from amsf_ray.method.fit import CalibrationFold, ClassifierFitter
from amsf_ray.method.selection import MRMR
from amsf_ray.tuning.classifier_search import ValidationFold, get_max_fraction, search_classifiers
from amsf_ray.tuning.scores import CrossValidatedAuc
from amsf_ray.tuning.trials import Trial, TrialOutcome, find_tied_trials
from tests.tuning.simulation import (
    LABELS,
    PAIR_INDICES,
    create_folds,
    create_plan,
    generate_features,
)

GRID = """
selection.fraction: {grid: [0.1, 0.5]}
elm.hidden_size: {grid: [10, 60]}
elm.beta: {grid: [0.005, 0.05]}
elm.penalty: {grid: [l1, ridge]}
"""


def run_trials(plan, matrix, labels=LABELS):
    return search_classifiers(
        create_folds(matrix, plan, labels), plan.classifiers, plan.trial_counts[0], 0
    )


def compute_score(outputs):
    folds = PredefinedSplit(PAIR_INDICES % 3).split()
    placements = [compute_placements(outputs[indices], LABELS[indices]) for _, indices in folds]
    return CrossValidatedAuc(*map(list, zip(*placements, strict=True)))


def test_search_classifiers_scores_equal_those_of_separate_pipelines():
    matrix, plan = generate_features(0.7), create_plan(GRID)
    trials = run_trials(plan, matrix)
    assert len(trials) == 16
    for trial in trials:
        fraction, size, beta, penalty = (trial.values[key] for key in plan.space)
        aucs = []
        for train_indices, validation_indices in PredefinedSplit(PAIR_INDICES % 3).split():
            selected = matrix[
                :, MRMR(fraction).fit(matrix[train_indices], LABELS[train_indices]).order_
            ]
            elm = ELMClassifier(size, beta, penalty, 8, True).fit(
                selected[train_indices], LABELS[train_indices]
            )
            aucs.append(
                roc_auc_score(
                    LABELS[validation_indices], elm.decision_function(selected[validation_indices])
                )
            )
        assert trial.score.fold_aucs == pytest.approx(aucs)
        assert trial.auc == pytest.approx(np.mean(aucs))


@pytest.mark.parametrize("has_calibration_networks", [False, True])
def test_search_classifiers_fits_the_same_classifier_as_training(has_calibration_networks):
    plan = create_plan("selection.fraction: {grid: [0.1, 0.5]}\nelm.beta: {grid: [null, 0.02]}")
    matrix, train_mask = generate_features(0.7), PAIR_INDICES % 3 != 0
    calibration_folds = [
        CalibrationFold(
            generate_features(0.7, seed)[train_mask], PAIR_INDICES[train_mask] % 3 == seed
        )
        for seed in ((1, 2) if has_calibration_networks else ())
    ]
    inputs = matrix[train_mask], LABELS[train_mask], calibration_folds
    fitter = ClassifierFitter(*inputs, max_fraction=get_max_fraction(plan.classifiers))
    fold = ValidationFold(fitter, matrix[~train_mask], LABELS[~train_mask])
    trials = search_classifiers([fold], plan.classifiers, 4, 0)
    assert len(trials) == 4
    for trial in trials:
        fraction, beta = trial.values["selection.fraction"], trial.values["elm.beta"]
        config = MethodConfig(
            selection={"fraction": fraction}, elm={"hidden_size": 20, "beta": beta}
        )
        expected = ClassifierFitter(*inputs).fit(config)
        indices, elm = fitter.fit_uncalibrated(fraction, config.elm)
        np.testing.assert_array_equal(indices, expected.selected)
        for name, array in vars(elm).items():
            np.testing.assert_allclose(array, getattr(expected, name), atol=1e-6)
        assert (trial.units, trial.features) == (len(expected.output), len(expected.selected))
        outputs = elm.compute_scores(matrix[~train_mask][:, expected.selected])
        assert trial.auc == pytest.approx(roc_auc_score(LABELS[~train_mask], outputs))


def test_search_classifiers_scores_noise_at_chance():
    plan = create_plan("selection.fraction: {grid: [0.01]}")
    noise_matrices = [np.random.default_rng(seed).normal(size=(120, 2000)) for seed in range(10)]
    assert np.mean([run_trials(plan, matrix)[0].auc for matrix in noise_matrices]) == pytest.approx(
        0.5, abs=0.05
    )


def test_search_classifiers_fails_only_the_trials_with_no_weight():
    trials = run_trials(create_plan("elm.beta: {loguniform: [0.01, 20]}", 14), generate_features(1))
    failed = [trial for trial in trials if trial.outcome.status == "failed"]
    assert len({trial.values["elm.beta"] for trial in trials}) == 14 > len(failed) > 0
    assert all("leaves the classifier no weight" in trial.outcome.cause for trial in failed)
    assert all(trial.auc > 0.6 for trial in trials if trial not in failed)


def test_standard_error_matches_the_deviation_over_patient_samples():
    scores = [compute_score(generate_features(1, seed)[:, 0]) for seed in range(300)]
    deviation = np.std([score.auc for score in scores])
    assert np.mean([score.standard_error for score in scores]) == pytest.approx(deviation, rel=0.12)
    true_auc = 0.7602  # Φ(1 / √2)
    assert np.mean([score.interval[0] < true_auc < score.interval[1] for score in scores]) > 0.93


def test_auc_is_unaffected_by_different_fold_scales():
    outputs = LABELS + 5.0 * (PAIR_INDICES % 3)
    assert roc_auc_score(LABELS, outputs) < 0.7
    assert compute_score(outputs).auc == 1 > compute_score(outputs).interval[0]


def test_find_tied_trials_puts_the_sparsest_first():
    best = generate_features(1.5)[:, 0]
    close = best.copy()
    close[best.argmax()] = np.sort(best)[90]  # one patient is ranked a little worse
    trials = [
        Trial({}, compute_score(best), units=50),
        Trial({}, compute_score(close), units=5),
        Trial({}, compute_score(generate_features(0.3)[:, 0]), units=1),
        Trial({}, compute_score(LABELS), units=1, outcome=TrialOutcome("stopped")),
    ]
    assert trials[1].auc < trials[0].auc
    assert find_tied_trials(trials) == [trials[1], trials[0]]
