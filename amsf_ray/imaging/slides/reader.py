"""Tiling of a slide: select tissue cells, read them by region, and join the regions."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from amsf_ray.config.slides import SlideConfig
from amsf_ray.core.errors import InputError
from amsf_ray.imaging.codecs import encode_jpeg
from amsf_ray.imaging.slides.files import find_entry_file
from amsf_ray.imaging.slides.slide import Slide, TileGrid, build_tile_grid, get_recorded_mpp
from amsf_ray.imaging.slides.tissue import TissueMap, find_tissue
from amsf_ray.imaging.types import ImageSample, ImageSource, LoadedImage

_JPEG_QUALITY = 90
_BYTES_PER_PIXEL = 0.6  # for stained tissue at that quality
_OUTLINE_COLOUR = (0, 110, 40)


@dataclass(frozen=True)
class Region:
    """A group of neighbouring tiles of one slide, which one process reads."""

    file: Path
    grid: TileGrid
    cells: np.ndarray  # [tiles, 2]: row, column
    # The result without its tiles. For the first region, it has the whole slide's metadata.
    partial_image: LoadedImage


def read_slide(source: ImageSource, config: SlideConfig) -> LoadedImage:
    """Return the tissue tiles of the slide `source`, selected according to `config`."""
    with Slide(find_entry_file(source.image, source.series)) as slide:
        (region,) = _plan_slide_regions(slide, source, config, config.max_tiles)
        return join_regions([_read_tiles(slide, config, region)])


def plan_regions(source: ImageSource, config: SlideConfig, tiles_per_region: int) -> list[Region]:
    """Select the tiles of `source` by `config`; return regions of at most `tiles_per_region`."""
    with Slide(find_entry_file(source.image, source.series)) as slide:
        return _plan_slide_regions(slide, source, config, tiles_per_region)


def read_region(region: Region, config: SlideConfig) -> LoadedImage:
    """Return the tiles of `region`, encoded according to `config`, for `join_regions`."""
    with Slide(region.file) as slide:
        return _read_tiles(slide, config, region)


def join_regions(region_images: Sequence[LoadedImage]) -> LoadedImage:
    """Return one slide's image from the `region_images` of all its regions, in any order."""
    first_image, *_ = sorted_images = sorted(
        region_images, key=lambda image: int(image.metadata["region"])
    )
    tiles = [tile for image in sorted_images for tile in image.samples]
    corrupt_count = sum(int(image.metadata["corrupt_tiles"]) for image in sorted_images)
    if not tiles:
        cause = "None of the slide's tiles can be decoded: it is truncated or damaged"
        raise InputError.from_cause(cause, "Copy or export it again.")
    metadata = {name: value for name, value in first_image.metadata.items() if name != "region"}
    warnings = [f"Corrupt tiles were skipped: {corrupt_count}"] if corrupt_count else []
    pixel_hash = hashlib.sha256(b"".join(hashlib.sha256(tile.image).digest() for tile in tiles))
    return replace(
        first_image,
        samples=tiles,
        metadata=metadata | {"tiles": len(tiles), "corrupt_tiles": corrupt_count},
        warnings=first_image.warnings + warnings,
        identity=first_image.identity | {"pixels": pixel_hash.hexdigest()},
    )


def estimate_slide_bytes(source: ImageSource, config: SlideConfig) -> int:
    """Return the approximate encoded size of the tiles that `config` selects from `source`."""
    with Slide(find_entry_file(source.image, source.series)) as slide:
        grid = build_tile_grid(slide, source.mpp, config)
    tile_count = min(config.max_tiles, grid.rows * grid.columns)
    return round(tile_count * config.tile_px**2 * _BYTES_PER_PIXEL)


def _plan_slide_regions(
    slide: Slide, source: ImageSource, config: SlideConfig, tiles_per_region: int
) -> list[Region]:
    if source.mask is not None:
        cause = "A slide cannot be limited by a mask: tiles come from all of its tissue"
        raise InputError.from_cause(cause, "Leave the `mask` column empty.", source.image)
    grid = build_tile_grid(slide, source.mpp, config)
    warnings = _list_resolution_warnings(slide, grid, config)
    tissue_map = _require_tissue(slide, grid, config, warnings)
    cells = _sample_cells(np.argwhere(tissue_map.mask), config.max_tiles)
    partial_image = LoadedImage(
        "slide",
        [],
        metadata={
            "region": 0,
            "corrupt_tiles": tissue_map.corrupt_count,
            "mpp": round(grid.mpp, 4),
            "width": slide.size[0],
            "height": slide.size[1],
        },
        warnings=warnings,
        identity=_compute_identity(slide),
        overview=_render_overview(tissue_map.thumbnail, grid, cells),
    )
    first_cells, *other_cells = np.array_split(cells, math.ceil(len(cells) / tiles_per_region))
    return [Region(slide.file, grid, first_cells, partial_image)] + [
        Region(
            slide.file,
            grid,
            region_cells,
            LoadedImage("slide", [], {"region": index, "corrupt_tiles": 0}),
        )
        for index, region_cells in enumerate(other_cells, 1)
    ]


