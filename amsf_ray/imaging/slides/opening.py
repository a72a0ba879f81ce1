"""Selection of OpenSlide or tifffile for a slide, and the errors raised if neither reads it."""

import math
import re
from contextlib import suppress
from pathlib import Path

from openslide import AbstractSlide, OpenSlide, OpenSlideError, OpenSlideUnsupportedFormatError

from amsf_ray.core.errors import InputError
from amsf_ray.imaging.detection import SLIDE_SUFFIXES, is_tiff
from amsf_ray.imaging.slides.tiff import (
    GREY_PHOTOMETRICS,
    TiffSlide,
    create_unsupported_error,
    open_tiff,
    select_series,
)
from amsf_ray.imaging.slides.tiff_metadata import is_plausible_mpp, read_mpp

# OpenSlide has no error codes. This selects only the wording: the slide is refused either way.
_UNSUPPORTED_PATTERN = re.compile(r"unsupported|not supported|not configured", re.IGNORECASE)


def open_slide(file: Path) -> tuple[AbstractSlide, dict[str, str]]:
    """Return a handle to the slide `file`, and its properties under OpenSlide's names.

    Raises:
        InputError: If the slide is unsupported or damaged.
    """
    vendor = OpenSlide.detect_format(file)
    # In other scanners' TIFFs, such as VSI, the first image is a label or an overview.
    has_generic_suffix = file.suffix.lower() not in SLIDE_SUFFIXES - {".svs"}
    if vendor == "generic-tiff" or (vendor is None and has_generic_suffix and is_tiff(file)):
        try:
            return _open_generic_tiff(file)
        except InputError:
            raise
        except Exception:  # tifffile raises many unrelated types for a damaged file
            raise create_damaged_error(file) from None
    try:
        handle = OpenSlide(file)
    except OpenSlideUnsupportedFormatError:
        format_name = file.suffix[1:].upper() or "its format"
        cause = (
            f"OpenSlide cannot read the slide: it is incomplete, or {format_name} is unsupported"
        )
        remedy = "Export it from the scanner's software as SVS, tiled TIFF or DICOM."
        raise InputError.from_cause(cause, remedy, file) from None
    except OpenSlideError as error:
        raise convert_openslide_error(error, file) from None
    return handle, dict(handle.properties)


def convert_openslide_error(error: OpenSlideError | None, file: Path) -> InputError:
    """Return an `InputError` for `error` in `file`, without its text, which may quote tags."""
    if _UNSUPPORTED_PATTERN.search(str(error)):
        return create_unsupported_error("OpenSlide cannot decode its compression or layout", file)
    return create_damaged_error(file)


def create_damaged_error(file: Path) -> InputError:
    """Return the error for a slide `file` whose content is corrupt or incomplete."""
    cause = "The slide is truncated or damaged, or lacks some of its files"
    return InputError.from_cause(cause, "Copy or export it again.", file)


def _open_generic_tiff(file: Path) -> tuple[AbstractSlide, dict[str, str]]:
    with open_tiff(file) as tiff:
        page = select_series(tiff).keyframe
        mpp = read_mpp(tiff, page)
        is_first_page = page.offset == tiff.pages.first.offset
    handle: AbstractSlide | None = None
    # OpenSlide would return only the first of three planes, as grey, and fail on deeper samples.
    if is_first_page and page.photometric not in GREY_PHOTOMETRICS and page.dtype in ("u1", "u2"):
        with suppress(OpenSlideError):
            handle = OpenSlide(file)
    handle = handle or TiffSlide(file)
    properties = dict(handle.properties)
    for axis, value in zip("xy", mpp or (), strict=False):
        key = f"openslide.mpp-{axis}"
        tag_mpp = float(properties.get(key, math.nan))
        # The tags hold a rounded rational. Where they agree, OpenSlide's value is kept.
        if is_plausible_mpp(value) and not math.isclose(value, tag_mpp, rel_tol=0.01):
            properties[key] = str(value)
    return handle, properties
