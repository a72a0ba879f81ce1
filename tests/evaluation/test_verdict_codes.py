from dataclasses import replace

import pytest
from scipy.special import expit, logit

from amsf_ray.evaluation.results import PatientResult
from amsf_ray.evaluation.summary import summarize_results
from amsf_ray.reporting.run.conclusions import list_verdicts
from tests.evaluation import simulated

pytestmark = pytest.mark.filterwarnings("error")


def evaluate_patients(patients):
    results = simulated.create_results(patients, overlap_checked=True)
    metrics = summarize_results(results)
    (verdict,) = list_verdicts(results, metrics)
    return metrics["cohorts"]["internal"]["verdict"], verdict


@pytest.mark.parametrize(
    ("scale", "shift", "expected_codes", "expected_text"),
    [
        (1, 0, [], "sensitivity"),
        (1, 1, ["too_high"], "Calibration is poor: its probabilities are too high. Mean predicted"),
        (1, -1, ["too_low"], "against 50.0% observed"),
        (3, 0, ["too_extreme"], "Calibration is poor: its probabilities are too extreme"),
        (0.01, 0, ["too_cautious", "nearly_constant"], "nearly constant"),
    ],
)
def test_classify_cohort_detects_poor_calibration(scale, shift, expected_codes, expected_text):
    patients = [
        replace(patient, probability=expit(scale * logit(patient.probability) + shift))
        for patient in simulated.create_patients("internal", 300)
    ]
    codes, verdict = evaluate_patients(patients)
    assert codes == {"chance": "better", "lesion_size": "better", "calibration": expected_codes}
    assert expected_text in " ".join(verdict.details)
    assert verdict.severity == ("warning" if expected_codes else "good")


@pytest.mark.parametrize(
    ("event_count", "expected_code"), [(9, "too_few_patients"), (10, "better")]
)
def test_classify_cohort_requires_ten_events_for_a_verdict(event_count, expected_code):
    labels = [1] * event_count + [0] * 290
    patients = [
        PatientResult(f"p{index}", "internal", label, 0.01 + 0.9 * label, [0.5])
        for index, label in enumerate(labels)
    ]
    codes, verdict = evaluate_patients(patients)
    assert codes["chance"] == verdict.code == expected_code
    assert ("chance" in verdict.headline) == (expected_code == "better")
    assert "nearly_constant" not in codes["calibration"]