def _compute_identity(slide: Slide) -> dict[str, str]:
    """Return DICOM identity digests as for CT, to detect a held-out patient in a source."""
    if slide.properties["openslide.vendor"] != "dicom":
        return {}
    from amsf_ray.imaging.dicom.tags import IDENTITY_TAGS, compute_tag_digest

    values = {key: slide.properties.get(f"dicom.{tag}", "") for key, tag in IDENTITY_TAGS.items()}
    digests = {key: compute_tag_digest(" ".join(value.split())) for key, value in values.items()}
    return {key: value for key, value in digests.items() if value}


def _list_resolution_warnings(slide: Slide, grid: TileGrid, config: SlideConfig) -> list[str]:
    warnings = []
    recorded_mpp = get_recorded_mpp(slide)
    if recorded_mpp and not math.isclose(sum(recorded_mpp) / 2, grid.mpp, rel_tol=0.05):
        warnings.append(
            f"The `mpp` of {grid.mpp:g} was used in place of the file's {recorded_mpp[0]:.4g}"
        )
    if 2 * min(grid.tile_size) < config.tile_px:
        warnings.append(
            f"The scan's resolution is low: tiles were upscaled from {min(grid.tile_size)} pixels"
        )
    return warnings


def _require_tissue(
    slide: Slide, grid: TileGrid, config: SlideConfig, warnings: list[str]
) -> TissueMap:
    tissue_map = find_tissue(slide, grid, config)
    if tissue_map.mask.any():
        return tissue_map
    if tissue_map.corrupt_count:
        raise slide.create_read_error()
    remedy = "Use another slide or, if its tissue is sparse, lower `slides.min_tissue`."
    if config.skip_ink:
        map_with_ink = find_tissue(slide, grid, config.model_copy(update={"skip_ink": False}))
        if map_with_ink.mask.mean() > 1 / 3:  # too large an area for pen annotations
            warnings.append("Ink colours cover much of the slide, so they were treated as stain")
            return map_with_ink
        if map_with_ink.mask.any():
            remedy = (
                "Use another slide or, if its stain resembles ink, set `slides.skip_ink: false`."
            )
    raise InputError.from_cause("No tissue was found on the slide", remedy, slide.file)


def _sample_cells(cells: np.ndarray, max_count: int) -> np.ndarray:
    """Return at most `max_count` of `cells`, evenly spaced along the Z-order curve.

    Each tissue fragment is sampled in proportion to its area. Consecutive cells are neighbours, so
    a region is compact and OpenSlide's cache decodes each stored tile once.
    """
    rows, columns = cells.T
    z_order = np.zeros(len(cells), np.int64)
    for bit in range(int(cells.max()).bit_length()):
        z_order |= ((rows >> bit & 1) << 2 * bit + 1) | ((columns >> bit & 1) << 2 * bit)
    count = min(max_count, len(cells))
    return cells[np.argsort(z_order)[(2 * np.arange(count) + 1) * len(cells) // (2 * count)]]


def _render_overview(thumbnail: Image.Image, grid: TileGrid, cells: np.ndarray) -> bytes:
    overview = thumbnail.copy()
    draw = ImageDraw.Draw(overview)
    width, height = thumbnail.width / grid.columns, thumbnail.height / grid.rows
    for row, column in cells.tolist():
        x, y = column * width, row * height
        draw.rectangle((x, y, x + max(width, 2), y + max(height, 2)), outline=_OUTLINE_COLOUR)
    return encode_jpeg(overview, 70)


def _read_tiles(slide: Slide, config: SlideConfig, region: Region) -> LoadedImage:
    grid, size = region.grid, (config.tile_px, config.tile_px)
    tiles = []
    for row, column in region.cells.tolist():
        if tile := slide.read_region(grid.get_corner(row, column), grid.level, grid.tile_size):
            # `reducing_gap` box-averages by an integer factor first, which is faster.
            tile = tile.resize(size, Image.Resampling.BICUBIC, reducing_gap=1)
            tiles.append(ImageSample(encode_jpeg(tile, _JPEG_QUALITY), "slide"))
    corrupt_count = (
        int(region.partial_image.metadata["corrupt_tiles"]) + len(region.cells) - len(tiles)
    )
    return replace(
        region.partial_image,
        samples=tiles,
        metadata=region.partial_image.metadata | {"corrupt_tiles": corrupt_count},
    )
