"""Conversion of an upload into one patient's image sources, and loading of their samples."""

from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path

from pydantic import Field, ValidationError

from amsf_ray.config.base import BaseConfig
from amsf_ray.core.errors import InputError, LimitError, Problem
from amsf_ray.imaging.detection import detect_kind, is_dicom, is_tiff
from amsf_ray.imaging.files import detect_format, list_referenced_files
from amsf_ray.imaging.types import ImageSource, LoadedImage
from amsf_ray.inference.metadata import ModelMetadata
from amsf_ray.inference.model import load_model_input
from amsf_ray.pipelines.predict import drop_repeated_samples
from amsf_ray.serving.error_details import redact_paths
from amsf_ray.serving.limits import Limits
from amsf_ray.serving.schemas import INPUT_FORMATS
from amsf_ray.serving.uploads import FORM_REMEDY, Upload

MAX_OVERLAYS = 12
MAX_LISTED_MASKS = 5
DUPLICATE_WARNING = "The file repeats images of an earlier file, which are used once."


class RequestOptions(BaseConfig):
    """The form's text fields."""

    roi: str | None = None
    """The name or value of the mask's segment, if it has several."""
    series: str | None = None
    """The series' UID, number or part of its description; by default the model's."""
    mpp: float | None = Field(default=None, gt=0, le=1000)
    """A slide's resolution in microns per pixel, if its file records none."""
    overlays: int = Field(default=0, ge=0, le=MAX_OVERLAYS)
    """The number of saliency overlays to return, for the most influential slices."""


@dataclass(frozen=True)
class PredictRequest:
    """The samples and options of one request, as passed to the `Predictor`."""

    images: list[bytes]
    warnings: list[str]
    overlays: int
    masks: list[bytes | None] | None = None  # of each image; only if overlays are requested
    series: str | None = None
    segments: list[str] = field(default_factory=list)


def read_request(upload: Upload, metadata: ModelMetadata) -> PredictRequest:
    """Return `upload` as one patient, read with the input settings in `metadata`."""
    options = _parse_options(upload)
    series = options.series or metadata.inputs.series
    sources = [
        ImageSource(*pair, options.roi, series, options.mpp)
        for pair in _pair_images_with_masks(upload, metadata)
    ]
    loaded_images = _load_images(sources, metadata, upload.limits)
    samples_by_source = drop_repeated_samples(loaded_images)
    if len(sources) > 1 and loaded_images[0].kind == "ct":
        from amsf_ray.serving import validation  # the CT libraries are slow to import

        mask_files = [source.mask for source in sources if source.mask]
        validation.require_one_series(mask_files, loaded_images)
        used_sources = list(compress(sources, samples_by_source))
        validation.require_distinct_lesions(used_sources, metadata.inputs.ct, upload.labels)

    segments = []
    labels_by_warning: dict[str, list[str]] = {}  # warning -> labels of the files that caused it
    for source, image, unique_samples in zip(
        sources, loaded_images, samples_by_source, strict=True
    ):
        if unique_samples and image.segment:
            segments.append(image.segment)
        labelled_file = source.image if source.image in upload.labels else source.mask
        label = upload.labels.get(labelled_file or source.image, "")
        has_duplicates = len(unique_samples) < len(image.samples)
        for warning in image.warnings + [DUPLICATE_WARNING] * has_duplicates:
            labels_by_warning.setdefault(redact_paths(warning, upload), []).append(label)
    samples = [sample for unique_samples in samples_by_source for sample in unique_samples]
    return PredictRequest(
        images=[sample.image for sample in samples],
        warnings=[
            warning if len(sources) == 1 else f"{', '.join(labels)}: {warning}"
            for warning, labels in labels_by_warning.items()
        ],
        overlays=options.overlays,
        masks=[sample.mask for sample in samples] if options.overlays else None,
        series=loaded_images[0].series,
        segments=segments,
    )


def _load_images(
    sources: list[ImageSource], metadata: ModelMetadata, limits: Limits
) -> list[LoadedImage]:
    """Load `sources`. Raises `LimitError` as soon as their total must exceed `limits`."""
    loaded_images, slice_count, pixel_count = [], 0, 0
    for source in sources:
        loaded_images.append(image := load_model_input(metadata, source))
        slice_count += len(image.samples)
        if image.kind == "picture":
            pixel_count += int(image.metadata["width"]) * int(image.metadata["height"])
        remaining_count = len(sources) - len(loaded_images)  # each adds at least one slice
        if slice_count + remaining_count > limits.slices or pixel_count > limits.pixels:
            raise LimitError.from_cause(
                f"The request exceeds the limit of {limits.slices:,} slices or "
                f"{limits.pixels:,} pixels",
                "Send only the slices with the lesion, or use `amsf predict`.",
            )
    return loaded_images


