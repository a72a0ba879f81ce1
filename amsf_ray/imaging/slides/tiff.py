"""TIFF slides that OpenSlide cannot read: strips, colour planes, and codecs such as JPEG 2000."""

import logging
import math
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import cast

import numpy as np
import tifffile
from openslide import AbstractSlide, OpenSlideError
from PIL import Image
from tifffile import PHOTOMETRIC

from amsf_ray.core.errors import InputError, LimitError
from amsf_ray.imaging.raster.decoding import MAX_PIXELS
from amsf_ray.imaging.slides.tiff_metadata import read_rgb_order

EXPORT_REMEDY = "Export it as an 8-bit RGB slide: SVS, tiled TIFF with JPEG compression, or DICOM."
GREY_PHOTOMETRICS = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
_MAX_CACHE_BYTES = 256 * 2**20  # of decoded strips or tiles
_MAX_CACHED_SEGMENTS = 8192


def open_tiff(file: Path) -> tifffile.TiffFile:
    """Open `file` alone, never the other files that its OME-XML may name."""
    logging.getLogger("tifffile").disabled = True  # it quotes the file's tags
    return tifffile.TiffFile(file, _multifile=False)


def select_series(tiff: tifffile.TiffFile) -> tifffile.TiffPageSeries:
    """Return the scan in `tiff`. An OME-TIFF may store its label photograph first."""
    candidates = tiff.series if tiff.is_ome else tiff.series[:1]
    return max(
        candidates, key=lambda series: series.keyframe.imagewidth * series.keyframe.imagelength
    )


