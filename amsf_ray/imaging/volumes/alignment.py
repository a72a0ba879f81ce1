"""Alignment of a mask by its coordinates or by its voxel indices, where the two disagree.

ITK, and viewers built on it, load every series onto an orthogonal, evenly spaced grid. A mask that
they save for a tilted or uneven series has correct indices and incorrect coordinates.
"""

from dataclasses import dataclass, replace
from itertools import permutations, product

import numpy as np

from amsf_ray.config.ct import MaskAlignment
from amsf_ray.core.errors import InputError
from amsf_ray.imaging.volumes.geometry import Reorientation, VolumeGeometry
from amsf_ray.imaging.volumes.nifti_nrrd import make_missing_geometry_error
from amsf_ray.imaging.volumes.roi import MaskVolume, compute_bounding_box, make_empty_mask_error
from amsf_ray.imaging.volumes.volume import Volume

_TOLERANCE_MM = 0.06  # planning systems round positions to one decimal
_OBLIQUE_TOLERANCE_MM = 0.02
_MAX_DISPLACEMENT_VOXELS = 0.51
_INDEX_WARNING = (
    "The mask was matched to the image by voxel index, not by its header's coordinates."
)


@dataclass(frozen=True)
class _IndexMatch:
    mask: MaskVolume  # with the image's voxel positions
    is_certain: bool  # whether the mask's header equals the one that ITK writes for this image


def align_mask(
    mask: MaskVolume, image: Volume, mode: MaskAlignment
) -> tuple[MaskVolume, list[str]]:
    """Return `mask` with the geometry to resample it by, and any warnings.

    `image` is in its stored orientation, and `mode` is `ct.mask_alignment`. Raises `InputError` if
    the mask's position is ambiguous.
    """
    if not mask.voxels.any():
        raise make_empty_mask_error(mask.file)
    if mask.format in ("labels", "slicer") and _lacks_geometry(mask.geometry, image):
        is_indexed = image.has_configured_spacing or (mode == "index" and not image.is_dicom)
        if not is_indexed or mask.geometry.shape != image.geometry.shape:
            raise make_missing_geometry_error(mask.file)
        warnings = [] if image.has_configured_spacing else [_INDEX_WARNING]
        return replace(mask, geometry=image.geometry), warnings
    if mode == "coordinates":
        return mask, []
    geometry = (
        image.geometry
        if image.is_dicom
        else Reorientation.to_axial(image.geometry).transform_geometry(image.geometry, image.file)
    )
    oriented_mask = _match_orientation(mask, geometry)
    match = None if mask.format == "rtstruct" else _match_indices(oriented_mask, geometry)
    if match is None:
        _check_planes(oriented_mask, geometry, image)
        return mask, []
    if _measure_displacement(oriented_mask, match.mask) <= _MAX_DISPLACEMENT_VOXELS:
        return match.mask, []
    if match.is_certain or mode == "index":
        return match.mask, [_INDEX_WARNING]
    mask.resample_to(geometry)  # raises the more specific error if it is outside the image
    if _is_irregular(geometry):
        raise _make_irregular_series_error(mask, "index")
    raise InputError.from_cause(
        "The mask has the image's shape, but its header has another spacing, origin or direction "
        f"(mask: {_format_geometry(oriented_mask.geometry)}; "
        f"image: {_format_geometry(geometry)}), so its position is ambiguous",
        "Save it with the image's header if their voxels correspond, else resample it onto the "
        "image, or set `ct.mask_alignment`.",
        mask.file,
    )


def _lacks_geometry(mask_geometry: VolumeGeometry, image: Volume) -> bool:
    """Return whether the mask is a headerless array, which may overlap `image` by chance."""
    if np.abs(mask_geometry.origins[0]).max() > 1e-6:
        return False
    if image.has_configured_spacing and mask_geometry.is_identity:
        return True
    spacings = [
        np.sort(np.linalg.norm(geometry.axes, axis=1))
        for geometry in (mask_geometry, image.geometry)
    ]
    voxel_mm = max(spacings[0][-1], spacings[1][-1]) * 1.01
    if np.abs(mask_geometry.compute_bounds() - image.geometry.compute_bounds()).max() <= voxel_mm:
        return False
    if sorted(mask_geometry.shape) == sorted(image.geometry.shape):
        # An image may start at (0, 0, 0) too; then only an identity affine implies a missing
        # header.
        return mask_geometry.is_identity or np.abs(image.geometry.origins[0]).max() > 1e-6
    return np.allclose(spacings[0], 1) and not np.allclose(spacings[1], 1)


