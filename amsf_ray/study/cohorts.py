"""Assignment of the target's patients to the training cohort and the held-out cohorts."""

import hashlib
from collections import Counter
from pathlib import Path

from amsf_ray.core.errors import InputError, Problem
from amsf_ray.core.text import find_closest_match, format_list, normalize_text, strip_punctuation
from amsf_ray.study.headers import match_columns
from amsf_ray.study.id_index import is_distinctive, normalize_id
from amsf_ray.study.manifest_validation import ID_SPELLING_REMEDY, normalize_cohort_names
from amsf_ray.study.records import TRAIN_COHORT, Manifest, ManifestRow
from amsf_ray.study.table_reader import read_table

INTERNAL_COHORT = "internal"
TRAIN_FRACTION = 0.6
MIN_TRAINING_PATIENTS_PER_CLASS = 2

_COHORT_FILE_HEADERS = {"patient": "patient", "cohort": "cohort"}

FirstRows = dict[str, ManifestRow]  # the first manifest row, by patient id


def assign_cohorts(
    manifest: Manifest, cohort_file: Path | None
) -> tuple[dict[str, str], list[Problem]]:
    """Return the cohort by patient id, and the problems that are not in `manifest.problems`.

    The `cohort` column of `manifest` has priority. Without it, the patients in `cohort_file` (an
    earlier run's cohorts.csv) keep their cohorts, and the others get a split stratified by class.
    """
    file = manifest.file
    first_rows = {row.patient: row for row in reversed(manifest.rows) if row.patient is not None}
    saved_cohorts, problems = ({}, []) if cohort_file is None else _read_cohort_file(cohort_file)
    cohorts = {patient: row.cohort for patient, row in first_rows.items() if row.cohort}
    if cohorts:
        problems += _check_saved_cohorts(file, first_rows, saved_cohorts, cohort_file)
    else:
        problems += _check_saved_ids(file, first_rows, saved_cohorts, cohort_file)
        cohorts = _split_patients(first_rows, saved_cohorts)
    problems += _check_id_punctuation(file, first_rows)
    problems += _check_train_spelling(file, first_rows, cohorts)
    # Invalid rows reduce the counts, so an error about cohort sizes would be misleading.
    if not any(problem.severity == "error" for problem in manifest.problems + problems):
        problems += _check_cohort_sizes(file, first_rows, cohorts)
    return dict(sorted(cohorts.items())), problems


def _split_patients(first_rows: FirstRows, saved_cohorts: dict[str, str]) -> dict[str, str]:
    """Assign new patients so that `TRAIN_FRACTION` of each class is in the training cohort."""
    cohorts = {
        patient: saved_cohorts[patient] for patient in first_rows if patient in saved_cohorts
    }
    internal_name = next(
        (name for name in saved_cohorts.values() if normalize_text(name) == INTERNAL_COHORT),
        INTERNAL_COHORT,
    )
    for label in (0, 1):
        class_patients = [patient for patient, row in first_rows.items() if row.label == label]
        assigned_counts = Counter(
            normalize_text(cohorts[patient]) for patient in class_patients if patient in cohorts
        )
        # Sorting by digest is a shuffle that depends on neither the machine nor the row order.
        new_patients = sorted(
            set(class_patients) - set(cohorts),
            key=lambda patient: hashlib.sha256(patient.encode()).digest(),
        )
        train_count = assigned_counts[TRAIN_COHORT]
        total_count = train_count + assigned_counts[INTERNAL_COHORT] + len(new_patients)
        new_train_count = round(TRAIN_FRACTION * total_count) - train_count
        cohorts |= {
            patient: TRAIN_COHORT if rank < new_train_count else internal_name
            for rank, patient in enumerate(new_patients)
        }
    return cohorts


def _read_cohort_file(path: Path) -> tuple[dict[str, str], list[Problem]]:
    file = str(path)
    try:
        table = read_table(path, expected_headers=_COHORT_FILE_HEADERS)
    except InputError as error:
        return {}, error.problems
    indices, problems, _ = match_columns(table, file, _COHORT_FILE_HEADERS, _COHORT_FILE_HEADERS)
    if not table.rows:
        remedy = "Set `target.cohorts` to a run's cohorts.csv."
        problems.append(Problem("The table has no rows", remedy, file))
    if problems:
        return {}, problems
    cohort_names = normalize_cohort_names(row[indices["cohort"]] for row in table.rows)
    cohorts: dict[str, str] = {}
    for line, row in zip(table.lines, table.rows, strict=True):
        patient, cohort = row[indices["patient"]], cohort_names[row[indices["cohort"]]]
        if not (patient and cohort):
            cause = f"The `{'cohort' if patient else 'patient'}` cell is empty"
            problems.append(Problem(cause, "Enter a value, or delete the row.", file, line))
        elif cohorts.setdefault(patient, cohort) != cohort:
            cause = f"Patient `{patient}` is in two cohorts, `{cohorts[patient]}` and `{cohort}`"
            problems.append(Problem(cause, "Delete one of the rows.", file, line))
    return cohorts, table.problems + problems


