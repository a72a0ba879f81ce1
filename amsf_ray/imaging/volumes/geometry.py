"""Voxel positions in patient coordinates: LPS millimetres, as in DICOM."""

from dataclasses import dataclass
from functools import cached_property
from itertools import permutations, product
from pathlib import Path
from typing import Self

import numpy as np

from amsf_ray.core.errors import InputError

# Added before rounding an index, so that a point midway between two voxels rounds the same way
# whether its position came from decimal text or from 32-bit floats.
ROUNDING_OFFSET = 1.37e-3
PLANE_TOLERANCE_MM = 0.03  # exports round positions to two decimals


@dataclass(frozen=True, eq=False)
class VolumeGeometry:
    """The geometry of parallel slices. One origin per slice represents gaps and gantry tilt."""

    origins: np.ndarray  # [slices, 3]: the centre of each slice's first pixel, in order
    steps: np.ndarray  # [2, 3]: from one row to the next, and from one column to the next
    size: tuple[int, int]  # rows, columns
    slice_spacing: float  # typical distance between slices along their normal, in mm

    @classmethod
    def from_axes(cls, origin: np.ndarray, axes: np.ndarray, shape: tuple[int, ...]) -> Self:
        """Return the evenly spaced geometry of `shape` from `origin`.

        `axes` [3, 3] holds the steps between slices, rows and columns.
        """
        origins = origin + np.arange(shape[0])[:, None] * axes[0]
        slice_spacing = abs(axes[0] @ compute_normal(axes[1:]))
        return cls(origins, axes[1:], (shape[1], shape[2]), float(slice_spacing))

    @property
    def shape(self) -> tuple[int, int, int]:
        return (len(self.origins), *self.size)

    @cached_property
    def normal(self) -> np.ndarray:
        """The unit normal, in the direction of increasing slice index."""
        normal = compute_normal(self.steps)
        return -normal if (self.origins[-1] - self.origins[0]) @ normal < 0 else normal

    @cached_property
    def slice_positions(self) -> np.ndarray:
        """The coordinate of each slice along `normal`, in mm."""
        return self.origins @ self.normal

    @cached_property
    def axes(self) -> np.ndarray:
        """[3, 3]: the mean step between slices, then `steps`."""
        step_count = len(self.origins) - 1
        step = (
            (self.origins[-1] - self.origins[0]) / step_count
            if step_count
            else self.normal * self.slice_spacing
        )
        return np.vstack([step, self.steps])

    @property
    def spacing(self) -> tuple[float, float]:
        """Row and column spacing in mm, rounded so that every file format gives the same value."""
        rows, columns = (round_spacing(length) for length in np.linalg.norm(self.steps, axis=1))
        return rows, columns

    @property
    def is_evenly_spaced(self) -> bool:
        """Whether consecutive slices are equally spaced, with none missing."""
        regular_geometry = VolumeGeometry.from_axes(self.origins[0], self.axes, self.shape)
        error_mm = max(
            np.abs(self.origins - regular_geometry.origins).max(),
            abs(regular_geometry.slice_spacing - self.slice_spacing),
        )
        return bool(error_mm < self.slice_spacing / 4)

    @property
    def is_identity(self) -> bool:
        """Whether it has unit steps along the axes from (0, 0, 0), like a headerless array."""
        has_unit_axes = np.allclose(np.sort(np.abs(self.axes)), (0, 0, 1), atol=1e-6)
        return has_unit_axes and not self.origins[0].any()

    def to_patient_coordinates(
        self, slice_indices: np.ndarray | int, pixels: np.ndarray
    ) -> np.ndarray:
        """Return the patient coordinates [..., 3] of `pixels` [..., 2] on `slice_indices`."""
        return self.origins[slice_indices] + pixels @ self.steps

    def compute_corners(self) -> np.ndarray:
        """Return the coordinates [4 * slices, 3] of every slice's corner pixel centres."""
        pixels = np.array(list(product(*((0, length - 1) for length in self.size))))
        return (self.origins[:, None] + pixels @ self.steps).reshape(-1, 3)

    def compute_bounds(self) -> np.ndarray:
        """Return [2, 3]: the minimum and maximum coordinates of the voxel centres."""
        corners = self.compute_corners()
        return np.array([corners.min(axis=0), corners.max(axis=0)])

    def find_nearest_slices(self, positions: np.ndarray) -> np.ndarray:
        """Return the index of the slice nearest to each of `positions` along `normal`."""
        midpoints = (self.slice_positions[1:] + self.slice_positions[:-1]) / 2
        return np.searchsorted(midpoints, positions + ROUNDING_OFFSET * self.slice_spacing)

    def to_pixel_coordinates(self, points: np.ndarray, origins: np.ndarray) -> np.ndarray:
        """Return the fractional (row, column) of `points`, on planes that start at `origins`."""
        return (points - origins) @ self._inverse_steps

    @cached_property
    def _inverse_steps(self) -> np.ndarray:
        return np.linalg.pinv(self.steps)

    def locate_voxels(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the nearest voxel [n, 3] to each of `points`, and whether it contains it."""
        positions = points @ self.normal
        slice_indices = self.find_nearest_slices(positions)
        pixels = np.floor(
            self.to_pixel_coordinates(points, self.origins[slice_indices]) + 0.5 + ROUNDING_OFFSET
        ).astype(int)
        offset = (
            positions - self.slice_positions[slice_indices]
        ) / self.slice_spacing + ROUNDING_OFFSET
        # Positions are rounded, so adjacent slices may have a small gap between them.
        is_contiguous = (
            np.abs(np.diff(self.slice_positions, prepend=np.inf, append=np.inf))
            < 1.25 * self.slice_spacing
        )
        is_on_slice = (np.abs(offset) <= 0.5) | is_contiguous[slice_indices + (offset > 0)]
        is_within = is_on_slice & ((pixels >= 0) & (pixels < self.size)).all(axis=1)
        return np.column_stack([slice_indices, pixels]), is_within

    def estimate_thickness(self, positions: np.ndarray) -> float:
        """Return the thickness in mm of mask planes at `positions`, if their file declares none.

        Planes that coincide with slices cover only those slices. Others extend halfway to the next
        plane, up to one slice spacing, since the space between planes may be empty.
        """
        is_on_slice = (
            np.abs(positions - self.slice_positions[self.find_nearest_slices(positions)])
            < self.slice_spacing / 10
        )
        max_thickness = self.slice_spacing / 4 if is_on_slice.all() else self.slice_spacing
        return float(np.diff(np.sort(positions)).min(initial=max_thickness))

    def transpose(self, order: tuple[int, ...], file: Path) -> "VolumeGeometry":
        """Return the geometry with its axes in `order`.

        Raises `InputError` for `file` if the slice axis changes and the slices are uneven.
        """
        if order[0] == 0:
            size = (self.shape[order[1]], self.shape[order[2]])
            return VolumeGeometry(
                self.origins, self.axes[list(order[1:])], size, self.slice_spacing
            )
        if not self.is_evenly_spaced:
            raise InputError.from_cause(
                "Its slices are missing or unevenly spaced, so it cannot be resliced in another "
                "plane",
                "Export the whole axial series, and draw the lesion on it.",
                file,
            )
        shape = tuple(self.shape[axis] for axis in order)
        return VolumeGeometry.from_axes(self.origins[0], self.axes[list(order)], shape)

    def flip(self, axes: tuple[int, ...]) -> "VolumeGeometry":
        """Return the geometry with the index order of `axes` reversed."""
        is_flipped = np.isin((1, 2), axes)
        origins = self.origins + (is_flipped * (np.array(self.size) - 1)) @ self.steps
        steps = np.where(is_flipped[:, None], -self.steps, self.steps)
        return VolumeGeometry(
            origins[::-1] if 0 in axes else origins, steps, self.size, self.slice_spacing
        )


@dataclass(frozen=True)
class Reorientation:
    """The transposition and flips that give a volume the standard axial orientation.

    Slices then run from inferior to superior, rows from anterior to posterior, and columns from the
    patient's right to left. No voxel is interpolated, so an oblique volume stays oblique.
    """

    order: tuple[int, ...]
    flips: tuple[int, ...]  # axes, counted after the transposition

    @classmethod
    def to_axial(cls, geometry: VolumeGeometry, *, keep_slice_axis: bool = False) -> Self:
        """Return the reorientation that makes `geometry` axial.

        With `keep_slice_axis`, axis 0 is not transposed.
        """
        # Columns are in (z, y, x) order.
        directions = (geometry.axes / np.linalg.norm(geometry.axes, axis=1, keepdims=True))[:, ::-1]
        # The weights break the tie at exactly 45° independently of the storage order.
        signed_directions = directions * np.sign(directions @ (1, 0.61, 0.23))[:, None]
        scores = np.abs(directions) * (1.002, 1.001, 1) + signed_directions * 1e-4
        orders = [order for order in permutations(range(3)) if order[0] == 0 or not keep_slice_axis]
        order = max(orders, key=lambda order: np.trace(scores[list(order)]))
        return cls(order, tuple(axis for axis in range(3) if directions[order[axis], axis] < 0))

    def transform_geometry(self, geometry: VolumeGeometry, file: Path) -> VolumeGeometry:
        """Return `geometry` reoriented; `file` is its name in error messages."""
        return geometry.transpose(self.order, file).flip(self.flips)

    def transform_array(self, voxels: np.ndarray) -> np.ndarray:
        """Return a reoriented view of `voxels` [slices, rows, columns]."""
        return np.flip(voxels.transpose(self.order), self.flips)


def compute_normal(steps: np.ndarray) -> np.ndarray:
    """Return the unit normal of `steps` [2, 3], with its largest component positive."""
    normal = np.cross(*steps)
    return normal / np.linalg.norm(normal) * np.sign(normal[np.abs(normal).argmax()])


def is_plausible_geometry(origin: np.ndarray, steps: np.ndarray) -> bool:
    """Return whether `origin` and `steps` [2 or 3, 3] are non-degenerate and of plausible size."""
    lengths = np.linalg.norm(steps, axis=1)
    if not ((np.abs(origin) < 1e6).all() and ((lengths > 1e-3) & (lengths < 1e3)).all()):
        return False
    directions = steps / lengths[:, None]
    return bool(np.linalg.det(directions @ directions.T) > 0.1)


def assign_plane_indices(positions: np.ndarray) -> np.ndarray:
    """Return the index of each of `positions` among the distinct planes, in ascending order."""
    order = np.argsort(positions)
    plane_indices = np.empty(len(positions), int)
    plane_indices[order] = np.cumsum(
        np.diff(positions[order], prepend=positions.min()) > PLANE_TOLERANCE_MM
    )
    return plane_indices


def round_spacing(spacing_mm: float) -> float:
    """Round `spacing_mm` to four decimals, with an offset that avoids ties such as 0.78125."""
    return round(float(spacing_mm) + 1.37e-5, 4)
