"""Grouping of slices into stacks, each with one series, orientation and contrast phase."""

import filecmp
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from operator import itemgetter
from typing import Any

import numpy as np
from pydicom import uid

from amsf_ray.core.errors import InputError
from amsf_ray.imaging.dicom.headers import SliceHeader
from amsf_ray.imaging.dicom.pixel_data import has_rescale_intercept, read_hounsfield_slice
from amsf_ray.imaging.dicom.tags import (
    get_code,
    get_text,
    redact_identifiers,
    translate_parse_errors,
)
from amsf_ray.imaging.volumes.geometry import (
    PLANE_TOLERANCE_MM,
    assign_plane_indices,
    compute_normal,
)

_LOCALIZER_IMAGE_TYPES = {"LOCALIZER", "SCOUT", "TOPOGRAM", "SURVIEW"}
_CAPTURE_IMAGE_TYPES = {"SCREEN SAVE", "DOSE_INFO", "DOSE REPORT", "PROTOCOL"}
_SECONDARY_CAPTURE_UID = "1.2.840.10008.5.1.4.1.1.7"


@dataclass(frozen=True, eq=False)
class Stack:
    """The slices of one volume, in order along their normal unless rejected or of mixed phases."""

    slices: list[SliceHeader]
    warnings: list[str] = field(default_factory=list)
    phase_number: int | None = None  # 1-based; set if the series has several stacks
    rejection_reason: str | None = None  # why it is not a CT volume
    has_mixed_phases: bool = False  # no tag separates different images at one position
    # Slice index -> the second acquisition's image, at positions that two acquisitions share.
    alternates: dict[int, SliceHeader] = field(default_factory=dict)
    has_duplicates: bool = False  # images were dropped because they share a position

    @property
    def uid(self) -> str:
        return self.slices[0]["SeriesInstanceUID"]

    @property
    def number(self) -> str:
        return self.slices[0]["SeriesNumber"]

    @property
    def suffix(self) -> str:
        return f"#{self.phase_number}" if self.phase_number else ""

    @property
    def description(self) -> str:
        with translate_parse_errors(self.slices[0].file):
            return get_text(self.slices[0].header, "SeriesDescription")

    @property
    def redacted_description(self) -> str:
        with translate_parse_errors(self.slices[0].file):
            return redact_identifiers(self.description, self.slices[0].header)

    def __str__(self) -> str:
        count_text = f"{len(self.slices)} image{'s' * (len(self.slices) > 1)}"
        return f'{self.number}{self.suffix} "{self.redacted_description}" ({count_text})'.lstrip()


def sort_into_stacks(slices: Iterable[SliceHeader]) -> list[Stack]:
    """Return `slices` grouped into stacks, sorted by series number and UID."""
    keywords = ("PatientID", "StudyInstanceUID", "SeriesInstanceUID", "SeriesNumber")
    series_groups = _group_slices(
        slices, lambda header: tuple(header[keyword] for keyword in keywords)
    )
    stacks = [stack for series_slices in series_groups for stack in _split_series(series_slices)]
    return sorted(stacks, key=lambda stack: (_get_numeric_sort_key(stack.number), stack.uid))


def group_by_plane(slices: Sequence[SliceHeader]) -> list[list[SliceHeader]]:
    """Return `slices` grouped by position, in order along their normal."""
    assert slices[0].steps is not None
    positions = np.array([header.origin for header in slices]) @ compute_normal(slices[0].steps)
    plane_indices = dict(zip(slices, assign_plane_indices(positions).tolist(), strict=True))
    return _group_slices(slices, plane_indices.__getitem__)


def _split_series(slices: list[SliceHeader]) -> list[Stack]:
    reasons = [_find_rejection_reason(header) for header in slices]
    ct_slices = [header for header, reason in zip(slices, reasons, strict=True) if reason is None]
    if not ct_slices:
        return [Stack(slices, rejection_reason=reasons[0])]
    layouts = _group_by_layout(ct_slices)
    # A reformatted series starts with a reference image, which few scanners tag as a localizer.
    selected_layouts = [
        layout for layout in layouts if len(layout) > 2 or len(layout) == len(layouts[0])
    ]
    warnings = []
    if dropped_count := len(slices) - sum(map(len, selected_layouts)):
        warnings.append(
            f"Dropped {dropped_count} localiser or other image(s) that did not fit the series."
        )
    stacks = [stack for layout in selected_layouts for stack in _split_phases(layout)]
    return [
        replace(
            stack,
            warnings=warnings + stack.warnings,
            phase_number=phase_number if len(stacks) > 1 else None,
        )
        for phase_number, stack in enumerate(stacks, start=1)
    ]


