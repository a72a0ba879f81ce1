"""Data types of a parsed manifest."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from amsf_ray.core.errors import Problem
from amsf_ray.core.text import normalize_text
from amsf_ray.imaging.types import ImageSource

TRAIN_COHORT = "train"  # the only cohort that anything is fitted on
UNLISTED_REASON = "reason not listed in the study file"

# The use of a manifest, which determines its required columns.
Role = Literal["target", "source", "predict", "evaluate"]


@dataclass(frozen=True, slots=True)
class ManifestRow:
    """One image of a manifest, with its label and patient."""

    line: int | None  # 1-based spreadsheet row; None for a file in a class directory
    source: ImageSource
    label: int | None  # 1 for the positive class; None only where labels are optional
    patient: str | None
    cohort: str | None = None
    clinical: dict[str, str] = field(default_factory=dict)  # an empty cell is ""


@dataclass(frozen=True, slots=True)
class Exclusion:
    """A row whose `exclude` cell is not empty."""

    line: int
    patient: str | None
    reason: str  # from `get_shareable_reason`; the cell's text may identify a person


def get_shareable_reason(text: str, listed_reasons: Iterable[str]) -> str:
    """Return the entry of `listed_reasons` that equals the cell `text`, or `UNLISTED_REASON`."""
    return next(
        (reason for reason in listed_reasons if normalize_text(reason) == normalize_text(text)),
        UNLISTED_REASON,
    )


@dataclass(frozen=True, slots=True)
class ExtraColumn:
    """A column that the study neither maps nor lists in `unused_columns`."""

    name: str  # its header, or `column 5` if it has none
    cells: dict[int, str]  # the non-empty cells, by line


@dataclass
class Manifest:
    """The parsed contents of `file`, a manifest or a directory of class subdirectories."""

    file: str
    rows: list[ManifestRow] = field(default_factory=list)  # rows whose cells are all valid
    exclusions: list[Exclusion] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    # Rows that have an invalid cell, but whose files exist.
    invalid_rows: list[ManifestRow] = field(default_factory=list)
    extra_columns: list[ExtraColumn] = field(default_factory=list)
