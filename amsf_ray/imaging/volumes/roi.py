"""Resampling of a mask onto an image's grid, by patient coordinates."""

from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Literal, Self

import numpy as np

from amsf_ray.core.errors import InputError
from amsf_ray.imaging.volumes.geometry import Reorientation, VolumeGeometry
from amsf_ray.imaging.volumes.islands import (
    MAX_ISLAND_FRACTION,
    MIN_ISLAND_DISTANCE_MM,
    find_stray_islands,
)

_MAX_OUTSIDE_FRACTION = 0.1  # of the mask; more implies that it belongs to another image
_SAMPLE_VOXEL_COUNT = 100_000  # voxels sampled to estimate that fraction


@dataclass(frozen=True)
class Patch:
    """The lesion on one slice, cropped to its bounding box."""

    corner: np.ndarray  # the box's first row and column
    mask: np.ndarray  # bool

    @classmethod
    def from_plane(cls, plane: np.ndarray, corner: np.ndarray) -> Self:
        """Return the bounding box of the boolean `plane`, whose first pixel is at `corner`."""
        box = compute_bounding_box(plane)
        return cls(corner + [axis_slice.start for axis_slice in box], plane[box])

    @property
    def voxel_count(self) -> int:
        return int(np.count_nonzero(self.mask))

    def select_values(self, hu: np.ndarray) -> np.ndarray:
        """Return the values of the full slice `hu` at the lesion's pixels."""
        return hu[*map(slice, self.corner, self.corner + self.mask.shape)][self.mask]


Lesion = dict[int, Patch]  # keyed by slice index, ascending


@dataclass(frozen=True)
class MaskVolume:
    """One segment, with the geometry of its mask file."""

    file: Path
    geometry: VolumeGeometry
    voxels: np.ndarray  # bool, of `geometry.shape`
    format: Literal["labels", "slicer", "seg", "rtstruct"] = "labels"

    def resample_to(self, target: VolumeGeometry) -> tuple[Lesion, list[str]]:
        """Return the lesion on the image geometry `target`, and any warnings.

        Interpolation is nearest-neighbour. Raises `InputError` if the mask is empty or outside the
        image.
        """
        if not self.voxels.any():
            raise make_empty_mask_error(self.file)
        cropped = self._crop_to_bounding_box()
        outside_fraction, has_voxels_in_gaps = cropped._measure_outside_fraction(target)
        lesion = (
            cropped._resample_nearest(target) if outside_fraction <= _MAX_OUTSIDE_FRACTION else {}
        )
        if not lesion:
            location = "between the image's voxels or on missing slices"
            if outside_fraction > _MAX_OUTSIDE_FRACTION:
                location = f"outside the image ({outside_fraction:.0%} of it)"
            raise InputError.from_cause(
                f"The mask lies {location}",
                "Check that it was drawn on this scan, that it kept its header, and that the "
                "export is complete.",
                self.file,
            )
        warnings = (
            [f"{outside_fraction:.1%} of the mask lies outside the image."]
            if outside_fraction
            else []
        )
        lesion, stray_count = _drop_stray_islands(lesion, target)
        if stray_count:
            warnings.append(
                f"Dropped {stray_count} stray voxel(s) of the mask, in islands under "
                f"{MAX_ISLAND_FRACTION:.0%} of the lesion and over "
                f"{MIN_ISLAND_DISTANCE_MM} mm away."
            )
        slice_gaps = np.diff(target.slice_positions[min(lesion) : max(lesion) + 1])
        if has_voxels_in_gaps or (slice_gaps > 1.5 * target.slice_spacing).any():
            warnings.append("There is a gap in the lesion: slices are missing or unevenly spaced.")
        if skipped_count := max(lesion) - min(lesion) + 1 - len(lesion):
            warnings.append(
                f"There is a gap in the lesion: the mask skips {skipped_count} slice(s)."
            )
        return lesion, warnings

    def _crop_to_bounding_box(self) -> "MaskVolume":
        """Crop the mask and make it axial, so that ties do not depend on its storage order."""
        slices, rows, columns = box = compute_bounding_box(self.voxels)
        voxels, full_geometry = self.voxels[box], self.geometry
        origins = full_geometry.origins[slices] + (rows.start, columns.start) @ full_geometry.steps
        geometry = VolumeGeometry(
            origins,
            full_geometry.steps,
            (voxels.shape[1], voxels.shape[2]),
            full_geometry.slice_spacing,
        )
        reorientation = Reorientation.to_axial(
            geometry, keep_slice_axis=not geometry.is_evenly_spaced
        )
        return MaskVolume(
            self.file,
            reorientation.transform_geometry(geometry, self.file),
            reorientation.transform_array(voxels),
        )

    def _measure_outside_fraction(self, target: VolumeGeometry) -> tuple[float, bool]:
        """Return the fraction outside the image, and whether any voxel is at a missing slice."""
        stride = max(
            1, round((self.voxels[0].size * len(self.voxels) / _SAMPLE_VOXEL_COUNT) ** 0.5)
        )
        voxel_indices = np.argwhere(self.voxels[:, ::stride, ::stride]) * (1, stride, stride)
        if not len(voxel_indices):
            voxel_indices = np.argwhere(self.voxels)
        points = self.geometry.to_patient_coordinates(voxel_indices[:, 0], voxel_indices[:, 1:])
        nearest_voxels, _ = target.locate_voxels(points)
        positions = points @ target.normal
        margin = target.slice_spacing * 0.51
        is_within = (positions > target.slice_positions[0] - margin) & (
            positions < target.slice_positions[-1] + margin
        )
        is_within &= ((nearest_voxels[:, 1:] >= 0) & (nearest_voxels[:, 1:] < target.size)).all(
            axis=1
        )
        is_off_slice = (
            np.abs(positions - target.slice_positions[nearest_voxels[:, 0]])
            > 0.75 * target.slice_spacing
        )
        return 1 - float(is_within.mean()), bool((is_within & is_off_slice).any())

    def _resample_nearest(self, target: VolumeGeometry) -> Lesion:
        geometry = self.geometry
        # Corners of the box that encloses every mask voxel completely.
        voxel_axes = np.vstack([geometry.normal * geometry.slice_spacing, geometry.steps])
        signs = np.array(list(product((-0.51, 0.51), repeat=3)))
        corners = (geometry.compute_corners()[:, None] + signs @ voxel_axes).reshape(-1, 3)
        positions = corners @ target.normal
        pixels = target.to_pixel_coordinates(corners, target.origins[0])
        lower, upper = pixels.min(axis=0), pixels.max(axis=0)
        lesion = {}
        is_in_range = (target.slice_positions >= positions.min()) & (
            target.slice_positions <= positions.max()
        )
        for index in np.flatnonzero(is_in_range).tolist():
            shift = target.to_pixel_coordinates(target.origins[0], target.origins[index])
            start = np.floor(lower + shift).clip(0, target.size).astype(int)
            stop = np.ceil(upper + shift + 1).clip(0, target.size).astype(int)
            pixel_indices = np.indices(stop - start).reshape(2, -1).T + start
            voxel_indices, is_lesion = geometry.locate_voxels(
                target.to_patient_coordinates(index, pixel_indices)
            )
            is_lesion[is_lesion] = self.voxels[*voxel_indices[is_lesion].T]
            if is_lesion.any():
                lesion[index] = Patch.from_plane(is_lesion.reshape(stop - start), start)
        return lesion


