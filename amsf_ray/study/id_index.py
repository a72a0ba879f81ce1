"""Lookup of the target's patient ids in text, in any spelling."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from amsf_ray.core.text import normalize_text, strip_punctuation
from amsf_ray.study.leakage import normalize_patient_id

# A run of digits, of ASCII letters or of other letters, with the separator that precedes it.
_TOKEN = re.compile(r"([\W_]*)(?:([0-9]+)|([a-z]+|[^\W_a-z0-9]+))")
_INTEGER = re.compile(r"[0-9]{1,40}")
_DIGITS = re.compile(r"[0-9]+")
_PREFIXED_SERIAL = re.compile(r"([a-z]{2,})[\W_]?([0-9]{3,})")  # `gc-0001`
_APPENDED_DIGIT_COUNTS = range(2, 5)  # of a slice number that follows an id with no separator
MIN_DISTINCTIVE_LENGTH = 4  # `P001` is an id; `T1` may be a stage or an MR sequence
MIN_DISTINCTIVE_DIGITS = 6  # for an id without letters


def normalize_id(patient: str) -> str:
    """Return `patient` without letter case, separators or zero padding.

    `GC-0001`, `gc_1` and `GC0001` are equal. `1-12` and `11-2` are not.
    """
    key = ""
    for _, digits, letters in _TOKEN.findall(normalize_patient_id(normalize_text(patient))):
        key = _append_token(key, digits, letters)
    return key


def parse_integer(text: str) -> int | None:
    """Return the value of `007`, `7` or `7.0`, or None if `text` is not a whole number."""
    normalized_text = normalize_patient_id(normalize_text(text))
    return int(normalized_text) if _INTEGER.fullmatch(normalized_text) else None


def is_distinctive(patient: str) -> bool:
    """Return whether the id `patient` is too long to occur in unrelated text by chance."""
    text = strip_punctuation(patient)
    return len(text) >= (MIN_DISTINCTIVE_DIGITS if text.isdigit() else MIN_DISTINCTIVE_LENGTH)


def _append_token(key: str, digits: str, letters: str) -> str:
    if letters:
        return key + letters
    return key + ("." if key[-1:].isdigit() else "") + (digits.lstrip("0") or "0")


class IdIndex:
    """Index of the target's patients by every spelling that a source may use for their ids.

    Args:
        patients: Every id in the target's `patient` column.
        secondary_ids: Pairs of (other id, patient), such as hospital numbers.
    """

    def __init__(
        self, patients: Iterable[str], secondary_ids: Iterable[tuple[str, str]] = ()
    ) -> None:
        self.patients = set(patients)
        self.by_integer: dict[int, set[str]] = defaultdict(set)  # ids that are whole numbers
        self._by_key: dict[str, dict[str, str]] = defaultdict(dict)  # key: {patient: id}
        for text, patient in [*((patient, patient) for patient in self.patients), *secondary_ids]:
            if (value := parse_integer(text)) is not None:
                self.by_integer[value].add(patient)
            for key in {normalize_id(text), normalize_id(strip_punctuation(text))} - {""}:
                self._by_key[key][patient] = text
        self.has_slash = any("/" in text for ids in self._by_key.values() for text in ids.values())
        self._prefixes = {key[:end] for key in self._by_key for end in range(1, len(key) + 1)}
        self._by_prefixed_serial = {
            match.groups(): patient
            for patient in sorted(self.patients)
            if (match := _PREFIXED_SERIAL.fullmatch(normalize_text(patient)))
        }
        self._serial_lengths = {tuple(map(len, parts)) for parts in self._by_prefixed_serial}
        # The last digit run of each id (`0001` for `GC-0001`); empty if two of them are equal.
        self.serial_numbers = {
            patient: digit_runs[-1]
            for patient in self.patients
            if (digit_runs := _DIGITS.findall(patient)) and len(digit_runs[-1]) <= 40
        }
        if len(set(map(int, self.serial_numbers.values()))) < len(self.serial_numbers):
            self.serial_numbers = {}

    def match_id(self, text: str) -> set[str]:
        """Return the patients whose id is the whole of `text`. An exact id has priority."""
        if text in self.patients:
            return {text}
        if matches := self._by_key.get(normalize_id(text)):
            return set(matches)
        matches = self._by_key.get(normalize_id(strip_punctuation(text)), {})
        return {patient for patient, indexed_id in matches.items() if is_distinctive(indexed_id)}

    def search_text(self, text: str) -> Iterator[tuple[str, bool]]:
        """Yield (patient, is_certain) for each id that `text` contains, except plain numbers."""
        yield from ((patient, False) for patient in self._search_concatenated(text))
        tokens = _TOKEN.findall(normalize_text(text))
        for start, (separator, _, first_letters) in enumerate(tokens):
            previous_letters = tokens[start - 1][2] if start else ""
            if start and not separator and previous_letters.isascii() and first_letters.isascii():
                continue  # the middle of a word
            key = matched_text = ""
            for end in range(start, len(tokens)):
                _, digits, letters = tokens[end]
                key, matched_text = (
                    _append_token(key, digits, letters),
                    matched_text + digits + letters,
                )
                if key not in self._prefixes:
                    break
                if key.isdigit():
                    continue
                ends_word = end + 1 == len(tokens) or bool(tokens[end + 1][0])
                for patient, indexed_id in self._by_key.get(key, {}).items():
                    has_same_padding = matched_text == strip_punctuation(indexed_id)
                    if is_distinctive(indexed_id) and (has_same_padding or key[:2].isalpha()):
                        yield patient, True
                    elif has_same_padding and ends_word and not matched_text.isdigit():
                        yield patient, False

    def _search_concatenated(self, text: str) -> Iterator[str]:
        """Yield the patients whose id may be in `text` with no separator before or after it.

        `GC-0001` may be in `arterialGC0001` and in `GC000101`.
        """
        for letters, digits in _PREFIXED_SERIAL.findall(normalize_text(text)):
            if (letters, digits) in self._by_prefixed_serial:
                continue
            for letter_count, digit_count in self._serial_lengths:
                if len(digits) == digit_count:
                    parts = letters[-letter_count:], digits
                elif len(digits) - digit_count in _APPENDED_DIGIT_COUNTS:
                    parts = letters, digits[:digit_count]
                else:
                    continue
                if parts in self._by_prefixed_serial:
                    yield self._by_prefixed_serial[parts]
