import pytest

from tests.study.study_text import SOURCES, TARGET, list_problems


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (TARGET + "network: {backbone: tiny}\n", "weights: random"),
        (TARGET + "network: {backbone: densnet121}\n", "Did you mean `densenet121`"),
        (TARGET + "network: {backbone: 'hf-hub:a/b', weights: random}\n", "published weights"),
        (TARGET + "network: {weights: gone.safetensors}\n", "no weights file"),
        (TARGET + SOURCES.replace("lung", "Target"), "reserved"),
        (TARGET + SOURCES.replace("lung", "../up"), "cannot be named"),
        (TARGET + SOURCES.replace("lung", "a.b"), "cannot be named"),
        (TARGET + SOURCES + SOURCES.replace("lung", "Lung")[9:], "another is named `lung`"),
        (TARGET + SOURCES.replace("manifest:", "folder: x, manifest:"), "manifest and folder"),
        (TARGET.replace("manifest", "folder"), "has no patient ids"),
        (TARGET.replace("manifest: t.csv, ", ""), "has no image location"),
        (TARGET.replace("t.csv", "s3://bucket/t.csv"), "is an address"),
        (TARGET.replace("}", ", clinical: [Case], columns: {patient: case}}"), "contains ids"),
    ],
)
def test_load_study_reports_a_conflict_once_with_a_remedy(tmp_path, text, expected_message):
    (problem,) = list_problems(tmp_path, text)
    assert expected_message in str(problem)


@pytest.mark.parametrize("column", ["Name", "patient name", "Date of birth", "DOB", "MRN", "姓名"])
def test_load_study_refuses_an_identifying_clinical_column(tmp_path, column):
    (problem,) = list_problems(tmp_path, TARGET, [f"target.clinical=[age, drug name, {column}]"])
    assert f"`{column}` identifies a person" in problem.cause