def _drop_stray_islands(lesion: Lesion, target: VolumeGeometry) -> tuple[Lesion, int]:
    """Return `lesion` without its stray islands, and the number of voxels dropped."""
    start = np.min([patch.corner for patch in lesion.values()], axis=0)
    stop = np.max([patch.corner + patch.mask.shape for patch in lesion.values()], axis=0)
    # Each run of empty slices is collapsed to one, which bounds the array's size.
    indices = sorted({*lesion, *(index + 1 for index in list(lesion)[:-1])})
    mask = np.zeros((len(indices), *(stop - start)), bool)
    for plane, index in zip(mask, indices, strict=True):
        if patch := lesion.get(index):
            corner = patch.corner - start
            plane[*map(slice, corner, corner + patch.mask.shape)] = patch.mask
    origins = target.to_patient_coordinates(np.array(indices), start)
    stray_voxels = find_stray_islands(
        mask, VolumeGeometry(origins, target.steps, mask[0].shape, target.slice_spacing)
    )
    if not len(stray_voxels):
        return lesion, 0
    mask[*stray_voxels.T] = False
    planes = zip(indices, mask, strict=True)
    patches = {index: Patch.from_plane(plane, start) for index, plane in planes if plane.any()}
    return patches, len(stray_voxels)


def compute_bounding_box(mask: np.ndarray) -> tuple[slice, ...]:
    """Return one `slice` per axis that bounds the true values of the non-empty `mask`."""
    box: tuple[slice, ...] = ()
    for axis in range(mask.ndim):
        other_axes = tuple(other for other in range(mask.ndim) if other != axis)
        nonzero_indices = np.flatnonzero(mask[box].any(axis=other_axes))
        box += (slice(int(nonzero_indices[0]), int(nonzero_indices[-1]) + 1),)
    return box


def make_empty_mask_error(file: Path) -> InputError:
    """Return the `InputError` for a mask `file` with no foreground voxel."""
    return InputError.from_cause(
        "The mask is empty", "Draw the lesion, or choose another `roi`.", file
    )
