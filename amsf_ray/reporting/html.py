"""Rendering of self-contained HTML pages."""

import base64
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from amsf_ray.config.backbones import RESNET_NAMES
from amsf_ray.core.text import format_count


def encode_data_uri(content: bytes, media_type: str | None = None) -> str:
    """Return `content` as a data URI. Without `media_type`, it must be a PNG or a JPEG."""
    media_type = media_type or ("image/png" if content.startswith(b"\x89PNG") else "image/jpeg")
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


@cache
def _get_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("amsf_ray.reporting"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["data_uri"] = encode_data_uri
    environment.globals["format_count"] = format_count
    environment.globals["RESNET_NAMES"] = RESNET_NAMES
    return environment


def render_template(template_name: str, **context: object) -> str:
    """Return the template `template_name` rendered with `context`. Every value is HTML-escaped."""
    return _get_environment().get_template(template_name).render(**context)