class TiffSlide(AbstractSlide):
    """OpenSlide's interface to an 8-bit RGB TIFF, decoded one strip or tile at a time.

    Raises:
        InputError: If the layout of `file` is unsupported; the message names the cause.
    """

    def __init__(self, file: Path) -> None:
        super().__init__()
        self._file = file
        with open_tiff(file) as tiff:
            series = select_series(tiff)
            self._levels = [_list_planes(tiff, level, file) for level in series.levels]
            self._keyframes = [level.keyframe for level in series.levels]
            # tifffile needs the file open to create a decoder, but not to run it.
            self._decoders = [page.decode for page in self._keyframes]
        self._dimensions = tuple((page.imagewidth, page.imagelength) for page in self._keyframes)
        segment_bytes = max(math.prod(page.chunks) for page in self._keyframes)
        # At least one segment of each plane, or every read would decode all three again.
        min_cache_size = len(self._levels[0])
        cache_size = min(
            max(min_cache_size, _MAX_CACHE_BYTES // segment_bytes), _MAX_CACHED_SEGMENTS
        )
        self._get_segment = lru_cache(cache_size)(self._decode_segment)

    @classmethod
    def detect_format(cls, filename: object) -> None:
        """Return None: the caller chooses this reader."""

    def close(self) -> None:
        """Release the decoded segments."""
        self._get_segment.cache_clear()

    @property
    def level_count(self) -> int:
        """The number of pyramid levels."""
        return len(self._levels)

    @property
    def level_dimensions(self) -> tuple[tuple[int, int], ...]:
        """The (width, height) of each level."""
        return self._dimensions

    @property
    def level_downsamples(self) -> tuple[float, ...]:
        """The reduction factor of each level, averaged over both axes as OpenSlide does."""
        width, height = self._dimensions[0]
        return tuple((width / x + height / y) / 2 for x, y in self._dimensions)

    @property
    def properties(self) -> dict[str, str]:
        """Only the vendor name, which differs from all of OpenSlide's."""
        return {"openslide.vendor": "tifffile"}

    @property
    def associated_images(self) -> dict[str, Image.Image]:
        """Always empty: label and macro photographs are never read."""
        return {}

    def get_best_level_for_downsample(self, downsample: float) -> int:
        """Return the index of the smallest level that is reduced by at most `downsample`."""
        factors = self.level_downsamples
        return max((i for i, factor in enumerate(factors) if factor <= downsample), default=0)

    def read_region(
        self, location: tuple[int, int], level: int, size: tuple[int, int]
    ) -> Image.Image:
        """Return `size` RGBA pixels of `level` from `location`, which is (x, y) in level 0.

        Pixels that the file does not store are transparent. A corrupt segment raises
        OpenSlideError.
        """
        x, y = (round(value / self.level_downsamples[level]) for value in location)
        width, height = self._dimensions[level]
        right, bottom = min(x + size[0], width), min(y + size[1], height)
        segment_height, segment_width = _get_segment_shape(self._keyframes[level])
        row_count, column_count = -(-height // segment_height), -(-width // segment_width)
        region = np.zeros((size[1], size[0], 4), np.uint8)
        for row, column, (plane_index, (_, sample)) in product(
            range(y // segment_height, -(-bottom // segment_height)),
            range(x // segment_width, -(-right // segment_width)),
            enumerate(self._levels[level]),
        ):
            index = (sample * row_count + row) * column_count + column
            if (segment := self._get_segment(level, plane_index, index)) is None:
                continue
            top, left = row * segment_height, column * segment_width
            overlap = segment[max(y - top, 0) : bottom - top, max(x - left, 0) : right - left]
            target = region[max(top - y, 0) :, max(left - x, 0) :][
                : len(overlap), : overlap.shape[1]
            ]
            target[..., 3] = 255
            target[..., plane_index : plane_index + overlap.shape[2]] = overlap
        return Image.fromarray(region)

    def _decode_segment(self, level: int, plane_index: int, index: int) -> np.ndarray | None:
        """Return uint8 [height, width, samples], or None for a segment that is not stored."""
        page = self._levels[level][plane_index][0]
        try:
            if not page.databytecounts[index]:
                return None
            with self._file.open("rb", buffering=0) as stream:
                stream.seek(page.dataoffsets[index])
                data = stream.read(min(page.databytecounts[index], 8 * MAX_PIXELS))
            if len(data) < page.databytecounts[index]:  # JPEG would decode the rest as grey
                raise EOFError
            segment = self._decoders[level](data, index, jpegtables=page.jpegtables)[0]
        except Exception as error:  # each codec has its own exception type
            raise OpenSlideError(f"Cannot decode segment {index} of level {level}") from error
        has_alpha = any(self._keyframes[level].extrasamples[:1])  # 0 means "unspecified"
        return cast(np.ndarray, segment)[0, ..., : 4 if has_alpha else 3]


Plane = tuple[tifffile.TiffPage | tifffile.TiffFrame, int]  # a page and a sample index within it


def _list_planes(
    tiff: tifffile.TiffFile, series: tifffile.TiffPageSeries, file: Path
) -> list[Plane]:
    """Return one plane of interleaved RGB, or the red, green and blue planes."""
    keyframe = series.keyframe
    _check_encoding(keyframe, file)
    sizes = {axis: size for axis, size in zip(series.axes, series.shape, strict=True) if size > 1}
    channel_count = sizes.get("C", 1) * sizes.get("S", 1)
    image_count = math.prod(size for axis, size in sizes.items() if axis not in "CSYX")
    if image_count > 1:
        raise create_unsupported_error(f"it is a stack of {image_count} images", file)
    pages = [page for page in series.pages if page is not None]
    if len(pages) < sizes.get("C", 1):
        raise create_unsupported_error("some of its channels are not in this file", file)
    is_separate = keyframe.planarconfig == tifffile.PLANARCONFIG.SEPARATE
    planes = list(product(pages, range(keyframe.samplesperpixel if is_separate else 1)))
    is_jpeg = keyframe.compression == tifffile.COMPRESSION.JPEG
    # Only the JPEG decoder converts YCbCr to RGB, and only from interleaved samples.
    is_rgb = keyframe.photometric == PHOTOMETRIC.RGB or (
        keyframe.photometric == PHOTOMETRIC.YCBCR and is_jpeg and not is_separate
    )
    if is_rgb and len(pages) == 1:
        return planes[:3]
    if keyframe.photometric not in GREY_PHOTOMETRICS and len(pages) == 1:
        name = getattr(keyframe.photometric, "name", keyframe.photometric)
        raise create_unsupported_error(f"its colour space is {name}, not RGB", file)
    if channel_count == 1:
        remedy = f"{EXPORT_REMEDY} To use it whole as one picture, save it as PNG."
        raise InputError.from_cause("The slide is unsupported: it is greyscale", remedy, file)
    order = read_rgb_order(tiff, keyframe)
    if order is None:
        raise create_unsupported_error("its channels are fluorescence, not RGB", file)
    if (channel_count, len(planes), keyframe.photometric) != (3, 3, PHOTOMETRIC.MINISBLACK):
        raise create_unsupported_error(f"its {channel_count} channels are not RGB", file)
    return [planes[index] for index in order]


def _check_encoding(page: tifffile.TiffPage, file: Path) -> None:
    if page.dtype != np.uint8 or page.bitspersample != 8:
        cause = f"its samples are {page.bitspersample}-bit ({page.dtype}), not unsigned 8-bit"
        raise create_unsupported_error(cause, file)
    if page.compression not in tifffile.TIFF.DECOMPRESSORS:
        name = getattr(page.compression, "name", page.compression)
        raise create_unsupported_error(f"there is no decoder for TIFF compression {name}", file)
    if (pixel_count := math.prod(_get_segment_shape(page))) > MAX_PIXELS:
        cause = f"The slide has strips of {pixel_count:,} pixels; the limit is {MAX_PIXELS:,}"
        raise LimitError.from_cause(cause, EXPORT_REMEDY, file)


def _get_segment_shape(page: tifffile.TiffPage) -> tuple[int, int]:
    if page.is_tiled:
        return page.tilelength, page.tilewidth
    return page.rowsperstrip, page.imagewidth


def create_unsupported_error(cause: str, file: Path) -> InputError:
    """Return the error for an intact slide `file` that cannot be read because of `cause`."""
    return InputError.from_cause(f"The slide is unsupported: {cause}", EXPORT_REMEDY, file)
