"""Simulation of a synthetic lesion in a synthetic abdomen, for given scanner parameters."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter

_SHAPE = (5, 80, 80)  # slices, rows, columns; the lesion is on the middle three slices
_SLICE_SCALES = (
    0,
    0.8,
    1,
    0.8,
    0,
)  # the lesion's radius on each slice, as a fraction of its maximum


@dataclass(frozen=True)
class Scanner:
    """The resolution, noise and calibration offset of a simulated scanner."""

    name: str
    pixel_mm: float
    thickness_mm: float
    noise_hu: float
    offset_hu: float


@dataclass(frozen=True)
class Lesion:
    """The size, attenuation and texture of a simulated lesion."""

    radius_mm: float
    mean_hu: float
    coarseness: float  # about -3 (fine, homogeneous) to 3 (coarse, heterogeneous)


def simulate_scan(
    lesion: Lesion, scanner: Scanner, rng: np.random.Generator, *, enhancement_hu: float = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Return the HU values and mask of `lesion` on `scanner`, both [slice, row, column].

    `rng` draws the shape, texture and noise. `enhancement_hu` is added to the lesion's mean.
    """
    y, x = (np.indices(_SHAPE[1:]) - (_SHAPE[1] - 1) / 2) * scanner.pixel_mm
    angle, phases = np.arctan2(y, x), rng.uniform(0, 2 * np.pi, 2)
    lobes = 1 + 0.12 * np.cos(2 * angle + phases[0]) + 0.07 * np.cos(3 * angle + phases[1])
    radii = lesion.radius_mm * np.reshape(_SLICE_SCALES, (-1, 1, 1)) * lobes
    mask = np.hypot(y, x) < radii

    def generate_texture(scale_mm: float) -> np.ndarray:
        sigma = scale_mm / scanner.pixel_mm
        field = gaussian_filter(rng.standard_normal(_SHAPE), (0, sigma, sigma), mode="wrap")
        return field / field.std()

    background = -30 + 50 * np.tanh(2 * generate_texture(7))  # fat and bowel
    texture = (
        26
        * np.exp(0.25 * lesion.coarseness)
        * generate_texture(1.1 * np.exp(0.25 * lesion.coarseness))
    )
    tumour = lesion.mean_hu + enhancement_hu + texture - texture[mask].mean()
    weight = gaussian_filter(mask.astype(float), (0, 0.6, 0.6))  # partial volume
    hu = weight * tumour + (1 - weight) * background
    return hu + rng.normal(scanner.offset_hu, scanner.noise_hu, _SHAPE), mask
