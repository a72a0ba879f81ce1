"""Validation of a request's CT masks: one patient, series and phase, and one mask per lesion."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from amsf_ray.config.ct import CtConfig
from amsf_ray.core.errors import InputError
from amsf_ray.imaging.types import ImageSource, LoadedImage
from amsf_ray.imaging.volumes.masks import open_mask
from amsf_ray.imaging.volumes.reader import locate_lesion, open_volume, resolve_spacing

# Fraction of the smaller lesion. The contours of adjacent lesions share only boundary voxels.
MAX_OVERLAP_FRACTION = 0.25


def require_one_series(mask_files: Sequence[Path], images: Sequence[LoadedImage]) -> None:
    """Raise `InputError` unless `mask_files` and their `images` are of one series and phase."""
    # A NIfTI or NRRD volume has no UIDs, so there only its DICOM masks can be compared.
    references = [reference for file in mask_files if (reference := open_mask(file).reference)]
    patient_ids = {image.identity.get("patient") for image in images}
    patient_ids |= {reference.patient_digest for reference in references}
    if len(patient_ids - {None, ""}) > 1:
        raise InputError.from_cause(
            "The masks belong to different patients (their PatientID tags differ)",
            "Send one patient's files at a time.",
        )
    series_uids = [reference.series_uids for reference in references if reference.series_uids]
    has_common_uid = not series_uids or frozenset.intersection(*series_uids)
    series_names = {image.series_key: image.series for image in images}
    if len(series_names) > 1 or not has_common_uid:
        series_text = "; ".join(filter(None, series_names.values()))
        suffix = f": {series_text}" if series_text else ""
        raise InputError.from_cause(
            f"The masks were drawn on different series or phases{suffix}",
            "Send only the masks of the one series and phase that the model expects.",
        )


def require_distinct_lesions(
    sources: Sequence[ImageSource], config: CtConfig, labels: Mapping[Path, str]
) -> None:
    """Raise `InputError` if the lesions of two `sources` overlap by over `MAX_OVERLAP_FRACTION`.

    The sources are of one series. `config` is the model's, and `labels` maps each mask file to its
    name in a response.
    """
    masks = [open_mask(source.mask) for source in sources if source.mask]
    volume = open_volume(sources[0], masks[0].reference)
    slice_size = resolve_spacing(volume, config.spacing_mm).to_axial().geometry.size
    voxel_counts: list[int] = []
    mask_indices: dict[int, np.ndarray] = {}  # by slice: each voxel's index in `masks`, or -1
    for mask_index, (source, mask) in enumerate(zip(sources, masks, strict=True)):
        lesion, _ = locate_lesion(mask.select_segment(source.roi), volume, config)
        voxel_counts.append(sum(patch.voxel_count for patch in lesion.values()))
        overlap_counts: Counter[int] = Counter()
        for slice_index, patch in lesion.items():
            plane = mask_indices.setdefault(slice_index, np.full(slice_size, -1, np.int16))
            box = plane[*map(slice, patch.corner, patch.corner + patch.mask.shape)]
            overlap_counts.update(box[patch.mask & (box >= 0)].tolist())
            box[patch.mask] = mask_index
        for other_index, overlap_count in overlap_counts.items():
            overlap = overlap_count / min(voxel_counts[mask_index], voxel_counts[other_index])
            if overlap > MAX_OVERLAP_FRACTION:
                raise InputError.from_cause(
                    f"Its contour overlaps that of {labels[masks[other_index].file]} by "
                    f"{overlap:.0%}, so one lesion would be counted twice",
                    "Send one mask for each lesion.",
                    mask.file,
                )
