"""Synthetic histology: stained fields of nuclei, and pyramidal slides that OpenSlide reads."""

from pathlib import Path

import numpy as np
import tifffile
from PIL import Image, ImageDraw
from scipy.ndimage import gaussian_filter

GLASS_COLOUR = (243, 243, 243)
TILE_SIZE_PX = 256


def generate_stained_field(
    rng: np.random.Generator, size: int, *, grain_px: float, eosin: tuple[int, int, int]
) -> np.ndarray:
    """Return uint8 [size, size, 3] of nuclei on an `eosin` background, drawn from `rng`.

    `grain_px` sets the size of the nuclei, but not their area fraction.
    """
    field = gaussian_filter(rng.standard_normal((size, size), np.float32), grain_px, mode="wrap")
    nuclei = np.clip(2 * (field / field.std() - 0.4), 0, 1)[..., None]
    haematoxylin = np.array((95, 55, 140))
    colours = eosin + nuclei * (haematoxylin - eosin) + rng.normal(0, 4, (size, size, 1))
    return colours.clip(0, 255).astype(np.uint8)


def mount_on_glass(field: np.ndarray, width: int, height: int) -> np.ndarray:
    """Return uint8 [height, width, 3]: an elliptical section tiled from `field`, on glass."""
    section = Image.new("1", (width, height))
    ImageDraw.Draw(section).ellipse((0.05 * width, 0.05 * height, 0.95 * width, 0.95 * height), 1)
    repeats = (height // field.shape[0] + 1, width // field.shape[1] + 1, 1)
    tissue = np.tile(field, repeats)[:height, :width]
    return np.where(np.asarray(section)[..., None], tissue, np.array(GLASS_COLOUR, np.uint8))


def write_slide(file: Path, pixels: np.ndarray, *, mpp: float | None, levels: int = 3) -> Path:
    """Write uint8 RGB or RGBA `pixels` as the tiled TIFF `file`, and return its path.

    Each of the `levels` is downsampled by 4 from the previous one. `mpp` is the resolution of level
    0; None omits it.
    """
    with tifffile.TiffWriter(file) as tiff:
        for level in range(levels):
            pixels_per_cm = mpp and 10_000 / (mpp * 4**level)
            tiff.write(
                np.asarray(Image.fromarray(pixels).reduce(4**level)),
                photometric="rgb",
                tile=(TILE_SIZE_PX, TILE_SIZE_PX),
                compression="zlib",
                compressionargs={"level": 1},
                subfiletype=int(level > 0),
                resolution=(pixels_per_cm, pixels_per_cm) if pixels_per_cm else None,
                resolutionunit="CENTIMETER" if pixels_per_cm else None,
                description="Synthetic slide",
                metadata=None,
            )
    return file
