"""Conversion of axial slices to 8-bit crops with square pixels."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image

from amsf_ray.config.ct import CtConfig
from amsf_ray.core.errors import LimitError
from amsf_ray.imaging.codecs import encode_png
from amsf_ray.imaging.types import ImageSample
from amsf_ray.imaging.volumes.geometry import VolumeGeometry
from amsf_ray.imaging.volumes.limits import MAX_AXIS_PIXELS, MAX_CROP_PIXELS
from amsf_ray.imaging.volumes.roi import Lesion, Patch
from amsf_ray.imaging.volumes.volume import AIR_HU


@dataclass(frozen=True)
class Cropper:
    """Crops every slice of one series at the same size and scale."""

    config: CtConfig
    spacing: np.ndarray  # mm between rows and between columns
    size: np.ndarray  # rows and columns of a crop
    lesion_width_mm: float  # maximum over slices

    @classmethod
    def from_lesion(
        cls, geometry: VolumeGeometry, lesion: Lesion, config: CtConfig, file: Path
    ) -> Self:
        """Return a cropper sized for `lesion` on `geometry`, according to `config`.

        Raises `LimitError` for `file` if the crops would exceed the size limits.
        """
        spacing = np.array(geometry.spacing)
        lesion_width_mm = max(
            (max(patch.mask.shape * spacing) for patch in lesion.values()), default=0
        )
        if config.whole_slices:
            extent_mm = np.multiply(geometry.size, spacing)
        else:
            extent_mm = np.full(2, lesion_width_mm + 2 * config.margin_mm)
        if config.field_mm:
            extent_mm = np.full(2, config.field_mm)
        size = np.ceil(extent_mm / config.pixel_mm - 1e-6).astype(int)
        crop_count = len(lesion) or geometry.shape[0]
        if size.max() > MAX_AXIS_PIXELS or crop_count * math.prod(size) > MAX_CROP_PIXELS:
            raise LimitError.from_cause(
                f"Its {crop_count:,} crops of {size[0]:,} × {size[1]:,} pixels exceed the limit of "
                f"{MAX_AXIS_PIXELS:,} per side and {MAX_CROP_PIXELS:,} in total",
                "Raise `ct.pixel_mm`, or check the file's pixel spacing.",
                file,
            )
        return cls(config, spacing, size, float(lesion_width_mm))

    def crop_slice(self, hu: np.ndarray, patch: Patch | None) -> ImageSample:
        """Return the crop of `hu` [rows, columns] around `patch`, or the whole slice if None."""
        center = np.array(hu.shape) / 2
        if patch and not self.config.whole_slices:
            center = patch.corner + np.array(patch.mask.shape) / 2
        grey = np.rint(self._resample(hu, center, AIR_HU, self._apply_window))
        if patch is None:
            return ImageSample(encode_png(grey.astype(np.uint8)), "ct")
        coverage = self._resample(patch.mask, center - patch.corner, 0, np.asarray)
        # Relative to the maximum, so that a lesion smaller than one output pixel is preserved.
        mask = coverage > coverage.max() * 0.499
        if not self.config.keep_background:
            grey *= mask
        return ImageSample(
            encode_png(grey.astype(np.uint8)),
            "ct",
            mask=encode_png(mask * np.uint8(255)),
            area=patch.voxel_count * float(self.spacing.prod()),
        )

    def _apply_window(self, hu: np.ndarray) -> np.ndarray:
        # Scanners pad with -1024, -2000 or -3024; all of them are air.
        level, width = self.config.window
        return np.clip((np.maximum(hu, AIR_HU) - level) / width + 0.5, 0, 1) * 255

    def _resample(
        self,
        plane: np.ndarray,
        center: np.ndarray,
        fill_value: float,
        transform: Callable[[np.ndarray], np.ndarray],
    ) -> np.ndarray:
        """Resample `transform(plane)` with antialiased bilinear interpolation.

        `center` is in pixels from the plane's edge, and `fill_value` pads the plane.
        """
        scale = self.config.pixel_mm / self.spacing
        low, high = center - self.size * scale / 2, center + self.size * scale / 2
        start = np.floor(low - scale - 1).astype(int)
        stop = np.ceil(high + scale + 1).astype(int)
        canvas = np.full(stop - start, fill_value, np.float32)
        source_start, source_stop = np.maximum(start, 0), np.minimum(stop, plane.shape)
        canvas[*map(slice, source_start - start, source_stop - start)] = plane[
            *map(slice, source_start, source_stop)
        ]
        (top, left), (bottom, right) = low - start, high - start
        size = (int(self.size[1]), int(self.size[0]))
        box = (left, top, right, bottom)
        image = Image.fromarray(transform(canvas))
        return np.asarray(image.resize(size, Image.Resampling.BILINEAR, box))
