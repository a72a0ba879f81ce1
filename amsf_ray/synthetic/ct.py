"""Writers of synthetic CT as a DICOM series, and of its contours as an RTSTRUCT."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydicom import Dataset, FileMetaDataset, uid


@dataclass(frozen=True)
class Series:
    """A written series: its files, their datasets and its affine."""

    files: list[Path]
    slices: list[Dataset]
    affine: np.ndarray  # [3, 4]: (slice, row, column, 1) to LPS millimetres


def write_series(
    directory: Path,
    hu: np.ndarray,
    *,
    spacing: tuple[float, float, float] = (2.5, 0.8, 0.8),
    patient: str = "SYNTHETIC",
    description: str = "venous",
    origin: tuple[float, float, float] = (-101.3, -87.9, 42.5),
    affine: np.ndarray | None = None,
    **tags: object,
) -> Series:
    """Write `hu` [slice, row, column] to `directory`, one file per slice, and return the series.

    The output is deterministic. The series is axial, with `spacing` in (z, y, x) and `origin` in
    (x, y, z), unless `affine` is given. `patient` is the PatientID, `description` the
    SeriesDescription, and `tags` are other DICOM keywords, such as `Manufacturer="A"`.
    """
    if affine is None:
        affine = np.column_stack([np.diag(spacing)[::-1], origin])
    lengths = np.linalg.norm(affine[:, :3], axis=0)
    stored_values = np.clip(np.rint(hu) + 1024, 0, 65535).astype("<u2")
    series_uid = _generate_uid(
        patient, description, hashlib.sha256(stored_values.tobytes()).hexdigest()
    )
    series_tags = {
        "SpecificCharacterSet": "ISO_IR 192",
        "SOPClassUID": uid.CTImageStorage,
        "Modality": "CT",
        "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
        "Manufacturer": "Synthetic",
        "PatientName": "Synthetic^Phantom",
        "PatientID": patient,
        "StudyInstanceUID": _generate_uid(patient, "study"),
        "FrameOfReferenceUID": _generate_uid(patient, "frame"),
        "SeriesInstanceUID": series_uid,
        "SeriesNumber": 1,
        "SeriesDescription": description,
        "SliceThickness": _format_decimals([lengths[0]]),
        "PixelSpacing": _format_decimals(lengths[1:]),
        "ImageOrientationPatient": _format_decimals((affine[:, :3] / lengths).T[[2, 1]]),
        "RescaleSlope": 1,
        "RescaleIntercept": -1024,
    }
    directory.mkdir(parents=True, exist_ok=True)
    files, slices = [], []
    for index, pixels in enumerate(stored_values):
        image = _build_dataset(
            SOPInstanceUID=_generate_uid(series_uid, index),
            InstanceNumber=index + 1,
            ImagePositionPatient=_format_decimals(affine @ (index, 0, 0, 1)),
        )
        image.set_pixel_data(pixels, "MONOCHROME2", 16, generate_instance_uid=False)
        image.update(_build_dataset(**series_tags | tags))
        files.append(_save_dataset(image, directory / f"{index + 1:04d}.dcm"))
        slices.append(image)
    return Series(files, slices, affine)


def write_contours(file: Path, series: Series, masks: Mapping[str, np.ndarray]) -> Path:
    """Write an RTSTRUCT for `series` to `file`, with one ROI per item of `masks`; return `file`.

    An even-odd fill of the contours reproduces each mask exactly.
    """
    first_slice = series.slices[0]
    references = [
        _build_dataset(
            ReferencedSOPClassUID=image.SOPClassUID, ReferencedSOPInstanceUID=image.SOPInstanceUID
        )
        for image in series.slices
    ]
    referenced_series = _build_dataset(
        SeriesInstanceUID=first_slice.SeriesInstanceUID, ContourImageSequence=references
    )
    structure_set = _build_dataset(
        SpecificCharacterSet="ISO_IR 192",
        SOPClassUID=uid.RTStructureSetStorage,
        SOPInstanceUID=_generate_uid(first_slice.SeriesInstanceUID, "contours", *masks),
        SeriesInstanceUID=_generate_uid(first_slice.SeriesInstanceUID, "contour series"),
        Modality="RTSTRUCT",
        StructureSetLabel="Synthetic",
        PatientName=first_slice.PatientName,
        PatientID=first_slice.PatientID,
        StudyInstanceUID=first_slice.StudyInstanceUID,
        ReferencedFrameOfReferenceSequence=[
            _build_dataset(
                FrameOfReferenceUID=first_slice.FrameOfReferenceUID,
                RTReferencedStudySequence=[
                    _build_dataset(RTReferencedSeriesSequence=[referenced_series])
                ],
            )
        ],
        StructureSetROISequence=[],
        ROIContourSequence=[],
    )
    for number, (name, mask) in enumerate(masks.items(), start=1):
        structure_set.StructureSetROISequence.append(
            _build_dataset(
                ROINumber=number,
                ROIName=name,
                ReferencedFrameOfReferenceUID=first_slice.FrameOfReferenceUID,
            )
        )
        contours = [
            _build_dataset(
                ContourImageSequence=[references[index]],
                ContourGeometricType="CLOSED_PLANAR",
                NumberOfContourPoints=len(polygon),
                ContourData=_format_decimals(
                    [series.affine @ (index, *point, 1) for point in polygon]
                ),
            )
            for index, plane in enumerate(mask)
            for polygon in _trace_polygons(plane.astype(bool))
        ]
        structure_set.ROIContourSequence.append(
            _build_dataset(ReferencedROINumber=number, ContourSequence=contours)
        )
    file.parent.mkdir(parents=True, exist_ok=True)
    return _save_dataset(structure_set, file)


def _trace_polygons(plane: np.ndarray) -> Iterator[list[tuple[float, float]]]:
    """Yield closed (row, column) polygons along pixel edges, around each island and hole."""
    padded = np.pad(plane, 1)
    next_vertices: dict[tuple[float, float], list[tuple[float, float]]] = {}
    for row_step, column_step in ((-1, 0), (0, 1), (1, 0), (0, -1)):
        is_boundary = padded & ~np.roll(padded, (-row_step, -column_step), axis=(0, 1))
        for row, column in (
            np.argwhere(is_boundary) - 1 + (row_step / 2, column_step / 2)
        ).tolist():
            start = (row - column_step / 2, column + row_step / 2)
            next_vertices.setdefault(start, []).append(
                (row + column_step / 2, column - row_step / 2)
            )
    for corner in next_vertices:
        polygon = []
        while next_vertices[corner]:
            polygon.append(corner)
            corner = next_vertices[corner].pop()
        if polygon:
            yield polygon


def _build_dataset(**tags: object) -> Dataset:
    dataset = Dataset()
    for keyword, value in tags.items():
        setattr(dataset, keyword, value)
    return dataset


def _format_decimals(values: object) -> list[str]:
    return [f"{value:.9g}" for value in np.ravel(np.asarray(values, float))]


def _generate_uid(*parts: object) -> uid.UID:
    return uid.generate_uid(entropy_srcs=[repr(parts)])


def _save_dataset(dataset: Dataset, file: Path) -> Path:
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.save_as(file, enforce_file_format=True)
    return file
