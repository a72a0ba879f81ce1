"""Reading of a `folder:` source, which has one subdirectory per class."""

import os
from collections.abc import Iterator
from pathlib import Path

from amsf_ray.config.study import InputConfig
from amsf_ray.core.errors import Problem
from amsf_ray.core.text import format_list, normalize_text
from amsf_ray.imaging.detection import PICTURE_SUFFIXES, SLIDE_SUFFIXES
from amsf_ray.imaging.types import ImageSource
from amsf_ray.study.records import Manifest, ManifestRow
from amsf_ray.study.table_limits import MAX_ROWS

_IMAGE_SUFFIXES = (*PICTURE_SUFFIXES, *SLIDE_SUFFIXES)
_SYSTEM_FILE_NAMES = ("thumbs.db", "desktop.ini", "__macosx", "@eadir")


def read_class_directories(directory: Path, input_config: InputConfig) -> Manifest:
    """Return a manifest of the 2D images and slides under the class subdirectories of `directory`.

    `input_config` names the two classes. Other subdirectories are not read.
    """
    manifest = Manifest(str(directory))
    try:
        subdirectories = [entry.name for entry in _list_entries(str(directory)) if entry.is_dir()]
        for label, class_name in enumerate([input_config.negative, input_config.positive]):
            class_directories = [
                directory / name
                for name in subdirectories
                if normalize_text(name) == normalize_text(class_name)
            ]
            if class_directories:
                _add_class_rows(manifest, class_directories, label)
            else:
                cause = f"There is no subdirectory `{class_name}`"
                choices = format_list(subdirectories) or "it has none"
                remedy = f"Set `positive` and `negative` to two of its subdirectories: {choices}."
                manifest.problems.append(Problem(cause, remedy, manifest.file))
    except OSError as error:
        cause = f"Cannot open the directory: {error.strerror}"
        manifest.problems.append(Problem(cause, "Check the path.", str(error.filename)))
    return manifest


def _add_class_rows(manifest: Manifest, directories: list[Path], label: int) -> None:
    initial_row_count, skipped_suffixes = len(manifest.rows), []
    visited: set[str] = set()
    paths = (path for root in directories for path in _walk_class_files(str(root), visited))
    for path in paths:
        if len(manifest.rows) == MAX_ROWS:
            cause = f"The directory contains more than {MAX_ROWS:,} images"
            manifest.problems.append(Problem(cause, "List a subset in a manifest.", manifest.file))
            return
        if path.lower().endswith(_IMAGE_SUFFIXES):
            manifest.rows.append(ManifestRow(None, ImageSource(Path(path)), label, None))
        else:
            skipped_suffixes.append(Path(path).suffix.lower()[:8] or "no extension")
    remedy, location = "CT series and DICOM slides need a manifest.", str(directories[0])
    if len(manifest.rows) == initial_row_count:
        cause = "The directory contains no 2D image or slide"
        manifest.problems.append(Problem(cause, remedy, location))
    elif skipped_suffixes:
        cause = (
            f"{len(skipped_suffixes):,} files are not 2D images or slides, and are skipped "
            f"({format_list(sorted(set(skipped_suffixes)), 5)})"
        )
        manifest.problems.append(Problem(cause, remedy, location, severity="warning"))


def _list_entries(directory: str) -> list[os.DirEntry[str]]:
    """Return the entries of `directory`, sorted by name, without hidden and system files."""
    with os.scandir(directory) as entries:
        visible_entries = [
            entry
            for entry in entries
            if entry.name[0] != "." and entry.name.lower() not in _SYSTEM_FILE_NAMES
        ]
    return sorted(visible_entries, key=lambda entry: entry.name)


def _walk_class_files(directory: str, visited: set[str]) -> Iterator[str]:
    """Yield the file paths under `directory`, skipping real directories that are in `visited`.

    `imaging.files.walk_files` is not a substitute. It omits broken links, which must be reported
    as unreadable images, and its order differs, which would change the training samples.
    """
    if (real_path := os.path.realpath(directory)) in visited:  # symbolic links can form a cycle
        return
    visited.add(real_path)
    entries = _list_entries(directory)
    # An MRXS slide stores its data in a directory of the same name, a VMS slide in sibling JPEGs.
    slide_names = [
        entry.name for entry in entries if entry.name.lower().endswith((".mrxs", ".vms"))
    ]
    slide_stems = {name.rpartition(".")[0] for name in slide_names}
    has_vms = any(name.lower().endswith(".vms") for name in slide_names)
    for entry in entries:
        if entry.is_dir():
            if entry.name not in slide_stems:
                yield from _walk_class_files(entry.path, visited)
        elif not (has_vms and entry.name.lower().endswith(".jpg")):
            yield entry.path
