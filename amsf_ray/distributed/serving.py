"""The prediction service as a Ray Serve application: an ingress and an inference deployment.

`serve run` and `serve deploy` import `amsf_ray.distributed.serving:build`.
"""

import asyncio
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import ray
from pydantic import PositiveInt
from ray import serve
from ray.exceptions import ActorUnavailableError, RayActorError
from ray.serve.exceptions import RayServeException
from ray.serve.handle import DeploymentHandle

from amsf_ray.config.base import BaseConfig
from amsf_ray.core.errors import RunError
from amsf_ray.distributed import ray_compat
from amsf_ray.distributed.serving_metrics import RequestRecorder, collect_cluster_metrics
from amsf_ray.inference.metadata import ModelMetadata
from amsf_ray.serving.app import PredictionService
from amsf_ray.serving.auth import get_token_digest, require_token_off_loopback
from amsf_ray.serving.limits import Limits
from amsf_ray.serving.predictor import build_response, warm_up_model
from amsf_ray.serving.request_parsing import PredictRequest
from amsf_ray.serving.schemas import HttpError, PredictResponse
from amsf_ray.tracking.model_registry import load_model

# Users' Serve configurations and metrics refer to the deployments by these names.
INGRESS_NAME = "Reader"
INFERENCE_NAME = "Inference"

MAX_INFERENCE_THREADS = 8  # per replica; the GIL limits the gain from more
MAX_BATCH_SIZE = 64
EXTRA_REQUEST_CAPACITY = 16  # beyond a full queue, for /health and for error responses
MAX_CALL_ATTEMPTS = 3  # a retry goes to another replica if the previous one has died
METADATA_TIMEOUT_SECONDS = 5
DRAIN_TIMEOUT_SECONDS = 300
NOT_READY_MESSAGE = "The model is not ready"
# Serve's access log would duplicate the service's, and would contain client-supplied paths.
LOGGING_CONFIG = {"log_level": "WARNING", "enable_access_log": False}


class ApplicationConfig(BaseConfig):
    """The `args` of a Serve configuration."""

    model: str
    """A directory, `s3://` URI or MLflow URI that every node can read."""
    max_replicas: PositiveInt = 2
    """The maximum replica count of each deployment."""
    gpu: bool = False
    """Whether each inference replica reserves a GPU."""


def build(config: ApplicationConfig) -> serve.Application:
    """Return the Serve application for `config`.

    The model is loaded here first, so that an invalid one leaves a running service unchanged.
    """
    model_id, limits = load_model(config.model).metadata.model_id, Limits.from_environment()
    request_capacity = limits.queue + EXTRA_REQUEST_CAPACITY
    inference = serve.deployment(
        InferenceDeployment,
        name=INFERENCE_NAME,
        # Serve expects one ongoing request per batch element, although a request supplies several.
        max_ongoing_requests=max(request_capacity, MAX_BATCH_SIZE * MAX_INFERENCE_THREADS),
        **_build_deployment_options(config, target_request_count=8, gpu_count=int(config.gpu)),
    )
    ingress = serve.deployment(
        IngressDeployment,
        name=INGRESS_NAME,
        max_ongoing_requests=request_capacity,
        max_queued_requests=limits.queue,
        **_build_deployment_options(config, target_request_count=16, gpu_count=0),
    )
    return ingress.bind(inference.bind(config.model, model_id), limits, get_token_digest())


class InferenceDeployment:
    """Runs the model at `source`, batching slices across requests. Its id must be `model_id`.

    On a CPU each core runs a separate batch, which is faster than one multithreaded batch.
    """

    def __init__(self, source: str, model_id: str) -> None:
        import torch

        has_gpu = bool(ray.get_gpu_ids())
        self.model = load_model(source, "cuda" if has_gpu else "cpu")
        if (loaded_id := self.model.metadata.model_id) != model_id:
            raise RunError(
                f"The model was replaced after deployment: expected id {model_id}, found "
                f"{loaded_id}. Deploy it again."
            )
        torch.set_num_threads(1)
        thread_count = 2 if has_gpu else _count_cpus()  # a second thread decodes the next batch
        thread_pool = ThreadPoolExecutor(thread_count)
        batch_size = min(self.model.extractor.batch_size, MAX_BATCH_SIZE)
        self._chunk_size = batch_size * thread_count

        # With no wait, a batch consists of the slices that arrived while the threads were busy.
        @serve.batch(
            max_batch_size=batch_size, batch_wait_timeout_s=0, max_concurrent_batches=thread_count
        )
        async def extract_features(images: list[bytes]) -> list[np.ndarray]:
            future = thread_pool.submit(self.model.extract_slice_features, images)
            return list(await asyncio.wrap_future(future))

        self._extract_features = extract_features
        warm_up_model(self.model)

    async def get_metadata(self) -> ModelMetadata:
        """Return the metadata of this replica's model."""
        return self.model.metadata

    async def predict(
        self, requests_by_model: Mapping[str, PredictRequest]
    ) -> PredictResponse | ModelMetadata:
        """Return the response to this model's entry in `requests_by_model`.

        If there is none, return the model's metadata, with which the caller can build one.
        """
        if (request := requests_by_model.get(self.model.metadata.model_id)) is None:
            return self.model.metadata
        features = []
        # One chunk at a time, so that a request with many slices does not block the others.
        for start in range(0, len(request.images), self._chunk_size):
            images = request.images[start : start + self._chunk_size]
            features += await asyncio.gather(*map(self._extract_features, images))
        return await asyncio.to_thread(build_response, self.model, request, np.stack(features))


