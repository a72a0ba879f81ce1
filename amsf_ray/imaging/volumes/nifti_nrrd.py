"""Reading of NIfTI and NRRD files, for both images and masks."""

import gzip
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import nibabel
import numpy as np
from nibabel.arrayproxy import ArrayProxy

from amsf_ray.core.errors import InputError
from amsf_ray.imaging.dicom.tags import make_damaged_dicom_error, translate_parse_errors
from amsf_ray.imaging.files import detect_format, list_referenced_files, read_nrrd_fields
from amsf_ray.imaging.volumes.geometry import VolumeGeometry, is_plausible_geometry
from amsf_ray.imaging.volumes.label_names import MAX_EXTENSION_BYTES, parse_label_names
from amsf_ray.imaging.volumes.limits import check_bytes, check_size

_RAS_TO_LPS = np.array([[-1], [-1], [1]])
_MM_PER_UNIT = {1: 1000, 3: 0.001}  # by NIfTI's unit code: metres, microns
_MIN_TEMPLATE_SFORM_CODE = 3  # these codes denote an atlas space, not the patient's


@dataclass(frozen=True)
class VoxelFile:
    """The header of a NIfTI or NRRD file, with a lazy reader of its slices."""

    geometry: VolumeGeometry
    layer_count: int  # length of the fourth axis: time points, or segmentation layers
    # (layer, ascending slice indices) -> scaled slices. Truncation is detected only when the
    # iterator is exhausted.
    read_slices: Callable[[int, Iterable[int]], Iterator[np.ndarray]]
    metadata: dict[str, str] = field(default_factory=dict)
    label_names: dict[float, str] = field(default_factory=dict)
    value_step: float = 0  # the slope, if integers are stored with scaling


def open_voxel_file(file: Path) -> VoxelFile:
    """Return the NIfTI or NRRD `file` with its header parsed and validated."""
    with translate_parse_errors(file):
        return _open_nifti(file) if detect_format(file) == "nifti" else _open_nrrd(file)


def _open_nifti(file: Path) -> VoxelFile:
    # nibabel, because ITK fills a truncated file with zeros and refuses a tilted gantry's shear.
    opener = gzip.open if file.name.lower().endswith(".gz") else open
    with opener(file, "rb") as stream:
        head = stream.read(540)
    is_nifti2 = head[4:7] == b"n+2"
    if not is_nifti2 and head[344:347] != b"n+1":
        raise InputError.from_cause("It is empty, or not a NIfTI file", "Export it again.", file)
    header_class = nibabel.Nifti2Header if is_nifti2 else nibabel.Nifti1Header
    header = header_class(head[: header_class.sizeof_hdr], check=False)
    # As in the reference library: only the sign of qfac is used, and an invalid spacing is 1.
    pixdim = header["pixdim"]
    pixdim[:4] = (-1 if pixdim[0] < 0 else 1, *np.where(pixdim[1:4] > 0, pixdim[1:4], 1))
    shape: list[int] = [*header.get_data_shape(), 1, 1]
    column_count, row_count, slice_count, *extra_axes = shape
    layer_count, dtype = math.prod(extra_axes), header.get_data_dtype()
    check_size((slice_count, row_count, column_count, layer_count), file)
    if dtype.kind not in "uif":
        raise InputError.from_cause(
            "Its voxels are colours or complex numbers", "Export it again.", file
        )
    affine = _read_nifti_affine(header, (column_count, row_count, slice_count), file)
    geometry = _build_geometry(
        affine[:, 3], affine[:, :3], (slice_count, row_count, column_count), file
    )
    slope, intercept = header.get_slope_inter()
    offset = max(header.get_data_offset(), header_class.single_vox_offset)
    array_shape = (column_count, row_count, slice_count, layer_count)
    array_spec = (array_shape, dtype, offset, slope or 1.0, intercept or 0.0)
    end_offset = offset + math.prod(array_shape) * dtype.itemsize

    def read_slices(layer: int, slice_indices: Iterable[int]) -> Iterator[np.ndarray]:
        with translate_parse_errors(file), opener(file, "rb") as stream:
            voxels = ArrayProxy(stream, array_spec, mmap=False)
            for index in slice_indices:
                yield voxels[:, :, index, layer].T
            if layer < layer_count - 1:
                return
            # The last byte detects truncation. Seeking backwards would inflate the file again.
            if stream.tell() < end_offset:
                stream.seek(end_offset - 1)
                if not stream.read(1):
                    raise make_damaged_dicom_error(file)
            stream.read(1)  # gzip verifies its CRC on reaching the end of the stream

    with opener(file, "rb") as stream:
        stream.seek(header_class.single_vox_offset)
        extensions = stream.read(min(offset - header_class.single_vox_offset, MAX_EXTENSION_BYTES))
    label_names = parse_label_names(extensions, header.endianness)
    is_scaled = slope is not None and (slope, intercept) != (1, 0) and dtype.kind != "f"
    value_step = abs(slope) if slope and is_scaled else 0
    return VoxelFile(
        geometry, layer_count, read_slices, label_names=label_names, value_step=value_step
    )


