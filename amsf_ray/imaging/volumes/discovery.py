"""Discovery of the CT series and volumes under a directory, with their candidate masks."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from amsf_ray.core.errors import InputError
from amsf_ray.imaging.dicom.headers import read_headers
from amsf_ray.imaging.dicom.series import build_volume
from amsf_ray.imaging.dicom.series_grouping import Stack, sort_into_stacks
from amsf_ray.imaging.dicom.series_selection import SeriesReference
from amsf_ray.imaging.dicom.tags import translate_parse_errors
from amsf_ray.imaging.files import detect_format, walk_files
from amsf_ray.imaging.volumes.geometry import round_spacing
from amsf_ray.imaging.volumes.label_map import are_plausible_labels
from amsf_ray.imaging.volumes.masks import open_mask
from amsf_ray.imaging.volumes.nifti_nrrd import open_voxel_file


@dataclass
class DiscoveredSeries:
    """One DICOM stack or volume file, with the values of a draft manifest row."""

    image: Path
    slice_count: int
    thickness_mm: float
    bounds: np.ndarray  # from `VolumeGeometry.compute_bounds`
    series: str = ""  # the value of the `series` column that selects it within `image`
    description: str = ""
    patient_digest: str = ""  # equal for all series of one patient; "" if unknown
    patient: str = ""  # derived from the path, never from a tag
    referencing_masks: list[Path] = field(default_factory=list)  # masks that refer to it by UID
    # Label maps with a related path, whose centre is within `bounds`.
    overlapping_masks: list[Path] = field(default_factory=list)
    segments: list[str] = field(default_factory=list)  # of `referencing_masks`


@dataclass
class _FileIndex:
    series: dict[tuple[str, ...], list[Path]] = field(default_factory=lambda: defaultdict(list))
    volumes: list[DiscoveredSeries] = field(default_factory=list)
    dicom_masks: list[tuple[SeriesReference, list[str]]] = field(default_factory=list)
    label_maps: dict[Path, np.ndarray] = field(default_factory=dict)  # file -> bounds


def discover_series(directory: Path) -> list[DiscoveredSeries]:
    """Return the series and volumes under `directory`, sorted by path.

    Unreadable files are skipped; `amsf check` reports those that a manifest uses.
    """
    index = _FileIndex()
    for file in walk_files(directory):
        with suppress(InputError):
            index_file = _index_dicom_file if detect_format(file) == "dicom" else _index_voxel_file
            index_file(file, index)
    # Headers are read again one series at a time, so that an archive never has to fit in memory.
    candidates = [
        candidate for files in index.series.values() for candidate in _describe_series(files, index)
    ]
    _assign_selectors(candidates)
    entries = sorted(
        [entry for entry, _ in candidates if entry] + index.volumes, key=lambda entry: entry.image
    )
    patient_paths = _find_patient_paths(entries, directory)
    _assign_patient_names(entries, patient_paths, directory)
    is_single_patient = len({entry.patient_digest or entry.image for entry in entries}) == 1
    for entry, patient_path in zip(entries, patient_paths, strict=True):
        search_directory = directory if is_single_patient or patient_path is None else patient_path
        entry.overlapping_masks = _find_label_maps(
            entry, patient_path, search_directory, index.label_maps
        )
    return entries


def _index_dicom_file(file: Path, index: _FileIndex) -> None:
    headers = read_headers([file])
    if headers.slices:
        series_key = headers.slices[0]["SeriesInstanceUID"] or str(file.parent)
        index.series[headers.slices[0]["PatientID"], series_key].append(file)
    elif headers.masks and (mask := open_mask(file)).reference:
        index.dicom_masks.append((mask.reference, list(map(str, mask.segments))))


def _index_voxel_file(file: Path, index: _FileIndex) -> None:
    voxel_file = open_voxel_file(file)
    geometry = voxel_file.geometry
    values = np.unique(np.nan_to_num(next(voxel_file.read_slices(0, [0]))))
    if len(values) < 50 and are_plausible_labels(values.tolist()):
        index.label_maps[file] = geometry.compute_bounds()
    else:
        index.volumes.append(
            DiscoveredSeries(
                file,
                geometry.shape[0],
                round_spacing(geometry.slice_spacing),
                geometry.compute_bounds(),
            )
        )


_Selectors = tuple[Path, str, str]  # a stack's directory, series number and UID


def _describe_series(
    files: list[Path], index: _FileIndex
) -> Iterator[tuple[DiscoveredSeries | None, _Selectors]]:
    """Yield an entry and selectors per stack.

    A non-CT stack has no entry, but its series number can still collide with another.
    """
    with suppress(InputError), translate_parse_errors(files[0]):
        stacks = sort_into_stacks(read_headers(files).slices)
        masks = [
            (reference, segments, reference.filter_stacks(stacks))
            for reference, segments in _find_referencing_masks(stacks, index)
        ]
        for stack in stacks:
            directory = Path(
                os.path.commonpath([slice_header.file.parent for slice_header in stack.slices])
            )
            entry = None if stack.rejection_reason else _describe_stack(stack, directory)
            for reference, segments, referenced_stacks in masks:
                if entry and stack in referenced_stacks:
                    entry.referencing_masks.append(reference.file)
                    entry.segments += segments
            number = stack.number and stack.number + stack.suffix
            yield entry, (directory, number, stack.uid + stack.suffix)


def _find_referencing_masks(
    stacks: Sequence[Stack], index: _FileIndex
) -> list[tuple[SeriesReference, list[str]]]:
    uids = {
        stack.slices[0][keyword]
        for stack in stacks
        for keyword in ("SeriesInstanceUID", "FrameOfReferenceUID")
    }
    return [
        (reference, segments)
        for reference, segments in index.dicom_masks
        if uids & (reference.series_uids | reference.frames_of_reference)
    ]


def _describe_stack(stack: Stack, directory: Path) -> DiscoveredSeries:
    volume = build_volume(stack, directory)
    return DiscoveredSeries(
        directory,
        len(stack.slices),
        float(volume.metadata.get("thickness_mm") or round_spacing(volume.geometry.slice_spacing)),
        volume.geometry.compute_bounds(),
        description=stack.redacted_description,
        patient_digest=volume.identity.get("patient") or volume.identity.get("study", ""),
    )


def _assign_selectors(candidates: Sequence[tuple[DiscoveredSeries | None, _Selectors]]) -> None:
    """Set each `series` to the series number if unique under its directory, else to the UID."""
    number_counts = Counter(
        (ancestor, number)
        for _, (directory, number, _) in candidates
        for ancestor in (directory, *directory.parents)
    )
    for entry, (directory, number, uid) in candidates:
        if entry:
            entry.series = number if number and number_counts[directory, number] == 1 else uid


def _find_patient_paths(entries: Sequence[DiscoveredSeries], root: Path) -> list[Path | None]:
    """Return for each entry the highest path under `root` that contains no other patient."""
    patient_keys, volume_counts = defaultdict(set), Counter[Path]()
    for entry in entries:
        for path in (entry.image, *entry.image.parents):
            if entry.image.is_dir():
                patient_keys[path].add(entry.patient_digest or entry.image)
            else:
                volume_counts[path] += 1

    def find_patient_path(entry: DiscoveredSeries) -> Path | None:
        paths = [path for path in (entry.image, *entry.image.parents) if root in path.parents]
        exclusive_paths = [
            path
            for path in paths
            if len(patient_keys[path]) == 1 or (not patient_keys[path] and volume_counts[path] == 1)
        ]
        return exclusive_paths[-1] if exclusive_paths else None

    return [find_patient_path(entry) for entry in entries]


def _assign_patient_names(
    entries: Sequence[DiscoveredSeries], patient_paths: Sequence[Path | None], root: Path
) -> None:
    """Name each patient by its path's stem, its relative path on collision, or else a number."""
    patient_keys = defaultdict(set)
    for entry, patient_path in zip(entries, patient_paths, strict=True):
        if patient_path and entry.patient_digest:
            patient_keys[_get_stem(patient_path)].add(entry.patient_digest)
    dicom_paths = {
        patient_path
        for entry, patient_path in zip(entries, patient_paths, strict=True)
        if entry.patient_digest
    }
    for patient_path in set(patient_paths) - dicom_paths:
        if patient_path:
            patient_keys[_get_stem(patient_path)].add(str(patient_path))
    patient_numbers: dict[str, int] = {}
    for entry, patient_path in zip(entries, patient_paths, strict=True):
        if patient_path is None:
            number = patient_numbers.setdefault(entry.patient_digest, len(patient_numbers) + 1)
            entry.patient = f"patient-{number:03d}"
        elif len(patient_keys[_get_stem(patient_path)]) == 1:
            entry.patient = _get_stem(patient_path)
        else:
            entry.patient = (
                (patient_path.parent / _get_stem(patient_path)).relative_to(root).as_posix()
            )


def _find_label_maps(
    entry: DiscoveredSeries,
    patient_path: Path | None,
    directory: Path,
    label_map_bounds: dict[Path, np.ndarray],
) -> list[Path]:
    """Return the label maps centred within `entry` that are in `directory` or match its name."""
    name = re.sub(
        r"[-_.](0000|ct|image|img|volume)$", "", _get_stem(patient_path or entry.image), flags=re.I
    )
    name_pattern = re.compile(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", re.IGNORECASE)
    lower, upper = entry.bounds + np.array([[-1], [1]]) * entry.thickness_mm
    return [
        file
        for file, bounds in label_map_bounds.items()
        if str(file).startswith(f"{directory}{os.sep}")
        or name_pattern.search(f"{file.parent.name}/{file.name}")
        if ((lower <= bounds.mean(axis=0)) & (bounds.mean(axis=0) <= upper)).all()
    ]


def _get_stem(path: Path) -> str:
    return re.sub(r"\.(nii(\.gz)?|nrrd|nhdr)$", "", path.name, flags=re.IGNORECASE)