def _parse_options(upload: Upload) -> RequestOptions:
    try:
        return RequestOptions.model_validate(
            {field_name: text for field_name, text in upload.text_fields.items() if text}
        )
    except ValidationError as error:
        raise InputError(
            Problem(f"`{issue['loc'][0]}` is invalid", f"{issue['msg']}.")
            for issue in error.errors()
        ) from None


def _pair_images_with_masks(
    upload: Upload, metadata: ModelMetadata
) -> list[tuple[Path, Path | None]]:
    """Return (image, mask) pairs, like the manifest rows of one patient."""
    files, masks = (_drop_data_files(upload.files[field_name]) for field_name in ("image", "mask"))
    if not files:
        raise InputError.from_cause("The request has no `image`", FORM_REMEDY)
    if not masks and _requires_mask(metadata):
        masks = _find_dicom_masks(files, upload)
        files = [file for file in files if file not in masks]
    images = _select_images(files, upload.directory / "image", metadata)
    if not masks:
        return [(image, None) for image in images]
    if len(images) == 1:  # a mask for each lesion
        return [(images[0], mask) for mask in masks]
    if len(masks) != len(images):
        raise InputError.from_cause(
            f"There are {len(images)} pictures and {len(masks)} mask(s)",
            "Send one mask for each picture, in the same order, or none.",
        )
    return list(zip(images, masks, strict=True))


def _requires_mask(metadata: ModelMetadata) -> bool:
    """Return whether the model was trained with CT masks, optional with `ct.whole_slices`."""
    has_lesion_range = "lesion_mean_hu" in metadata.envelope.ranges
    return "ct" in metadata.kinds and (has_lesion_range or not metadata.inputs.ct.whole_slices)


def _find_dicom_masks(files: list[Path], upload: Upload) -> list[Path]:
    """Return the RTSTRUCT or SEG that accompanies a CT image in `files`, as 0 or 1 paths."""
    ct_files = [file for file in files if detect_kind(ImageSource(file)) == "ct"]
    if len(ct_files) < 2:
        return []
    from amsf_ray.imaging.dicom.headers import read_headers  # pydicom is slow to import

    headers = read_headers(file for file in ct_files if detect_format(file) == "dicom")
    masks, patient_ids = headers.masks, {image["PatientID"] for image in headers.slices}
    if len(masks) > 1:
        labels = "; ".join(upload.labels[mask] for mask in masks[:MAX_LISTED_MASKS])
        raise InputError.from_cause(
            f"The `image` field contains {len(masks)} RTSTRUCT or SEG files that could be the mask "
            f"({labels}{'; …' * (len(masks) > MAX_LISTED_MASKS)})",
            "Put the lesion's mask in the `mask` field.",
        )
    if len(patient_ids) > 1:
        raise InputError.from_cause(
            f"The `image` field contains {len(patient_ids)} patients (their PatientID tags differ)",
            "Send one patient's files at a time.",
        )
    return masks


def _drop_data_files(files: list[Path]) -> list[Path]:
    """Return `files` without the data files that their headers reference.

    Raises `InputError` if a header references any other path, such as a file of the server.
    """
    uploaded_files, data_files = set(files), set()
    for file in files:
        referenced_files = set(list_referenced_files(file))
        if not referenced_files <= uploaded_files - {file}:
            raise InputError.from_cause(
                "The header names a data file that was not sent with it",
                "Send both files in the same field, or save it as one .nrrd file.",
                file,
            )
        data_files |= referenced_files
    return [file for file in files if file not in data_files]


def _select_images(files: list[Path], directory: Path, metadata: ModelMetadata) -> list[Path]:
    """Return the pictures in `files`, or else their one volume, slide or DICOM `directory`."""
    kinds = {file: detect_kind(ImageSource(file)) for file in files}
    has_dicom = any(map(is_dicom, files))
    single_file_images = [
        file
        for file in files
        if detect_format(file) != "dicom" or (kinds[file] == "slide" and not has_dicom)
    ]
    for file in single_file_images:
        # OpenSlide follows the paths in an index file, regardless of its extension.
        if kinds[file] == "slide" and not is_tiff(file):
            raise InputError.from_cause(
                "This kind of slide cannot be sent", f"Send {INPUT_FORMATS['slide']}.", file
            )
    if len(single_file_images) + has_dicom > 1:
        raise InputError.from_cause(
            "The `image` field contains more than one volume, series or slide",
            "Put one of them in the `image` field, and its mask in the `mask` field.",
        )
    if single_file_images:
        return single_file_images
    non_pictures = [file for file in files if kinds[file] != "picture"]
    if has_dicom or (non_pictures and "ct" in metadata.kinds):  # DICOM may lack its preamble
        return [directory]
    if non_pictures:
        remedy = f"Send {' or '.join(INPUT_FORMATS[kind] for kind in metadata.kinds)}."
        raise InputError.from_cause("The file is empty, or not an image", remedy, non_pictures[0])
    return files
