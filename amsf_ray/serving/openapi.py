"""The parts of the OpenAPI description that FastAPI cannot derive from the routes."""

from typing import Any

from amsf_ray.serving.request_parsing import RequestOptions
from amsf_ray.serving.schemas import ErrorResponse

STATUS_DESCRIPTIONS = {
    400: "The form is malformed or truncated.",
    401: "The token is missing or wrong.",
    403: "The service has no token, and the request is remote or cross-origin.",
    408: "The upload timed out.",
    413: "The request exceeds a size limit.",
    422: "The files cannot be scored.",
    503: "The service is busy, starting or stopping. Send the request again.",
}


def describe_errors(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """Return the `responses` argument of a FastAPI route that can fail with `statuses`."""
    schema = {"$ref": f"#/components/schemas/{ErrorResponse.__name__}"}
    content = {"application/json": {"schema": schema}}
    # `model` registers the schema as a component. It also applies the route's media type, so it is
    # set only for 503, which no plain-text route returns.
    return {
        status: {"description": STATUS_DESCRIPTIONS[status], "content": content}
        | ({"model": ErrorResponse} if status == 503 else {})
        for status in statuses
    }


def _describe_file_field(description: str, min_count: int) -> dict[str, Any]:
    file_schema = {"type": "string", "format": "binary"}
    return {
        "type": "array",
        "items": file_schema,
        "minItems": min_count,
        "description": description,
    }


def _describe_text_fields() -> dict[str, Any]:
    """Return the text fields' schemas without null, since a form field is present or absent."""
    return {
        name: {key: value for key, value in field.items() if key != "anyOf" and value is not None}
        | field.get("anyOf", [{}])[0]
        for name, field in RequestOptions.model_json_schema()["properties"].items()
    }


_FORM_SCHEMA = {
    "type": "object",
    "required": ["image"],
    "additionalProperties": False,
    "properties": {
        "image": _describe_file_field("Pictures, DICOM files, a zip of either, or one volume.", 1),
        "mask": _describe_file_field(
            "RTSTRUCT, SEG, NIfTI or NRRD for CT, by default the one RTSTRUCT or SEG among the "
            "image files; for pictures, one each or none.",
            0,
        ),
        **_describe_text_fields(),
    },
}
PREDICT_FORM = {
    "requestBody": {"required": True, "content": {"multipart/form-data": {"schema": _FORM_SCHEMA}}}
}
