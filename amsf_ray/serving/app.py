"""The ASGI application and its routes."""

import asyncio
import errno
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TypeVar

from fastapi import Depends, FastAPI, Request, Response
from fastapi.responses import HTMLResponse, PlainTextResponse
from fastapi.security import HTTPBearer
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from amsf_ray.core.errors import InputError, LimitError
from amsf_ray.core.version import __version__
from amsf_ray.inference.metadata import ModelMetadata
from amsf_ray.serving import pages
from amsf_ray.serving.access_log import CLIENT_CLOSED_STATUS, AccessLogEntry, AccessLogMiddleware
from amsf_ray.serving.archives import unpack_zips
from amsf_ray.serving.auth import authorize_request
from amsf_ray.serving.error_details import create_error_detail
from amsf_ray.serving.limit_middleware import RequestLimitMiddleware
from amsf_ray.serving.limits import Limits
from amsf_ray.serving.openapi import PREDICT_FORM, describe_errors
from amsf_ray.serving.predictor import Predictor
from amsf_ray.serving.request_parsing import PredictRequest, read_request
from amsf_ray.serving.schemas import (
    INTENDED_USE_NOTICE,
    Health,
    HttpError,
    ModelDescription,
    PredictResponse,
)
from amsf_ray.serving.uploads import (
    Upload,
    create_upload_directory,
    receive_upload,
    remove_orphaned_uploads,
)

T = TypeVar("T")

READER_THREAD_COUNT = 2  # each may hold a whole volume in memory
PROMETHEUS_MEDIA_TYPE = "text/plain; version=0.0.4"


