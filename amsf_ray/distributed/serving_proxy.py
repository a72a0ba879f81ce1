"""Middleware for Serve's HTTP proxy.

The proxy buffers every request body in memory, regardless of how fast the replica reads it. Memory
use is therefore bounded only if the request limits are applied here.
"""

import re

from starlette.middleware import Middleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from amsf_ray.distributed import ray_compat
from amsf_ray.distributed.serving_metrics import RequestRecorder
from amsf_ray.serving.access_log import ROUTES, AccessLogEntry
from amsf_ray.serving.limit_middleware import RequestLimitMiddleware
from amsf_ray.serving.limits import Limits
from amsf_ray.serving.schemas import HttpError

# The environment of Serve's controller, which its proxies inherit.
PROXY_VARIABLES = {"RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH": f"{__name__}.middleware"}
# Serve logs these headers, routes by them, and responds with 500 if they are not UTF-8.
SERVE_HEADER_PATTERN = re.compile(rb"x.request.|x.session.id|serve.multiplexed")


def middleware() -> list[Middleware]:
    """Return the proxy's middleware, innermost first. Serve calls this before it opens the port."""
    ray_compat.disable_port_sharing()
    record_entry = RequestRecorder()
    return [
        Middleware(_reject_unrouted_requests),
        Middleware(_remove_serve_headers),
        Middleware(
            RequestLimitMiddleware,
            limits=Limits.from_environment(),
            on_refusal=lambda scope, status: record_entry(AccessLogEntry.from_scope(scope, status)),
        ),
    ]


def _reject_unrouted_requests(app: ASGIApp) -> ASGIApp:
    """Replace a 404 for one of `ROUTES` by an `HttpError` 503 for `RequestLimitMiddleware` to send.

    The proxy listens before the application is deployed and after it is deleted, and then has no
    route for any path.
    """

    async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
        is_unrouted = False

        async def filter_message(message: Message) -> None:
            nonlocal is_unrouted
            is_unrouted |= message.get("status") == 404 and scope["path"] in ROUTES
            if not is_unrouted:
                await send(message)

        await app(scope, receive, filter_message)
        if is_unrouted:
            raise HttpError.from_unavailability("The service is starting or stopping")

    return handle_request


def _remove_serve_headers(app: ASGIApp) -> ASGIApp:
    async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
        headers = [
            (name, value)
            for name, value in scope["headers"]
            if not SERVE_HEADER_PATTERN.match(name)
        ]
        await app({**scope, "headers": headers}, receive, send)

    return handle_request
