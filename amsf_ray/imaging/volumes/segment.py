"""The format-independent interface of a mask file, and segment selection by `roi`."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from amsf_ray.core.errors import InputError
from amsf_ray.imaging.dicom.series_selection import SeriesReference
from amsf_ray.imaging.volumes.geometry import VolumeGeometry
from amsf_ray.imaging.volumes.roi import MaskVolume, make_empty_mask_error

_MAX_LISTED_SEGMENTS = 50
LABEL_TOLERANCE = 0.005  # a value this close to an integer is that label


@dataclass(frozen=True)
class Segment:
    """One label, SEG segment or RTSTRUCT ROI, rasterized on demand."""

    value: str  # a label's value, or a segment's or an ROI's number
    name: str
    display_name: str  # `name` with patient identifiers redacted
    # Takes the image's geometry, on which contours are filled.
    rasterize: Callable[[VolumeGeometry], MaskVolume]

    def __str__(self) -> str:
        return f'{self.value} "{self.display_name}"' if self.name else self.value


@dataclass(frozen=True)
class MaskFile:
    """The segments of a mask file and, for DICOM, the series that it references."""

    file: Path
    segments: Sequence[Segment]
    reference: SeriesReference | None = None

    def select_segment(self, roi: str | None) -> Segment:
        """Return the segment whose name or value is `roi`, or the only one if `roi` is None.

        Raises `InputError` if none or several match.
        """
        if not self.segments:
            raise make_empty_mask_error(self.file)
        matches = list(self.segments) if roi is None else self._find_matches(roi.strip())
        if len(matches) == 1:
            return matches[0]
        listed_segments = matches or self.segments
        names = "; ".join(map(str, listed_segments[:_MAX_LISTED_SEGMENTS])) + "; …" * (
            len(listed_segments) > _MAX_LISTED_SEGMENTS
        )
        cause = (
            f'No segment is "{roi}". The mask holds'
            if not matches
            else "The mask holds several segments"
        )
        raise InputError.from_cause(
            f"{cause}: {names}", "Put the lesion's name or value in the `roi` column.", self.file
        )

    def _find_matches(self, roi: str) -> list[Segment]:
        """Match whole names and values only: GTV must not select GTV_nodes."""
        rules: list[Callable[[Segment], bool]] = [
            lambda segment: roi == segment.name,
            lambda segment: roi.casefold() == segment.name.casefold(),
            lambda segment: roi.removesuffix(".0") == segment.value,
            lambda segment: _round_label(roi) == segment.value,
        ]
        return next(filter(None, (list(filter(rule, self.segments)) for rule in rules)), [])


def _round_label(roi: str) -> str | None:
    """Return "1" for a value such as "1.000015", which other programs show for a scaled label."""
    if not re.fullmatch(r"[0-9]{1,9}\.[0-9]+", roi):
        return None
    label = round(float(roi))
    return str(label) if abs(float(roi) - label) <= LABEL_TOLERANCE else None
