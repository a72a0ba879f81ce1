"""IBSI's size-zone and distance-zone features of one slice.

Nyxus 0.12 departs from IBSI in both: it counts a U-shaped region of one grey level as two size
zones, and its distances to the border are longer than the shortest path.
"""

import numpy as np
from scipy import ndimage
from scipy.stats import entropy

EIGHT_CONNECTIVITY = np.ones((3, 3))
# S and L are a small and a large zone; LGL and HGL, a low and a high grey level.
STATISTIC_NAMES = "SE LE LGLE HGLE SLGLE SHGLE LLGLE LHGLE GLN GLNN ZN ZNN ZP GLV ZV ZE"
ZONE_FEATURES = [
    f"{family}_{name}" for family in ("GLSZM", "GLDZM") for name in STATISTIC_NAMES.split()
]


def compute_zone_features(levels: np.ndarray) -> list[float]:
    """Return the `ZONE_FEATURES` of grey `levels`, which are 0 outside the lesion and ≥ 1 in it."""
    lesion_mask = levels > 0
    distance_map = ndimage.distance_transform_cdt(np.pad(lesion_mask, 1), "taxicab")[1:-1, 1:-1]
    zones = []
    for level in np.unique(levels[lesion_mask]):
        level_mask = levels == level
        zone_map, zone_count = ndimage.label(level_mask, EIGHT_CONNECTIVITY)
        zone_indices = zone_map[level_mask] - 1
        min_distances = np.full(zone_count, distance_map.max())
        np.minimum.at(min_distances, zone_indices, distance_map[level_mask])
        zones.append([np.full(zone_count, level), np.bincount(zone_indices), min_distances])
    zone_levels, sizes, distances = np.hstack(zones).astype(float)
    return [
        *_compute_statistics(zone_levels, sizes, lesion_mask.sum()),
        *_compute_statistics(zone_levels, distances, lesion_mask.sum()),
    ]


def _compute_statistics(levels: np.ndarray, extents: np.ndarray, pixel_count: int) -> list[float]:
    """Return `STATISTIC_NAMES` from the zones' grey `levels` and `extents` (sizes or distances)."""
    zone_count, g, e = len(levels), levels**2, extents**2
    emphases = [1 / e, e, 1 / g, g, 1 / (e * g), g / e, e / g, e * g]
    level_counts, extent_counts, joint_counts = (
        np.unique(values, return_counts=True)[1]
        for values in (levels, extents, levels * (extents.max() + 1) + extents)
    )
    non_uniformities = [
        np.sum(counts**2) / zone_count**power
        for counts in (level_counts, extent_counts)
        for power in (1, 2)
    ]
    dispersions = [levels.var(), extents.var(), entropy(joint_counts, base=2)]
    return [*np.mean(emphases, axis=1), *non_uniformities, zone_count / pixel_count, *dispersions]