def _match_orientation(mask: MaskVolume, image_geometry: VolumeGeometry) -> MaskVolume:
    """Transpose and flip `mask` to the axis order and directions of `image_geometry`."""
    mask_axes, image_axes = (
        axes / np.linalg.norm(axes, axis=1, keepdims=True)
        for axes in (mask.geometry.axes, image_geometry.axes)
    )
    cosines = mask_axes @ image_axes.T
    can_transpose = mask.geometry.is_evenly_spaced and mask.format != "rtstruct"
    orders = [order for order in permutations(range(3)) if order[0] == 0 or can_transpose]
    order = max(orders, key=lambda order: np.trace(np.abs(cosines[list(order)])))
    reorientation = Reorientation(
        order, tuple(axis for axis in range(3) if cosines[order[axis], axis] < 0)
    )
    geometry = reorientation.transform_geometry(mask.geometry, mask.file)
    return replace(mask, geometry=geometry, voxels=reorientation.transform_array(mask.voxels))


def _match_indices(mask: MaskVolume, image_geometry: VolumeGeometry) -> _IndexMatch | None:
    """Match a mask of the image's shape, or one cropped from the grid that ITK gives the image."""
    mask_geometry = mask.geometry
    has_same_shape = mask_geometry.shape == image_geometry.shape
    if _is_irregular(image_geometry) and _has_same_steps(mask_geometry, image_geometry):
        for viewer_geometry in _list_viewer_geometries(
            image_geometry, mean_only=not has_same_shape
        ):
            voxels, is_within = viewer_geometry.locate_voxels(mask_geometry.origins)
            error_mm = np.abs(
                viewer_geometry.to_patient_coordinates(voxels[:, 0], voxels[:, 1:])
                - mask_geometry.origins
            ).max()
            if is_within.all() and error_mm < _TOLERANCE_MM:
                origins = image_geometry.to_patient_coordinates(voxels[:, 0], voxels[:, 1:])
                geometry = VolumeGeometry(
                    origins, image_geometry.steps, mask_geometry.size, image_geometry.slice_spacing
                )
                # Slicer may correct the series for display, and then saves true coordinates.
                # A SEG omits empty frames, so its shape may be the image's by chance.
                is_certain = has_same_shape and mask.format == "labels"
                return _IndexMatch(replace(mask, geometry=geometry), is_certain)
    return _IndexMatch(replace(mask, geometry=image_geometry), False) if has_same_shape else None


def _list_viewer_geometries(
    image_geometry: VolumeGeometry, *, mean_only: bool
) -> list[VolumeGeometry]:
    """Return the regular grids that viewers assume for `image_geometry`, from either end.

    ITK's slice spacing is the mean distance between origins. Other programs measure it along the
    normal or, unless `mean_only`, between the first two slices, and some keep the shear.
    """
    geometries = []
    for end, neighbour in ((0, 1), (-1, -2)):
        first_step = (image_geometry.origins[neighbour] - image_geometry.origins[end]) * (
            neighbour - end
        )
        for step in [image_geometry.axes[0]] if mean_only else [image_geometry.axes[0], first_step]:
            lengths = (np.linalg.norm(step), step @ image_geometry.normal)
            for axis in (*(image_geometry.normal * length for length in lengths), step):
                origin = image_geometry.origins[end] + axis * end * (
                    len(image_geometry.origins) - 1
                )
                geometries.append(
                    VolumeGeometry.from_axes(
                        origin, np.vstack([axis, image_geometry.steps]), image_geometry.shape
                    )
                )
    return geometries


def _is_irregular(geometry: VolumeGeometry) -> bool:
    """Return whether the slices are tilted or uneven by more than a quarter of a voxel."""
    return _is_sheared(geometry) or not geometry.is_evenly_spaced


def _is_sheared(geometry: VolumeGeometry) -> bool:
    return bool(
        np.abs(geometry.to_pixel_coordinates(geometry.origins, geometry.origins[0])).max() > 0.25
    )


