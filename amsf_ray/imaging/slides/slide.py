"""An open slide that tolerates corrupt tiles, and its tile grid."""

import math
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from openslide import OpenSlide, OpenSlideError
from PIL import Image

from amsf_ray.config.slides import SlideConfig
from amsf_ray.core.errors import InputError, LimitError
from amsf_ray.imaging.slides.jpeg_tiles import JPEG_TILE_VENDORS, JpegTileReader
from amsf_ray.imaging.slides.opening import convert_openslide_error, open_slide
from amsf_ray.imaging.slides.tiff_metadata import MPP_RANGE, is_plausible_mpp

MAX_CELLS = 4_000_000
MAX_TILE_SIZE_PX = 4096  # in the pyramid level that is read
MAX_FAILED_READS = 500  # each failure reopens the file
_SCALE_TOLERANCE = 0.02  # "20x" is 0.49 to 0.51 µm on most scanners: not worth resampling


class Slide:
    """A context manager that reads the pyramid of the slide `file`.

    Label and macro photographs are never read, because they often show the patient's name.
    """

    def __init__(self, file: Path) -> None:
        self.file = file
        self._handle, self.properties = open_slide(file)
        self._failed_read_count = 0
        self._last_error: OpenSlideError | None = None
        self.downsamples = self._handle.level_downsamples
        self.size = self._handle.dimensions
        self._jpeg_reader = self._open_jpeg_reader()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._handle.close()
        if self._jpeg_reader:
            self._jpeg_reader.close()

    def read_region(
        self, location: tuple[int, int], level: int, size: tuple[int, int]
    ) -> Image.Image | None:
        """Return `size` RGB pixels of `level` from `location`, which is (x, y) in level 0.

        Unscanned areas are white. Returns None if a stored tile in the region is corrupt.
        """
        if level == 0 and self._jpeg_reader:
            with suppress(ValueError):
                return Image.fromarray(self._jpeg_reader.read_region(location, size))
        return self._read_composited(location, level, size)

    def _open_jpeg_reader(self) -> JpegTileReader | None:
        """Return the faster reader of level 0, or None if it does not support the file."""
        if self.properties["openslide.vendor"] not in JPEG_TILE_VENDORS:
            return None
        try:
            reader = JpegTileReader(self.file)
        except ValueError:
            return None
        return reader if reader.size == self.size else None

    def _read_composited(
        self, location: tuple[int, int], level: int, size: tuple[int, int]
    ) -> Image.Image | None:
        try:
            region = self._handle.read_region(location, level, size)
        except OpenSlideError as error:
            self._last_error = error
            self._failed_read_count += 1
            if self._failed_read_count > MAX_FAILED_READS:
                raise self.create_read_error() from None
            if isinstance(self._handle, OpenSlide):  # after one error, it fails every later call
                failed_handle, self._handle = self._handle, open_slide(self.file)[0]
                failed_handle.close()
            return None
        alpha = region.getchannel("A")
        if alpha.getextrema()[0] == 255:
            return region.convert("RGB")
        background = Image.new("RGB", size, "white")
        background.paste(region, mask=alpha)
        return background

    def select_level(self, downsample: float) -> int:
        """Return the smallest level whose reduction is at most `downsample`, within tolerance."""
        return self._handle.get_best_level_for_downsample(downsample * (1 + _SCALE_TOLERANCE))

    def create_read_error(self) -> InputError:
        """Return the error for a slide whose reads fail: damage, or an unsupported encoding."""
        return convert_openslide_error(self._last_error, self.file)


@dataclass(frozen=True)
class TileGrid:
    """Non-overlapping cells, one for each possible tile. Pairs are (x, y)."""

    mpp: float  # of level 0
    level: int  # the pyramid level that tiles are read from
    tile_size: tuple[int, int]  # a cell in that level's pixels
    pitch: tuple[float, float]  # a cell in level 0's pixels
    origin: tuple[int, int]  # in level 0's pixels
    rows: int
    columns: int

    def get_corner(self, row: float, column: float) -> tuple[int, int]:
        """Return the level-0 (x, y) of the top left corner of the cell at `row` and `column`."""
        x, y = self.origin
        return x + round(column * self.pitch[0]), y + round(row * self.pitch[1])


