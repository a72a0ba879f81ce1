"""Patients' input warnings, counted by kind for the shareable outputs."""

import re
from collections import Counter

from amsf_ray.evaluation.redaction import Redactor
from amsf_ray.evaluation.results import ScoredCohort

# A number or a quoted value belongs to one patient's file, and does not distinguish kinds.
VALUE_PATTERN = re.compile(r"""[-+−]?\d+(?:[.,]\d+)*(?:e[-+]?\d+)?|(?<!\w)(['"]).*?\1(?!\w)""")


def count_warnings(cohort: ScoredCohort, redactor: Redactor) -> dict[str, int]:
    """Return the number of patients in `cohort` with each kind of warning, most frequent first.

    A kind is a warning's text with each value replaced by "…", and passed through `redactor`.
    """
    counts = Counter(
        kind
        for patient in cohort.patients
        for kind in {
            redactor.redact_message(VALUE_PATTERN.sub("…", text)) for text in patient.warnings
        }
    )
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))
