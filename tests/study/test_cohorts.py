from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from amsf_ray.imaging.types import ImageSource
from amsf_ray.study.cohorts import assign_cohorts
from amsf_ray.study.records import Manifest, ManifestRow
from amsf_ray.study.table_reader import format_csv


def make_manifest(ids, cohorts=None):
    """Return a manifest with one row for patient of `ids`, with alternating labels."""
    rows = [
        ManifestRow(
            index + 2, ImageSource(Path(patient)), index % 2, patient, cohorts and cohorts[index]
        )
        for index, patient in enumerate(ids)
    ]
    return Manifest("m.csv", rows)


def make_ids(count):
    return [f"{index:03}" for index in range(count)]


def format_errors(problems):
    return [str(problem) for problem in problems if problem.severity == "error"]


@pytest.fixture
def write_cohort_file(tmp_path):
    def write_file(pairs):
        (tmp_path / "cohorts.csv").write_text(format_csv(["patient", "cohort"], pairs))
        return tmp_path / "cohorts.csv"

    return write_file


@given(st.lists(st.text(min_size=1), min_size=6, max_size=40, unique=True), st.randoms())
def test_assign_cohorts_splits_each_class_60_40_in_any_row_order(ids, random):
    manifest = make_manifest(ids)
    cohorts, problems = assign_cohorts(manifest, None)
    assert problems == []
    for class_ids in (ids[0::2], ids[1::2]):
        assert (
            abs(sum(cohorts[patient] == "train" for patient in class_ids) - 0.6 * len(class_ids))
            < 0.5
        )
    manifest.rows += manifest.rows[:3]
    random.shuffle(manifest.rows)
    assert assign_cohorts(manifest, None)[0] == cohorts


def test_assign_cohorts_preserves_saved_cohorts_when_patients_are_added_or_removed(
    write_cohort_file,
):
    old_cohorts, _ = assign_cohorts(make_manifest(make_ids(20)), None)
    new_cohorts, problems = assign_cohorts(
        make_manifest(make_ids(42)[2:]), write_cohort_file(old_cohorts.items())
    )
    assert problems == []
    assert all(new_cohorts[patient] == old_cohorts[patient] for patient in make_ids(20)[2:])
    counts = Counter((cohort, int(patient) % 2) for patient, cohort in new_cohorts.items())
    assert counts == {("train", 0): 12, ("train", 1): 12, ("internal", 0): 8, ("internal", 1): 8}


@pytest.mark.parametrize(
    ("pairs", "expected_text"),
    [
        ([("7", "internal"), ("001", "train")], "leading zeros"),
        ([("x", "train")], "None of these patients"),
        ([("001", "train"), ("001", "internal")], "two cohorts"),
        ([("001", "")], "empty"),
        ([], "no rows"),
    ],
)
def test_assign_cohorts_refuses_an_invalid_cohort_file(write_cohort_file, pairs, expected_text):
    (message,) = format_errors(
        assign_cohorts(make_manifest(make_ids(10)), write_cohort_file(pairs))[1]
    )
    assert expected_text in message


def test_assign_cohorts_refuses_a_cohort_file_that_conflicts_with_the_column(write_cohort_file):
    manifest = make_manifest(make_ids(6), ["train"] * 4 + ["internal"] * 2)
    assert assign_cohorts(manifest, write_cohort_file([("000", "Train")]))[1] == []
    (message,) = format_errors(assign_cohorts(manifest, write_cohort_file([("005", "train")]))[1])
    assert "row 7" in message


@pytest.mark.parametrize(
    ("cohorts", "expected_text"),
    [
        (["training"] * 6, "`training` would be held out"),
        (["train"] * 4 + ["Train set"] * 2, "`Train set` would be held out"),
        (["train"] * 5 + ["trian"], "`trian` would be held out"),
        (["development"] * 4 + ["test"] * 2, "the cohorts are development, test"),
        (["train"] * 3 + ["test"] * 3, "1 positive and 2 negative"),
    ],
)
def test_assign_cohorts_requires_a_training_cohort(cohorts, expected_text):
    (message,) = format_errors(assign_cohorts(make_manifest(make_ids(6), cohorts), None)[1])
    assert expected_text in message


def test_assign_cohorts_warns_of_a_held_out_cohort_with_one_class():
    _, (problem,) = assign_cohorts(make_manifest(make_ids(5), ["train"] * 4 + ["brain"]), None)
    assert problem.severity == "warning"
    assert "`brain` has one class" in problem.cause
