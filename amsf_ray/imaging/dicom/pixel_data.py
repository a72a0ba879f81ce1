"""Decoding of DICOM pixel data: CT slices in Hounsfield units, and SEG frames.

`pydicom.pixels.pixel_array(path)` is not used. In pydicom 3.0 it parses the header again, and took
11 times the CPU time on a 48-slice uncompressed CT series. It also fails on deflated files and
files with no preamble, and needs another plugin for JPEG Lossless.
"""

from collections.abc import Callable
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

import imagecodecs
import numpy as np
import openjpeg
from pydicom import Dataset, dcmread, uid
from pydicom.encaps import encapsulate, get_frame
from pydicom.pixels import as_pixel_options, get_decoder

from amsf_ray.core.errors import InputError
from amsf_ray.imaging.dicom.bit_frames import find_frame_stride, unpack_frame
from amsf_ray.imaging.dicom.headers import SliceHeader, get_frame_count
from amsf_ray.imaging.dicom.tags import (
    get_code,
    get_number,
    make_damaged_dicom_error,
    translate_parse_errors,
)
from amsf_ray.imaging.volumes.volume import AIR_HU

# Spectral CT's maps of iodine, atomic number and electron density (PS3.3 C.11.1.1.2). Ordinary CT
# often says "US", unspecified, so only these are refused.
_NON_HOUNSFIELD_UNITS = {"MGML", "MG/ML", "Z_EFF", "ED", "EDW", "PCT", "OD"}
_RESCALE_GROUP = "PixelValueTransformationSequence"


def read_hounsfield_slice(slice_header: SliceHeader) -> np.ndarray:
    """Return the pixels of `slice_header` as float32 HU [rows, columns], with padding as air."""
    with translate_parse_errors(slice_header.file):
        rescale = slice_header.get_functional_group(_RESCALE_GROUP)
        if get_code(
            rescale, "RescaleType"
        ).upper() in _NON_HOUNSFIELD_UNITS or slice_header.header.get("ModalityLUTSequence"):
            raise InputError.from_cause(
                "Its values are not Hounsfield units: it is a spectral map, or uses a lookup table",
                "Use the conventional CT series of this scan.",
                slice_header.file,
            )
        slope, intercept = (
            get_number(rescale, "RescaleSlope", 1),
            get_number(rescale, "RescaleIntercept", 0),
        )
        if not (0 < abs(slope) < 1e6 and abs(intercept) < 1e9):
            raise make_damaged_dicom_error(slice_header.file)
        stored_values = _read_stored_values(slice_header)
        hu = stored_values.astype(np.float32)
        hu *= slope
        hu += intercept
        keywords = ("PixelPaddingValue", "PixelPaddingRangeLimit")
        padding = [
            value for key in keywords if isinstance(value := slice_header.header.get(key), int)
        ]
        if padding:
            # Files often give a signed value the unsigned type: 63536 for -2000.
            low, high = np.sort(np.array(padding).astype(stored_values.dtype))[[0, -1]]
            # Some exports declare 0, which is water. Real padding is outside the range of tissue.
            if not -200 < low * slope + intercept < 200:
                hu[(stored_values >= low) & (stored_values <= high)] = AIR_HU
        return hu


def has_rescale_intercept(slice_header: SliceHeader) -> bool:
    """Return whether `slice_header` has a RescaleIntercept."""
    return bool(get_code(slice_header.get_functional_group(_RESCALE_GROUP), "RescaleIntercept"))


def open_segmentation_frames(dataset: Dataset, file: Path) -> Callable[[int], np.ndarray]:
    """Return a function from a frame's index in the SEG `dataset` to its [rows, columns] values."""
    syntax, size = _get_transfer_syntax(dataset, file), (dataset.Rows, dataset.Columns)
    if syntax.is_compressed:
        return lambda index: _decode_frame(dataset, BytesIO(dataset.PixelData), index, file)
    if dataset.BitsAllocated == 1:
        stride = find_frame_stride(dataset, file)
        return lambda index: unpack_frame(dataset, index, stride)
    pixel_count, sample_bytes = size[0] * size[1], dataset.BitsAllocated // 8
    values = np.frombuffer(
        dataset.PixelData, f"<u{sample_bytes}", get_frame_count(dataset) * pixel_count
    )
    return lambda index: values.reshape(-1, *size)[index]


