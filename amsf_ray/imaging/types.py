"""The input and output types of every image reader."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

ImageKind = Literal["picture", "ct", "slide"]


@dataclass(frozen=True)
class ImageSource:
    """The paths and selectors of one picture, CT series or slide, from a manifest or request."""

    image: Path
    mask: Path | None = None
    roi: str | None = None
    series: str | None = None
    mpp: float | None = None


@dataclass(frozen=True)
class ImageSample:
    """One image for the network: a picture, a lesion crop or a tile."""

    image: bytes  # PNG or JPEG, 8-bit grey or RGB, with no metadata
    kind: ImageKind
    mask: bytes | None = None  # PNG of the same size, 255 inside the lesion
    area: float | None = None  # of the lesion: mm² for CT, pixels for a picture


@dataclass
class LoadedImage:
    """The samples and metadata loaded from one `ImageSource`."""

    kind: ImageKind
    samples: list[ImageSample]
    # Measured values, as listed in `check.json`. None of them identifies a person.
    metadata: dict[str, float | int | str] = field(default_factory=dict)
    # Irregularities that did not prevent loading.
    warnings: list[str] = field(default_factory=list)
    # One-way digests under "pixels", "patient", "study" and "site". Equal digests mean equal
    # values; a missing key means that the value is unknown.
    identity: dict[str, str] = field(default_factory=dict)
    # A JPEG thumbnail of a slide with its selected tiles outlined. None for other kinds.
    overview: bytes | None = None
    # The selection to report in a result; None where it does not apply. These are excluded from
    # `metadata`, `identity` and the cache, because a description is free text from a header.
    series: str | None = None  # display name of the CT series and phase
    segment: str | None = None  # name or label value of the mask's segment
    series_key: str | None = None  # digest; equal only for the same series and phase
