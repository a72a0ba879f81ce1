"""Direct decoding of level 0 of a JPEG-tiled TIFF.

This avoids OpenSlide's compositing, and was measured to be twice as fast.
"""

import math
from functools import lru_cache
from itertools import product
from pathlib import Path

import numpy as np
import simplejpeg
import tifffile

from amsf_ray.imaging.slides.tiff import open_tiff

# Formats whose first page is level 0, with non-overlapping tiles.
JPEG_TILE_VENDORS = ("aperio", "generic-tiff")
_COLOUR_SPACES = {tifffile.PHOTOMETRIC.RGB: "RGB", tifffile.PHOTOMETRIC.YCBCR: "YCbCr"}
_MAX_CACHED_TILES = 64
_MAX_TILE_SIZE_PX = 2048
# Adobe's marker for components that are R, G and B. TIFF records that only in a tag.
_ADOBE_RGB_MARKER = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"


class JpegTileReader:
    """Reads level 0 of `file`. Raises `ValueError` for anything that needs OpenSlide."""

    def __init__(self, file: Path) -> None:
        try:
            with open_tiff(file) as tiff:
                page = tiff.pages.first
        except Exception as error:  # tifffile raises many unrelated types for a damaged file
            raise ValueError("tifffile cannot parse the first page") from error
        self._tile_shape = page.tilelength, page.tilewidth, 3
        # These are the conditions under which OpenSlide also passes tiles directly to libjpeg.
        if not (
            page.is_tiled
            and page.compression == tifffile.COMPRESSION.JPEG
            and page.planarconfig == tifffile.PLANARCONFIG.CONTIG
            and page.photometric in _COLOUR_SPACES
            and (page.samplesperpixel, page.bitspersample) == (3, 8)
        ):
            raise ValueError("The first page is not in 8-bit, interleaved, colour JPEG tiles")
        if max(self._tile_shape) > _MAX_TILE_SIZE_PX:
            raise ValueError(f"Tiles of shape {self._tile_shape} exceed {_MAX_TILE_SIZE_PX} pixels")
        if min(len(page.dataoffsets), len(page.databytecounts)) < math.prod(page.chunked):
            raise ValueError("The tile index is incomplete")
        self.size = page.imagewidth, page.imagelength
        self._file, self._page = file, page
        marker = _ADOBE_RGB_MARKER if page.photometric == tifffile.PHOTOMETRIC.RGB else b""
        self._jpeg_header = b"\xff\xd8" + marker + (page.jpegtables or b"")[2:-2]
        self._get_tile = lru_cache(_MAX_CACHED_TILES)(self._decode_tile)

    def read_region(self, location: tuple[int, int], size: tuple[int, int]) -> np.ndarray:
        """Return uint8 [height, width, 3] at `location` (x, y) with `size` (width, height)."""
        (x, y), (width, height), (tile_height, tile_width, _) = location, size, self._tile_shape
        if (
            min(location) < 0
            or x + width > self._page.imagewidth
            or y + height > self._page.imagelength
        ):
            raise ValueError(f"The region of size {size} at {location} exceeds the image")
        pixels = np.empty((height, width, 3), np.uint8)
        tops = range(-(y % tile_height), height, tile_height)
        lefts = range(-(x % tile_width), width, tile_width)
        for top, left in product(tops, lefts):
            tile = self._get_tile((y + top) // tile_height, (x + left) // tile_width)
            overlap = tile[max(-top, 0) : height - top, max(-left, 0) : width - left]
            pixels[max(top, 0) : top + tile_height, max(left, 0) : left + tile_width] = overlap
        return pixels

    def close(self) -> None:
        """Release the decoded tiles."""
        self._get_tile.cache_clear()

    def _decode_tile(self, row: int, column: int) -> np.ndarray:
        index = row * -(-self._page.imagewidth // self._tile_shape[1]) + column
        with self._file.open("rb", buffering=0) as stream:
            stream.seek(self._page.dataoffsets[index])
            data = stream.read(min(self._page.databytecounts[index], 4 * _MAX_TILE_SIZE_PX**2))
        jpeg = self._jpeg_header + data[2:]
        # OpenSlide takes the colour space from the TIFF tag, and libjpeg from the JPEG's markers.
        expected_space = _COLOUR_SPACES[tifffile.PHOTOMETRIC(self._page.photometric)]
        if (colour_space := simplejpeg.decode_jpeg_header(jpeg)[2]) != expected_space:
            raise ValueError(f"Expected a tile in {expected_space}, got {colour_space}")
        # A stream that declares a larger image does not fit the buffer; `strict` raises on damage.
        buffer = np.empty(self._tile_shape, np.uint8)
        tile = simplejpeg.decode_jpeg(jpeg, buffer=buffer, strict=True)
        if tile.shape != self._tile_shape:
            raise ValueError(f"Expected a tile of shape {self._tile_shape}, got {tile.shape}")
        return tile
