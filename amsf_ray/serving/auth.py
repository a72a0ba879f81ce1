"""Authorisation: a bearer token or, if none is configured, loopback clients only."""

import hashlib
import hmac
import ipaddress
import os
import re

from starlette.requests import Request

from amsf_ray.core.errors import InputError
from amsf_ray.serving.schemas import HttpError

TOKEN_VARIABLE = "AMSF_TOKEN"


def get_token_digest() -> str | None:
    """Return the SHA-256 digest of `AMSF_TOKEN`, or None if it is unset or blank.

    Only the digest is passed to Ray, which stores a deployment's arguments.
    """
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    return _hash_token(os.fsencode(token)) if token else None


def is_loopback(host: str) -> bool:
    """Return whether `host` is "localhost" or a loopback IP address."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.lower() == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def require_token_off_loopback(host: str, token_digest: str | None) -> None:
    """Raise `InputError` if `token_digest` is None and `host` is not a loopback address."""
    if token_digest is None and not is_loopback(host):
        raise InputError.from_cause(
            f"Without a token, the service listens only on loopback, and not on {host!r}",
            f"Set {TOKEN_VARIABLE} to a long random secret, or listen on 127.0.0.1.",
        )


def authorize_request(request: Request, token_digest: str | None) -> None:
    """Raise `HttpError` unless `request` has the bearer token whose digest is `token_digest`.

    If `token_digest` is None, the request must be local and same-origin.
    """
    if token_digest is None:
        _require_local_request(request)
        return
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    request_digest = _hash_token(token.strip().encode("latin-1"))
    if scheme.lower() != "bearer" or not hmac.compare_digest(request_digest, token_digest):
        raise HttpError.from_cause(
            401,
            "The token is missing or wrong",
            "Send the header `Authorization: Bearer TOKEN`.",
            {"WWW-Authenticate": "Bearer"},
        )


def _require_local_request(request: Request) -> None:
    """Raise `HttpError` 403 unless `request` is local and same-origin.

    A local browser also sends requests for other sites' pages. Those have the site as their Origin
    header, or as their Host header after DNS rebinding to 127.0.0.1.
    """
    host = request.headers.get("host", "localhost")
    server_address, _ = request.scope.get("server") or ("", None)
    host_name = re.sub(r":\d+$", "", host).strip("[]")
    service_origin = f"{request.scope['scheme']}://{host}"
    is_same_origin = request.headers.get("origin", service_origin) == service_origin
    if is_loopback(server_address) and is_loopback(host_name) and is_same_origin:
        return
    raise HttpError.from_cause(
        403,
        "Without a token, the service accepts only same-origin requests from this machine",
        f"Call it as 127.0.0.1 or localhost, or start it with {TOKEN_VARIABLE} set.",
    )


def _hash_token(token: bytes) -> str:
    return hashlib.sha256(token).hexdigest()
