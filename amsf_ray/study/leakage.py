"""Detection of one person under several ids, within the target or between it and a source."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from decimal import Decimal

from amsf_ray.core.errors import Problem
from amsf_ray.core.text import format_list
from amsf_ray.study.records import TRAIN_COHORT

Identity = Mapping[str, str]  # as in `LoadedImage.identity`
_PatientGroup = tuple[tuple[str, str], ...]  # sorted pairs of (patient id, cohort)

NORMALIZED_ID_PREFIX = "like:"
# A PatientID is an anonymiser's placeholder if a majority of at least this many patients have it.
MIN_PLACEHOLDER_PATIENT_COUNT = 5

# The `Identity` fields that identify a person, and how a message describes a match in each.
_IDENTITY_FIELDS = {
    "pixels": "identical pixels",
    "study": "one DICOM study",
    "patient": "one DICOM PatientID",
}
_NUMERIC_ID = re.compile(r"\d{1,40}(\.0*)?|\d(\.\d{1,40})?e\+?\d{1,2}", re.ASCII)
_MAX_LISTED_PATIENTS = 10


def normalize_patient_id(patient: str) -> str:
    """Return the id `patient` without letter case or number format: `007` and `7.0` become `7`."""
    casefolded_id = patient.casefold()
    if _NUMERIC_ID.fullmatch(casefolded_id) and (number := Decimal(casefolded_id)) == int(number):
        return str(int(number))
    return casefolded_id


def get_identity_keys(patient: str | None, identities: Iterable[Identity]) -> set[str]:
    """Return the keys that match a person by the id `patient` or by their images' `identities`."""
    keys = {
        f"{field}:{identity[field]}"
        for identity in identities
        for field in _IDENTITY_FIELDS
        if field in identity
    }
    if patient is not None:
        keys |= {f"id:{patient}", NORMALIZED_ID_PREFIX + normalize_patient_id(patient)}
    return keys


def find_placeholder_keys(rows: Iterable[tuple[str, Identity]]) -> set[str]:
    """Return the identity keys of placeholder DICOM PatientIDs in `rows` of (patient, identity)."""
    patients_by_key = defaultdict(set)
    for patient, identity in rows:
        if "patient" in identity:
            patients_by_key[f"patient:{identity['patient']}"].add(patient)
    patient_count = len(set().union(*patients_by_key.values()))
    min_count = max(MIN_PLACEHOLDER_PATIENT_COUNT, patient_count // 2 + 1)
    return {key for key, patients in patients_by_key.items() if len(patients) >= min_count}


def find_duplicate_patients(rows: Iterable[tuple[str, str, Identity]]) -> list[Problem]:
    """Return a problem for each person with several ids in `rows` of (patient, cohort, identity).

    It is an error across cohorts. Within one cohort it is a warning: the person is counted twice.
    """
    rows = list(rows)
    placeholder_keys = find_placeholder_keys((patient, identity) for patient, _, identity in rows)
    patients_by_key: dict[str, set[tuple[str, str]]] = defaultdict(set)
    sites_by_key: dict[str, set[str | None]] = defaultdict(set)
    for patient, cohort, identity in rows:
        for key in get_identity_keys(None, [identity]) - placeholder_keys:
            patients_by_key[key].add((patient, cohort))
            sites_by_key[key].add(identity.get("site"))

    matching_fields: dict[_PatientGroup, set[str]] = defaultdict(set)
    certain_groups = set()
    for key, patients in patients_by_key.items():
        if len({patient for patient, _ in patients}) > 1:
            field, group = key.partition(":")[0], tuple(sorted(patients))
            matching_fields[group].add(field)
            # PatientIDs are unique only within a hospital, so two sites may use the same one.
            if field != "patient" or len(sites_by_key[key] - {None}) < len(patients):
                certain_groups.add(group)
    problems = [
        _make_duplicate_problem(group, fields, is_certain=group in certain_groups)
        for group, fields in sorted(matching_fields.items())
    ]
    if placeholder_keys:
        cause = "Most patients share one DICOM PatientID, so it cannot detect duplicate patients"
        remedy = "Check that each person has the same `patient` id in every manifest."
        problems.append(Problem(cause, remedy, severity="warning"))
    return problems


def _make_duplicate_problem(group: _PatientGroup, fields: set[str], *, is_certain: bool) -> Problem:
    names = format_list(
        (f"`{patient}` ({cohort})" for patient, cohort in group), _MAX_LISTED_PATIENTS
    )
    evidence = " and ".join(text for field, text in _IDENTITY_FIELDS.items() if field in fields)
    cause = f"Patients {names} share {evidence}"
    remedy = "Give each person one id and one cohort, or exclude the duplicates with `exclude`."
    if not is_certain:
        return Problem(f"{cause}, though at different sites", remedy, severity="warning")
    spans_cohorts = len({cohort for _, cohort in group}) > 1
    return Problem(cause, remedy, severity="error" if spans_cohorts else "warning")


def find_ambiguous_ids(
    cohorts: Mapping[str, str], source_ids: Collection[str]
) -> list[tuple[str, Problem]]:
    """Return (id, error) for each of `source_ids` that may be a held-out patient's id, reformatted.

    `cohorts` gives the cohort of each target patient.
    """
    held_out_ids = defaultdict(list)
    for patient, cohort in sorted(cohorts.items()):
        if cohort != TRAIN_COHORT:
            held_out_ids[normalize_patient_id(patient)].append(patient)
    ambiguous_ids = []
    for source_id in source_ids:
        for patient in held_out_ids.get(normalize_patient_id(source_id), []):
            # If both tables contain both ids, neither has reformatted them: they are two people.
            if source_id != patient and not (source_id in cohorts and patient in source_ids):
                cause = f"Patient `{source_id}` may be the target's held-out patient `{patient}`"
                remedy = (
                    "If they are one person, write the id the same way in both (in Excel, format "
                    "the column as text). If not, give this source's ids a prefix and set "
                    "`infer_patients: false`."
                )
                ambiguous_ids.append((source_id, Problem(cause, remedy)))
    return ambiguous_ids


def make_patient_id_conflict_problem(patient_id: str) -> Problem:
    """Return the error for a `patient_id` whose rows have different DICOM PatientIDs."""
    return Problem(
        f"Patient `{patient_id}` has a different DICOM PatientID on different rows, so two people "
        "would be scored as one",
        "Give each person a distinct id in the `patient` column. If this is one person, export "
        "both rows with one PatientID, or keep only one of the rows.",
    )
