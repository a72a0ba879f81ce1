import pytest

from tests.study.study_text import TARGET, list_problems


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("name: x\n", "`target` is missing"),
        (TARGET + "steps: 5\n", "Did you mean `training.steps`"),
        (TARGET + "training: {steps:5}\n", "space after the colon"),
        (TARGET + "training:\n  steps:\n", "has no value"),
        (TARGET + "training: 5\n", "`key: value` pairs"),
        (TARGET + "alignment: {weight: nan}\n", "finite"),
        (TARGET + "threshold: 0.5\n", "{sensitivity: …}"),
        (TARGET + "threshold: {sensitivity: 90}\n", "`threshold.sensitivity` cannot be `90`"),
        (TARGET + "threshold: {sensitivty: 0.9}\n", "Did you mean `threshold.sensitivity`"),
        (TARGET + "sources:\n  lung:\n", "`sources.lung` has no value"),
        (TARGET.replace("manifest", "manfest"), "Did you mean `target.manifest`"),
        (TARGET.replace("positive", "postive"), "Did you mean `target.positive`"),
        (TARGET.replace("}", ", columns: {pateint: ID}}"), "Did you mean `patient`"),
        (TARGET.replace("}", ", clinical: age}"), "[a, b]"),
    ],
)
def test_load_study_reports_an_invalid_setting_once_with_a_remedy(tmp_path, text, expected_message):
    (problem,) = list_problems(tmp_path, text)
    assert expected_message in str(problem)
