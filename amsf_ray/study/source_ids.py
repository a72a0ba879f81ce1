"""Detection of the target's patient ids in a source's columns and paths."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from amsf_ray.config.study import DomainConfig
from amsf_ray.core.errors import Problem
from amsf_ray.core.text import is_missing_value, quote_text
from amsf_ray.study.id_index import IdIndex, is_distinctive, parse_integer
from amsf_ray.study.numeric_ids import (
    MIN_LONG_NUMBER,
    MIN_MATCH_FRACTION,
    compute_long_id_p_value,
    covers_target,
    is_correlated_with_target,
    is_counter,
)
from amsf_ray.study.records import Manifest
from amsf_ray.study.secondary_ids import has_person_keyword

_PREFIXED_NUMBER = re.compile(r"(?:([^\W\d_]+)[\W_]*)?([0-9]{1,40})")
_CERTAIN_P_VALUE, _POSSIBLE_P_VALUE = 1e-4, 0.05
_MIN_ID_LIKE_NUMBER = 1000  # counters and ages start lower

TextsByRow = dict[int, str]  # by index into `Manifest.rows`


@dataclass
class _IdField:
    """One column, or the paths, of a source, with the target patients that match each row."""

    kind: Literal["patient", "column", "path"]
    name: str
    texts: TextsByRow
    certain: dict[int, set[str]] = field(default_factory=lambda: defaultdict(set))
    possible: dict[int, set[str]] = field(default_factory=lambda: defaultdict(set))


def link_source_rows(
    source: Manifest, domain: DomainConfig, id_index: IdIndex, labels: Mapping[str, int | None]
) -> dict[str, list[str]]:
    """Give each row of `source` that matches a target patient a `patient`, if it has none.

    Values that may or may not be ids are added to `source.problems` as errors.

    Args:
        source: The source's manifest, which is changed in place.
        domain: The source's settings.
        id_index: The target's ids.
        labels: The label of each target patient, where it is known.

    Returns:
        For each of the source's patient ids, the other target ids that its rows contain.
    """
    if not (domain.infer_patients and source.rows and id_index.patients):
        return {}
    has_ids = all(row.patient for row in source.rows)
    aliases: dict[str, set[str]] = defaultdict(set)
    for id_field in _list_id_fields(source, domain):
        _match_text(id_field, id_index)
        _match_numbers(id_field, source, id_index, labels, has_ids=has_ids)
        if unresolved_rows := _list_unresolved_rows(id_field, source, id_index):
            source.problems.append(_make_ambiguity_problem(id_field, source, min(unresolved_rows)))
        _assign_patients(id_field, source, id_index)
        for index, patients in id_field.certain.items():
            aliases[source.rows[index].patient or ""] |= patients
    return {
        patient: sorted(other_ids)
        for patient, matched_ids in sorted(aliases.items())
        if (other_ids := matched_ids - id_index.match_id(patient))
    }


def _list_id_fields(source: Manifest, domain: DomainConfig) -> Iterator[_IdField]:
    rows = list(enumerate(source.rows))
    yield _IdField("patient", "patient", {index: row.patient for index, row in rows if row.patient})
    for column in source.extra_columns:
        texts = {
            index: text for index, row in rows if row.line and (text := column.cells.get(row.line))
        }
        yield _IdField("column", column.name, texts)
    root = domain.folder or domain.root or (domain.manifest and domain.manifest.parent)
    prefix = f"{root.absolute()}{os.sep}" if root else ""
    for name in ("image", "mask"):
        paths = {index: str(path) for index, row in rows if (path := getattr(row.source, name))}
        relative_paths = {index: path.removeprefix(prefix) for index, path in paths.items()}
        yield _IdField("path", name, relative_paths)


def _list_unresolved_rows(id_field: _IdField, source: Manifest, id_index: IdIndex) -> list[int]:
    """Return the rows with a possible match that is not the patient whom they already name."""
    return [
        index
        for index, patients in id_field.possible.items()
        if index not in id_field.certain
        and not patients <= id_index.match_id(source.rows[index].patient or "")
    ]


def _split_components(text: str) -> list[str]:
    return text.replace("\\", "/").split("/")


def _match_text(id_field: _IdField, id_index: IdIndex) -> None:
    """Match ids that are not plain numbers. Only an id with a slash spans path components."""
    matches_by_component: dict[str, list[tuple[str, bool]]] = {}
    is_id_column = id_field.kind != "path" and has_person_keyword(id_field.name)
    for index, text in id_field.texts.items():
        if (
            id_field.kind != "path"
            and parse_integer(text) is None
            and (matches := id_index.match_id(text))
        ):
            is_certain = (
                is_id_column
                or is_distinctive(text)
                or any(is_certain_match for _, is_certain_match in id_index.search_text(text))
            )
            if is_certain or any(map(str.isalpha, text)):
                (id_field.certain if is_certain else id_field.possible)[index] |= matches
            continue
        components = _split_components(text)
        if id_index.has_slash and len(components) > 1:
            components.append(text)
        for component in components:
            if component not in matches_by_component:
                matches_by_component[component] = list(id_index.search_text(component))
            for patient, is_certain in matches_by_component[component]:
                # A source declares its patients unrelated by adding a prefix to short ids.
                if is_certain or id_field.kind != "patient":
                    (id_field.certain if is_certain else id_field.possible)[index].add(patient)
    # A certain match of `P100` implies that `P7` in the same field is an id too.
    if id_field.certain and id_field.kind != "patient":
        for index, patients in id_field.possible.items():
            id_field.certain[index] |= patients


def _group_numbers(id_field: _IdField) -> dict[tuple[int, int, str], TextsByRow]:
    """Group digit runs by (depth from the file name, ordinal, preceding word); -1 is a cell."""
    groups: dict[tuple[int, int, str], TextsByRow] = defaultdict(dict)
    for index, text in id_field.texts.items():
        if id_field.kind != "path" and (value := parse_integer(text)) is not None:
            groups[-1, 0, ""][index] = text if text.isdecimal() else str(value)
            continue
        for depth, component in enumerate(reversed(_split_components(text.lower()))):
            for ordinal, (word, digits) in enumerate(_PREFIXED_NUMBER.findall(component)):
                groups[depth, ordinal, word][index] = digits
    return groups


def _match_numbers(
    id_field: _IdField,
    source: Manifest,
    id_index: IdIndex,
    labels: Mapping[str, int | None],
    *,
    has_ids: bool,
) -> None:
    ids = {int(digits): {patient} for patient, digits in id_index.serial_numbers.items()}
    ids |= id_index.by_integer
    if not ids:
        return
    id_labels = {number: labels.get(min(patients)) for number, patients in ids.items()}
    padded_ids = {digits for digits in id_index.serial_numbers.values() if digits[0] == "0"}
    for (depth, _, word), texts in _group_numbers(id_field).items():
        is_cell = depth < 0
        # Rows that already match a patient are no evidence about the other numbers.
        numbers = {
            index: int(digits)
            for index, digits in texts.items()
            if index not in id_field.certain
            and not (id_field.kind == "patient" and id_index.match_id(id_field.texts[index]))
        }
        matches = {index: number for index, number in numbers.items() if number in ids}
        if not matches:
            continue
        rows = [(number, source.rows[index].label) for index, number in numbers.items()]
        distinct_numbers = set(numbers.values())
        # `IMG_100360` is less likely to be `P100360` than `100360` is.
        p_value = compute_long_id_p_value(distinct_numbers, id_index.by_integer if word else ids)
        is_person_field = has_person_keyword(id_field.name if is_cell else word)
        is_padded = any(texts[index] in padded_ids for index in matches)
        is_whole_id = any(number in id_index.by_integer for number in matches.values())
        is_subset = len(distinct_numbers & ids.keys()) >= MIN_MATCH_FRACTION * len(distinct_numbers)
        is_large = min(distinct_numbers) >= _MIN_ID_LIKE_NUMBER
        may_be_ids = (is_cell and id_field.kind == "patient") or not has_ids
        is_suggestive = (
            ((is_person_field or not word) and covers_target(rows, ids))
            or (is_whole_id and (is_person_field or (is_cell and is_padded)))
            or (is_whole_id and not word and is_padded and is_subset and not is_counter(rows))
            or (is_whole_id and not word and is_subset and is_large)
            or (is_cell and is_person_field and is_padded and is_subset)
        )
        if p_value < _CERTAIN_P_VALUE:
            for index, number in matches.items():
                is_long = number >= MIN_LONG_NUMBER
                (id_field.certain if is_long else id_field.possible)[index] |= ids[number]
        elif (
            p_value < _POSSIBLE_P_VALUE
            or (may_be_ids and is_suggestive)
            or is_correlated_with_target(rows, id_labels)
        ):
            for index, number in matches.items():
                id_field.possible[index] |= ids[number]


def _assign_patients(id_field: _IdField, source: Manifest, id_index: IdIndex) -> None:
    if not id_field.certain or id_field.kind == "patient":
        return
    patients = {index: min(matched_ids) for index, matched_ids in id_field.certain.items()}
    # Assign unmatched ids too, so that a prepared source is usable with another target.
    if id_field.kind == "column" and all(
        id_index.match_id(id_field.texts[index]) for index in id_field.certain
    ):
        cells = {
            index: text for index, text in id_field.texts.items() if not is_missing_value(text)
        }
        if all(any(map(str.isdigit, text)) for text in cells.values()):
            patients = cells | patients
    for index, patient in patients.items():
        if source.rows[index].patient is None:
            source.rows[index] = replace(source.rows[index], patient=patient)


def _make_ambiguity_problem(id_field: _IdField, source: Manifest, index: int) -> Problem:
    patient, row = min(id_field.possible[index]), source.rows[index]
    subject = (
        f"The {id_field.name} paths"
        if id_field.kind == "path"
        else f"Column {quote_text(id_field.name)}"
    )
    cause = (
        f"{subject} may hold the target's patient ids: {len(id_field.possible):,} of "
        f"{len(source.rows):,} rows match one, such as `{patient}`"
    )
    if id_field.kind == "column":
        remedy = (
            f"If it does, map it with `columns: {{patient: {id_field.name}}}` and write the ids as "
            "the target does. If not, add it to this source's `unused_columns`."
        )
    else:
        remedy = (
            "If these are the target's patients, give their ids, as the target writes them, in the "
            "`patient` column of a manifest. If not, set `infer_patients: false` for this source."
        )
    return Problem(cause, remedy, source.file, row.line)
