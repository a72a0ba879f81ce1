import json
import re
from dataclasses import replace

import numpy as np
import pytest

from amsf_ray.core.storage import StoragePath
from amsf_ray.reporting.run.writer import OVERLAP_WARNING, write_results
from tests.evaluation import simulated
from tests.reporting.output_files import read_rows, read_text

THICKNESS_WARNING = "The slice thickness is {} mm, above 6.5."
WARNINGS = {
    0: [THICKNESS_WARNING.format(8.25), THICKNESS_WARNING.format(9)],
    1: [THICKNESS_WARNING.format(7.75), "Segment 'Jane Doe' is <b>empty</b>."],
}
PATIENTS = [
    replace(patient, warnings=WARNINGS.get(index, []))
    for index, patient in enumerate(simulated.create_patients("external", 40))
]


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    """An evaluation with input warnings, whose overlap with training patients was not checked."""
    directory = tmp_path_factory.mktemp("evaluation")
    features = {patient.id: np.array([patient.area, patient.label]) for patient in PATIENTS}
    write_results(
        StoragePath.parse(directory), simulated.create_results(PATIENTS), features=features
    )
    return directory


def test_write_results_counts_input_warnings_by_kind(output_directory):
    metrics = json.loads(read_text(output_directory, "metrics.json"))
    counts = metrics["cohorts"]["external"]["input_warnings"]
    assert [*counts.values()] == [2, 1]
    assert counts["The slice thickness is … mm, above …."] == 2
    report_page = read_text(output_directory)
    assert "2 of 40 patients had input warnings" in report_page
    assert "The slice thickness is … mm" in report_page
    for name in ("report.html", "metrics.json", "tables/input-warnings.csv"):
        assert not re.search(r"who-|Jane|8\.25 mm", read_text(output_directory, name))


def test_write_results_lists_each_patients_warnings_in_the_cases_page(output_directory):
    cases_page = read_text(output_directory, "cases.html")
    first_row, second_row = cases_page.partition("<h2>Input warnings")[2].split('<th scope="row">')[
        1:
    ]
    assert (
        first_row.startswith("who-external-0000") and "8.25 mm" in first_row and "9 mm" in first_row
    )
    assert second_row.startswith("who-external-0001") and "7.75 mm" in second_row
    assert "<b>" not in cases_page


def test_write_results_sets_optimistic_to_null_if_overlap_is_unknown(output_directory):
    metrics = json.loads(read_text(output_directory, "metrics.json"))
    assert metrics["overlap_checked"] is False
    assert metrics["cohorts"]["external"]["optimistic"] is None


def test_write_results_states_unchecked_overlap_in_every_output(output_directory):
    paths = [*output_directory.glob("*/*"), *output_directory.glob("*.html")]
    assert len(paths) >= 14
    for path in [*paths, output_directory / "metrics.json", output_directory / "predictions.csv"]:
        text = path.read_text("utf-8").lower()
        assert not re.search("held.out", text), path.name
        assert re.search("overlap (was )?not checked", text), path.name


def test_write_results_reports_a_checked_cohort_as_held_out(tmp_path):
    results = simulated.create_results(PATIENTS[2:3], overlap_checked=True)
    metrics = write_results(StoragePath.parse(tmp_path), results)
    assert metrics["overlap_checked"] is True
    assert metrics["cohorts"]["external"]["optimistic"] is False
    assert "held out" in read_text(tmp_path, "tables/cohorts.csv")
    assert [row["warnings"] for row in read_rows(tmp_path, "predictions.csv")] == [""]
    assert not re.search(
        "not checked|Input warnings", read_text(tmp_path) + read_text(tmp_path, "cases.html")
    )


def test_write_results_appends_the_overlap_warning_to_each_prediction(output_directory):
    rows = read_rows(output_directory, "predictions.csv")
    expected = [[*patient.warnings, OVERLAP_WARNING] for patient in PATIENTS]
    assert [row["warnings"].split(" | ") for row in rows] == expected
    for name in ("record.json", "metrics.json", "cases.html", "tables/input-warnings.csv"):
        assert OVERLAP_WARNING not in read_text(output_directory, name)
