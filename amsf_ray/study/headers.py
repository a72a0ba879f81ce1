"""Matching of a table's headers to the expected columns."""

import re
from collections.abc import Collection, Mapping
from typing import Literal, NamedTuple

from amsf_ray.core.errors import Problem
from amsf_ray.core.text import find_closest_match, format_list, normalize_text, strip_punctuation
from amsf_ray.study.table_reader import Table

_HEADER_SUFFIXES = ("id", "no", "number", "uid", "path", "file", "filename", "folder", "reason")
# Synonyms of the optional columns whose absence would silently change the result.
_SYNONYMS = {
    "patient": ("id", "pid", "mrn", "subject", "subjectid", "case", "caseid"),
    "mask": ("seg", "segmentation", "contour", "contours", "rtstruct"),
    "roi": ("roiname", "segment"),
}


class ColumnMatch(NamedTuple):
    """The result of `match_columns`."""

    indices: dict[str, int]  # by column key, for the columns that the table has
    problems: list[Problem]
    misspelled_headers: set[str]  # headers that `problems` reports as misspellings


def split_words(header: str) -> str:
    """Return `header` as lower-case words separated by spaces: `isTest_2` is `is test 2`."""
    spaced_header = re.sub(r"(?<=[a-z])(?=[A-Z\d])", " ", header)
    return " ".join(re.findall(r"[^\W_]+", normalize_text(spaced_header)))


def match_columns(
    table: Table,
    file: str,
    headers: Mapping[str, str],
    required_columns: Collection[str],
    *,
    unused_headers: Collection[str] = (),
) -> ColumnMatch:
    """Return the index of each expected column in `table`, and the problems of its header row.

    Args:
        table: The table to search.
        file: The path that the problems refer to.
        headers: The expected header, by column key.
        required_columns: The keys of the columns whose absence is an error.
        unused_headers: Headers that are never reported as a misspelling of another.
    """
    match = ColumnMatch({}, [], set())
    actual_headers = [normalize_text(header) for header in table.header]
    expected_headers = {normalize_text(header) for header in headers.values()}
    known_headers = expected_headers | set(map(normalize_text, unused_headers))
    unknown_headers = [
        header for header in table.header if header and normalize_text(header) not in known_headers
    ]
    if expected_headers.isdisjoint(actual_headers):
        # The first row may contain patient data, so the message does not quote it.
        required_headers = format_list(headers[column] for column in required_columns)
        cause = f"No row near the top has the headers {required_headers}"
        remedy = "Add a header row, or map the table's headers with `columns` in the study file."
        match.problems.append(Problem(cause, remedy, file))
        return match

    def add_problem(
        cause: str, remedy: str, severity: Literal["error", "warning"] = "error"
    ) -> None:
        match.problems.append(Problem(cause, remedy, file, table.header_line, severity))

    for column, header in headers.items():
        occurrence_count = actual_headers.count(normalize_text(header))
        if occurrence_count > 1:
            add_problem(f"Two columns are named `{header}`", "Rename or delete one.")
        elif occurrence_count == 1:
            match.indices[column] = actual_headers.index(normalize_text(header))
        elif misspelling := _find_misspelling(header, unknown_headers):
            match.misspelled_headers.add(misspelling)
            remedy = f"If `{misspelling}` is that column, rename it `{header}`"
            remedy += "." if column in required_columns else "; if not, use a less similar name."
            add_problem(f"There is no `{header}` column, but there is `{misspelling}`", remedy)
        elif column in required_columns:
            remedy = (
                "Add it, or correct its name in the study file. "
                f"The table has {format_list(filter(None, table.header))}."
            )
            if column == header and column in ("image", "label", "patient"):
                remedy += f" To use one of those, write `columns: {{{column}: NAME}}`."
            add_problem(f"There is no `{header}` column", remedy)
        elif synonym := _find_synonym(column, unknown_headers):
            cause = f"The `{synonym}` column is not used, and there is no `{header}` column"
            add_problem(cause, f"If it means `{header}`, rename it.", "warning")
    return match


def _find_misspelling(header: str, candidates: list[str]) -> str | None:
    """Return the first of `candidates` that is `header` with a typing error or a usual suffix."""
    suffixed_headers = {strip_punctuation(header) + suffix for suffix in _HEADER_SUFFIXES}
    for candidate in candidates:
        has_suffix = strip_punctuation(candidate) in suffixed_headers
        if has_suffix or find_closest_match(candidate, [header], cutoff=0.8) is not None:
            return candidate
    return None


def _find_synonym(column: str, candidates: list[str]) -> str | None:
    synonyms = _SYNONYMS.get(column, ())
    return next((header for header in candidates if strip_punctuation(header) in synonyms), None)
