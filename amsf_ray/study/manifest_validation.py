"""Consistency checks across the rows of one manifest."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace

from amsf_ray.core.errors import Problem
from amsf_ray.core.text import (
    format_list,
    is_missing_value,
    normalize_decimal_point,
    normalize_text,
    parse_number,
    strip_punctuation,
)
from amsf_ray.study.records import TRAIN_COHORT, Manifest, ManifestRow

ID_SPELLING_REMEDY = "Use one spelling for one patient, or clearly different ids for two patients."

_MAX_CATEGORIES = 12
_AMBIGUOUS_COMMA_NUMBER = re.compile(r"[1-9]\d{0,2},\d{3}")

RowsByPatient = dict[str, list[ManifestRow]]


def reconcile_rows(manifest: Manifest, *, is_source: bool) -> None:
    """Normalize the cohorts and clinical values of `manifest` in place, and report conflicts.

    Exact duplicate rows are removed. If `is_source`, a patient may have both labels.
    """
    names = normalize_cohort_names(row.cohort for row in manifest.rows if row.cohort)
    if any(spelling != name for spelling, name in names.items()):
        manifest.rows = [replace(row, cohort=names.get(row.cohort or "")) for row in manifest.rows]
    _check_cohort_names(manifest, set(names.values()))
    _remove_duplicate_rows(manifest)
    rows_by_patient: RowsByPatient = defaultdict(list)
    for row in manifest.rows:
        if row.patient is not None:
            rows_by_patient[row.patient].append(row)
    _check_id_spellings(manifest, rows_by_patient)
    _check_labels_and_cohorts(manifest, rows_by_patient, is_source=is_source)
    for column in manifest.rows[0].clinical if manifest.rows else ():
        _merge_clinical_values(manifest, rows_by_patient, column)


def _choose_canonical_spellings(texts: Iterable[str]) -> dict[str, str]:
    """Map each of `texts` to its most frequent spelling, independently of their order."""
    counts = Counter(texts)
    spellings: dict[str, str] = {}
    for text in sorted(counts, key=lambda text: (-counts[text], text)):
        spellings.setdefault(normalize_text(text), " ".join(text.split()))
    return {text: spellings[normalize_text(text)] for text in counts}


def normalize_cohort_names(cohorts: Iterable[str]) -> dict[str, str]:
    """Map each name in `cohorts` to its most frequent spelling, or to `TRAIN_COHORT`."""
    return {
        spelling: TRAIN_COHORT if normalize_text(spelling) == TRAIN_COHORT else name
        for spelling, name in _choose_canonical_spellings(cohorts).items()
    }


def _check_cohort_names(manifest: Manifest, names: set[str]) -> None:
    first_names: dict[str, str] = {}
    for name in sorted(names):
        if (first_name := first_names.setdefault(strip_punctuation(name), name)) != name:
            line = next(row.line for row in manifest.rows if row.cohort == name)
            cause = f"The cohorts `{first_name}` and `{name}` differ only in punctuation"
            remedy = "Use one spelling for one cohort, or clearly different names for two cohorts."
            manifest.problems.append(Problem(cause, remedy, manifest.file, line))


def _remove_duplicate_rows(manifest: Manifest) -> None:
    """Report each row that repeats an image, and remove it if all of its values are equal."""
    first_rows: dict[tuple[object, ...], ManifestRow] = {}
    remaining_rows = []
    for row in manifest.rows:
        source = row.source
        key = str(source.image), source.mask, source.roi, source.series
        first_row = first_rows.setdefault(key, row)
        is_duplicate = first_row is not row and replace(first_row, line=row.line) == row
        if first_row is not row:
            cause = f"The same image is on row {first_row.line}"
            remedy = "Correct the path, or delete one of the rows."
            if {first_row.label, row.label} == {0, 1}:
                problem = Problem(f"{cause} with the other label", remedy)
            elif is_duplicate:
                problem = Problem(f"{cause}, and is used once", remedy, severity="warning")
            else:  # across cohorts, `find_duplicate_patients` reports identical pixels as an error
                problem = Problem(f"{cause} with different values", remedy, severity="warning")
            manifest.problems.append(problem.with_location(manifest.file, row.line))
        if not is_duplicate:
            remaining_rows.append(row)
    manifest.rows = remaining_rows


def _check_id_spellings(manifest: Manifest, rows_by_patient: RowsByPatient) -> None:
    first_ids: dict[str, str] = {}
    for patient, rows in rows_by_patient.items():
        if (first_id := first_ids.setdefault(normalize_text(patient), patient)) != patient:
            cause = (
                f"Patient `{patient}` differs from `{first_id}` on row "
                f"{rows_by_patient[first_id][0].line} only in letter case or spacing"
            )
            problem = Problem(cause, ID_SPELLING_REMEDY, manifest.file, rows[0].line)
            manifest.problems.append(problem)


def _check_labels_and_cohorts(
    manifest: Manifest, rows_by_patient: RowsByPatient, *, is_source: bool
) -> None:
    mixed_label_lines = []
    for patient, rows in rows_by_patient.items():
        label_lines = {row.label: row.line for row in reversed(rows) if row.label is not None}
        cohort_lines = {row.cohort: row.line for row in reversed(rows) if row.cohort}
        # In a source, tumour and normal tissue often come from one person.
        if len(label_lines) > 1 and is_source:
            mixed_label_lines.append(rows[0].line)
        elif len(label_lines) > 1:
            _add_conflict(manifest, f"Patient `{patient}` has both labels", label_lines.values())
        if len(cohort_lines) > 1:
            cause = f"Patient `{patient}` is in the cohorts {format_list(sorted(cohort_lines))}"
            _add_conflict(manifest, cause, cohort_lines.values())
    if mixed_label_lines:
        cause = f"{len(mixed_label_lines):,} patients of this source have images of both classes"
        remedy = "This is expected for tumour and normal tissue; otherwise correct the labels."
        problem = Problem(cause, remedy, manifest.file, mixed_label_lines[0], "warning")
        manifest.problems.append(problem)


def _add_conflict(manifest: Manifest, cause: str, lines: Iterable[int | None]) -> None:
    sorted_lines = sorted(filter(None, lines))
    cause = f"{cause} (rows {format_list(sorted_lines)})"
    remedy = "Use one value on all of the patient's rows, or different ids for different people."
    manifest.problems.append(Problem(cause, remedy, manifest.file, sorted_lines[-1]))


def _normalize_clinical_cells(manifest: Manifest, column: str) -> dict[str, str]:
    """Map each cell of `column` to its value: "" if missing, and a number with a decimal point."""
    values = _choose_canonical_spellings(row.clinical[column] for row in manifest.rows)
    comma_numbers = {cell for cell in values if "," in cell and parse_number(cell) is not None}
    if comma_numbers and all(map(_AMBIGUOUS_COMMA_NUMBER.fullmatch, comma_numbers)):
        line = next(row.line for row in manifest.rows if row.clinical[column] in comma_numbers)
        cause = f"The comma in `{column}` could separate thousands or decimals"
        remedy = "Write the number with a decimal point, or with no separator."
        manifest.problems.append(Problem(cause, remedy, manifest.file, line))
    for cell, text in values.items():
        if is_missing_value(text):
            values[cell] = ""
        elif parse_number(text) is not None:
            values[cell] = normalize_decimal_point(text)
    return values


def _merge_clinical_values(manifest: Manifest, rows_by_patient: RowsByPatient, column: str) -> None:
    """Copy each patient's value of `column` to all of their rows, and report conflicts."""
    values = _normalize_clinical_cells(manifest, column)
    categories = {text for text in values.values() if text and parse_number(text) is None}
    if len(categories) > max(_MAX_CATEGORIES, len(rows_by_patient) / 2):
        cause = (
            f"`{column}` has {len(categories):,} distinct text values for "
            f"{len(rows_by_patient):,} patients, which could identify them"
        )
        remedy = "Remove it from `target.clinical`, or use numbers or a few categories."
        manifest.problems.append(Problem(cause, remedy, manifest.file))
    for patient, rows in rows_by_patient.items():
        value_lines = {
            text: row.line for row in reversed(rows) if (text := values[row.clinical[column]])
        }
        distinct_values = {
            text if (number := parse_number(text)) is None else number for text in value_lines
        }
        if len(distinct_values) > 1:
            cause = f"Patient `{patient}` has several values of `{column}`"
            _add_conflict(manifest, cause, value_lines.values())
        for row in rows:
            row.clinical[column] = min(value_lines, default="")