def _get_transfer_syntax(dataset: Dataset, file: Path) -> uid.UID:
    syntax = uid.UID(get_code(dataset.file_meta, "TransferSyntaxUID") or uid.ImplicitVRLittleEndian)
    if not syntax.is_transfer_syntax:
        raise _make_unsupported_syntax_error("a private transfer syntax", file)
    return syntax


def _read_stored_values(slice_header: SliceHeader) -> np.ndarray:
    """Return the stored values, with the unused bits cleared and the sign extended."""
    header = slice_header.header
    syntax = _get_transfer_syntax(header, slice_header.file)
    sample_bytes = header.BitsAllocated // 8
    bits_stored = header.get("BitsStored") or 8 * sample_bytes
    if not syntax.is_compressed:
        words, high_bit = (
            _read_native_frame(slice_header, syntax, sample_bytes),
            header.get("HighBit") or 0,
        )
    else:
        with slice_header.file.open("rb") as stream:
            stream.seek(slice_header.pixel_offset)
            words, high_bit = (
                _decode_frame(header, stream, slice_header.frame_index, slice_header.file),
                0,
            )
    if words.shape != slice_header.size:
        raise make_damaged_dicom_error(slice_header.file)
    unused_bits = 8 * sample_bytes - min(max(high_bit + 1, bits_stored), 8 * sample_bytes)
    shifted = words.astype(f"u{sample_bytes}") << unused_bits
    return shifted.view(f"{'ui'[header.PixelRepresentation]}{sample_bytes}") >> (
        8 * sample_bytes - bits_stored
    )


def _read_native_frame(slice_header: SliceHeader, syntax: uid.UID, sample_bytes: int) -> np.ndarray:
    frame_bytes = slice_header.size[0] * slice_header.size[1] * sample_bytes
    stream: BinaryIO
    if syntax.is_deflated:
        stream, offset = BytesIO(dcmread(slice_header.file, force=True).PixelData), 0
    else:
        stream, offset = slice_header.file.open("rb"), slice_header.pixel_offset
    with stream:
        stream.seek(offset + slice_header.frame_index * frame_bytes)
        byte_order = "<" if slice_header.header.original_encoding[1] else ">"
        return np.frombuffer(stream.read(frame_bytes), f"{byte_order}u{sample_bytes}").reshape(
            slice_header.size
        )


def _decode_frame(header: Dataset, stream: BinaryIO, index: int, file: Path) -> np.ndarray:
    """Decode frame `index`. A codestream declares its size, so the header bounds the output."""
    syntax, size = _get_transfer_syntax(header, file), (header.Rows, header.Columns)
    frame = get_frame(stream, index, number_of_frames=get_frame_count(header))
    if syntax in uid.JPEGTransferSyntaxes or syntax in uid.JPEGLSTransferSyntaxes:
        # libjpeg fills in what is missing from a stream that ends early.
        if b"\xff\xd9" not in frame[-64:] and not frame.rstrip(b"\0").endswith(b"\xff\xd9"):
            raise make_damaged_dicom_error(file)
        is_jpeg_ls = syntax in uid.JPEGLSTransferSyntaxes
        decode = imagecodecs.jpegls_decode if is_jpeg_ls else imagecodecs.jpeg8_decode
        return decode(frame, out=bytearray(2 * size[0] * size[1]))  # type: ignore[arg-type]
    if syntax in uid.JPEG2000TransferSyntaxes:
        parameters = openjpeg.get_parameters(frame)
        if (parameters["rows"], parameters["columns"], parameters["samples_per_pixel"]) != (
            *size,
            1,
        ):
            raise make_damaged_dicom_error(file)
    elif syntax != uid.RLELossless:
        raise _make_unsupported_syntax_error(syntax.name, file)
    plugin = "pydicom" if syntax == uid.RLELossless else "pylibjpeg"
    options = as_pixel_options(header, number_of_frames=1)
    decoder = get_decoder(syntax)
    return decoder.as_array(encapsulate([frame]), raw=True, decoding_plugin=plugin, **options)[0]


def _make_unsupported_syntax_error(syntax_name: str, file: Path) -> InputError:
    return InputError.from_cause(
        f"Its pixels are encoded with {syntax_name}, which cannot be read",
        "Export the series uncompressed.",
        file,
    )
