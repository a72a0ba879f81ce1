"""Response bodies of the service. These classes also define its OpenAPI schemas."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict
from starlette.responses import JSONResponse

from amsf_ray.config.ct import CtConfig
from amsf_ray.core.errors import Problem
from amsf_ray.imaging.types import ImageKind
from amsf_ray.inference.metadata import ModelMetadata
from amsf_ray.serving.limits import Limits

INTENDED_USE_NOTICE = (
    "This is a research tool, not a medical device. Do not use it to diagnose or treat."
)
INPUT_FORMATS: dict[ImageKind, str] = {
    "picture": "PNG, JPEG or TIFF pictures of the lesion, cropped as the training pictures were",
    "ct": "one CT series, as DICOM files, a zip of them, or a NIfTI or NRRD volume",
    "slide": "one slide, as a single TIFF-based file or as DICOM files",
}
MASK_FORMATS = "the lesion's mask as RTSTRUCT, DICOM SEG, NIfTI or NRRD"


class BaseSchema(BaseModel):
    """Base class whose attribute docstrings become OpenAPI field descriptions."""

    model_config = ConfigDict(use_attribute_docstrings=True)


class SliceScore(BaseSchema):
    """The score of one picture, CT slice or tile."""

    index: int
    """Zero-based: pictures in upload order without duplicates, or CT slices from feet to head."""
    score: float
    """The classifier's uncalibrated output for this slice alone, from 0 to 1."""


class SliceOverlay(BaseSchema):
    """The saliency overlay of one slice."""

    index: int
    """The index of the slice."""
    png: str
    """A base64 PNG. Evidence for the predicted class is amber, and the mask's contour is cyan."""


class PredictResponse(BaseSchema):
    """The prediction for one patient."""

    probability: float
    """The calibrated probability of the positive class."""
    predicted: str
    """The positive class if probability ≥ threshold, else the negative one."""
    threshold: float
    """The decision threshold, selected on the training patients."""
    positive: str
    """The name of the positive class."""
    series: str | None
    """The DICOM CT series and phase that was scored; null for other inputs."""
    segments: list[str]
    """The segment that was scored, for each CT mask."""
    slices: list[SliceScore]
    """A score for each slice."""
    overlays: list[SliceOverlay]
    """Saliency overlays of the most influential slices, if requested."""
    warnings: list[str]
    """Irregularities in the files, and differences from the training patients."""
    model: str
    """The id of the model that scored the patient."""


class ExpectedInput(BaseSchema):
    """The input that the model was trained on."""

    summary: str
    kinds: list[ImageKind]
    contrast_phase: str | None
    """The study's `series`, where it set one."""
    ct: CtConfig | None
    usual_ranges: dict[str, tuple[float, float]]
    """The range of each measure in training. A value outside it causes a warning."""


class ModelDescription(BaseSchema):
    """The served model and the service's limits."""

    id: str
    """A digest of everything that can affect a prediction."""
    name: str
    """The name of the model's study."""
    classes: dict[Literal["positive", "negative"], str]
    """The labels of the two classes."""
    threshold: float
    """Positive means probability ≥ threshold."""
    expected_input: ExpectedInput
    """The kinds of image, the contrast phase and the usual ranges."""
    validation: dict[str, dict[str, Any]]
    """Patient-level metrics for each held-out cohort."""
    limits: Limits
    """The size and concurrency limits of this service."""
    notice: str
    """The statement of intended use."""

    @classmethod
    def from_metadata(cls, metadata: ModelMetadata, limits: Limits) -> Self:
        """Return the description of the model with `metadata`, served with `limits`."""
        inputs = metadata.inputs
        expected_input = ExpectedInput(
            summary=_summarize_expected_input(metadata),
            kinds=metadata.kinds,
            contrast_phase=inputs.series,
            ct=inputs.ct if "ct" in metadata.kinds else None,
            usual_ranges=metadata.envelope.ranges,
        )
        return cls(
            id=metadata.model_id,
            name=metadata.name,
            classes={"positive": inputs.positive, "negative": inputs.negative},
            threshold=metadata.threshold,
            expected_input=expected_input,
            validation=metadata.validation,
            limits=limits,
            notice=INTENDED_USE_NOTICE,
        )


class Health(BaseSchema):
    """The result of a successful readiness check."""

    status: Literal["ready"] = "ready"


class ErrorDetail(BaseSchema):
    """One problem with a request."""

    file: str | None = None
    """The file's field and position in the request, such as `image 3`; never its name."""
    cause: str
    remedy: str


class ErrorResponse(BaseSchema):
    """The body of every error response."""

    detail: str
    """Every problem, as text."""
    problems: list[ErrorDetail]
    """Every problem, with its file, cause and remedy."""


class HttpError(Exception):
    """Ends a request with `status` and `headers`; `response` is the JSON body of `details`."""

    def __init__(
        self, status: int, details: Sequence[ErrorDetail], headers: Mapping[str, str] | None = None
    ) -> None:
        lines = (str(Problem(detail.cause, detail.remedy, detail.file)) for detail in details)
        body = ErrorResponse(detail="\n".join(lines), problems=list(details))
        self.response = JSONResponse(body.model_dump(), status, headers)

    @classmethod
    def from_cause(
        cls, status: int, cause: str, remedy: str, headers: Mapping[str, str] | None = None
    ) -> Self:
        """Return an error with `status`, `headers` and one problem, of `cause` and `remedy`."""
        return cls(status, [ErrorDetail(cause=cause, remedy=remedy)], headers)

    @classmethod
    def from_unavailability(cls, cause: str) -> Self:
        """Return a 503 error for `cause`, with a Retry-After header."""
        return cls.from_cause(
            503, cause, "Send the request again in a moment.", {"Retry-After": "1"}
        )


def _summarize_expected_input(metadata: ModelMetadata) -> str:
    formats = dict(INPUT_FORMATS)
    if not metadata.inputs.ct.whole_slices:
        formats["ct"] += f", with {MASK_FORMATS}"
    text = f"One patient: {'; or '.join(formats[kind] for kind in metadata.kinds)}."
    if metadata.kinds == ["slide"]:
        return text
    if metadata.inputs.series is None:
        return f"{text} Its study names no contrast phase: for CT, use that of its patients."
    return f"{text} Contrast phase (series): {metadata.inputs.series}."
