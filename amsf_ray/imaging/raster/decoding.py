"""Decoding of a picture file at its full bit depth, with its EXIF orientation applied."""

import logging
import warnings
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from amsf_ray.core.errors import InputError, LimitError
from amsf_ray.imaging.files import make_unreadable_error

PILLOW_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "GIF", "WEBP")
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
MAX_PIXELS = 80_000_000
MAX_FILE_BYTES = 2**30
_JFIF_HEADER_BYTES = 14  # an APP0 segment without a thumbnail
_NATIVE_MODES = ("L", "LA", "RGB", "RGBA", "I", "I;16", "I;16B", "I;16L", "F")


@dataclass(frozen=True)
class Picture:
    """The decoded pixels of a picture or mask file."""

    values: np.ndarray  # [height, width], or [height, width, 3]; any depth
    opacity: np.ndarray | None = None  # [height, width] in 0..1; None if fully opaque
    palette_indices: np.ndarray | None = None
    plain_jpeg: bytes | None = None  # the file's bytes, if it is a JPEG without metadata


def load_picture(file: Path) -> Picture:
    """Return the decoded `file`. Raises `InputError` if it is invalid or too large."""
    # These messages quote the file's tags. `catch_warnings` is not thread-safe.
    warnings.filterwarnings("ignore", module=r"PIL\b")
    logging.getLogger("tifffile").disabled = True
    try:
        if file.stat().st_size > MAX_FILE_BYTES:
            raise _create_size_error(file)
        return _decode_picture(file, file.read_bytes())
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise _create_size_error(file) from None
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise make_unreadable_error(file, error) from None
    except UnidentifiedImageError:
        cause = "The file is empty, damaged, or not a PNG, JPEG, TIFF, BMP, GIF or WebP picture"
        raise InputError.from_cause(cause, "Export it again as PNG.", file) from None
    except Exception:  # decoders raise many unrelated types for a damaged file
        cause = "The picture is truncated or damaged"
        raise InputError.from_cause(cause, "Copy or export it again.", file) from None


def _decode_picture(file: Path, data: bytes) -> Picture:
    if data.startswith(TIFF_SIGNATURES) and (values := _decode_deep_tiff(file)) is not None:
        return _split_alpha(values)
    # Pillow, unlike tifffile and imagecodecs, applies EXIF orientation, converts CMYK and keeps
    # palette indices. But it truncates 16-bit colour to 8 bits, which makes 12-bit data black.
    image: Image.Image = Image.open(BytesIO(data), formats=PILLOW_FORMATS)
    # An MPO is a camera's JPEG with a preview attached; a TIFF's pages were counted above.
    frame_count = 1 if image.format in ("MPO", "TIFF") else getattr(image, "n_frames", 1)
    _check_size(file, image.width * image.height, frame_count)
    if _is_16_bit_colour_png(image, data):
        import imagecodecs

        return _split_alpha(imagecodecs.png_decode(data))
    plain_jpeg = data if _is_plain_jpeg(image, data) else None
    if plain_jpeg is None:
        ImageOps.exif_transpose(image, in_place=True)
    indices = np.asarray(image) if image.mode == "P" else None
    has_colour_key = "transparency" in image.info and not image.mode.startswith("I")
    if has_colour_key or image.mode not in _NATIVE_MODES:
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    picture = _split_alpha(np.asarray(image))
    return Picture(picture.values, picture.opacity, indices, plain_jpeg)


def _decode_deep_tiff(file: Path) -> np.ndarray | None:
    """Validate the pages of `file`; return its pixels, or None if Pillow can decode them."""
    import tifffile

    with tifffile.TiffFile(file) as tiff:
        page = tiff.pages.first
        # ImageJ describes a large stack by its first page alone.
        stack_size = (tiff.imagej_metadata or {}).get("images", 1)
        page_count = sum(not other_page.aspage().is_reduced for other_page in tiff.pages)
        _check_size(
            file, page.imagewidth * page.imagelength, max(page_count, stack_size, page.imagedepth)
        )
        channel_count = page.samplesperpixel
        if channel_count > 2 and page.photometric == tifffile.PHOTOMETRIC.MINISBLACK:
            cause = f"The TIFF contains {channel_count} channels that are not marked as colours"
            raise InputError.from_cause(cause, "Export it as one grey or RGB picture.", file)
        dtype_code = np.dtype(page.dtype).str[1:]
        is_rgb = page.photometric == tifffile.PHOTOMETRIC.RGB
        is_16_bit_colour = dtype_code == "u2" and is_rgb
        pillow_dtypes = ("b1", "u1", "u2") + ("i2", "i4", "f4") * (channel_count == 1)
        if dtype_code in pillow_dtypes and not is_16_bit_colour:
            return None
        values = page.asarray()
        if page.axes == "SYX":
            values = np.moveaxis(values, 0, -1)
        orientation = page.tags.valueof("Orientation", 1) if is_16_bit_colour else 1
        return _apply_orientation(values, orientation)


def _apply_orientation(values: np.ndarray, orientation: int) -> np.ndarray:
    """Return `values` upright, given the TIFF or EXIF `orientation` code from 1 to 8."""
    if orientation in (5, 6, 7, 8):
        values = values.swapaxes(0, 1)
    row_step = -1 if orientation in (3, 4, 7, 8) else 1
    column_step = -1 if orientation in (2, 3, 6, 7) else 1
    return values[::row_step, ::column_step]


def _is_16_bit_colour_png(image: Image.Image, data: bytes) -> bool:
    is_colour_png = image.format == "PNG" and image.mode in ("RGB", "RGBA")
    return is_colour_png and data[24] == 16  # the bit depth in IHDR


def _is_plain_jpeg(image: Image.Image, data: bytes) -> bool:
    segments = [(name, len(content)) for name, content in getattr(image, "applist", [])]
    return (
        image.format == "JPEG"
        and image.mode in ("L", "RGB")
        and segments in ([], [("APP0", _JFIF_HEADER_BYTES)])
        and data.endswith(b"\xff\xd9")  # nothing follows the end of the image
    )


def _split_alpha(values: np.ndarray) -> Picture:
    if values.ndim == 2 or values.shape[2] == 3:
        return Picture(values)
    colour, alpha = values[..., 0] if values.shape[2] == 2 else values[..., :3], values[..., -1]
    if (alpha == alpha.flat[0]).all():  # also the unused fourth channel that some programs zero
        return Picture(colour)
    max_alpha = 255 if alpha.dtype == np.uint8 else alpha.max()
    return Picture(colour, alpha.astype(np.float32) / max_alpha)


def _check_size(file: Path, pixel_count: int, frame_count: int) -> None:
    if pixel_count > MAX_PIXELS:
        raise _create_size_error(file)
    if frame_count > 1:
        remedy = "Save each page as a separate picture, or the volume as NIfTI or NRRD."
        raise InputError.from_cause(
            f"The file contains {frame_count} pages or frames; expected one", remedy, file
        )


def _create_size_error(file: Path) -> LimitError:
    cause = (
        f"The picture exceeds the limit of {MAX_PIXELS:,} pixels or {MAX_FILE_BYTES >> 20:,} MiB"
    )
    return LimitError.from_cause(
        cause, "Reduce it or, if it is a slide, save it as a tiled TIFF.", file
    )
