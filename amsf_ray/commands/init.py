"""`amsf init`: a study to fill in."""

import os
from pathlib import Path

from amsf_ray.core.errors import InputError
from amsf_ray.study.table_reader import format_csv
from amsf_ray.study.template import SOURCE_COLUMNS, STUDY_TEMPLATE, TARGET_COLUMNS, draft_manifest


def init(out: str | os.PathLike[str], *, scan: str | os.PathLike[str] | None = None) -> Path:
    """Write a commented study file and its manifests into `out`, and return the study's path.

    With `scan`, the target's manifest gets a row for each CT series or volume under that directory.
    No file is ever overwritten.
    """
    directory = Path(out).expanduser().resolve()
    contents = {
        "target.csv": format_csv(TARGET_COLUMNS, []),
        "source.csv": format_csv(SOURCE_COLUMNS, []),
        "study.yaml": STUDY_TEMPLATE,
    }
    if existing_names := [name for name in contents if os.path.lexists(directory / name)]:
        raise InputError.from_cause(
            f"This directory already holds {', '.join(existing_names)}",
            "Name another directory, or move them.",
            directory,
        )
    if scan is not None:
        contents["target.csv"] = _draft_target_manifest(
            Path(scan).expanduser().resolve(), directory
        )
    try:
        directory.mkdir(parents=True, exist_ok=True)
        for name, text in contents.items():
            with (directory / name).open("x", encoding="utf-8", errors="replace") as file:
                file.write(text)
    except OSError as error:
        cause = f"The study cannot be written there ({error.strerror})"
        raise InputError.from_cause(
            cause, "Name a directory that you can write to.", directory
        ) from None
    return directory / "study.yaml"


def _draft_target_manifest(scan_directory: Path, directory: Path) -> str:
    from amsf_ray.imaging.volumes.discovery import discover_series

    if not scan_directory.is_dir():
        raise InputError.from_cause(
            "There is no such directory", "Pass a directory as --scan.", scan_directory
        )
    if not (series := discover_series(scan_directory)):
        raise InputError.from_cause(
            "This directory holds no CT series, and no NIfTI or NRRD volume",
            "Unpack any archives. For pictures or slides, omit --scan.",
            scan_directory,
        )
    return draft_manifest(series, directory)
