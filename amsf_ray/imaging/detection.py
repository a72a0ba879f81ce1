"""Detection of an image's kind (picture, CT or slide) from its files' signatures."""

from itertools import islice
from pathlib import Path

from amsf_ray.core.errors import InputError
from amsf_ray.imaging.files import has_dicom_prefix, make_unreadable_error, walk_files
from amsf_ray.imaging.raster.decoding import TIFF_SIGNATURES
from amsf_ray.imaging.types import ImageKind, ImageSource

# Includes formats that OpenSlide cannot read, so that the slide reader refuses them by name.
SLIDE_SUFFIXES = {
    *(".svs", ".ndpi", ".mrxs", ".vms", ".vmu", ".scn", ".bif", ".svslide", ".czi", ".avs"),
    *(".kfb", ".isyntax", ".i2syntax", ".vsi", ".sdpc", ".tmap", ".qptiff", ".mds", ".mdsx"),
}
PICTURE_SUFFIXES = {".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".gif", ".webp"}
_PICTURE_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG", b"GIF8", b"BM", b"RIFF")
_WHOLE_SLIDE_SOP_CLASS = b"1.2.840.10008.5.1.4.1.1.77.1.6"
_MAX_SAMPLED_FILES = 16  # of a DICOM directory, which may begin with a DICOMDIR or reports


def detect_kind(source: ImageSource) -> ImageKind:
    """Return the kind of `source`. Raises `InputError` if its image is missing or unreadable.

    Content takes precedence over the name, since exports and uploads often have no extension.
    """
    path = source.image
    if path.is_dir():
        heads = islice(
            filter(has_dicom_prefix, map(_read_head, walk_files(path))), _MAX_SAMPLED_FILES
        )
        return "slide" if any(_WHOLE_SLIDE_SOP_CLASS in head for head in heads) else "ct"
    if not path.is_file():
        raise InputError.from_cause("There is no such file or directory", "Correct the path.", path)
    head, suffix = _read_head(path), path.suffix.lower()
    if has_dicom_prefix(head):  # before TIFF: a DICOM preamble may be a TIFF header
        return "slide" if _WHOLE_SLIDE_SOP_CLASS in head else "ct"
    if suffix in SLIDE_SUFFIXES:  # before JPEG: a .mrxs file is a JPEG
        return "slide"
    if head.startswith(TIFF_SIGNATURES):
        from amsf_ray.imaging.slides.files import is_tiff_slide

        return "slide" if is_tiff_slide(source) else "picture"
    return "picture" if head.startswith(_PICTURE_SIGNATURES) or suffix in PICTURE_SUFFIXES else "ct"


def is_tiff(file: Path) -> bool:
    """Return whether `file` starts with a TIFF or BigTIFF signature."""
    return _read_head(file).startswith(TIFF_SIGNATURES)


def is_dicom(file: Path) -> bool:
    """Return whether `file` has the DICOM preamble and prefix."""
    return has_dicom_prefix(_read_head(file))


def is_dicom_slide(file: Path) -> bool:
    """Return whether `file` is a DICOM whole-slide microscopy image."""
    head = _read_head(file)
    return has_dicom_prefix(head) and _WHOLE_SLIDE_SOP_CLASS in head


def _read_head(file: Path) -> bytes:
    """Return enough of `file` for a signature, and for the SOP class in DICOM's file meta."""
    try:
        with file.open("rb") as stream:
            return stream.read(256)
    except OSError as error:
        raise make_unreadable_error(file, error) from None
