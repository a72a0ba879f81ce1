"""Reading of a CT volume and its mask into lesion crops."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from amsf_ray.config.ct import CtConfig
from amsf_ray.core.errors import InputError
from amsf_ray.imaging.dicom.series import open_series
from amsf_ray.imaging.dicom.series_selection import SeriesReference
from amsf_ray.imaging.dicom.tags import translate_parse_errors
from amsf_ray.imaging.files import detect_format, list_input_files
from amsf_ray.imaging.types import ImageSource, LoadedImage
from amsf_ray.imaging.volumes.alignment import align_mask
from amsf_ray.imaging.volumes.cropping import Cropper
from amsf_ray.imaging.volumes.geometry import Reorientation, VolumeGeometry, round_spacing
from amsf_ray.imaging.volumes.intensity import UnitCheck
from amsf_ray.imaging.volumes.masks import open_mask
from amsf_ray.imaging.volumes.nifti_nrrd import open_voxel_file
from amsf_ray.imaging.volumes.roi import Lesion
from amsf_ray.imaging.volumes.segment import Segment
from amsf_ray.imaging.volumes.volume import AIR_HU, Volume

_MIN_GAP_RATIO = 1.75  # slice spacing over thickness; 2 where every second slice is missing


def read_ct(source: ImageSource, config: CtConfig) -> LoadedImage:
    """Return one crop per axial slice of the lesion in `source`, from inferior to superior.

    `config` sets the window and crop geometry. Raises `InputError` for invalid input.
    """
    mask = open_mask(source.mask) if source.mask else None
    stored_volume = open_volume(source, mask.reference if mask else None)
    if mask is None and not config.whole_slices:
        raise InputError.from_cause(
            "The CT volume has no mask",
            "Name the lesion's mask in the `mask` column, or set `ct.whole_slices: true`.",
            source.image,
        )
    stored_volume = resolve_spacing(stored_volume, config.spacing_mm)
    volume = stored_volume.to_axial()
    geometry = volume.geometry
    lesion: Lesion = {}
    warnings: list[str] = []
    segment = mask.select_segment(source.roi) if mask else None
    if segment:
        lesion, warnings = locate_lesion(segment, stored_volume, config)
    warnings += _check_gaps(stored_volume, lesion, config.allow_gaps)
    selected_patches = _filter_by_area(lesion, volume, config)
    cropper = Cropper.from_lesion(geometry, selected_patches, config, source.image)

    samples, hu_sum = [], 0.0
    pixel_digest = hashlib.sha256()
    slice_indices = list(lesion or range(geometry.shape[0]))
    unit_check = UnitCheck(geometry, len(slice_indices))
    for index, hu in zip(slice_indices, volume.read_slices(slice_indices), strict=True):
        pixel_digest.update(np.rint(hu.clip(AIR_HU, 32767)).astype("<i2", order="C"))
        unit_check.add_slice(hu)
        if patch := lesion.get(index):
            hu_sum += patch.select_values(hu).sum(dtype=np.float64)
        if index in selected_patches or not lesion:
            samples.append(cropper.crop_slice(hu, patch))
    voxel_count = sum(patch.voxel_count for patch in lesion.values())
    mean_hu = float(hu_sum / voxel_count) if voxel_count else None
    warnings += unit_check.check_values(source.image, mean_hu)

    metadata: dict[str, float | int | str] = {}
    if mean_hu is not None:
        metadata = {
            "lesion_voxels": voxel_count,
            "lesion_slices": len(lesion),
            "lesion_mean_hu": mean_hu,
        }
    metadata |= {
        "spacing_mm": max(geometry.spacing),
        "thickness_mm": round_spacing(geometry.slice_spacing),
    } | volume.metadata
    if config.field_mm and cropper.lesion_width_mm > config.field_mm:
        warnings.append(
            f"The lesion is {cropper.lesion_width_mm:.0f} mm wide: `ct.field_mm` truncates it."
        )
    warnings += _list_geometry_warnings(stored_volume, volume)
    identity = volume.identity | {"pixels": pixel_digest.hexdigest()}
    return LoadedImage(
        "ct",
        samples,
        metadata,
        volume.warnings + warnings,
        identity,
        series=volume.series,
        segment=(segment.display_name or segment.value) if segment else None,
        series_key=volume.series_key,
    )


def locate_lesion(
    segment: Segment, stored_volume: Volume, config: CtConfig
) -> tuple[Lesion, list[str]]:
    """Return the voxels of `segment` on the axial slices of `stored_volume`, and any warnings.

    `config` supplies `spacing_mm` and `mask_alignment`.
    """
    volume = resolve_spacing(stored_volume, config.spacing_mm)
    geometry = volume.to_axial().geometry
    mask, alignment_warnings = align_mask(
        segment.rasterize(geometry), volume, config.mask_alignment
    )
    lesion, resampling_warnings = mask.resample_to(geometry)
    return lesion, alignment_warnings + resampling_warnings


def open_volume(source: ImageSource, reference: SeriesReference | None) -> Volume:
    """Return the image of `source` in its stored orientation, without decoding its voxels.

    `reference`, from a DICOM mask, selects among several series.
    """
    if detect_format(source.image) == "dicom":
        return open_series(source.image, source.series, reference)
    voxel_file = open_voxel_file(source.image)
    if voxel_file.layer_count > 1:
        raise InputError.from_cause(
            f"It holds {voxel_file.layer_count} volumes (phases, time points or colours)",
            "Save the required volume as a separate file.",
            source.image,
        )

    def read_slices(slice_indices: Sequence[int]) -> Iterator[np.ndarray]:
        ascending = voxel_file.read_slices(0, sorted(slice_indices))
        for plane in (
            ascending if slice_indices[0] <= slice_indices[-1] else reversed(list(ascending))
        ):
            hu = plane.astype(np.float32)
            yield np.nan_to_num(hu, copy=False, nan=AIR_HU, posinf=AIR_HU, neginf=AIR_HU)

    return Volume(
        source.image, voxel_file.geometry, read_slices, series_key=_hash_files(source.image)
    )


def _hash_files(path: Path) -> str:
    """Return a content digest as the series key, since NIfTI and NRRD files have no UID."""
    digest = hashlib.sha256()
    for file in list_input_files(path):
        with translate_parse_errors(file), file.open("rb") as stream:
            digest.update(hashlib.file_digest(stream, "sha256").digest())
    return digest.hexdigest()


def resolve_spacing(volume: Volume, spacing_mm: tuple[float, float, float] | None) -> Volume:
    """Return `volume`, scaled by `spacing_mm` if its affine is the identity; raise if unset."""
    if volume.is_dicom or volume.has_configured_spacing or not volume.geometry.is_identity:
        return volume
    if spacing_mm is None:
        raise InputError.from_cause(
            "Its header has an identity affine (1 mm voxels from the origin), the default for an "
            "array with no header, so its true spacing is unknown",
            "Save the image and its mask with the scan's spacing and origin, or set "
            "`ct.spacing_mm`.",
            volume.file,
        )
    lengths, directions = np.array(spacing_mm[::-1]), volume.geometry.axes
    if lengths[0] == lengths[1] != lengths[2]:  # an array saved as (z, y, x)
        directions = directions[::-1]
    geometry = VolumeGeometry.from_axes(
        np.zeros(3), directions * lengths[:, None], volume.geometry.shape
    )
    warning = "The image header has no spacing or orientation: its spacing is from `ct.spacing_mm`."
    return replace(
        volume, geometry=geometry, has_configured_spacing=True, warnings=[*volume.warnings, warning]
    )


def _check_gaps(stored_volume: Volume, lesion: Lesion, allow_gaps: bool) -> list[str]:
    """Raise, or with `allow_gaps` return a warning, if slices are missing around `lesion`."""
    thickness_mm = float(stored_volume.metadata.get("thickness_mm", np.inf))
    gaps = np.diff(stored_volume.geometry.slice_positions)
    reorientation = Reorientation.to_axial(stored_volume.geometry)
    if lesion and reorientation.order[0] == 0:
        gaps = gaps[::-1] if 0 in reorientation.flips else gaps
        gaps = gaps[max(min(lesion) - 1, 0) : max(lesion) + 1]
    spacing_mm = min(stored_volume.geometry.slice_spacing, np.median(gaps)) if len(gaps) else 0
    if spacing_mm < _MIN_GAP_RATIO * thickness_mm:
        return []
    cause = (
        f"The series has gaps: its slice spacing is {spacing_mm:.3g} mm and its slice thickness "
        f"{thickness_mm:.3g} mm, so slices are missing or were not scanned"
    )
    if allow_gaps:
        return [f"{cause}."]
    raise InputError.from_cause(
        cause, "Export the whole series, or set `ct.allow_gaps: true`.", stored_volume.file
    )


def _filter_by_area(lesion: Lesion, volume: Volume, config: CtConfig) -> Lesion:
    pixel_area_mm2 = float(np.prod(volume.geometry.spacing))
    areas = {index: patch.voxel_count * pixel_area_mm2 for index, patch in lesion.items()}
    selected_patches = {
        index: lesion[index] for index, area in areas.items() if area >= config.min_area_mm2
    }
    if lesion and not selected_patches:
        raise InputError.from_cause(
            f"The lesion's largest slice has {max(areas.values()):.1f} mm², less than "
            f"`ct.min_area_mm2` ({config.min_area_mm2:g})",
            "Lower that setting, or use a mask of a larger lesion.",
            volume.file,
        )
    return selected_patches


def _list_geometry_warnings(stored_volume: Volume, axial_volume: Volume) -> list[str]:
    warnings, geometry = [], axial_volume.geometry
    if (
        Reorientation.to_axial(stored_volume.geometry).order[0]
        and "thickness_mm" in stored_volume.metadata
    ):
        warnings.append("The series is sagittal or coronal, and was resliced axially.")
    if (tilt_degrees := np.degrees(np.arccos(min(1, abs(geometry.normal[2]))))) > 1:
        warnings.append(
            f"The slices are tilted {tilt_degrees:.0f}° from axial; the crops lie in their plane."
        )
    if not geometry.is_evenly_spaced:
        warnings.append("The series has missing or unevenly spaced slices.")
    return warnings
