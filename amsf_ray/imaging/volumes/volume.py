"""A CT volume whose voxels are read on demand."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from amsf_ray.imaging.volumes.geometry import Reorientation, VolumeGeometry

AIR_HU = -1000


@dataclass(frozen=True)
class Volume:
    """The geometry and metadata of a CT volume, with a lazy reader of its slices."""

    file: Path
    geometry: VolumeGeometry
    # Ascending or descending slice indices -> float32 HU [rows, columns] for each.
    read_slices: Callable[[Sequence[int]], Iterator[np.ndarray]]
    metadata: dict[str, float | int | str] = field(default_factory=dict)
    identity: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    is_dicom: bool = False
    has_duplicates: bool = False  # images were dropped because they share a position
    has_other_frame: bool = False  # the mask names these images under another frame of reference
    has_configured_spacing: bool = False  # its geometry is from `ct.spacing_mm`
    series: str | None = None  # as in `LoadedImage`
    series_key: str | None = None

    def to_axial(self) -> "Volume":
        """Return this volume in the standard axial orientation, without interpolation."""
        reorientation, shape = Reorientation.to_axial(self.geometry), self.geometry.shape
        axial_axis = reorientation.order[0]

        def read_slices(slice_indices: Sequence[int]) -> Iterator[np.ndarray]:
            stored_indices = [
                shape[axial_axis] - 1 - index if 0 in reorientation.flips else index
                for index in slice_indices
            ]
            if axial_axis == 0:
                return (
                    reorientation.transform_array(plane[None])[0]
                    for plane in self.read_slices(stored_indices)
                )
            # Sagittal or coronal: every stored slice holds one line of each axial one.
            lines = [
                plane.take(stored_indices, axial_axis - 1)
                for plane in self.read_slices(range(shape[0]))
            ]
            in_plane_reorientation = replace(
                reorientation, flips=tuple(axis for axis in reorientation.flips if axis)
            )
            return iter(in_plane_reorientation.transform_array(np.stack(lines)))

        return replace(
            self,
            geometry=reorientation.transform_geometry(self.geometry, self.file),
            read_slices=read_slices,
        )
