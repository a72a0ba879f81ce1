from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from amsf_ray.config.methods import FULL_METHOD, NO_SOURCES
from amsf_ray.evaluation.method_metrics import compute_method_metrics
from amsf_ray.reporting.comparison.conclusions import (
    SIMPLE_METHODS_QUESTION,
    SOURCES_QUESTION,
    list_caveats,
    list_verdicts,
)
from amsf_ray.reporting.comparison.tables import build_summary_row
from tests.evaluation import simulated

INTERNAL_PATIENTS = simulated.create_patients("internal", 200)
TWO_COHORT_PATIENTS = [*INTERNAL_PATIENTS, *simulated.create_patients("external", 200)]


def get_verdicts(comparison, question=SOURCES_QUESTION):
    return list_verdicts(comparison, compute_method_metrics(comparison))[question]


@pytest.mark.parametrize(
    ("full_effect", "no_sources_effect", "expected_prefix", "severity"),
    [
        (2, 1, "The sources helped: difference 0.1", "good"),
        (1, 2, "The sources did harm: difference −0.", "error"),
        (1.5, 1.5, "No evidence that the sources helped: difference", "warning"),
        ([2], [1], "No verdict on the sources: with one seed", "warning"),
        ([3, 3, 0], [1, 1, 1], "No evidence that the sources helped", "warning"),
        ([3] * 9 + [0], [1] * 10, "The sources helped on average, but not with every", "warning"),
        (20, 20, "No evidence that the sources helped: difference 0.00, with no spread", "warning"),
    ],
)
def test_list_verdicts_on_sources_follows_the_effect(
    full_effect, no_sources_effect, expected_prefix, severity
):
    (verdict,) = get_verdicts(
        simulated.create_comparison(
            INTERNAL_PATIENTS, {FULL_METHOD: full_effect, NO_SOURCES: no_sources_effect}
        )
    )
    assert verdict.headline.startswith(expected_prefix)
    assert verdict.severity == severity


def test_list_verdicts_rarely_separates_equal_methods_in_any_cohort():
    patients = [
        *simulated.create_patients("internal", 40),
        *simulated.create_patients("external", 20),
    ]
    false_positives = [
        any(
            not verdict.headline.startswith("No evidence")
            for verdict in get_verdicts(
                simulated.create_comparison(
                    patients, {FULL_METHOD: 1, NO_SOURCES: 1}, seed_count=2, random_seed=random_seed
                )
            )
        )
        for random_seed in range(100)
    ]
    assert np.mean(false_positives) <= 0.09  # 5% plus the sampling error of 100 simulations


def test_compute_method_metrics_gives_untested_differences_for_one_seed():
    comparison = simulated.create_comparison(
        INTERNAL_PATIENTS, {FULL_METHOD: 3, NO_SOURCES: 0, "clinical": 0}, seed_count=1
    )
    for entry in compute_method_metrics(comparison)[1:]:
        row = build_summary_row(entry)
        assert row.difference > 0.3
        assert (row.difference_low, row.p, row.verdict) == (None, None, "one_seed")
    assert [
        get_verdicts(comparison, question)[0].code
        for question in (SOURCES_QUESTION, SIMPLE_METHODS_QUESTION)
    ] == ["one_seed"] * 2


def test_compute_method_metrics_compares_mean_probabilities_over_seeds():
    comparison = simulated.create_comparison(
        INTERNAL_PATIENTS[::-1], {FULL_METHOD: 2, NO_SOURCES: 1}
    )
    labels = [patient.label for patient in comparison.patients]
    scores = np.reshape([result.probabilities for result in comparison.outcomes], (2, 3, -1))
    full_auc, no_sources_auc = (
        roc_auc_score(labels, method_scores.mean(axis=0)) for method_scores in scores
    )
    contrast = compute_method_metrics(comparison)[1].contrast
    assert contrast.difference == pytest.approx(full_auc - no_sources_auc)
    seed_aucs = np.array(
        [
            [roc_auc_score(labels, seed_scores) for seed_scores in method_scores]
            for method_scores in scores
        ]
    )
    assert contrast.by_seed == pytest.approx(seed_aucs[0] - seed_aucs[1])


