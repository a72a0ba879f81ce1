"""The two static pages. They contain no model data, so they require no token."""

import base64
import hashlib
from importlib.resources import files
from typing import Any

from fastapi.responses import HTMLResponse
from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from amsf_ray.serving.schemas import INTENDED_USE_NOTICE

_SCRIPT = (files("amsf_ray.serving") / "templates" / "front.js").read_text(encoding="utf-8")
_SCRIPT_HASH = base64.b64encode(hashlib.sha256(_SCRIPT.encode()).digest()).decode()
_HEADERS = {
    "Content-Security-Policy": (
        f"default-src 'none'; script-src 'sha256-{_SCRIPT_HASH}'; style-src 'unsafe-inline'; "
        "img-src data:; connect-src 'self'; form-action 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
}
_TEMPLATES = Environment(
    loader=ChoiceLoader([PackageLoader("amsf_ray.serving"), PackageLoader("amsf_ray.reporting")]),
    autoescape=True,
    undefined=StrictUndefined,
)


def render_front_page(*, needs_token: bool) -> HTMLResponse:
    """Return the upload page, with a token input if `needs_token`."""
    return _render_page("front.html", script=_SCRIPT, needs_token=needs_token)


def render_docs_page(description: dict[str, Any]) -> HTMLResponse:
    """Return the OpenAPI `description` as an HTML page."""
    return _render_page("docs.html", api=description)


def _render_page(template: str, **context: object) -> HTMLResponse:
    text = _TEMPLATES.get_template(template).render(notice=INTENDED_USE_NOTICE, **context)
    return HTMLResponse(text, headers=_HEADERS)
