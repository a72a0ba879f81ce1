"""Assembly of a DICOM directory or file into one volume."""

import hashlib
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from amsf_ray.core.errors import InputError
from amsf_ray.imaging.dicom.headers import Headers, SliceHeader, read_headers
from amsf_ray.imaging.dicom.pixel_data import read_hounsfield_slice
from amsf_ray.imaging.dicom.series_grouping import Stack, group_by_plane, sort_into_stacks
from amsf_ray.imaging.dicom.series_selection import SeriesReference, select_stack
from amsf_ray.imaging.dicom.tags import (
    IDENTITY_TAGS,
    compute_tag_digest,
    get_number,
    get_text,
    make_damaged_dicom_error,
    translate_parse_errors,
)
from amsf_ray.imaging.files import is_directory_input, list_dicom_files
from amsf_ray.imaging.volumes.geometry import VolumeGeometry, compute_normal, round_spacing
from amsf_ray.imaging.volumes.limits import check_size
from amsf_ray.imaging.volumes.volume import Volume


def open_series(path: Path, series: str | None, reference: SeriesReference | None) -> Volume:
    """Return the CT volume at `path`, a directory or one file of a series.

    If there are several, `series` (the manifest's column) or `reference` (from a DICOM mask)
    selects one. Raises `InputError` if the selection is ambiguous or the series is damaged.
    """
    headers = read_headers(list_dicom_files(path))
    with translate_parse_errors(path):
        stacks = sort_into_stacks(headers.slices)
        if not is_directory_input(path):
            stacks = _find_stacks_for_file(path, stacks, headers)
        if not stacks:
            raise _make_no_image_error(path, headers)
        stack = select_stack(stacks, path, series, reference)
        _check_damaged_files(stack, headers)
        if stack.has_mixed_phases:
            stack = _select_referenced_phase(stack, reference, path)
        if (
            stack.phase_number
            and reference
            and reference.image_uids
            and not reference.references_images(stack)
        ):
            warning = (
                "The mask names this series but none of its images: check that it is the phase."
            )
            stack = replace(stack, warnings=[*stack.warnings, warning])
        series_key = _compute_series_key(stack)
        if reference and stack.alternates:
            stack = _select_referenced_images(stack, reference)
        return replace(
            build_volume(stack, path),
            has_other_frame=reference is not None and reference.has_other_frame(stack),
            series=f'{stack.number}{stack.suffix} "{stack.redacted_description}"'.removesuffix(
                '""'
            ).strip()
            or None,
            series_key=series_key,
        )


def _compute_series_key(stack: Stack) -> str:
    """Return a digest of the slices' identifiers, since two phases may share a series UID."""
    keywords = ("PatientID", "SeriesInstanceUID", "SOPInstanceUID", "AcquisitionNumber")
    identifiers = [
        (*(slice_header[keyword] for keyword in keywords), slice_header.frame_index)
        for slice_header in stack.slices
    ]
    return hashlib.sha256(repr(identifiers).encode()).hexdigest()


def _select_referenced_images(stack: Stack, reference: SeriesReference) -> Stack:
    """At each position that two acquisitions share, select the image that `reference` lists."""
    slices = list(stack.slices)
    for index, alternate in stack.alternates.items():
        uids = {slice_header["SOPInstanceUID"] for slice_header in (slices[index], alternate)}
        if uids & reference.image_uids == {alternate["SOPInstanceUID"]}:
            slices[index] = alternate
    return replace(stack, slices=slices)


def get_slice_thickness(slice_header: SliceHeader) -> float:
    """Return the SliceThickness of `slice_header` in mm, or 0 if it is absent or implausible."""
    thickness_mm = get_number(
        slice_header.get_functional_group("PixelMeasuresSequence"), "SliceThickness", 0
    )
    return thickness_mm if 1e-3 < thickness_mm < 1e3 else 0


def _find_stacks_for_file(file: Path, stacks: list[Stack], headers: Headers) -> list[Stack]:
    """Return the stacks that contain `file`, or those of its series if it was dropped."""
    matches = [
        stack for stack in stacks if any(slice_header.file == file for slice_header in stack.slices)
    ]
    series_uids = {
        slice_header["SeriesInstanceUID"]
        for slice_header in headers.slices
        if slice_header.file == file
    }
    return matches or [stack for stack in stacks if stack.uid in series_uids]