def _has_same_steps(mask_geometry: VolumeGeometry, image_geometry: VolumeGeometry) -> bool:
    return bool(
        np.abs(mask_geometry.steps - image_geometry.steps).max() * max(image_geometry.size)
        < min(image_geometry.spacing) / 4
    )


def _measure_displacement(first: MaskVolume, second: MaskVolume) -> float:
    """Return the lesion's maximum displacement from `first` to `second`, in voxels of `second`."""
    slices, rows, columns = compute_bounding_box(first.voxels)
    indices = np.arange(slices.start, slices.stop)[:, None]
    corners = np.array(
        list(product((rows.start, rows.stop - 1), (columns.start, columns.stop - 1)))
    )
    geometry = second.geometry
    points = (
        first.geometry.to_patient_coordinates(indices, corners),
        geometry.to_patient_coordinates(indices, corners),
    )
    along_normal = np.abs((points[0] - points[1]) @ geometry.normal).max() / geometry.slice_spacing
    return float(max(along_normal, np.abs(geometry.to_pixel_coordinates(*points)).max()))


def _check_planes(mask: MaskVolume, geometry: VolumeGeometry, image: Volume) -> None:
    """Raise if `mask` is off the slices of `image` and either geometry may be incorrect."""
    mask_geometry = mask.geometry
    if abs(mask_geometry.normal @ geometry.normal) < 0.9999:
        return  # from another reconstruction, so only its coordinates apply
    origins = mask_geometry.origins[mask.voxels.any(axis=(1, 2))]
    positions = origins @ geometry.normal
    nearest_slices = geometry.find_nearest_slices(positions)
    offsets = positions - geometry.slice_positions[nearest_slices]
    # A plane may lie at a missing slice. The spacing's rounding error grows with each multiple.
    multiples = np.rint(offsets / geometry.slice_spacing)
    errors = np.abs(offsets - multiples * geometry.slice_spacing) / (1 + np.abs(multiples))
    # Converting a slightly tilted series moves its pixels far, and its planes only a little.
    is_oblique_file = not image.is_dicom and np.abs(geometry.normal).max() < 0.9999
    is_aligned = errors.max() < (_OBLIQUE_TOLERANCE_MM if is_oblique_file else _TOLERANCE_MM)
    has_same_steps = _has_same_steps(mask_geometry, geometry)
    if mask.format != "rtstruct" and (multiples == 0).any():
        # The mask's slices must also shift within their plane as the image's do.
        shifts = geometry.to_pixel_coordinates(origins, geometry.origins[nearest_slices])[
            multiples == 0
        ]
        is_aligned &= np.ptp(shifts, axis=0).max() < 0.25
    if is_aligned:
        return
    if _is_irregular(geometry) or (image.has_duplicates and has_same_steps):
        raise _make_irregular_series_error(mask, "coordinates")
    is_converted = not image.is_dicom and has_same_steps
    if mask.format in ("rtstruct", "seg") and (is_converted or image.has_other_frame):
        raise InputError.from_cause(
            "The mask's planes do not coincide with the image's slices: the image was resampled, "
            "was converted from a tilted or unevenly spaced series, or has other coordinates",
            "Give the DICOM series that the mask was drawn on, with the same frame of reference, "
            "or set `ct.mask_alignment: coordinates`.",
            mask.file,
        )


def _format_geometry(geometry: VolumeGeometry) -> str:
    spacing = " × ".join(f"{length:.4g}" for length in np.linalg.norm(geometry.axes, axis=1)[::-1])
    return f"{spacing} mm from ({', '.join(f'{value:.1f}' for value in geometry.origins[0])})"


def _make_irregular_series_error(mask: MaskVolume, mode: MaskAlignment) -> InputError:
    setting = "ct.mask_alignment" + ": coordinates" * (mode == "coordinates")
    return InputError.from_cause(
        "The series has gantry tilt, uneven spacing or duplicate slices, which the mask's header "
        "ignores, so the pixels that were labelled cannot be identified",
        "Export the mask as a NIfTI label map of the series' full size, or give the volume that "
        f"the viewer saved with it as the image, or set `{setting}`.",
        mask.file,
    )