@serve.ingress()
class IngressDeployment:
    """Handles HTTP and preprocesses uploads for `inference`. It never imports torch.

    Without a `token_digest` from the deploying process, it uses the replica's `AMSF_TOKEN`.
    """

    def __init__(
        self, inference: DeploymentHandle, limits: Limits, token_digest: str | None
    ) -> None:
        token_digest = token_digest or get_token_digest()
        require_token_off_loopback(ray_compat.get_serve_host(), token_digest)
        import_module("amsf_ray.imaging.volumes.reader")  # so that the first request is not slower
        upload_root = Path(ray.get_runtime_context().get_temp_dir(), "uploads")
        upload_root.mkdir(mode=0o700, exist_ok=True)
        self.service = PredictionService(
            RemotePredictor(inference),
            limits=limits,
            token_digest=token_digest,
            upload_root=upload_root,
            record_entry=RequestRecorder(),
            collect_metrics=collect_cluster_metrics,
        )

    def __serve_build_asgi_app__(self) -> PredictionService:
        return self.service

    async def drain_requests(self) -> None:
        """Reject new requests, and return when those in flight have finished."""
        await self.service.limit_middleware.drain()


class RemotePredictor:
    """Calls `InferenceDeployment` through `handle`, and raises HTTP 503 if no replica responds."""

    def __init__(self, handle: DeploymentHandle) -> None:
        self.handle = handle

    async def get_metadata(self) -> ModelMetadata:
        """Return the metadata of one replica's model."""
        try:
            call = self._call_with_retries(self.handle.get_metadata)
            return await asyncio.wait_for(call, METADATA_TIMEOUT_SECONDS)
        except TimeoutError:
            raise HttpError.from_unavailability(NOT_READY_MESSAGE) from None

    async def score(
        self, requests_by_model: Mapping[str, PredictRequest]
    ) -> PredictResponse | ModelMetadata:
        """Return the result of `InferenceDeployment.predict` for `requests_by_model`."""
        return await self._call_with_retries(self.handle.predict, requests_by_model)

    async def _call_with_retries(self, method: DeploymentHandle, *arguments: object) -> Any:
        for _ in range(MAX_CALL_ATTEMPTS):
            with suppress(RayActorError, ActorUnavailableError, RayServeException):
                return await method.remote(*arguments)
        raise HttpError.from_unavailability(NOT_READY_MESSAGE)


def _build_deployment_options(
    config: ApplicationConfig, *, target_request_count: int, gpu_count: int
) -> dict[str, Any]:
    return {
        "autoscaling_config": {
            "min_replicas": 1,
            "max_replicas": config.max_replicas,
            "target_ongoing_requests": target_request_count,
        },
        # No CPU is reserved, so that on two cores a new replica can start before the old one stops.
        "ray_actor_options": {"num_cpus": 0, "num_gpus": gpu_count},
        # All GPUs may be reserved, so there the old replica stops first and requests are queued.
        "max_surge_percent": 0 if gpu_count else 100,
        "graceful_shutdown_wait_loop_s": 0.5,
        "graceful_shutdown_timeout_s": DRAIN_TIMEOUT_SECONDS,
        "max_constructor_retry_count": 2,
        "logging_config": LOGGING_CONFIG,
    }


def _count_cpus() -> int:
    """Return the CPUs that this replica reserves, or else its node's up to the thread limit."""
    context = ray.get_runtime_context()
    (node,) = (node for node in ray.nodes() if node["NodeID"] == context.get_node_id())
    reserved = context.get_assigned_resources().get("CPU")
    return max(1, int(reserved or min(node["Resources"].get("CPU", 1), MAX_INFERENCE_THREADS)))
