from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from amsf_ray.core.errors import InputError
from amsf_ray.data.dataset import PreparedPatient
from amsf_ray.data.splits import assign_folds, group_by_person


def create_patient(number, label, **identity):
    return PreparedPatient(
        id=f"p{number}",
        label=label,
        cohort="train",
        clinical={},
        area=None,
        positions=(),
        metadata=[],
        identities=[identity],
    )


@given(st.integers(2, 5), st.integers(10, 40), st.integers(10, 40), st.randoms())
def test_assign_folds_is_stratified_and_ignores_patient_order(
    fold_count, negative_count, positive_count, random
):
    patients = [
        create_patient(n, int(n >= negative_count)) for n in range(negative_count + positive_count)
    ]
    folds = assign_folds(patients, fold_count, seed=0)
    for label in (0, 1):
        sizes = Counter(folds[patient.id] for patient in patients if patient.label == label)
        assert len(sizes) == fold_count and max(sizes.values()) - min(sizes.values()) <= 1
    random.shuffle(patients)
    assert assign_folds(patients, fold_count, seed=0) == folds


@given(st.integers(0, 1000))
def test_assign_folds_keeps_the_ids_of_one_person_in_one_fold(seed):
    duplicates = [create_patient(0, 0, pixels="a"), create_patient(1, 0, pixels="a", study="s")]
    patients = [
        *duplicates,
        create_patient(2, 1, study="s"),
        *(create_patient(n, n % 2) for n in range(3, 30)),
    ]
    folds = assign_folds(patients, 4, seed=seed, linked_ids=[{"p5", "p7", "held-out"}])
    assert folds["p0"] == folds["p1"] == folds["p2"] and folds["p5"] == folds["p7"]


def test_group_by_person_connects_links_through_an_absent_id():
    patients = [create_patient(n, n % 2) for n in range(4)]
    assert group_by_person(patients, [{"p1", "x"}, {"x", "p3"}]).tolist() == [0, 1, 2, 1]


def test_assign_folds_ignores_a_placeholder_patient_id():
    patients = [create_patient(n, n % 2, patient="same") for n in range(12)]
    assert set(assign_folds(patients, 3, seed=0).values()) == {0, 1, 2}


def test_assign_folds_refuses_too_many_folds():
    with pytest.raises(InputError, match="Pass --folds 2"):
        assign_folds([create_patient(n, int(n < 5)) for n in range(30)], 3, seed=0)