class PredictionService:
    """The ASGI application that serves a model.

    Args:
        predictor: Scores requests with the current model.
        limits: The size and concurrency limits.
        token_digest: The digest of the bearer token, or None to accept only loopback clients.
        upload_root: The parent of the temporary upload directories.
        record_entry: Receives the access-log entry of each request.
        collect_metrics: Returns the body of `/metrics`, in Prometheus's text format.
    """

    def __init__(
        self,
        predictor: Predictor,
        *,
        limits: Limits,
        token_digest: str | None,
        upload_root: Path,
        record_entry: Callable[[AccessLogEntry], None],
        collect_metrics: Callable[[], Awaitable[bytes]],
    ) -> None:
        self._predictor, self._limits, self._token_digest = predictor, limits, token_digest
        self._upload_root, self._collect_metrics = upload_root, collect_metrics
        self._metadata: ModelMetadata | None = None  # of the most recently used model
        self._reader_pool = ThreadPoolExecutor(READER_THREAD_COUNT)
        remove_orphaned_uploads(upload_root)
        self.api = self._build_api()
        self.limit_middleware = RequestLimitMiddleware(self.api, limits)
        self._app = AccessLogMiddleware(self.limit_middleware, record_entry)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._app(scope, receive, send)

    async def predict(self, request: Request, response: Response) -> PredictResponse:
        """Score one patient. The upload is deleted before the response is sent."""
        entry: AccessLogEntry = request.scope["entry"]
        with create_upload_directory(self._upload_root) as directory:
            upload = Upload(directory, self._limits)
            try:
                await receive_upload(request, upload)
                await self._run_in_reader_pool(entry, lambda: unpack_zips(upload))
                prediction = await self._score_upload(upload, entry)
            except InputError as error:
                details = [create_error_detail(problem, upload) for problem in error.problems]
                raise HttpError(413 if isinstance(error, LimitError) else 422, details) from None
            except OSError as error:
                entry.record_error(error)
                raise HttpError.from_unavailability("The service cannot store the upload") from None
        entry.model, entry.slices = prediction.model, len(prediction.slices)
        entry.warnings = len(prediction.warnings)
        response.headers["Cache-Control"] = "no-store"
        return prediction

    async def get_health(self) -> Health:
        """Report readiness: 200 once the model has scored a warm-up request."""
        if not self.limit_middleware.is_accepting:
            raise HttpError.from_unavailability("The service is stopping")
        self._metadata = await self._predictor.get_metadata()
        return Health()

    async def describe_model(self) -> ModelDescription:
        """Return the model's id, classes, expected input and validation metrics."""
        self._metadata = await self._predictor.get_metadata()
        return ModelDescription.from_metadata(self._metadata, self._limits)

    async def get_metrics(self) -> Response:
        """Return the request counts and latencies of all replicas, for Prometheus."""
        return Response(await self._collect_metrics(), media_type=PROMETHEUS_MEDIA_TYPE)

    async def _score_upload(self, upload: Upload, entry: AccessLogEntry) -> PredictResponse:
        """Read and score `upload`, reading it again if the model is replaced meanwhile."""
        requests_by_model: dict[str, PredictRequest] = {}
        result: PredictResponse | ModelMetadata = (
            self._metadata or await self._predictor.get_metadata()
        )
        while isinstance(result, ModelMetadata):
            self._metadata = metadata = result
            try:
                read_upload = partial(read_request, upload, metadata)
                requests_by_model[metadata.model_id] = await self._run_in_reader_pool(
                    entry, read_upload
                )
            except InputError:
                # The files may be valid for a model that has since replaced this one.
                if (
                    requests_by_model
                    or (result := await self._predictor.get_metadata()) == metadata
                ):
                    raise
            else:
                result = await self._predictor.score(requests_by_model)
        return result

    async def _run_in_reader_pool(self, entry: AccessLogEntry, work: Callable[[], T]) -> T:
        """Return `work()` from a reader thread. An unexpected error is recorded in `entry`."""
        future = self._reader_pool.submit(work)
        try:
            return await asyncio.wrap_future(future)
        except asyncio.CancelledError:
            # The client disconnected. Wait for the thread, which may still write to the directory.
            await asyncio.gather(asyncio.wrap_future(future), return_exceptions=True)
            raise
        except Exception as error:
            if isinstance(error, InputError) or getattr(error, "errno", None) == errno.ENOSPC:
                raise
            entry.record_error(error)
            raise InputError.from_cause("The files cannot be read", "Export them again.") from None

    def _build_api(self) -> FastAPI:
        # FastAPI's built-in /docs would load its scripts from a CDN.
        api = FastAPI(
            title="amsf",
            version=__version__,
            description=INTENDED_USE_NOTICE,
            docs_url=None,
            redoc_url=None,
        )

        async def require_authorization(request: Request) -> None:
            authorize_request(request, self._token_digest)

        auth_dependencies = [Depends(require_authorization)]
        if self._token_digest:
            auth_dependencies.append(Depends(HTTPBearer(auto_error=False)))  # only for OpenAPI
        for error_type in (HttpError, ClientDisconnect, Exception):
            api.add_exception_handler(error_type, _handle_error)
        api.post(
            "/predict",
            dependencies=auth_dependencies,
            responses=describe_errors(400, 401, 403, 408, 413, 422, 503),
            openapi_extra=PREDICT_FORM,
        )(self.predict)
        api.get("/health", name="health", responses=describe_errors(503))(self.get_health)
        api.get(
            "/model",
            name="model",
            dependencies=auth_dependencies,
            responses=describe_errors(401, 403, 503),
        )(self.describe_model)
        api.get(
            "/metrics",
            name="metrics",
            dependencies=auth_dependencies,
            responses=describe_errors(401, 403),
            response_class=PlainTextResponse,
        )(self.get_metrics)

        async def get_front_page(_: Request) -> HTMLResponse:
            return pages.render_front_page(needs_token=self._token_digest is not None)

        async def get_docs_page(_: Request) -> HTMLResponse:
            return pages.render_docs_page(api.openapi())

        api.add_route("/", get_front_page, include_in_schema=False)
        api.add_route("/docs", get_docs_page, include_in_schema=False)
        return api


async def _handle_error(_: Request, error: Exception) -> Response:
    if isinstance(error, HttpError):
        return error.response
    if isinstance(error, ClientDisconnect):
        return Response(status_code=CLIENT_CLOSED_STATUS)
    return HttpError.from_cause(500, "The service failed", "See the service's log.").response
