"""Tissue detection on a slide's tile grid, in bounded memory.

A downsampled level is scanned in full. If there is none, or it is corrupt, cells are probed.
"""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np
from PIL import Image

from amsf_ray.config.slides import SlideConfig
from amsf_ray.imaging.slides.slide import Slide, TileGrid
from amsf_ray.imaging.slides.stain import (
    MIN_GLASS_GREEN,
    SAMPLES_PER_AXIS,
    compute_tissue_fractions,
)

THUMBNAIL_SIZE_PX = 512
MAX_SCANNED_PIXELS = 64_000_000  # one to two seconds of decoding
_BLOCK_SIZE_PX = 2048  # of each read
_MAX_UNGUIDED_PROBES = 4096  # above this count, only cells near known tissue are probed
_CENTRE_PATCH_SIZE_PX = 32  # small enough that it usually lies within one stored tile


@dataclass(frozen=True)
class TissueMap:
    """The cells of a `TileGrid` that contain tissue."""

    mask: np.ndarray  # bool [rows, columns]
    thumbnail: Image.Image  # of the grid's area
    corrupt_count: int = 0  # cells that could not be read


def find_tissue(slide: Slide, grid: TileGrid, config: SlideConfig) -> TissueMap:
    """Return the cells of `grid` in `slide` that have at least `config.min_tissue` tissue."""
    level = slide.select_level(min(grid.pitch) / SAMPLES_PER_AXIS)
    pixel_count = grid.rows * grid.columns * math.prod(grid.pitch) / slide.downsamples[level] ** 2
    if pixel_count <= MAX_SCANNED_PIXELS and (
        tissue_map := _scan_level(slide, grid, config, level)
    ):
        return tissue_map
    return _probe_cells(slide, grid, config)


def _scan_level(slide: Slide, grid: TileGrid, config: SlideConfig, level: int) -> TissueMap | None:
    """Classify every cell from pyramid `level`. Return None if the level is corrupt."""
    cell_width, cell_height = (pitch / slide.downsamples[level] for pitch in grid.pitch)
    cells_per_block = max(1, int(_BLOCK_SIZE_PX / max(cell_width, cell_height, SAMPLES_PER_AXIS)))
    tissue = np.zeros((grid.rows, grid.columns), bool)
    thumbnail = Image.new("RGB", _compute_thumbnail_size(grid), "white")
    scale = np.tile(np.divide(thumbnail.size, (grid.columns, grid.rows)), 2)
    for top, left in product(
        range(0, grid.rows, cells_per_block), range(0, grid.columns, cells_per_block)
    ):
        bottom, right = (
            min(top + cells_per_block, grid.rows),
            min(left + cells_per_block, grid.columns),
        )
        width, height = (right - left) * cell_width, (bottom - top) * cell_height
        block = slide.read_region(
            grid.get_corner(top, left), level, (math.ceil(width), math.ceil(height))
        )
        if block is None:
            return None
        size = ((right - left) * SAMPLES_PER_AXIS, (bottom - top) * SAMPLES_PER_AXIS)
        samples = block.resize(size, Image.Resampling.BOX, (0, 0, width, height))
        tissue[top:bottom, left:right] = _classify_cells(samples, config)
        x0, y0, x1, y1 = np.rint(scale * (left, top, right, bottom)).astype(int).tolist()
        if x1 > x0 and y1 > y0:
            thumbnail_source = samples if samples.width >= x1 - x0 else block
            thumbnail.paste(
                thumbnail_source.resize((x1 - x0, y1 - y0), Image.Resampling.BOX), (x0, y0)
            )
    return TissueMap(tissue, thumbnail)


def _probe_cells(slide: Slide, grid: TileGrid, config: SlideConfig) -> TissueMap:
    """Probe a lattice of cells, halving its stride until `config.max_tiles` contain tissue."""
    shape = (grid.rows, grid.columns)
    tissue, probed = np.zeros(shape, bool), np.zeros(shape, bool)
    colours = np.full((*shape, 3), 255, np.uint8)
    corrupt_count = 0
    stride = 2 ** max(0, int(math.log(tissue.size / max(config.max_tiles, 256), 4)))
    while stride and tissue.sum() < config.max_tiles:
        candidates = np.zeros(shape, bool)
        candidates[::stride, ::stride] = True
        if candidates.sum() > _MAX_UNGUIDED_PROBES and tissue.any():
            candidates &= _dilate_cells(tissue, 2 * stride)
        for row, column in np.argwhere(candidates & ~probed).tolist():
            if (result := _probe_cell(slide, grid, config, row, column)) is None:
                corrupt_count += 1
            else:
                tissue[row, column], colour = result
                colours[row : row + stride, column : column + stride] = colour
        probed |= candidates
        stride //= 2
    thumbnail = Image.fromarray(colours).resize(_compute_thumbnail_size(grid), Image.Resampling.BOX)
    return TissueMap(tissue, thumbnail, corrupt_count)


def _probe_cell(
    slide: Slide, grid: TileGrid, config: SlideConfig, row: int, column: int
) -> tuple[bool, np.ndarray] | None:
    """Return (is tissue, mean colour) for a cell, or None if it is corrupt.

    A small patch at its centre is read first, which rejects most glass cheaply.
    """
    patch_size = min(_CENTRE_PATCH_SIZE_PX, *grid.tile_size)
    inset = (1 - patch_size / min(grid.tile_size)) / 2
    patch = slide.read_region(
        grid.get_corner(row + inset, column + inset), grid.level, (patch_size, patch_size)
    )
    if patch is None:
        return None
    if np.asarray(patch)[..., 1].min() >= MIN_GLASS_GREEN:
        return False, np.asarray(patch)[0, 0]
    cell = slide.read_region(grid.get_corner(row, column), grid.level, grid.tile_size)
    if cell is None:
        return None
    samples = cell.resize((SAMPLES_PER_AXIS, SAMPLES_PER_AXIS), Image.Resampling.BOX)
    return _classify_cells(samples, config).item(), np.mean(np.asarray(samples), axis=(0, 1))


def _classify_cells(samples: Image.Image, config: SlideConfig) -> np.ndarray:
    return (
        compute_tissue_fractions(np.asarray(samples), skip_ink=config.skip_ink) >= config.min_tissue
    )


def _dilate_cells(cells: np.ndarray, radius: int) -> np.ndarray:
    from scipy.ndimage import maximum_filter

    return maximum_filter(cells, size=2 * radius + 1)


def _compute_thumbnail_size(grid: TileGrid) -> tuple[int, int]:
    scale = THUMBNAIL_SIZE_PX / max(grid.rows, grid.columns)
    return max(1, round(grid.columns * scale)), max(1, round(grid.rows * scale))
