import pytest

from amsf_ray.study.leakage import find_ambiguous_ids, find_duplicate_patients, normalize_patient_id


def get_severities(*rows):
    return [problem.severity for problem in find_duplicate_patients(rows)]


@pytest.mark.parametrize("key", ["pixels", "study", "patient"])
def test_find_duplicate_patients_is_an_error_across_cohorts_and_a_warning_within_one(key):
    assert get_severities(("a", "train", {key: "x"}), ("b", "test", {key: "x"})) == ["error"]
    assert get_severities(("a", "train", {key: "x"}), ("b", "train", {key: "x"})) == ["warning"]
    assert get_severities(("a", "train", {key: "x"}), ("a", "train", {key: "x"})) == []


def test_find_duplicate_patients_ignores_a_shared_site():
    assert get_severities(("a", "train", {"site": "x"}), ("b", "test", {"site": "x"})) == []


def test_find_duplicate_patients_reports_many_shared_slices_once():
    rows = [
        (name, name, {"pixels": str(index), "study": "s"}) for name in "ab" for index in range(30)
    ]
    assert get_severities(*rows) == ["error"]


def test_find_duplicate_patients_only_warns_of_one_patient_id_at_two_sites():
    first, second = {"patient": "1", "site": "A"}, {"patient": "1", "site": "B"}
    assert get_severities(("a", "train", first), ("b", "test", second)) == ["warning"]
    assert get_severities(("a", "train", first), ("b", "test", {"patient": "1"})) == ["error"]


def test_find_duplicate_patients_only_warns_of_a_placeholder_patient_id():
    rows = [
        (str(index), "train" if index % 2 else "test", {"patient": "same"}) for index in range(6)
    ]
    assert get_severities(*rows) == ["warning"]


@pytest.mark.parametrize(
    ("target_id", "source_id"),
    [("007", "7"), ("7", "7.0"), ("1e5", "100000"), ("1E+05", "1e5"), ("Ab", "aB")],
)
def test_find_ambiguous_ids_matches_a_reformatted_held_out_id(target_id, source_id):
    assert normalize_patient_id(target_id) == normalize_patient_id(source_id)
    assert [
        matched_id for matched_id, _ in find_ambiguous_ids({target_id: "test"}, [source_id])
    ] == [source_id]
    assert find_ambiguous_ids({target_id: "train"}, [source_id]) == []
    assert find_ambiguous_ids({target_id: "test"}, [target_id]) == []


@pytest.mark.parametrize(
    ("target_id", "source_id"), [("7", "70"), ("7.1", "7"), ("a07", "a7"), ("NA", "0")]
)
def test_normalize_patient_id_keeps_different_ids_distinct(target_id, source_id):
    assert normalize_patient_id(target_id) != normalize_patient_id(source_id)


def test_find_ambiguous_ids_accepts_tables_that_both_contain_both_ids():
    cohorts = {"007": "test", "7": "train"}
    assert find_ambiguous_ids(cohorts, ["007", "7"]) == []
    assert len(find_ambiguous_ids(cohorts, ["7"])) == 1
