"""Starts Ray Serve for `amsf serve`, deploys its models, and shuts it down gracefully."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import ray
from ray import serve
from ray.exceptions import RayError
from ray.serve.exceptions import RayServeException

from amsf_ray.core.errors import InputError, RunError
from amsf_ray.distributed import ray_compat
from amsf_ray.distributed.serving import (
    DRAIN_TIMEOUT_SECONDS,
    LOGGING_CONFIG,
    MAX_INFERENCE_THREADS,
    ApplicationConfig,
    build,
)
from amsf_ray.distributed.serving_proxy import PROXY_VARIABLES
from amsf_ray.serving.limits import LIMITS_VARIABLE

APPLICATION_NAME = "amsf"
FORWARDED_LINE_PREFIXES = ('{"time"', "ERROR")  # the access log, and Serve's errors


@contextmanager
def start_serve(host: str, port: int, write_line: Callable[[str], None]) -> Iterator[None]:
    """Run Serve on `host` and `port` in the connected Ray, and drain its requests on exit.

    `write_line` receives the access log and Serve's errors.
    """
    if serve.status().proxies:
        raise InputError.from_cause(
            "Ray Serve is already running on this cluster, so --host and --port cannot be applied",
            "Add the service to it with `serve deploy`, or stop it with `serve shutdown`.",
        )
    variables = PROXY_VARIABLES | {LIMITS_VARIABLE: os.environ.get(LIMITS_VARIABLE, "")}

    def forward_line(line: str) -> None:
        if line.startswith(FORWARDED_LINE_PREFIXES):
            write_line(line)

    ray_compat.redirect_worker_output(forward_line)
    logging.getLogger("ray.serve").addFilter(lambda record: record.levelno >= logging.ERROR)
    try:
        serve.start(
            proxy_location="HeadOnly",
            http_options={"host": host, "port": port},
            logging_config=LOGGING_CONFIG,
            controller_options={"runtime_env": {"env_vars": variables}},
        )
        yield
        # Serve would stop the inference replicas while the ingress replicas still call them.
        with suppress(RayError, RayServeException, TimeoutError):
            responses = serve.get_app_handle(APPLICATION_NAME).broadcast("drain_requests")
            responses.results(timeout_s=DRAIN_TIMEOUT_SECONDS)
        serve.delete(APPLICATION_NAME)
    finally:
        serve.shutdown()


def deploy_model(source: str, max_replicas: int | None) -> None:
    """Deploy the model at `source`, and return once it is ready. The previous one runs until then.

    `max_replicas` defaults to one per GPU, or else one per `MAX_INFERENCE_THREADS` CPUs.
    """
    resources = ray.cluster_resources()
    gpu_count, cpu_count = int(resources.get("GPU", 0)), int(resources.get("CPU", 0))
    max_replicas = max_replicas or gpu_count or max(1, cpu_count // MAX_INFERENCE_THREADS)
    config = ApplicationConfig(model=source, max_replicas=max_replicas, gpu=gpu_count > 0)
    application = build(config)
    try:
        serve.run(application, name=APPLICATION_NAME, logging_config=LOGGING_CONFIG)
    except RuntimeError as error:
        # The error only names the deployment, whose status ends with the replica's exception.
        status = serve.status().applications.get(APPLICATION_NAME)
        messages = [
            deployment.message
            for deployment in (status.deployments.values() if status else [])
            if deployment.status == "DEPLOY_FAILED"
        ]
        last_line = (messages[0] if messages else str(error)).strip().splitlines()[-1]
        raise RunError(f"The service did not start: {last_line}") from None
