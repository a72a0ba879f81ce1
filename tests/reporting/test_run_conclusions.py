from dataclasses import replace

import pytest

from amsf_ray.evaluation.summary import summarize_results
from amsf_ray.reporting.run.conclusions import list_caveats, list_verdicts
from tests.evaluation import simulated


def get_verdict(patients):
    results = simulated.create_results(patients, overlap_checked=True)
    (verdict,) = list_verdicts(results, summarize_results(results))
    return " ".join([verdict.headline, *verdict.details]), verdict.severity


@pytest.mark.parametrize(
    ("patient_count", "model_effect", "size_effect", "expected_text", "severity"),
    [
        (200, 2.0, 0.2, "It does better than lesion size", "good"),
        (200, 1.5, 1.5, "No evidence that it does better than lesion size", "warning"),
        (200, 1.0, 3.0, "It does worse than lesion size", "warning"),
        (200, 1.0, -3.0, "It does worse than lesion size", "warning"),
        (4, 9.0, 0.0, "No verdict: too few patients, with 2 in one class", "warning"),
        (12, 9.0, 0.0, "too few to test", "warning"),
        (1, 2.0, 0.0, "only one class", "warning"),
    ],
)
def test_list_verdicts_follows_the_simulated_effects(
    patient_count, model_effect, size_effect, expected_text, severity
):
    text, actual_severity = get_verdict(
        simulated.create_patients(
            "internal", patient_count, model_effect=model_effect, size_effect=size_effect
        )
    )
    assert expected_text in text
    assert actual_severity == severity


def test_list_verdicts_rarely_rates_a_random_model_better_than_chance():
    cohorts = [
        simulated.create_patients("internal", 60, model_effect=1e-3, seed=seed)
        for seed in range(40)
    ]
    assert (
        sum("No evidence that the model ranks" in get_verdict(patients)[0] for patients in cohorts)
        >= 36
    )


def test_list_verdicts_rates_swapped_labels_worse_than_chance():
    patients = [
        replace(patient, label=1 - patient.label)
        for patient in simulated.create_patients("internal", 80)
    ]
    assert "worse than chance" in get_verdict(patients)[0]


@pytest.mark.parametrize("area", [None, 4096.0])
def test_list_verdicts_omits_lesion_size_if_unknown_or_constant(area):
    patients = [
        replace(patient, area=area) for patient in simulated.create_patients("internal", 80)
    ]
    assert "size" not in get_verdict(patients)[0]


def test_summarize_results_takes_the_size_direction_from_the_training_cohort():
    patients = simulated.create_patients("train", 40, size_effect=2) + simulated.create_patients(
        "other", 40, size_effect=-2
    )
    size_metrics = summarize_results(simulated.create_results(patients))["cohorts"]["other"][
        "lesion_size"
    ]
    assert size_metrics["positive_is"] == "larger"
    assert size_metrics["auc"] < 0.3


def test_list_caveats_states_each_limitation():
    def get_caveats(cohort="internal", **overrides):
        return " ".join(
            list_caveats(
                simulated.create_results(simulated.create_patients(cohort, 4), **overrides)
            )
        )

    assert "Overlap was not checked" in get_caveats()
    assert "Overlap" not in get_caveats(overlap_checked=True)
    assert "whether the sources helped" in get_caveats(training=simulated.create_training_summary())
    assert "sources" not in get_caveats(training=simulated.create_training_summary(sources=()))
    assert "No patient was held out" in get_caveats("train")