def _make_no_image_error(path: Path, headers: Headers) -> InputError:
    is_directory = is_directory_input(path)
    if errors := [
        error for file, (_, error) in headers.read_errors.items() if is_directory or file == path
    ]:
        return errors[0]
    if path in headers.masks:
        return InputError.from_cause(
            "It is a SEG or an RTSTRUCT, not a CT image", "Put it in the `mask` column.", path
        )
    return InputError.from_cause(
        "It holds no DICOM image" if is_directory else "It is empty, or not a DICOM image",
        "Name a DICOM series, or a .nii, .nii.gz or .nrrd file; unpack an archive first.",
        path,
    )


def _check_damaged_files(stack: Stack, headers: Headers) -> None:
    """Raise `InputError` if an unreadable file may belong to `stack`."""
    if not headers.read_errors and not headers.non_dicom_files:
        return
    name_patterns = {_get_name_pattern(slice_header.file) for slice_header in stack.slices}
    directories = {slice_header.file.parent for slice_header in stack.slices}
    is_only_series = all(
        slice_header["SeriesInstanceUID"] == stack.uid for slice_header in headers.slices
    )
    for file, (series_uid, error) in headers.read_errors.items():
        is_sibling = _get_name_pattern(file) in name_patterns or (
            is_only_series and file.parent in directories
        )
        if series_uid == stack.uid or (not series_uid and is_sibling):
            raise error
    for file in headers.non_dicom_files:
        is_empty_dicom = (
            is_only_series and file.suffix.lower() == ".dcm" and not file.stat().st_size
        )
        if _get_name_pattern(file) in name_patterns or is_empty_dicom:
            raise make_damaged_dicom_error(file)


def _get_name_pattern(file: Path) -> tuple[Path, str]:
    return file.parent, re.sub(r"[0-9A-F.]*[0-9][0-9A-F]*", "0", file.name)


def _select_referenced_phase(stack: Stack, reference: SeriesReference | None, path: Path) -> Stack:
    """Return the slices of `stack` that `reference` lists, for phases that no tag separates."""
    referenced_uids = reference.image_uids if reference else frozenset()
    slices = [
        slice_header
        for slice_header in stack.slices
        if slice_header["SOPInstanceUID"] in referenced_uids
    ]
    if not slices or len(group_by_plane(slices)) < len(slices):
        raise InputError.from_cause(
            f"Series {stack} holds different images at the same position, as two contrast phases "
            "do, and no tag distinguishes them",
            "Export one phase into a separate directory.",
            path,
        )
    warning = "The series mixes phases; only the images that the mask refers to were kept."
    return replace(
        stack,
        slices=[first for (first,) in group_by_plane(slices)],
        warnings=[*stack.warnings, warning],
    )


def build_volume(stack: Stack, path: Path) -> Volume:
    """Return `stack` as a lazily decoded volume; `path` is its name in error messages."""
    slices, first_slice = stack.slices, stack.slices[0]
    assert first_slice.steps is not None
    check_size((len(slices), *first_slice.size), path)
    origins = np.array([slice_header.origin for slice_header in slices])
    gaps = np.diff(origins @ compute_normal(first_slice.steps))
    # The lower median, so that missing slices do not increase the spacing.
    slice_spacing = (
        float(np.sort(gaps)[(len(gaps) - 1) // 2])
        if len(gaps)
        else get_slice_thickness(first_slice) or 1
    )
    identity = {
        key: compute_tag_digest(get_text(first_slice.header, keyword))
        for key, keyword in IDENTITY_TAGS.items()
    }
    scanner = " ".join(
        get_text(first_slice.header, key) for key in ("Manufacturer", "ManufacturerModelName")
    )
    metadata: dict[str, float | str] = {
        "thickness_mm": round_spacing(get_slice_thickness(first_slice)),
        "scanner": scanner.strip(),
    }
    return Volume(
        path,
        VolumeGeometry(origins, first_slice.steps, first_slice.size, slice_spacing),
        lambda indices: (read_hounsfield_slice(slices[index]) for index in indices),
        metadata={key: value for key, value in metadata.items() if value},
        identity={key: value for key, value in identity.items() if value},
        warnings=stack.warnings,
        is_dicom=True,
        has_duplicates=stack.has_duplicates,
    )