def _find_rejection_reason(header: SliceHeader) -> str | None:
    image_types = set(header["ImageType"].upper().split("\\"))
    modality, sop_class = header["Modality"].upper(), header["SOPClassUID"]
    if modality != "CT" and (modality or sop_class != uid.CTImageStorage):
        modality_name = {"PT": "PET"}.get(modality, modality)
        return f"{modality_name}, not CT" if modality.isalpha() and len(modality) < 9 else "not CT"
    if header.frame_groups is not None:
        image_types |= set(
            get_code(header.get_functional_group("CTImageFrameTypeSequence"), "FrameType").split(
                "\\"
            )
        )
    if image_types & _LOCALIZER_IMAGE_TYPES:
        return "a localiser"
    is_capture = sop_class.startswith(_SECONDARY_CAPTURE_UID) and not has_rescale_intercept(header)
    if (
        is_capture
        or image_types & _CAPTURE_IMAGE_TYPES
        or "MONOCHROME" not in header["PhotometricInterpretation"]
    ):
        return "a screen capture or a dose report"
    return "without a position, orientation or pixel spacing" if header.steps is None else None


def _group_by_layout(slices: list[SliceHeader]) -> list[list[SliceHeader]]:
    """Group `slices` by size, spacing and orientation, within rounding; largest group first."""
    layouts: list[list[SliceHeader]] = []
    for header in slices:
        for layout in layouts:
            if _has_same_layout(layout[0], header):
                layout.append(header)
                break
        else:
            layouts.append([header])
    return sorted(layouts, key=len, reverse=True)


def _has_same_layout(first: SliceHeader, second: SliceHeader) -> bool:
    assert first.steps is not None and second.steps is not None
    return first.size == second.size and (
        first.steps is second.steps
        or np.abs(first.steps - second.steps).max() < 1e-3 * np.abs(first.steps).max()
    )


def _split_phases(slices: list[SliceHeader]) -> list[Stack]:
    combined_stack = _drop_duplicates(slices)
    if combined_stack.has_mixed_phases and (joined_stack := _join_acquisitions(slices)):
        return [joined_stack]
    # Step-and-shoot scans number each slab as an acquisition, so a tag that differs is not enough.
    for key in (_get_time_point_key, _get_acquisition_key):
        groups = _group_slices(slices, key)
        if len(groups) > 1 and (combined_stack.has_mixed_phases or _are_interleaved(groups)):
            return _build_phase_stacks(groups) or _split_by_secondary_tags(combined_stack)
    return _split_by_secondary_tags(combined_stack)


def _join_acquisitions(slices: list[SliceHeader]) -> Stack | None:
    """Return one stack if the acquisitions are contiguous and share only their end slices."""
    if len(_group_slices(slices, _get_time_point_key)) > 1:
        return None
    for key in (_get_acquisition_key, itemgetter("AcquisitionTime")):
        groups = _group_slices(slices, key)
        ranges = sorted(_compute_position_ranges(groups))
        if any(end - start <= PLANE_TOLERANCE_MM for start, end in ranges) or any(
            end - start > PLANE_TOLERANCE_MM for (_, end), (start, _) in pairwise(ranges)
        ):
            continue
        stacks = [_drop_duplicates(group) for group in groups]
        if not any(stack.has_mixed_phases for stack in stacks):
            planes = group_by_plane([header for stack in stacks for header in stack.slices])
            alternates = {index: images[1] for index, images in enumerate(planes) if images[1:]}
            warnings = [warning for stack in stacks for warning in stack.warnings]
            warnings.append(f"Joined {len(stacks)} acquisitions, using one image at each overlap.")
            selected_slices = [images[0] for images in planes]
            return Stack(selected_slices, warnings, alternates=alternates, has_duplicates=True)
    return None


def _split_by_secondary_tags(combined_stack: Stack) -> list[Stack]:
    if combined_stack.has_mixed_phases:
        for groups in (
            _group_slices(combined_stack.slices, itemgetter("SeriesDescription")),
            _group_slices(combined_stack.slices, itemgetter("ImageType")),
            _group_slices(combined_stack.slices, itemgetter("AcquisitionTime")),
            _group_slices(combined_stack.slices, lambda header: header.file),
            _group_by_instance_order(combined_stack.slices),
            _group_slices(combined_stack.slices, lambda header: header.file.parent),
        ):
            if stacks := _build_phase_stacks(groups):
                return stacks
    return [combined_stack]


