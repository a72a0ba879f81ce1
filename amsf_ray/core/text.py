"""Normalisation, parsing, fuzzy matching and formatting of user-entered text."""

import difflib
import re
import unicodedata
from collections.abc import Iterable

MAX_QUOTED_LENGTH = 300

_NUMBER_PATTERN = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)(e[-+]?\d{1,2})?")
_GROUPED_NUMBER_PATTERN = re.compile(r"[-+]?[1-9]\d{0,2}([ ',.])\d{3}(\1\d{3})*(?!\1)[.,]\d+")


def normalize_text(text: str) -> str:
    """Return `text` in NFKC form, case-folded, with its whitespace collapsed."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def strip_punctuation(text: str) -> str:
    """Return the letters and digits of normalised `text`: `Patient ID` equals `patient_id`."""
    return re.sub(r"[\W_]+", "", normalize_text(text))


def parse_number(text: str) -> float | None:
    """Return `text` as a number, or None if it is not one. A decimal comma is accepted."""
    normalized = normalize_decimal_point(text)
    return float(normalized) if _NUMBER_PATTERN.fullmatch(normalized) else None


def normalize_decimal_point(text: str) -> str:
    """Return `text` with a decimal point and no thousands separator.

    `1 081,25`, `1.081,25` and `1,081.25` give `1081.25`. A single comma is a decimal separator.
    """
    text = normalize_text(text)
    if grouped := _GROUPED_NUMBER_PATTERN.fullmatch(text):
        text = text.replace(grouped[1], "")
    return text.replace(",", ".")


def is_missing_value(text: str) -> bool:
    """Return whether `text` is a missing-value marker, such as `NA`. Do not apply it to ids."""
    return normalize_text(text) in ("", "na", "n/a", "nan", "null", "#n/a", "-", "?", ".")


def quote_text(text: str) -> str:
    """Return `text` in backticks for a message, truncated and with control characters escaped."""
    escaped = "".join(
        character if character.isprintable() else ascii(character)[1:-1]
        for character in text[:MAX_QUOTED_LENGTH]
    )
    return f"`{escaped}`"


def find_closest_match(word: str, candidates: Iterable[str], cutoff: float = 0.6) -> str | None:
    """Return the one of `candidates` that is most similar to `word`, or None.

    A match has a `difflib` similarity of at least `cutoff`, or the same letters as `word`.
    """
    names = {strip_punctuation(candidate): candidate for candidate in candidates}
    query = strip_punctuation(word)
    matches = difflib.get_close_matches(query, names, n=1, cutoff=cutoff)
    matches += [name for name in names if sorted(name) == sorted(query)]  # transposed letters
    return names[matches[0]] if matches else None


def format_list(items: Iterable[object], max_count: int = 12) -> str:
    """Return the first `max_count` of `items`, comma-separated, then a count of the rest."""
    texts = [str(item) for item in items]
    suffix = f" and {len(texts) - max_count:,} more" if len(texts) > max_count else ""
    return ", ".join(texts[:max_count]) + suffix


def format_count(count: int, noun: str) -> str:
    """Return `count` and `noun`, pluralised with `s` unless `count` is 1."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