def _read_nifti_affine(
    header: nibabel.Nifti1Header, size: tuple[int, ...], file: Path
) -> np.ndarray:
    """Return the affine [3, 4] from (column, row, slice, 1) to LPS millimetres."""
    sform, sform_code = header.get_sform(coded=True)
    qform, _ = header.get_qform(coded=True)
    if sform is None and qform is None:
        raise make_missing_geometry_error(file)
    if qform is not None and (sform is None or sform_code >= _MIN_TEMPLATE_SFORM_CODE):
        sform = qform
    elif qform is not None:
        directions = sform[:3, :3] / np.linalg.norm(sform[:3, :3], axis=0).clip(1e-9)
        # A qform cannot represent shear, so it may differ from a sheared sform.
        is_sheared = not np.allclose(directions.T @ directions, np.eye(3), atol=1e-3)
        difference_mm = np.abs(sform - qform)[:3] @ (*size, 1)
        if not is_sheared and difference_mm.max() > 2:
            raise InputError.from_cause(
                f"Its qform and sform differ by up to {difference_mm.max():.3g} mm, and programs "
                "differ in which they use",
                "Save it again from the program that shows it correctly.",
                file,
            )
    return sform[:3] * _RAS_TO_LPS * _MM_PER_UNIT.get(int(header["xyzt_units"]) & 7, 1)


def _open_nrrd(file: Path) -> VoxelFile:
    import SimpleITK as sitk

    fields = dict(read_nrrd_fields(file))
    if "spacedirections" not in fields:
        raise make_missing_geometry_error(file)
    for data_file in list_referenced_files(file):
        if not data_file.is_file():
            raise InputError.from_cause(
                f"Its data file, {data_file.name}, is missing", "Keep the two files together.", file
            )
    sitk.ProcessObject.SetGlobalWarningDisplay(False)
    reader = sitk.ImageFileReader()
    reader.SetImageIO("NrrdImageIO")  # otherwise ITK detects the format from the content
    reader.SetFileName(str(file))
    reader.ReadImageInformation()
    rank = reader.GetDimension()
    if rank < 3:
        raise make_missing_geometry_error(file)
    column_count, row_count, slice_count, *extra_axes = reader.GetSize()
    layer_count = math.prod(extra_axes) * reader.GetNumberOfComponents()
    check_size((slice_count, row_count, column_count, layer_count), file)
    axes = (np.reshape(reader.GetDirection(), (rank, rank)) * reader.GetSpacing())[:3, :3]
    geometry = _build_geometry(
        np.array(reader.GetOrigin()[:3]), axes, (slice_count, row_count, column_count), file
    )

    sample_bytes = sitk.Image([1] * rank, reader.GetPixelID()).GetSizeOfPixelComponent()
    check_bytes(slice_count * row_count * column_count * layer_count * sample_bytes, file)
    load_image = cache(reader.Execute)

    def read_slices(layer: int, slice_indices: Iterable[int]) -> Iterator[np.ndarray]:
        with translate_parse_errors(file):
            voxels = sitk.GetArrayViewFromImage(load_image())
            voxels = voxels.reshape(math.prod(extra_axes), slice_count, row_count, column_count, -1)
            volume, component = divmod(layer, voxels.shape[-1])
            for index in slice_indices:  # copied, since the view does not own the image's buffer
                yield voxels[volume, index, ..., component].copy()

    metadata = {key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys()}
    return VoxelFile(geometry, layer_count, read_slices, metadata)


def _build_geometry(
    origin: np.ndarray, axes: np.ndarray, shape: tuple[int, ...], file: Path
) -> VolumeGeometry:
    """Return the geometry for `axes`, which has a column per file axis, the fastest first."""
    steps = axes.T[::-1].astype(float)
    if not is_plausible_geometry(origin, steps):
        raise make_missing_geometry_error(file)
    return VolumeGeometry.from_axes(origin, steps, shape)


def make_missing_geometry_error(file: Path) -> InputError:
    """Return the `InputError` for a `file` with no valid origin, spacing or direction."""
    return InputError.from_cause(
        "Its header was lost: it has no valid origin, spacing and direction",
        "Save it again with the scan's origin, spacing and direction.",
        file,
    )
