"""DICOM SEG masks: binary, fractional or label map.

highdicom's `get_volume` is not used. In version 0.28 it refuses the SEG of an unevenly spaced
series, shifts frames that are padded to whole bytes, and took 2.6 times the CPU time.
"""

from functools import partial
from pathlib import Path

import numpy as np
from pydicom import Dataset

from amsf_ray.core.errors import InputError
from amsf_ray.imaging.dicom.headers import get_frame_count, get_frame_geometry
from amsf_ray.imaging.dicom.pixel_data import open_segmentation_frames
from amsf_ray.imaging.dicom.tags import (
    get_functional_group,
    get_number,
    get_sequence_items,
    get_text,
    redact_identifiers,
    translate_parse_errors,
)
from amsf_ray.imaging.volumes.geometry import VolumeGeometry, assign_plane_indices, compute_normal
from amsf_ray.imaging.volumes.limits import check_size
from amsf_ray.imaging.volumes.nifti_nrrd import make_missing_geometry_error
from amsf_ray.imaging.volumes.roi import MaskVolume, make_empty_mask_error
from amsf_ray.imaging.volumes.segment import Segment


def read_segments(dataset: Dataset, file: Path) -> list[Segment]:
    """Return the segments of the SEG `dataset`, read from `file`, without decoding pixels."""
    segments = []
    for item in get_sequence_items(dataset, "SegmentSequence"):
        segment_number, name = int(item.SegmentNumber), get_text(item, "SegmentLabel")
        if segment_number:  # a label map describes its background as segment 0
            rasterize = partial(_rasterize_segment, dataset, file, segment_number)
            segments.append(
                Segment(str(segment_number), name, redact_identifiers(name, dataset), rasterize)
            )
    return segments


def _rasterize_segment(
    dataset: Dataset, file: Path, segment_number: int, image_geometry: VolumeGeometry
) -> MaskVolume:
    with translate_parse_errors(file):
        segmentation_type = dataset.SegmentationType
        frames = {
            index: frame_groups
            for index, frame_groups in enumerate(
                get_sequence_items(dataset, "PerFrameFunctionalGroupsSequence")
            )
            if segmentation_type == "LABELMAP"
            or segment_number == _get_segment_number(dataset, frame_groups)
        }
        if not frames:
            raise make_empty_mask_error(file)
        frame_origins, frame_steps = zip(
            *(get_frame_geometry(dataset, frame_groups) for frame_groups in frames.values()),
            strict=True,
        )
        valid_steps = [steps for steps in frame_steps if steps is not None]
        if len(valid_steps) < len(frames):
            raise make_missing_geometry_error(file)
        origins, steps = np.array(frame_origins), valid_steps[0]
        plane_indices = assign_plane_indices(origins @ compute_normal(steps))
        plane_origins = origins[np.unique(plane_indices, return_index=True)[1]]
        has_mixed_steps = not np.allclose(valid_steps, steps, atol=1e-3)
        if has_mixed_steps or np.abs(origins - plane_origins[plane_indices]).max() > 0.1:
            raise InputError.from_cause(
                "Its frames differ in orientation, spacing or in-plane origin, so they "
                "do not form one volume",
                "Export it as NIfTI or NRRD.",
                file,
            )
        size = (dataset.Rows, dataset.Columns)
        check_size((plane_indices.max() + 1, *size), file)
        voxels = np.zeros((plane_indices.max() + 1, *size), bool)
        threshold = (dataset.get("MaximumFractionalValue") or 1) / 2
        read_frame = open_segmentation_frames(dataset, file)
        # Some writers store a binary mask as 0 and 1 under a MaximumFractionalValue of 255.
        if threshold > 1 and all(
            read_frame(index).max() <= 1 for index in range(get_frame_count(dataset))
        ):
            threshold = 1
        for index, plane_index in zip(frames, plane_indices, strict=True):
            values = read_frame(index)
            voxels[plane_index] |= (
                values == segment_number if segmentation_type == "LABELMAP" else values >= threshold
            )
        pixel_measures = get_functional_group(
            dataset, next(iter(frames.values())), "PixelMeasuresSequence"
        )
        thickness_mm = _estimate_frame_thickness(
            pixel_measures, plane_origins, steps, image_geometry
        )
        return MaskVolume(
            file, VolumeGeometry(plane_origins, steps, size, thickness_mm), voxels, "seg"
        )


def _get_segment_number(dataset: Dataset, frame_groups: Dataset) -> int:
    return int(
        get_functional_group(
            dataset, frame_groups, "SegmentIdentificationSequence"
        ).ReferencedSegmentNumber
    )


def _estimate_frame_thickness(
    pixel_measures: Dataset, origins: np.ndarray, steps: np.ndarray, image_geometry: VolumeGeometry
) -> float:
    """Return the frame thickness in mm.

    Empty frames are omitted, so positions alone do not determine it.
    """
    declared_mm = abs(get_number(pixel_measures, "SpacingBetweenSlices", 0))
    if not declared_mm and abs(compute_normal(steps) @ image_geometry.normal) > 0.999:
        thickness_mm = image_geometry.estimate_thickness(origins @ image_geometry.normal)
        if thickness_mm <= image_geometry.slice_spacing / 4:
            return thickness_mm
    declared_mm = (
        declared_mm
        or abs(get_number(pixel_measures, "SliceThickness", 0))
        or image_geometry.slice_spacing
    )
    return float(np.diff(origins @ compute_normal(steps)).min(initial=declared_mm))