def _check_saved_cohorts(
    file: str, first_rows: FirstRows, saved_cohorts: dict[str, str], cohort_file: Path | None
) -> list[Problem]:
    """Return an error for each patient whose `cohort` cell differs from `saved_cohorts`."""
    remedy = "Use the same cohort in both files, or remove the `cohort` column or `target.cohorts`."
    return [
        Problem(
            f"Patient `{patient}` is in `{row.cohort}` in the manifest, but in "
            f"`{saved_cohorts[patient]}` in {cohort_file}",
            remedy,
            file,
            row.line,
        )
        for patient, row in reversed(first_rows.items())
        if patient in saved_cohorts
        and normalize_text(saved_cohorts[patient]) != normalize_text(row.cohort or "")
    ]


def _check_saved_ids(
    file: str, first_rows: FirstRows, saved_cohorts: dict[str, str], cohort_file: Path | None
) -> list[Problem]:
    """Return errors for ids whose spelling differs from `saved_cohorts`.

    Such a patient would be treated as new, and could move into the training cohort.
    """

    def make_key(patient: str) -> str:
        return normalize_text(patient).lstrip("0")

    unmatched_ids = {
        make_key(patient): patient for patient in saved_cohorts if patient not in first_rows
    }
    remedy = "Use the same id in both files. Excel removes leading zeros when it saves a CSV."
    problems = [
        Problem(
            f"Patient `{patient}` is not in {cohort_file}, but `{saved_id}` is",
            remedy,
            file,
            row.line,
        )
        for patient, row in reversed(first_rows.items())
        if patient not in saved_cohorts and (saved_id := unmatched_ids.get(make_key(patient)))
    ]
    if first_rows and saved_cohorts and not problems and not saved_cohorts.keys() & first_rows:
        cause = f"None of these patients is in the manifest {file}"
        remedy = "Set `target.cohorts` to this study's cohorts.csv."
        problems.append(Problem(cause, remedy, str(cohort_file)))
    return problems


def _check_id_punctuation(file: str, first_rows: FirstRows) -> list[Problem]:
    """Return errors for ids such as `GC_0001` and `GC-0001`: one person could be in two cohorts."""
    first_ids: dict[tuple[str, str], str] = {}
    problems = []
    for patient, row in reversed(first_rows.items()):
        key = normalize_id(patient), strip_punctuation(patient)
        first_id = first_ids.setdefault(key, patient)
        # `reconcile_rows` reports a difference in letter case.
        if normalize_text(first_id) != normalize_text(patient) and is_distinctive(patient):
            cause = f"Patient `{patient}` differs from `{first_id}` only in punctuation"
            problems.append(Problem(cause, ID_SPELLING_REMEDY, file, row.line))
    return problems


def _check_train_spelling(
    file: str, first_rows: FirstRows, cohorts: dict[str, str]
) -> list[Problem]:
    """Return an error for each cohort name that is similar, but not equal, to `TRAIN_COHORT`."""
    first_lines = {
        cohorts[patient]: row.line for patient, row in first_rows.items() if patient in cohorts
    }
    remedy = f"Rename it `{TRAIN_COHORT}` to train on it. To hold it out, use a less similar name."
    return [
        Problem(
            f"The cohort `{name}` would be held out, since it is not `{TRAIN_COHORT}`",
            remedy,
            file,
            line,
        )
        for name, line in sorted(first_lines.items())
        if name != TRAIN_COHORT
        and (
            strip_punctuation(name).startswith(TRAIN_COHORT)
            or find_closest_match(name, [TRAIN_COHORT], cutoff=0.85)
        )
    ]


def _check_cohort_sizes(file: str, first_rows: FirstRows, cohorts: dict[str, str]) -> list[Problem]:
    counts = Counter((cohort, first_rows[patient].label) for patient, cohort in cohorts.items())
    names = sorted(set(cohorts.values()))
    if TRAIN_COHORT not in names:
        cause = (
            f"No patient is in the cohort `{TRAIN_COHORT}`; the cohorts are {format_list(names)}"
        )
        remedy = f"Set `cohort` to `{TRAIN_COHORT}` for the training patients."
        return [Problem(cause, remedy, file)]
    problems = []
    if min(counts[TRAIN_COHORT, 0], counts[TRAIN_COHORT, 1]) < MIN_TRAINING_PATIENTS_PER_CLASS:
        cause = (
            f"The training cohort has {counts[TRAIN_COHORT, 1]} positive "
            f"and {counts[TRAIN_COHORT, 0]} negative patients"
        )
        remedy = f"It needs at least {MIN_TRAINING_PATIENTS_PER_CLASS} patients of each class."
        problems.append(Problem(cause, remedy, file))
    if names == [TRAIN_COHORT]:
        remedy = (
            "Assign some patients to another cohort: metrics on training patients are optimistic."
        )
        problems.append(Problem("No patient is held out", remedy, file, severity="warning"))
    for name in names:
        if name != TRAIN_COHORT and not (counts[name, 0] and counts[name, 1]):
            cause = f"The cohort `{name}` has one class, so it gets predictions but no AUC"
            remedy = "Add patients of the other class."
            problems.append(Problem(cause, remedy, file, severity="warning"))
    return problems
