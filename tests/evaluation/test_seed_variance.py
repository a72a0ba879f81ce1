from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import norm, ttest_1samp

from amsf_ray.config.methods import FULL_METHOD, NO_SOURCES
from amsf_ray.evaluation.auc import compute_paired_difference
from amsf_ray.evaluation.comparison import MethodResult, average_over_seeds
from amsf_ray.evaluation.method_metrics import compute_contrast, compute_method_metrics
from amsf_ray.evaluation.seed_variance import add_seed_variance
from amsf_ray.reporting.comparison.conclusions import SOURCES_QUESTION, list_verdicts
from tests.evaluation import simulated

pytestmark = pytest.mark.filterwarnings("error")
PATIENTS = simulated.create_patients("internal", 240)
LABELS = np.array([patient.label for patient in PATIENTS])


def simulate_results(rng, seed_count, seed_sd, effect=0.0):
    """Return the results of the full method and of the method without sources.

    A seed's true AUC is N(0.8, seed_sd²), plus `effect` for the full method. The scores have unit
    variance within a class, of which 0.9 is common to both methods.
    """
    shared_error = np.sqrt(0.9) * rng.normal(size=len(LABELS))
    results = {FULL_METHOD: [], NO_SOURCES: []}
    for method, mean_auc in [(FULL_METHOD, 0.8 + effect), (NO_SOURCES, 0.8)]:
        method_error = shared_error + np.sqrt(0.05) * rng.normal(size=len(LABELS))
        for seed, auc in enumerate(rng.normal(mean_auc, seed_sd, seed_count)):
            distance = np.sqrt(2) * norm.ppf(min(auc, 0.999))
            error = method_error + np.sqrt(0.05) * rng.normal(size=len(LABELS))
            probabilities = expit(error + distance * (LABELS - 0.5))
            results[method].append(MethodResult(method, seed, probabilities, 0.5))
    return results[FULL_METHOD], results[NO_SOURCES]


def simulate_contrasts(trial_count, *parameters):
    rng, indices = np.random.default_rng(0), np.arange(len(LABELS))
    pairs = (simulate_results(rng, *parameters) for _ in range(trial_count))
    return [compute_contrast(*pair, indices, LABELS)[1] for pair in pairs]


@pytest.mark.parametrize(
    ("seed_count", "seed_sd"), [(3, 0.018), (2, 0.018), (5, 0.018), (3, 0.0), (3, 0.04)]
)
def test_compute_contrast_has_a_false_positive_rate_of_at_most_five_percent(seed_count, seed_sd):
    contrasts = simulate_contrasts(400, seed_count, seed_sd)
    assert np.mean([contrast.p < 0.05 for contrast in contrasts]) <= 0.05
    assert all((contrast.p < 0.05) == (np.prod(contrast.interval) > 0) for contrast in contrasts)


@pytest.mark.parametrize(("seed_count", "effect"), [(3, 0.12), (5, 0.06), (5, -0.06)])
def test_compute_contrast_detects_a_true_effect(seed_count, effect):
    contrasts = simulate_contrasts(100, seed_count, 0.018, effect)
    assert (
        np.mean([contrast.p < 0.05 and contrast.difference * effect > 0 for contrast in contrasts])
        >= 0.8
    )


def test_list_verdicts_rejects_seed_noise_that_the_delong_test_accepts():
    rng, template = (
        np.random.default_rng(1),
        simulated.create_comparison(PATIENTS, {FULL_METHOD: 1, NO_SOURCES: 1}),
    )
    codes = []
    for _ in range(100):
        full, other = simulate_results(rng, 3, 0.018)
        if (
            compute_paired_difference(
                average_over_seeds(full)[0], average_over_seeds(other)[0], LABELS
            ).p
            < 0.05
        ):
            comparison = replace(template, outcomes=full + other)
            codes.append(
                list_verdicts(comparison, compute_method_metrics(comparison))[SOURCES_QUESTION][
                    0
                ].code
            )
    assert len(codes) >= 15
    assert len(codes) - codes.count("no_evidence") <= 5


def test_add_seed_variance_matches_the_t_or_z_test_for_one_component():
    differences = [0.02, 0.05, 0.03, 0.06]
    actual, expected = add_seed_variance(0.04, 0, differences), ttest_1samp(differences, 0)
    assert actual.p == pytest.approx(expected.pvalue)
    assert actual.interval == pytest.approx(expected.confidence_interval())
    actual = add_seed_variance(0.04, 0.02**2, [0.04, 0.04])
    assert actual.p == pytest.approx(2 * norm.sf(2))
    assert actual.interval == pytest.approx(norm.interval(0.95, 0.04, 0.02))
