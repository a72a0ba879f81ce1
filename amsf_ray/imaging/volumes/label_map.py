"""NIfTI and NRRD label maps, including 3D Slicer's layered segmentations."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from amsf_ray.core.errors import InputError
from amsf_ray.imaging.volumes.geometry import VolumeGeometry
from amsf_ray.imaging.volumes.nifti_nrrd import VoxelFile, open_voxel_file
from amsf_ray.imaging.volumes.roi import MaskVolume, compute_bounding_box
from amsf_ray.imaging.volumes.segment import LABEL_TOLERANCE, MaskFile, Segment

_MAX_LABELS = 1000


@dataclass(frozen=True)
class _Layer:
    # Slice index -> (bounding box of its nonzero pixels, their values).
    boxes: dict[int, tuple[tuple[slice, ...], np.ndarray]]
    labels: set[float]


def open_label_map(file: Path) -> MaskFile:
    """Return the segments of the label map `file`. Raises `InputError` if it is not a mask."""
    voxel_file = open_voxel_file(file)
    if voxel_file.layer_count > _MAX_LABELS:
        raise _make_not_a_mask_error(file)
    layers = [_read_layer(voxel_file, index, file) for index in range(voxel_file.layer_count)]

    def build_segment(value: str, name: str, layer: _Layer, label: float | None) -> Segment:
        return Segment(value, name, name, partial(_rasterize_label, voxel_file, file, layer, label))

    segments = []
    for key, name in voxel_file.metadata.items():
        if key.startswith("Segment") and key.endswith("_Name"):
            prefix = key.removesuffix("_Name")
            value = voxel_file.metadata.get(f"{prefix}_LabelValue")
            # Before Slicer 4.11 each segment had a separate layer, and no LabelValue.
            index = int(voxel_file.metadata.get(f"{prefix}_Layer", 0 if value else prefix[7:]))
            name = "".join(filter(str.isprintable, name)).strip()
            label = float(value) if value else None
            segments.append(build_segment(value or str(index + 1), name, layers[index], label))
    if not segments:
        for index, layer in enumerate(layers, start=1):
            name = f"layer {index}" if len(layers) > 1 else ""
            segments += [
                build_segment(
                    f"{label:.7g}", name or voxel_file.label_names.get(label, ""), layer, label
                )
                for label in sorted(layer.labels)
            ]
    return MaskFile(file, segments)


def _read_layer(voxel_file: VoxelFile, layer_index: int, file: Path) -> _Layer:
    layer = _Layer({}, set())
    for index, plane in enumerate(
        voxel_file.read_slices(layer_index, range(voxel_file.geometry.shape[0]))
    ):
        if not plane.any():
            continue
        # With a slope and an intercept, the background too may be off by half a step.
        foreground = (
            np.abs(plane) > 0.51 * voxel_file.value_step if voxel_file.value_step else plane != 0
        )
        if (foreground := foreground & np.isfinite(plane)).any():
            box = compute_bounding_box(foreground)
            values = _round_labels(np.where(foreground[box], plane[box], 0), voxel_file.value_step)
            layer.boxes[index] = (box, values)
            layer.labels.update(np.unique(values[foreground[box]]).tolist())
            if not are_plausible_labels(layer.labels):
                raise _make_not_a_mask_error(file)
    return layer


def _round_labels(values: np.ndarray, value_step: float) -> np.ndarray:
    """Restore integers that scaling made inexact, such as 1.000015. 0.00392 is not rounded to 0."""
    if values.dtype.kind != "f":
        return values
    rounded = np.rint(values)
    is_integer = np.abs(values - rounded) <= max(0.51 * value_step, LABEL_TOLERANCE)
    return np.where(is_integer & (rounded != 0), rounded, values)


def are_plausible_labels(values: Collection[float]) -> bool:
    """Return whether the distinct `values` are plausible labels rather than intensities."""
    is_continuous = len(values) > 8 and any(value % 1 for value in values)
    return not is_continuous and len(values) <= _MAX_LABELS and min(values, default=0) >= 0


def _rasterize_label(
    voxel_file: VoxelFile, file: Path, layer: _Layer, label: float | None, _: VolumeGeometry
) -> MaskVolume:
    voxels = np.zeros(voxel_file.geometry.shape, bool)
    for index, (box, values) in layer.boxes.items():
        voxels[index][box] = values != 0 if label is None else values == label
    is_slicer = any(key.startswith("Segment") for key in voxel_file.metadata)
    return MaskVolume(file, voxel_file.geometry, voxels, "slicer" if is_slicer else "labels")


def _make_not_a_mask_error(file: Path) -> InputError:
    return InputError.from_cause(
        "It is not a mask: its values are those of an image or a probability map",
        "Give a mask that is 0 outside the lesion, and check that the `image` and `mask` columns "
        "are not swapped.",
        file,
    )