def _build_phase_stacks(groups: list[list[SliceHeader]]) -> list[Stack]:
    """Return a stack for each group if all are single-phase and overlap in position, else []."""
    if len(groups) < 2 or min(map(len, groups)) < 2:
        return []
    starts, ends = zip(*_compute_position_ranges(groups), strict=True)
    stacks = [_drop_duplicates(group) for group in groups] if max(starts) <= min(ends) else []
    return [] if any(stack.has_mixed_phases for stack in stacks) else stacks


def _are_interleaved(groups: list[list[SliceHeader]]) -> bool:
    """Return whether `groups` cover the same range at different positions."""
    starts, ends = np.array(_compute_position_ranges(groups)).T
    plane_count = len(group_by_plane([header for group in groups for header in group]))
    has_overlap = ends.min() - starts.max() > (ends - starts).min() / 2
    return bool(has_overlap) and plane_count > max(map(len, groups))


def _compute_position_ranges(groups: list[list[SliceHeader]]) -> list[tuple[float, float]]:
    assert groups[0][0].steps is not None
    normal = compute_normal(groups[0][0].steps)
    group_positions = [np.array([header.origin for header in group]) @ normal for group in groups]
    return [(positions.min(), positions.max()) for positions in group_positions]


def _group_by_instance_order(slices: list[SliceHeader]) -> list[list[SliceHeader]]:
    """Group the nth image at each position, if the groups' InstanceNumber ranges are disjoint."""
    ranks = {
        header: rank
        for plane in group_by_plane(slices)
        for rank, header in enumerate(sorted(plane, key=_get_instance_key))
    }
    groups = _group_slices(slices, ranks.__getitem__)
    is_sequential = all(
        max(map(_get_instance_key, earlier)) < min(map(_get_instance_key, later))
        for earlier, later in pairwise(groups)
    )
    return groups if is_sequential else []


def _drop_duplicates(slices: list[SliceHeader]) -> Stack:
    planes = group_by_plane(slices)
    if not all(_has_same_pixels(first, other) for first, *others in planes for other in others):
        return Stack(slices, has_mixed_phases=True)
    duplicate_count = len(slices) - len(planes)
    warnings = (
        [f"Dropped {duplicate_count} duplicate slice(s), exported more than once."]
        if duplicate_count
        else []
    )
    return Stack([first for first, *_ in planes], warnings, has_duplicates=bool(duplicate_count))


def _has_same_pixels(first: SliceHeader, second: SliceHeader) -> bool:
    if first.frame_index == second.frame_index and filecmp.cmp(
        first.file, second.file, shallow=False
    ):
        return True
    try:
        return np.array_equal(read_hounsfield_slice(first), read_hounsfield_slice(second))
    except InputError:
        return False


def _get_time_point_key(header: SliceHeader) -> Hashable:
    if header.frame_groups is None:
        return _get_numeric_sort_key(header["TemporalPositionIdentifier"])
    return _get_numeric_sort_key(
        str(header.get_functional_group("FrameContentSequence").get("TemporalPositionIndex", ""))
    )


def _get_acquisition_key(header: SliceHeader) -> Hashable:
    frame_content = header.frame_groups is not None and header.get_functional_group(
        "FrameContentSequence"
    )
    frame_acquisition = frame_content.get("FrameAcquisitionNumber") if frame_content else None
    return _get_numeric_sort_key(
        header["AcquisitionNumber"] if frame_acquisition is None else str(frame_acquisition)
    )


def _get_instance_key(header: SliceHeader) -> tuple[int, str, int]:
    return (*_get_numeric_sort_key(header["InstanceNumber"]), header.frame_index)


def _get_numeric_sort_key(digits: str) -> tuple[int, str]:
    return len(digits), digits


def _group_slices(
    slices: Iterable[SliceHeader], key: Callable[[SliceHeader], Any]
) -> list[list[SliceHeader]]:
    """Group `slices` by `key`, sorted by it, so that phase numbers do not depend on file names."""
    groups = defaultdict(list)
    for header in slices:
        groups[key(header)].append(header)
    return [groups[value] for value in sorted(groups)]
