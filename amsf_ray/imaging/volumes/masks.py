"""Opening of a mask file in any supported format."""

from pathlib import Path

from pydicom import Dataset

from amsf_ray.core.errors import InputError
from amsf_ray.imaging.dicom.headers import read_headers
from amsf_ray.imaging.dicom.rtstruct import read_rois
from amsf_ray.imaging.dicom.seg import read_segments
from amsf_ray.imaging.dicom.series_selection import SeriesReference
from amsf_ray.imaging.dicom.tags import (
    compute_tag_digest,
    get_code,
    get_sequence_items,
    get_text,
    make_damaged_dicom_error,
    read_dataset,
    translate_parse_errors,
)
from amsf_ray.imaging.files import detect_format, walk_files
from amsf_ray.imaging.volumes.label_map import open_label_map
from amsf_ray.imaging.volumes.segment import MaskFile

_RT_FRAME_SEQUENCE = "ReferencedFrameOfReferenceSequence"
_RT_SERIES_PATH = (_RT_FRAME_SEQUENCE, "RTReferencedStudySequence", "RTReferencedSeriesSequence")
_SEG_SERIES_PATH = ("ReferencedSeriesSequence",)
# In order of precedence: the annotated images, then the whole series, which may span phases.
_IMAGE_REFERENCE_PATHS = (
    ("ROIContourSequence", "ContourSequence", "ContourImageSequence"),
    ("PerFrameFunctionalGroupsSequence", "DerivationImageSequence", "SourceImageSequence"),
    (*_RT_SERIES_PATH, "ContourImageSequence"),
    (*_SEG_SERIES_PATH, "ReferencedInstanceSequence"),
)


def open_mask(file: Path) -> MaskFile:
    """Return the segments of `file`.

    It is NIfTI, NRRD, SEG or RTSTRUCT, or a directory that contains one DICOM mask.
    """
    with translate_parse_errors(file):
        if detect_format(file) != "dicom":
            return open_label_map(file)
        if file.is_dir():  # archives store each SEG or RTSTRUCT in a separate directory
            mask_files = read_headers(walk_files(file)).masks
            if len(mask_files) == 1:
                return open_mask(mask_files[0])
        dataset = read_dataset(file) if file.is_file() or not file.exists() else None
        modality = get_code(dataset, "Modality") if dataset else None
        if dataset is None or modality not in ("SEG", "RTSTRUCT"):
            raise InputError.from_cause(
                "It is empty, or not a mask that can be aligned with a CT volume",
                "Give one NIfTI, NRRD, DICOM SEG or RTSTRUCT file.",
                file,
            )
        if _is_truncated(dataset):
            raise make_damaged_dicom_error(file)
        segments = (read_segments if modality == "SEG" else read_rois)(dataset, file)
        return MaskFile(file, segments, _read_series_reference(dataset, file))


def _is_truncated(dataset: Dataset) -> bool:
    """Detect a truncated last element, which pydicom would return as a partial mask."""
    last_element = dataset.get_item(max(dataset.keys()), keep_deferred=True)
    declared_length = getattr(last_element, "length", 0)
    return (
        last_element is not None
        and 0 < declared_length < 0xFFFFFFFF
        and len(last_element.value or b"") < declared_length
    )


def _read_series_reference(dataset: Dataset, file: Path) -> SeriesReference:
    def collect_uids(keyword: str, *paths: tuple[str, ...]) -> frozenset[str]:
        uids = (
            get_code(item, keyword) for path in paths for item in get_sequence_items(dataset, *path)
        )
        return frozenset(filter(None, uids))

    image_uid_sets = (
        collect_uids("ReferencedSOPInstanceUID", path) for path in _IMAGE_REFERENCE_PATHS
    )
    return SeriesReference(
        file,
        compute_tag_digest(get_text(dataset, "PatientID")),
        collect_uids("FrameOfReferenceUID", (), (_RT_FRAME_SEQUENCE,))
        | collect_uids("ReferencedFrameOfReferenceUID", ("StructureSetROISequence",)),
        collect_uids("SeriesInstanceUID", _RT_SERIES_PATH, _SEG_SERIES_PATH),
        next(filter(None, image_uid_sets), frozenset()),
    )
