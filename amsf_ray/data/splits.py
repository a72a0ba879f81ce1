"""Grouping of patient ids by person, and validation folds that never split a person."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from amsf_ray.core.errors import InputError
from amsf_ray.data.dataset import PreparedPatient
from amsf_ray.method.splits import count_minority_groups, split_groups
from amsf_ray.study.leakage import find_placeholder_keys, get_identity_keys


def assign_folds(
    patients: Sequence[PreparedPatient],
    fold_count: int,
    *,
    seed: int,
    linked_ids: Iterable[Iterable[str]] = (),
    min_class_count: int = 2,
) -> dict[str, int]:
    """Return a fold index below `fold_count` for each id of `patients`, stratified by class.

    Ids that `group_by_person` joins, given `linked_ids`, share a fold. `seed` fixes the folds.
    Raises `InputError` unless each fold can have `min_class_count` people of each class: with
    fewer than 2, the variance of an AUC is undefined.
    """
    patients = sorted(patients, key=lambda patient: patient.id)
    labels = np.array([patient.label for patient in patients])
    groups = group_by_person(patients, linked_ids)
    if (minority_count := count_minority_groups(labels, groups)) < min_class_count * fold_count:
        max_fold_count = minority_count // min_class_count
        raise InputError.from_cause(
            f"One class has {minority_count} training patient(s), but {fold_count} folds need "
            f"{min_class_count * fold_count}",
            f"Pass --folds {max_fold_count}."
            if max_fold_count > 1
            else "Add patients, or train without tuning.",
        )
    folds = split_groups(labels, groups, fold_count, seed).tolist()
    return {patient.id: fold for patient, fold in zip(patients, folds, strict=True)}


def group_by_person(
    patients: Sequence[PreparedPatient], linked_ids: Iterable[Iterable[str]]
) -> np.ndarray:
    """Return a person index for each of `patients`, numbered in order of first appearance.

    Ids are one person if their identities match, or if a set in `linked_ids` contains both.
    """
    placeholder_keys = find_placeholder_keys(
        (patient.id, identity) for patient in patients for identity in patient.identities
    )
    ids_by_key = defaultdict(list)
    for patient in patients:
        for key in get_identity_keys(None, patient.identities) - placeholder_keys:
            ids_by_key[key].append(patient.id)
    people = DisjointSet(patient.id for patient in patients)
    for ids in map(list, [*ids_by_key.values(), *linked_ids]):
        for patient_id in ids:
            people.add(patient_id)  # an id outside `patients` can still connect two sets
            people.merge(ids[0], patient_id)
    indices: dict[str, int] = {}
    return np.array(
        [indices.setdefault(people[patient.id], len(indices)) for patient in patients], dtype=int
    )
