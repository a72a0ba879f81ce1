"""Removal of stray islands, which would otherwise widen every crop of a lesion."""

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from amsf_ray.imaging.volumes.geometry import VolumeGeometry

MAX_ISLAND_FRACTION = 0.01  # of the mask's voxels
MIN_ISLAND_DISTANCE_MM = 10
_MAX_TOTAL_FRACTION = 0.1  # above this, the small islands are a multifocal lesion


def find_stray_islands(mask: np.ndarray, geometry: VolumeGeometry) -> np.ndarray:
    """Return the indices [n, 3] of the voxels in small islands far from the rest of `mask`.

    `mask` is a boolean array of `geometry.shape`. An island is a 26-connected component.
    """
    labels, island_count = ndimage.label(mask, np.ones((3, 3, 3)))
    no_voxels = np.empty((0, 3), int)
    if island_count == 1:
        return no_voxels
    sizes = np.bincount(labels[mask])
    is_large = sizes >= MAX_ISLAND_FRACTION * sizes.sum()
    lesion = is_large[labels]
    candidates = np.argwhere(mask & ~lesion)
    if not len(candidates) or not lesion.any():
        return no_voxels
    surface = np.argwhere(lesion & ~ndimage.binary_erosion(lesion))
    distances, _ = KDTree(geometry.to_patient_coordinates(surface[:, 0], surface[:, 1:])).query(
        geometry.to_patient_coordinates(candidates[:, 0], candidates[:, 1:]),
        distance_upper_bound=MIN_ISLAND_DISTANCE_MM + 1e-3,
    )
    candidate_labels = labels[*candidates.T]
    stray_voxels = candidates[~np.isin(candidate_labels, candidate_labels[np.isfinite(distances)])]
    return stray_voxels if len(stray_voxels) <= _MAX_TOTAL_FRACTION * sizes.sum() else no_voxels
