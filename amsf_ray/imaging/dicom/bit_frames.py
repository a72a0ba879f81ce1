"""One-bit SEG frames, which DICOM packs with no padding and some writers pad to whole bytes."""

import math
from pathlib import Path

import numpy as np
from pydicom import Dataset

from amsf_ray.core.errors import InputError
from amsf_ray.imaging.dicom.headers import get_frame_count


def find_frame_stride(dataset: Dataset, file: Path) -> int:
    """Return the number of bits from one frame of `dataset` to the next.

    Raises `InputError` for `file` if the pixel data does not determine the layout.
    """
    pixel_count, frame_count = dataset.Rows * dataset.Columns, get_frame_count(dataset)
    if frame_count == 1 or pixel_count % 16 == 0:
        return int(pixel_count)
    # Values have an even length, so several layouts may fit one length.
    word_count = math.ceil(len(dataset.PixelData) / 2)
    strides = sorted({math.ceil(pixel_count / bits) * bits for bits in (1, 8, 16)})
    candidates = [
        stride for stride in strides if math.ceil(stride * frame_count / 16) == word_count
    ]
    if len(candidates) > 1:
        # A wrong stride shifts each frame horizontally by a constant. The standard layout is used
        # unless a padded one removes most of the centroid drift.
        standard_drift, *padded_drifts = (_measure_drift(dataset, stride) for stride in candidates)
        candidates = candidates[:1] if min(padded_drifts) >= standard_drift / 4 else []
    if not candidates:
        raise InputError.from_cause(
            "Its pixel data is damaged or padded: its length does not show where each frame starts",
            "Export it again, or as NIfTI or NRRD.",
            file,
        )
    return int(candidates[0])


def unpack_frame(dataset: Dataset, index: int, stride: int) -> np.ndarray:
    """Return frame `index` of `dataset` as [rows, columns], with frames `stride` bits apart."""
    pixel_count = dataset.Rows * dataset.Columns
    byte_offset, bit_offset = divmod(index * stride, 8)
    packed = np.frombuffer(
        dataset.PixelData[byte_offset : byte_offset + pixel_count // 8 + 2], np.uint8
    )
    bits = np.unpackbits(packed, bitorder="little")
    return bits[bit_offset : bit_offset + pixel_count].reshape(dataset.Rows, dataset.Columns)


def _measure_drift(dataset: Dataset, stride: int) -> float:
    """Return the median shift, in columns, of the centroid from one frame to the next."""
    frames = (unpack_frame(dataset, index, stride) for index in range(get_frame_count(dataset)))
    centroids = [np.nonzero(frame)[1].mean() if frame.any() else np.nan for frame in frames]
    shifts = np.abs(np.diff(centroids))
    return 0 if np.isnan(shifts).all() else float(np.nanmedian(shifts))
