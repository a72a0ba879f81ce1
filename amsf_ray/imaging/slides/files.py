"""Identification of TIFF slides, and of the files that belong to a slide."""

from pathlib import Path

from openslide import OpenSlide, OpenSlideError

from amsf_ray.core.errors import InputError
from amsf_ray.imaging.detection import is_dicom_slide
from amsf_ray.imaging.files import walk_files
from amsf_ray.imaging.raster.reader import MAX_PICTURE_SIZE_PX
from amsf_ray.imaging.slides.tiff import GREY_PHOTOMETRICS, open_tiff, select_series
from amsf_ray.imaging.slides.tiff_metadata import is_plausible_mpp, read_mpp
from amsf_ray.imaging.types import ImageSource

_MAX_PHOTOGRAPH_SIZE_PX = 4096  # of the shorter dimension; 4,000 for a 24-megapixel camera


def is_tiff_slide(source: ImageSource) -> bool:
    """Return whether the TIFF of `source` is a slide rather than a picture.

    Slides are vendor formats, scans stored in strips, and tiled files other than small pictures.
    """
    vendor = OpenSlide.detect_format(source.image)
    if vendor is None:
        return _is_untiled_scan(source)
    if vendor != "generic-tiff" or source.mpp is not None:
        return True
    try:
        with OpenSlide(source.image) as slide:
            return slide.level_count > 1 or max(slide.dimensions) > MAX_PICTURE_SIZE_PX
    except OpenSlideError:
        return True  # the slide reader reports the cause


def _is_untiled_scan(source: ImageSource) -> bool:
    """Return whether a TIFF whose first page has strips is a scan, not to be downscaled."""
    try:
        with open_tiff(source.image) as tiff:
            page = select_series(tiff).keyframe if tiff.is_ome else tiff.pages.first
            min_dimension, max_dimension = sorted((page.imagewidth, page.imagelength))
            if max_dimension <= MAX_PICTURE_SIZE_PX:
                return False
            mpp = read_mpp(tiff, page)
    except Exception:  # tifffile raises many unrelated types; the picture reader reports the cause
        return False
    if source.mpp is not None or page.is_tiled or (mpp and all(map(is_plausible_mpp, mpp))):
        return True
    return page.photometric not in GREY_PHOTOMETRICS and min_dimension > _MAX_PHOTOGRAPH_SIZE_PX


def list_slide_files(path: Path) -> list[Path]:
    """Return every file of the slide at `path`, which is a file or a DICOM directory."""
    if path.is_dir():
        return list(walk_files(path))
    suffix = path.suffix.lower()
    if suffix == ".mrxs" and path.with_suffix("").is_dir():
        return [path, *walk_files(path.with_suffix(""))]
    if is_dicom_slide(path):  # OpenSlide looks for the other levels in its directory
        return [file for file in walk_files(path.parent, nested=False) if is_dicom_slide(file)]
    if suffix in (".vms", ".vmu"):  # an index, whose values name the image files
        index_text = path.read_text(errors="replace")
        return [
            path,
            *(file for file in walk_files(path.parent, nested=False) if file.name in index_text),
        ]
    return [path]


def find_entry_file(path: Path, series: str | None) -> Path:
    """Return the file to open for the slide at `path`.

    In a DICOM directory, `series` (a UID or number) selects the slide. Raises `InputError` unless
    exactly one slide matches.
    """
    if not path.is_dir():
        return path
    slides = _find_dicom_slides(path)
    matches = [
        file for file, identifiers in slides.items() if series is None or series in identifiers
    ]
    if len(matches) == 1:
        return matches[0]
    file_names = ", ".join(str(file.relative_to(path)) for file in slides)
    cause = f"The directory contains {len(slides)} DICOM slides"
    if series is not None:
        cause += f", of which {len(matches)} match `series` {series!r}"
    remedy = (
        f"Give a slide's series UID or number as `series`, or its file as `image`: {file_names}."
    )
    raise InputError.from_cause(cause, remedy, path)


def _find_dicom_slides(directory: Path) -> dict[Path, tuple[str, str]]:
    """Map one file of each slide series in `directory` to the series' UID and number."""
    from pydicom import dcmread

    from amsf_ray.imaging.dicom.tags import get_code, translate_parse_errors

    series_by_uid: dict[str, tuple[Path, str]] = {}
    for file in filter(is_dicom_slide, walk_files(directory)):
        with translate_parse_errors(file):
            tags = dcmread(file, stop_before_pixels=True)
            series_by_uid.setdefault(
                get_code(tags, "SeriesInstanceUID"), (file, get_code(tags, "SeriesNumber"))
            )
    return {file: (uid, number) for uid, (file, number) in series_by_uid.items()}
