"""Tissue tiles from a synthetic JPEG pyramid, against a loop over OpenSlide; a process each."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tifffile
from openslide import OpenSlide
from PIL import Image

from amsf_ray.config.slides import SlideConfig
from amsf_ray.imaging.codecs import decode_image, encode_jpeg
from amsf_ray.imaging.slides.reader import read_slide
from amsf_ray.imaging.types import ImageSource
from amsf_ray.synthetic.slides import mount_on_glass
from benchmarks.timing import Result, time_interleaved_calls
from tests.imaging.slides.slide_files import generate_tissue

SLIDE_PIXELS = 16_384
# Microns a pixel, the size of a stored tile, and the maximum tile count.
CASES = {
    "slides": (0.5, 256, 5000),
    "slides/200-tiles": (0.5, 256, 200),
    "slides/40x-240px": (0.25, 240, 5000),
}


def write_pyramid(file: Path, mpp: float, tile_size: int) -> Path:
    image = Image.fromarray(mount_on_glass(generate_tissue(1000), SLIDE_PIXELS, SLIDE_PIXELS))
    with tifffile.TiffWriter(file) as tiff:
        for level in range(3):
            tiff.write(
                np.asarray(image),
                photometric="rgb",
                tile=(tile_size, tile_size),
                compression="jpeg",
                compressionargs={"level": 80},
                subfiletype=int(level > 0),
                resolution=(10_000 / mpp / 4**level,) * 2,
                resolutionunit="CENTIMETER",
            )
            image = image.reduce(4)
    return file


def read_with_openslide(file: Path, max_tiles: int) -> list[bytes]:
    with OpenSlide(file) as slide:
        tile_pixels = round(128 / float(slide.properties["openslide.mpp-x"]))
        cell_count = SLIDE_PIXELS // tile_pixels
        saturation = np.asarray(slide.get_thumbnail((8 * cell_count,) * 2).convert("HSV"))[..., 1]
        tissue_cells = np.argwhere(
            (saturation > 20).reshape(cell_count, 8, cell_count, 8).mean(axis=(1, 3)) >= 0.5
        )
        tiles = []
        for row, column in tissue_cells[
            np.linspace(0, len(tissue_cells) - 1, min(max_tiles, len(tissue_cells)), dtype=int)
        ]:
            tile = slide.read_region(
                (column * tile_pixels, row * tile_pixels), 0, (tile_pixels, tile_pixels)
            ).convert("RGB")
            tiles.append(encode_jpeg(tile.reduce(tile_pixels // 256), 90))
        return tiles


def _time_case(name: str, file: Path, max_tiles: int) -> Result:
    def read_with_amsf() -> list[bytes]:
        return [
            item.image
            for item in read_slide(ImageSource(file), SlideConfig(max_tiles=max_tiles)).samples
        ]

    seconds, tiles = time_interleaved_calls(
        read_with_amsf, lambda: read_with_openslide(file, max_tiles)
    )
    np.testing.assert_allclose(*map(len, tiles), rtol=0.02)
    colours = [
        np.mean([np.asarray(decode_image(tile)) for tile in item], axis=(0, 1, 2)) for item in tiles
    ]
    np.testing.assert_allclose(*colours, atol=2)
    return Result(
        name, *(len(o) / s for o, s in zip(tiles, seconds, strict=True)), "tiles a second"
    )


def run_benchmark(directory: Path) -> Iterator[Result]:
    for name, (mpp, tile_size, max_tiles) in CASES.items():
        file = directory / f"{tile_size}.tiff"
        yield _time_case(
            name, file if file.exists() else write_pyramid(file, mpp, tile_size), max_tiles
        )