def build_tile_grid(slide: Slide, stated_mpp: float | None, config: SlideConfig) -> TileGrid:
    """Return the grid of `config.tile_um` tiles over `slide`.

    `stated_mpp` overrides the file's resolution. Raises `InputError` if the resolution is unknown
    or the grid is empty or too large.
    """
    mpp = _resolve_mpp(slide, stated_mpp)
    level = slide.select_level(config.tile_um / config.tile_px / max(mpp))
    downsample = slide.downsamples[level]
    width, height = (_compute_tile_length(config, microns * downsample) for microns in mpp)
    # Some formats embed a small scanned area in a canvas the size of the glass slide.
    x, y, full_width, full_height = (
        int(slide.properties.get(f"openslide.bounds-{name}", default))
        for name, default in zip(("x", "y", "width", "height"), (0, 0, *slide.size), strict=True)
    )
    columns = _count_cells(round(full_width / downsample), width)
    rows = _count_cells(round(full_height / downsample), height)
    tile_label = f"{config.tile_um:g} µm"
    if rows * columns == 0:
        size = f"{full_width * mpp[0]:.0f} × {full_height * mpp[1]:.0f} µm"
        cause = f"The slide is {size}, smaller than one tile of {tile_label}"
        raise InputError.from_cause(
            cause, "Lower `slides.tile_um`, or check its `mpp`.", slide.file
        )
    if rows * columns > MAX_CELLS:
        cause = (
            f"The slide spans {rows * columns:,} tiles of {tile_label}; the limit is {MAX_CELLS:,}"
        )
        raise LimitError.from_cause(
            cause, "Raise `slides.tile_um`, or check its `mpp`.", slide.file
        )
    if max(width, height) > MAX_TILE_SIZE_PX:
        cause = f"A tile of {tile_label} spans {width:,} pixels; the limit is {MAX_TILE_SIZE_PX:,}"
        raise LimitError.from_cause(
            cause, "Lower `slides.tile_um`, or export a pyramid.", slide.file
        )
    pitch = (width * downsample, height * downsample)
    return TileGrid(sum(mpp) / 2, level, (width, height), pitch, (x, y), rows, columns)


def get_recorded_mpp(slide: Slide) -> tuple[float, float] | None:
    """Return the (x, y) microns per pixel in `slide`, or None if absent or implausible."""
    x, y = (float(slide.properties.get(f"openslide.mpp-{axis}", math.nan)) for axis in "xy")
    return (x, y) if is_plausible_mpp(x) and is_plausible_mpp(y) else None


def _resolve_mpp(slide: Slide, stated_mpp: float | None) -> tuple[float, float]:
    remedy = "State its microns per pixel in the `mpp` column: about 0.5 at 20x, 0.25 at 40x."
    if stated_mpp is not None:
        if not is_plausible_mpp(stated_mpp):
            cause = f"An `mpp` of {stated_mpp:g} is outside {MPP_RANGE[0]:g} to {MPP_RANGE[1]:g}"
            raise InputError.from_cause(cause, remedy, slide.file)
        return stated_mpp, stated_mpp
    if recorded_mpp := get_recorded_mpp(slide):
        return recorded_mpp
    cause = "The slide does not state its resolution"
    if slide.properties["openslide.vendor"] == "tifffile":
        remedy += " To use it whole as one picture, save it as PNG."
    if implausible_mpp := slide.properties.get("openslide.mpp-x"):
        cause = f"The resolution of {float(implausible_mpp):.4g} µm per pixel is implausible"
    raise InputError.from_cause(cause, remedy, slide.file)


def _compute_tile_length(config: SlideConfig, mpp: float) -> int:
    """Return a tile's length in pixels at `mpp`, rounded to a nearby multiple of `tile_px`.

    Cells then usually align with the stored tiles.
    """
    tile_length = config.tile_um / mpp
    multiple = round(tile_length / config.tile_px) * config.tile_px
    return (
        multiple
        if abs(multiple / tile_length - 1) <= _SCALE_TOLERANCE
        else max(1, round(tile_length))
    )


def _count_cells(pixel_count: int, tile_length: int) -> int:
    """Return the number of whole cells in `pixel_count`, or 1 if it covers most of one cell."""
    return pixel_count // tile_length or round(pixel_count / tile_length)