def test_compute_method_metrics_corrects_each_family_separately():
    names = [NO_SOURCES, "clinical", "frozen", "resnet", "sources:a", "amsf", "sources:a+b"]
    entries = compute_method_metrics(
        simulated.create_comparison(
            TWO_COHORT_PATIENTS, {FULL_METHOD: 1.5} | dict.fromkeys(names, 1.3), seed_count=2
        )
    )
    family_sizes = {
        entry.method: entry.contrast and entry.contrast.family_size for entry in entries
    }
    assert [*family_sizes.values()] == [None, 2, 4, 4, 6, 6, 6, None]
    best = min(
        (entry.contrast for entry in entries if entry.method in names[3:6]),
        key=lambda contrast: contrast.p,
    )
    assert best.p_holm == pytest.approx(min(6 * best.p, 1))


def test_list_verdicts_explains_an_interval_that_is_significant_only_uncorrected():
    for random_seed in range(50):
        comparison = simulated.create_comparison(
            TWO_COHORT_PATIENTS,
            {FULL_METHOD: 1.5, NO_SOURCES: 1.25},
            seed_count=3,
            random_seed=random_seed,
        )
        contrast = compute_method_metrics(comparison)[1].contrast
        if contrast.interval[0] > 0 and contrast.p_holm >= 0.05:
            break
    else:
        pytest.fail("no simulation is significant only before the correction")
    verdict = get_verdicts(comparison)[0]
    assert verdict.headline.startswith("No evidence")
    assert "can exclude 0" in verdict.details[-1]


def test_list_verdicts_gives_each_cohort_a_separate_verdict():
    better, worse = (
        simulated.create_comparison(
            TWO_COHORT_PATIENTS, {FULL_METHOD: effect, NO_SOURCES: 3 - effect}
        )
        for effect in (2, 1)
    )
    results = [
        replace(first, probabilities=first.probabilities[:200] + second.probabilities[200:])
        for first, second in zip(better.outcomes, worse.outcomes, strict=True)
    ]
    comparison = replace(better, outcomes=results)
    severities = [(verdict.cohort, verdict.severity) for verdict in get_verdicts(comparison)]
    assert severities == [("internal", "good"), ("external", "error")]
    caveats = " ".join(list_caveats(comparison, compute_method_metrics(comparison)))
    assert "differs between cohorts" in caveats
    assert "variation between seeds" in caveats


def test_list_verdicts_groups_simple_methods_by_verdict_code():
    effects = {FULL_METHOD: 1.5, "radiomics": 1.5, "clinical": 0, "lesion-size": 3, "frozen": 0.3}
    (verdict,) = get_verdicts(
        simulated.create_comparison(INTERNAL_PATIENTS, effects), SIMPLE_METHODS_QUESTION
    )
    assert verdict.headline == (
        "The full method did worse than lesion-size. "
        "The full method did better than clinical and frozen. "
        "No evidence that the full method does better than radiomics."
    )
    assert (verdict.code, verdict.severity) == ("worse", "error")


@pytest.mark.parametrize(
    ("patients", "methods", "sources", "reason"),
    [
        (
            INTERNAL_PATIENTS[:18],
            [FULL_METHOD, NO_SOURCES],
            "a",
            "too few patients, with 9 in one class",
        ),
        (INTERNAL_PATIENTS[::2], [FULL_METHOD, NO_SOURCES], "a", "only one class"),
        (
            simulated.create_patients("train", 40),
            [FULL_METHOD, NO_SOURCES],
            "a",
            "no patient was held out",
        ),
        (INTERNAL_PATIENTS, [NO_SOURCES], "a", "the full method, amsf-l1elm, has no result"),
        (INTERNAL_PATIENTS, [FULL_METHOD], "a", "sources:none has no result"),
        (INTERNAL_PATIENTS, [FULL_METHOD], "", "the study has no source"),
    ],
)
def test_list_verdicts_states_why_there_is_no_verdict(patients, methods, sources, reason):
    effects = {name: 4 * (name == FULL_METHOD) for name in methods}
    (verdict,) = get_verdicts(
        simulated.create_comparison(patients, effects, seed_count=1, sources=sources)
    )
    assert verdict.headline.startswith(f"No verdict on the sources: {reason}")
