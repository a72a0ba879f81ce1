"""Input size limits. Each is checked from headers, before memory is allocated."""

import math
from collections.abc import Sequence
from pathlib import Path

from amsf_ray.core.errors import InputError, LimitError

MAX_FILES = 100_000  # in one DICOM directory
MAX_SLICES = 10_000
MAX_AXIS_PIXELS = 4096  # pixels, of a slice or a crop
MAX_VOXELS = 2**31  # 8,192 slices of 512 × 512, or 2,048 of 1024 × 1024
MAX_CROP_PIXELS = 2**31  # of all the crops of one series
MAX_BYTES = 2**32  # of a file that is loaded whole: NRRD, a DICOM mask or deflated DICOM


def check_bytes(byte_count: int, file: Path) -> None:
    """Raise `LimitError` for `file` if `byte_count` exceeds `MAX_BYTES`."""
    if byte_count > MAX_BYTES:
        raise LimitError.from_cause(
            f"It takes more than the limit of {MAX_BYTES // 2**30} GiB in memory",
            "Export only the region around the lesion, or save it as NIfTI.",
            file,
        )


def check_size(shape: Sequence[int], file: Path) -> None:
    """Raise for `file` if `shape` (slices, rows, columns, layers) is empty or exceeds a limit."""
    shape_text = " × ".join(map(str, shape))
    if min(shape) < 1:
        raise InputError.from_cause(f"It holds no voxels ({shape_text})", "Export it again.", file)
    max_length, *other_lengths = sorted(shape[:3], reverse=True)
    if (
        max_length > MAX_SLICES
        or other_lengths[0] > MAX_AXIS_PIXELS
        or math.prod(shape) > MAX_VOXELS
    ):
        raise LimitError.from_cause(
            f"Its {shape_text} voxels exceed the limit of {MAX_SLICES:,} slices, "
            f"{MAX_AXIS_PIXELS:,} pixels per side and {MAX_VOXELS:,} voxels",
            "Export only the region around the lesion.",
            file,
        )
