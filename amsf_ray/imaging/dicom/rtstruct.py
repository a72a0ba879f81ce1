"""DICOM RTSTRUCT masks: closed contours, filled by the even-odd rule at pixel centres."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from pydicom import Dataset

from amsf_ray.core.errors import InputError
from amsf_ray.imaging.dicom.tags import (
    get_code,
    get_number,
    get_numbers,
    get_sequence_items,
    get_text,
    make_damaged_dicom_error,
    redact_identifiers,
    translate_parse_errors,
)
from amsf_ray.imaging.volumes.geometry import VolumeGeometry, assign_plane_indices
from amsf_ray.imaging.volumes.limits import check_size
from amsf_ray.imaging.volumes.roi import MaskVolume
from amsf_ray.imaging.volumes.segment import Segment

# Pixels are sampled slightly off centre, so rounding error never decides a boundary pixel.
_SAMPLE_OFFSET = np.array([3.1e-4, 1.9e-4])
_CENTRE_TOLERANCE_MM = 0.012  # vertices and origins are often rounded to two decimals


def read_rois(dataset: Dataset, file: Path) -> list[Segment]:
    """Return the ROIs of the RTSTRUCT `dataset`, read from `file`, that have a closed contour."""
    contours_by_roi: dict[float, list[Dataset]] = {}
    for roi in get_sequence_items(dataset, "ROIContourSequence"):
        contours_by_roi.setdefault(get_number(roi, "ReferencedROINumber", -1), []).extend(
            contour
            for contour in get_sequence_items(roi, "ContourSequence")
            if get_code(contour, "ContourGeometricType").startswith("CLOSED")
        )
    segments = []
    for roi in get_sequence_items(dataset, "StructureSetROISequence"):
        roi_number, name = get_number(roi, "ROINumber", -1), get_text(roi, "ROIName")
        if contours_by_roi.get(roi_number):
            rasterize = partial(_rasterize_contours, contours_by_roi[roi_number], file)
            segments.append(
                Segment(f"{roi_number:g}", name, redact_identifiers(name, dataset), rasterize)
            )
    return segments


def _rasterize_contours(
    contours: Sequence[Dataset], file: Path, image_geometry: VolumeGeometry
) -> MaskVolume:
    with translate_parse_errors(file):
        polygons = [get_numbers(contour, "ContourData").reshape(-1, 3) for contour in contours]
        polygons = [polygon for polygon in polygons if len(polygon)]
        if not np.abs(np.vstack(polygons)).max() < 1e6:
            raise make_damaged_dicom_error(file)
    geometry = _find_contour_geometry(polygons, image_geometry, file)
    positions = np.array([polygon.mean(axis=0) @ geometry.normal for polygon in polygons])
    plane_indices = assign_plane_indices(positions)
    plane_positions = positions[np.unique(plane_indices, return_index=True)[1]]
    # Each plane uses the pixel grid of the nearest slice.
    nearest_slices = geometry.find_nearest_slices(plane_positions)
    origins = (
        geometry.origins[nearest_slices]
        + (plane_positions - geometry.slice_positions[nearest_slices])[:, None] * geometry.normal
    )
    pixel_polygons = [
        geometry.to_pixel_coordinates(polygon, origins[plane_index])
        for polygon, plane_index in zip(polygons, plane_indices, strict=True)
    ]
    all_vertices = np.vstack(pixel_polygons)
    start = np.floor(all_vertices.min(axis=0)).astype(int)
    rows, columns = (np.ceil(all_vertices.max(axis=0)).astype(int) + 1 - start).tolist()
    check_size((len(plane_positions), rows, columns), file)
    voxels = np.zeros((len(plane_positions), rows, columns), bool)
    for vertices, plane_index in zip(pixel_polygons, plane_indices, strict=True):
        voxels[plane_index] ^= fill_polygon(vertices - start, (rows, columns))
    if all(_is_traced(vertices, geometry) for vertices in pixel_polygons):
        for vertices, plane_index in zip(pixel_polygons, plane_indices, strict=True):
            voxels[plane_index][*(_list_boundary_pixels(vertices) - start).T] = True
    origins = origins + start @ geometry.steps
    contour_geometry = VolumeGeometry(
        origins, geometry.steps, (rows, columns), geometry.estimate_thickness(plane_positions)
    )
    return MaskVolume(file, contour_geometry, voxels, "rtstruct")


def _is_traced(vertices: np.ndarray, geometry: VolumeGeometry) -> bool:
    """Return whether all `vertices` are pixel centres.

    OpenCV's `findContours`, which rt-utils uses, traces a mask through its boundary pixels.
    """
    return bool(
        (np.abs(vertices - np.rint(vertices)) * geometry.spacing).max() <= _CENTRE_TOLERANCE_MM
    )


def _list_boundary_pixels(vertices: np.ndarray) -> np.ndarray:
    """Return the (row, column) of every pixel centre on the traced polygon `vertices`."""
    corners = np.rint(vertices).astype(int)
    edges = np.roll(corners, -1, axis=0) - corners
    step_counts = np.gcd(*edges.T)
    steps = np.repeat(edges // np.maximum(step_counts, 1)[:, None], step_counts, axis=0)
    return np.vstack([corners[:1], steps]).cumsum(axis=0)


def fill_polygon(vertices: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Return a boolean array of `size`, true within the polygon `vertices` [n, (row, column)].

    A pixel is within the polygon if an odd number of edges cross its row to its left.
    """
    edge_starts = vertices - _SAMPLE_OFFSET
    edge_ends = np.roll(edge_starts, -1, axis=0)
    first_rows = (
        np.ceil(np.minimum(edge_starts[:, 0], edge_ends[:, 0])).clip(0, size[0]).astype(int)
    )
    row_counts = (
        np.ceil(np.maximum(edge_starts[:, 0], edge_ends[:, 0])).clip(0, size[0]).astype(int)
        - first_rows
    )
    # One entry for each crossing of an edge with a row of pixel centres.
    edge_indices = np.repeat(np.arange(len(edge_starts)), row_counts)
    rows = (
        first_rows[edge_indices]
        + np.arange(len(edge_indices))
        - (np.cumsum(row_counts) - row_counts)[edge_indices]
    )
    origins, directions = edge_starts[edge_indices], (edge_ends - edge_starts)[edge_indices]
    columns = origins[:, 1] + (rows - origins[:, 0]) * directions[:, 1] / directions[:, 0]
    crossings = np.zeros((size[0], size[1] + 1), bool)
    np.logical_xor.at(crossings, (rows, np.ceil(columns).clip(0, size[1]).astype(int)), True)
    return np.logical_xor.accumulate(crossings, axis=1)[:, :-1]


def _find_contour_geometry(
    polygons: Sequence[np.ndarray], image_geometry: VolumeGeometry, file: Path
) -> VolumeGeometry:
    """Return `image_geometry`, transposed so that its slices are parallel to `polygons`."""
    for order in ((0, 1, 2), (1, 0, 2), (2, 0, 1))[: 3 if image_geometry.is_evenly_spaced else 1]:
        geometry = image_geometry.transpose(order, file)
        if (
            max(np.ptp(polygon @ geometry.normal) for polygon in polygons)
            < geometry.slice_spacing / 2
        ):
            return geometry
    raise InputError.from_cause(
        "Its contours do not lie in the planes of the image",
        "Give the series that they were drawn on.",
        file,
    )
