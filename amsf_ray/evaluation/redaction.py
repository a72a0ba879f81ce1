"""Redaction of users' free text for the shareable outputs."""

import re
from collections.abc import Iterable

REDACTED = "[…]"
MAX_TEXT_LENGTH = 200  # characters
MONTH_PATTERN = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
# A path may contain spaces, so the match extends from its first separator to its last.
PATH_PATTERN = r"(?<!\S)(?!(?:n/a|and/or|w/o|\w{2,3}/\w{2,3})(?!\S))\S*[/\\](?:.*[/\\])?\S*"
SENSITIVE_PATTERNS = [
    PATH_PATTERN,
    r"\S*\w\.[a-z]\w+\S*",  # a file name, a host or an e-mail address
    rf"\d\w*[ -]{MONTH_PATTERN}\b\S*(?: \d+)?|\b{MONTH_PATTERN}\.? \d\S*(?: \d+)?",  # 4 March 2021
    r"\S*(?:\d{3}|\d[-.]\d+[-.]\d|[a-z]{2}[-_]?\d|[a-z][-_]?\d\d)\S*",  # a date or an identifier
]


class Redactor:
    """Replaces the patient `ids`, and text that matches an id, date or path pattern.

    A person's name is indistinguishable from other words, and is not redacted.
    """

    def __init__(self, ids: Iterable[str]) -> None:
        self._ids = {patient_id.lower() for patient_id in ids}
        self._patterns = re.compile("|".join(SENSITIVE_PATTERNS), re.IGNORECASE)

    def __call__(self, text: str) -> str:
        """Return a user's `text`, truncated and with ids, dates and paths redacted."""
        return self._patterns.sub(
            REDACTED, self._redact_ids(" ".join(text.split())[:MAX_TEXT_LENGTH])
        )

    def redact_message(self, text: str) -> str:
        """Return amsf's message `text` with ids and paths redacted; numbers are preserved."""
        return re.sub(PATH_PATTERN, REDACTED, self._redact_ids(" ".join(text.split())))

    def _redact_ids(self, text: str) -> str:
        lowercase_text = text.lower()
        matching_ids = [patient_id for patient_id in self._ids if patient_id in lowercase_text]
        for patient_id in sorted(
            matching_ids, key=lambda patient_id: (-len(patient_id), patient_id)
        ):
            # In a script without spaces, such as Chinese, an id has no word boundary.
            id_pattern = rf"(?<![a-z\d]){re.escape(patient_id)}(?![a-z\d])"
            text = re.sub(id_pattern, REDACTED, text, flags=re.IGNORECASE)
        return text
