"""Validation that a volume's values are Hounsfield units, independently of its headers."""

import math
from pathlib import Path

import numpy as np

from amsf_ray.core.errors import InputError
from amsf_ray.imaging.volumes.geometry import VolumeGeometry

_SAMPLE_COUNT = 250_000  # voxels
_MAX_FAT_HU = -20  # standardised values never reach this
_MIN_SHIFTED_WATER = 900  # with the intercept left out, water is near 1000
_MIN_WIDE_FIELD_MM = 100  # a slice this wide has air or fat in it


class UnitCheck:
    """Collects a sample of the decoded slices, and compares it with the values of tissue."""

    def __init__(self, geometry: VolumeGeometry, slice_count: int) -> None:
        self._stride = math.ceil(math.sqrt(slice_count * math.prod(geometry.size) / _SAMPLE_COUNT))
        self._is_wide = min(np.multiply(geometry.size, geometry.spacing)) >= _MIN_WIDE_FIELD_MM
        self._samples: list[np.ndarray] = []
        self._minimum, self._maximum = math.inf, -math.inf

    def add_slice(self, values: np.ndarray) -> None:
        """Record one slice's `values` [rows, columns]."""
        self._minimum = min(self._minimum, float(values.min()))
        self._maximum = max(self._maximum, float(values.max()))
        start = self._stride // 2 % min(values.shape)
        self._samples.append(values[start :: self._stride, start :: self._stride].flatten())

    def check_values(self, file: Path, lesion_mean: float | None) -> list[str]:
        """Return any warnings, or raise `InputError` for `file` if its values are not HU.

        `lesion_mean` is the mean value inside the mask, or None without a mask.
        """
        values = np.concatenate(self._samples)
        summary = f"Its values run from {self._minimum:.4g} to {self._maximum:.4g}"
        if cause := self._find_cause(values, lesion_mean):
            raise InputError.from_cause(
                f"{summary}, and are not Hounsfield units: {cause}",
                "Give the CT as it was scanned, with air near -1000 and water near 0.",
                file,
            )
        if self._minimum < _MAX_FAT_HU:
            return []
        return [f"{summary}, with no air or fat: check that they are Hounsfield units."]

    def _find_cause(self, values: np.ndarray, lesion_mean: float | None) -> str | None:
        if self._minimum >= _MAX_FAT_HU:
            cause = "it is MR, PET, or CT that was normalised, windowed or shifted"
            return None if self._is_soft_tissue_crop(values) else cause
        if _lacks_intercept(values):
            return "tissue is far above 0, as when the rescale intercept is left out"
        if _repeats_intercept(values, lesion_mean):
            return "tissue is near -1000, as when the rescale intercept is applied twice"
        return None

    def _is_soft_tissue_crop(self, values: np.ndarray) -> bool:
        """Return whether a volume with no air or fat may be CT cropped close to the lesion."""
        minimum, maximum = self._minimum, self._maximum
        if self._is_wide or maximum > _MIN_SHIFTED_WATER or 0 <= minimum <= 1:
            return False
        if minimum < 0:
            return not (values % 1).any()
        # A wide window maps air to a narrow peak above 0; tissue has no such peak at its minimum.
        peak_fraction = np.mean(values <= minimum + 0.04 * (maximum - minimum))
        return bool(minimum == maximum or (maximum != 255 and peak_fraction < 0.08))


def _count_between(values: np.ndarray, lower: float, upper: float) -> int:
    return int(np.count_nonzero((values >= lower) & (values <= upper)))


def _lacks_intercept(values: np.ndarray) -> bool:
    """Return whether fat and soft tissue are near 1000 or above, and only padding is negative."""
    minimum = values.min()
    unpadded = values[values > minimum]
    if not len(unpadded):
        return False
    tissue_count = _count_between(unpadded, 850, 1200)
    # A constant near -1000 may be real air, beside a calcified lesion.
    min_fraction = 0.1 if -1030 <= minimum <= -990 else 0.02
    return bool(np.median(unpadded) > 3100) or (
        tissue_count > min_fraction * len(unpadded)
        and _count_between(unpadded, -1100, -60) < 0.05 * tissue_count
    )


def _repeats_intercept(values: np.ndarray, lesion_mean: float | None) -> bool:
    """Return whether more voxels are below air than in soft tissue, or none is denser than lung."""
    if values.max() < -700:
        return True
    # Clipped at -1024 afterwards, air and fat are one constant, and only bone comes near 0.
    is_clipped = np.mean(values == values.min()) > 0.3
    has_low_tissue_fraction = _count_between(values, -200, 200) < 0.05 * len(values)
    if lesion_mean is not None and lesion_mean < -800 and is_clipped and has_low_tissue_fraction:
        return True
    # Padding is one constant, unlike air, lung and fat that were shifted down.
    # Rounded, since resampling leaves noise in a constant.
    below_air = np.rint(values[(values >= -2100) & (values <= -1100)])
    counts = np.unique(below_air, return_counts=True)[1]
    below_air_count = len(below_air) - counts.max(initial=0)
    tissue_count = _count_between(values, -700, 300)
    has_no_tissue = tissue_count < 0.002 * _count_between(values, -1100, -800)
    return bool(below_air_count > tissue_count or (has_no_tissue and len(counts)))
