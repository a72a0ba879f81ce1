"""Patients grouped by cohort, with each cohort's role in the evaluation."""

from collections.abc import Iterable, Sequence

import numpy as np

from amsf_ray.study.patient import Patient, PatientType
from amsf_ray.study.records import TRAIN_COHORT

OVERLAP_NOT_CHECKED = "overlap not checked"


def group_by_cohort(patients: Iterable[PatientType]) -> dict[str, list[PatientType]]:
    """Return `patients` by cohort name, sorted by id: `train`, `internal`, then others by name."""
    groups: dict[str, list[PatientType]] = {}
    for patient in sorted(patients, key=lambda patient: patient.id):
        groups.setdefault(patient.cohort or "external", []).append(patient)
    names = sorted(groups, key=lambda name: (name != TRAIN_COHORT, name != "internal", name))
    return {name: groups[name] for name in names}


class Cohort:
    """The `patients` of the cohort `name`, with their labels and lesion areas as arrays.

    With `is_overlap_unknown`, a cohort other than `train` is evaluated, but `is_held_out` is False.
    """

    def __init__(
        self, name: str, patients: Sequence[Patient], is_overlap_unknown: bool = False
    ) -> None:
        self.name, self.patients = name, patients
        self.is_training = name == TRAIN_COHORT
        self.is_held_out = not self.is_training and not is_overlap_unknown
        known_role = "fitting" if self.is_training else "held out"
        self.role = OVERLAP_NOT_CHECKED if is_overlap_unknown else known_role
        qualifiers = ["optimistic"] * self.is_training + [OVERLAP_NOT_CHECKED] * is_overlap_unknown
        self.title = f"{name} ({', '.join(qualifiers)})" if qualifiers else name
        self.labels = np.array([patient.label for patient in patients], dtype=int)
        self.areas = np.array([patient.area for patient in patients], dtype=float)  # NaN if unknown
        self.minority_count = int(np.bincount(self.labels, minlength=2).min())
