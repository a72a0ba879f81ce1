"""Admission control: requests over a limit are refused before their body is read."""

import asyncio
from collections.abc import Callable

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from amsf_ray.serving.limits import MIB, Limits
from amsf_ray.serving.schemas import HttpError

DRAIN_POLL_SECONDS = 0.05


class RequestLimitMiddleware:
    """ASGI middleware that applies the size, queue and timeout `limits` to requests for `app`.

    `on_refusal` receives the scope and status code of each response that the middleware sends.
    """

    def __init__(
        self, app: ASGIApp, limits: Limits, on_refusal: Callable[[Scope, int], None] | None = None
    ) -> None:
        self.app, self.limits, self.on_refusal = app, limits, on_refusal
        self.is_accepting = True
        self.active_requests: set[_LimitedRequest] = set()

    async def drain(self) -> None:
        """Stop accepting requests, and return when all active requests have a response."""
        self.is_accepting = False
        while self.active_requests:
            await asyncio.sleep(DRAIN_POLL_SECONDS)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        request = _LimitedRequest(self, Headers(scope=scope), receive, send)
        # Any method may have a body. Health checks have none, and must pass when the queue is full.
        is_limited = scope["method"] == "POST" or request.has_body
        try:
            if is_limited:
                self._admit_request(request)
            await self.app(scope, request.receive if is_limited else receive, request.send)
        except HttpError as error:
            request.error = error
        finally:
            self.active_requests.discard(request)
        if not request.has_response and not request.is_disconnected:
            # Serve's proxy sends no response if the replica dies.
            response_error = request.error or HttpError.from_unavailability(
                "The service lost this request"
            )
            await response_error.response(scope, receive, send)
            if self.on_refusal:
                self.on_refusal(scope, response_error.response.status_code)

    def check_size(self, request: "_LimitedRequest") -> None:
        """Raise `HttpError` if the body of `request` exceeds `upload_mib` or `queue_mib`."""
        if request.size > self.limits.upload_mib * MIB:
            raise HttpError.from_cause(
                413,
                f"The upload exceeds the limit of {self.limits.upload_mib:,} MiB",
                "Send only the series that is needed, or send it as a zip.",
            )
        other_bytes = sum(other.size for other in self.active_requests if other is not request)
        if other_bytes and other_bytes + request.size > self.limits.queue_mib * MIB:
            raise HttpError.from_unavailability("The service is busy with other large uploads")

    def _admit_request(self, request: "_LimitedRequest") -> None:
        self.check_size(request)
        if not self.is_accepting:
            raise HttpError.from_unavailability("The service is stopping")
        if len(self.active_requests) >= self.limits.queue:
            raise HttpError.from_unavailability(
                f"The queue of {self.limits.queue} patients is full"
            )
        self.active_requests.add(request)


class _LimitedRequest:
    """The ASGI streams of one request. Exceeding a limit appears to the app as a disconnect."""

    def __init__(
        self, middleware: RequestLimitMiddleware, headers: Headers, receive: Receive, send: Send
    ) -> None:
        self.middleware, self._receive, self._send = middleware, receive, send
        self.size, self.received_bytes = int(headers.get("content-length", 0)), 0
        self.has_body = self.size > 0 or "transfer-encoding" in headers
        self.is_body_complete = self.has_response = self.is_disconnected = False
        self.error: HttpError | None = None

    async def receive(self) -> Message:
        timeout_seconds = self.middleware.limits.silence_seconds
        try:
            async with asyncio.timeout(None if self.is_body_complete else timeout_seconds):
                message = await self._receive()
            self.is_disconnected = message["type"] == "http.disconnect"
            self.is_body_complete = not message.get("more_body")
            self.received_bytes += len(message.get("body", b""))
            if self.received_bytes > self.size:  # a chunked body has no Content-Length
                self.size = self.received_bytes
                self.middleware.check_size(self)
            return message
        except TimeoutError:
            cause = f"The upload timed out: no data for {timeout_seconds} seconds"
            self.error = HttpError.from_cause(408, cause, "Send it again.")
        except HttpError as error:
            self.error = error
        return {"type": "http.disconnect"}

    async def send(self, message: Message) -> None:
        if self.has_response or self.error is None:
            self.has_response = True
            if message["type"] == "http.response.body" and not message.get("more_body"):
                # Release capacity before the client can send its next request.
                self.middleware.active_requests.discard(self)
            await self._send(message)
