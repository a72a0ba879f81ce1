"""The access log: one line per request, containing no client-supplied text."""

import json
import time
import traceback
from collections.abc import Callable
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from http import HTTPMethod
from pathlib import Path
from typing import Self

from starlette.types import ASGIApp, Message, Receive, Scope, Send

ROUTES = ("/", "/predict", "/health", "/model", "/metrics", "/docs", "/openapi.json")
CLIENT_CLOSED_STATUS = 499  # the status code that nginx and Ray Serve log for a disconnect


@dataclass
class AccessLogEntry:
    """One request's log record. The field names are the keys of the JSON log line."""

    method: str
    route: str
    status: int = CLIENT_CLOSED_STATUS
    seconds: float = 0
    model: str | None = None
    slices: int | None = None
    warnings: int | None = None
    error: str | None = None

    @classmethod
    def from_scope(cls, scope: Scope, status: int = CLIENT_CLOSED_STATUS) -> Self:
        """Return the entry for `scope` and `status`. An unknown method or route becomes "other"."""
        method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "other"
        return cls(method, scope["path"] if scope["path"] in ROUTES else "other", status)

    def record_error(self, error: Exception) -> None:
        """Store the type and source location of `error`, but not its message.

        The message may quote an uploaded file.
        """
        frames = traceback.extract_tb(error.__traceback__)[-3:]
        locations = ", ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames)
        self.error = f"{type(error).__name__} at {locations}"

    def format_line(self) -> str:
        """Return the entry as one timestamped JSON line, omitting fields that are None."""
        fields = {name: value for name, value in asdict(self).items() if value is not None}
        return json.dumps({"time": datetime.now(UTC).isoformat(timespec="milliseconds"), **fields})


class AccessLogMiddleware:
    """ASGI middleware that calls `record_entry` with the `AccessLogEntry` of each request.

    The routes of `app` may add fields to it through `scope["entry"]`.
    """

    def __init__(self, app: ASGIApp, record_entry: Callable[[AccessLogEntry], None]) -> None:
        self.app, self.record_entry = app, record_entry

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        entry, start_time = AccessLogEntry.from_scope(scope), time.perf_counter()

        async def send_and_record_status(message: Message) -> None:
            entry.status = message.get("status", entry.status)
            await send(message)

        try:
            await self.app({**scope, "entry": entry}, receive, send_and_record_status)
        except Exception as error:  # not re-raised: the server would log the message
            entry.record_error(error)
        finally:
            entry.seconds = round(time.perf_counter() - start_time, 4)
            self.record_entry(entry)
