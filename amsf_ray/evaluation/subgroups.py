"""Subgroups by a clinical column, each too large to disclose an individual's value."""

import re
from collections import Counter

import numpy as np

from amsf_ray.core.text import parse_number
from amsf_ray.evaluation.redaction import Redactor
from amsf_ray.study.clinical_codes import MAX_NUMERIC_LEVELS

MIN_GROUP_SIZE = 10
MAX_LEVEL_LENGTH = 40  # characters; a longer value is free text
_DATE_OR_IDENTIFIER = re.compile(r"\d{8,}(\.0)?|0\d{4,}")  # 20190312, 88412907 or 004217


def find_subgroups(values: list[str], redactor: Redactor) -> dict[str, np.ndarray]:
    """Return a patient mask for each subgroup name; empty if `values` do not split the patients.

    `values` contains one clinical value per patient. A category that `redactor` would modify is not
    named.
    """
    values = [value.strip() for value in values]
    numbers = _parse_numbers(values)
    finite_numbers = numbers[np.isfinite(numbers)]
    if len(set(finite_numbers)) > MAX_NUMERIC_LEVELS:
        cutoff = float(f"{np.median(finite_numbers):.2g}")
        cutoff_text = np.format_float_positional(cutoff, trim="-")
        groups = {
            f"below {cutoff_text}": numbers < cutoff,
            f"{cutoff_text} or more": numbers >= cutoff,
        }
    else:
        casefolded = np.array([value.casefold() for value in values], dtype=object)
        spellings = {value.casefold(): value for value, _ in Counter(values).most_common()[::-1]}
        groups = {
            value: casefolded == key
            for key, value in sorted(spellings.items())
            if np.count_nonzero(casefolded == key) >= MIN_GROUP_SIZE and _is_level(value, redactor)
        }
    groups = {name: mask for name, mask in groups.items() if mask.sum() >= MIN_GROUP_SIZE}
    remainder_mask = ~np.any([np.zeros(len(values), dtype=bool), *groups.values()], axis=0)
    if remainder_mask.sum() >= MIN_GROUP_SIZE:
        groups["other or missing"] = remainder_mask
    return {name: mask for name, mask in groups.items() if not mask.all()}


def _parse_numbers(values: list[str]) -> np.ndarray:
    """Return `values` as floats: NaN for text, and all NaN if most are dates or identifiers.

    Shorter identifiers pass as numbers, which discloses none: only a rounded median is shown.
    """
    numbers = np.array([parse_number(value) for value in values], dtype=float)
    identifier_count = sum(bool(_DATE_OR_IDENTIFIER.fullmatch(value)) for value in values)
    if 2 * identifier_count > np.isfinite(numbers).sum():
        numbers[:] = np.nan
    return numbers


def _is_level(value: str, redactor: Redactor) -> bool:
    """Return whether `value` is a category. A short code (`1`, `T2`) is, even if it is an id."""
    return 0 < len(value) <= 3 or (3 < len(value) <= MAX_LEVEL_LENGTH and redactor(value) == value)
