"""Parsing and validation of the individual rows of a manifest."""

import os
import re
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from amsf_ray.config.study import DomainConfig, InputConfig
from amsf_ray.core.errors import Problem
from amsf_ray.core.text import is_missing_value, normalize_text, parse_number, quote_text
from amsf_ray.imaging.types import ImageSource
from amsf_ray.study.files import resolve_path
from amsf_ray.study.records import Exclusion, Manifest, ManifestRow, Role, get_shareable_reason
from amsf_ray.study.table_reader import Table

# Prefix of a clinical column's key, which could otherwise equal that of a standard column.
CLINICAL_PREFIX = "clinical:"

_CORRUPTED_ID = re.compile(r"\d[.,]\d+E\+\d\d|#(N/A|REF!|VALUE!|NAME\?)")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f]")
_FALSE_VALUES = ("no", "n", "false", "0", "0.0", "na", "n/a", "#n/a", "nan", "none", "-")


def _match_label(text: str, *, input_config: InputConfig) -> int | None:
    """Return the label of the only class whose name equals `text`, or None."""
    class_names = dict(enumerate([input_config.negative, input_config.positive]))
    labels = [
        label for label, name in class_names.items() if normalize_text(name) == normalize_text(text)
    ]
    # pandas writes the label 1 as 1.0.
    if not labels and (value := parse_number(text)) is not None:
        labels = [label for label, name in class_names.items() if parse_number(name) == value]
    return labels[0] if len(labels) == 1 else None


@dataclass
class RowParser:
    """Parser that appends a table's rows, exclusions and problems to `manifest`."""

    manifest: Manifest
    domain: DomainConfig
    role: Role
    root: Path  # base directory of relative paths
    column_indices: dict[str, int]  # by column key

    def __post_init__(self) -> None:
        self._line = 0
        self._match_label = cache(partial(_match_label, input_config=self.domain))

    def parse_table(self, table: Table) -> None:
        """Append each row of `table` to the manifest, as valid, invalid or excluded."""
        manifest = self.manifest
        manifest.problems += table.problems
        false_exclusions = []
        for line, values in zip(table.lines, table.rows, strict=True):
            self._line = line
            cells = {column: values[index] for column, index in self.column_indices.items()}
            if text := cells.get("exclude"):
                if normalize_text(text) in _FALSE_VALUES:
                    false_exclusions.append((line, text))
                reason = get_shareable_reason(text, self.domain.exclusion_reasons)
                manifest.exclusions.append(Exclusion(line, cells.get("patient") or None, reason))
                continue
            problem_count = len(manifest.problems)
            row = self._parse_row(cells)
            paths = filter(None, (row.source.image, row.source.mask))
            if len(manifest.problems) == problem_count:
                manifest.rows.append(row)
            elif cells["image"] and all(map(os.path.exists, paths)):
                manifest.invalid_rows.append(row)
        if false_exclusions:
            line, text = false_exclusions[0]
            cause = f"{len(false_exclusions):,} rows are excluded with a reason such as `{text}`"
            remedy = "Any text in `exclude` excludes the row: clear the cell to include it."
            manifest.problems.append(Problem(cause, remedy, manifest.file, line, "warning"))
        if len(manifest.exclusions) == len(table.rows) and not table.problems:
            cause = "Every row is excluded" if table.rows else "The table has no rows"
            manifest.problems.append(Problem(cause, "Add a row for each image.", manifest.file))

    def _add_error(self, cause: str, remedy: str) -> None:
        self.manifest.problems.append(Problem(cause, remedy, self.manifest.file, self._line))

    def _parse_row(self, cells: dict[str, str]) -> ManifestRow:
        source = ImageSource(
            self._parse_path("image", cells["image"]),
            self._parse_path("mask", mask) if (mask := cells.get("mask")) else None,
            cells.get("roi") or None,
            cells.get("series") or self.domain.series,
            self._parse_mpp(mpp)
            if (mpp := cells.get("mpp")) and not is_missing_value(mpp)
            else None,
        )
        if cells.get("cohort") in ("", "#N/A") and self.role != "predict":
            remedy = "Enter a cohort on every row, or delete the column."
            self._add_error("The cohort is empty", remedy)
        clinical = {
            column.removeprefix(CLINICAL_PREFIX): text
            for column, text in cells.items()
            if column.startswith(CLINICAL_PREFIX)
        }
        label, patient = self._parse_label(cells.get("label", "")), self._parse_patient(cells)
        cohort = cells.get("cohort") or None
        return ManifestRow(self._line, source, label, patient, cohort, clinical)

    def _parse_path(self, column: str, text: str) -> Path:
        path = resolve_path(text, self.root)
        if not text:
            self._add_error(f"The {column} is empty", "Enter its path, or a reason in `exclude`.")
        elif not os.path.exists(path):  # noqa: PTH110  (Path.exists raises on a name too long)
            remedy = f"Correct the path, or set `root`: paths are relative to {self.root}."
            self._add_error(f"The {column} {quote_text(text)} is not found", remedy)
        return path

    def _parse_mpp(self, text: str) -> float | None:
        mpp = parse_number(text)
        if mpp is None or mpp <= 0:
            cause = f"The mpp {quote_text(text)} is not a positive number"
            self._add_error(cause, "Enter the microns per pixel, such as 0.25.")
        return mpp

    def _parse_label(self, text: str) -> int | None:
        label = self._match_label(text)
        if label is None and (text or self.role != "predict"):
            cause = (
                f"The label {quote_text(text)} is neither class" if text else "The label is empty"
            )
            class_names = f"`{self.domain.positive}` or `{self.domain.negative}`"
            self._add_error(cause, f"Write {class_names}, or give a reason in `exclude`.")
        return label

    def _parse_patient(self, cells: dict[str, str]) -> str | None:
        patient = cells.get("patient")
        if patient is None:
            return cells["image"] if self.role == "predict" else None
        if not patient and self.role != "source":
            self._add_error("The patient is empty", "Enter the patient id on every row.")
        elif _CORRUPTED_ID.fullmatch(patient):
            cause = f"The patient id `{patient}` is a rounded number or a spreadsheet error value"
            self._add_error(cause, "Format the column as text, and enter the ids again.")
        elif _CONTROL_CHARACTER.search(patient):
            cause = "The patient id contains a control character, such as a line break or a tab"
            self._add_error(cause, "Enter one id, on one line.")
        return patient or None
