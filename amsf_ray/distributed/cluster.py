"""The Ray cluster of a command: a private local one, or one at an address."""

import logging
from contextlib import AbstractContextManager, ExitStack
from typing import Self, TypeVar

from amsf_ray.core.errors import InputError
from amsf_ray.core.storage import StoragePath, get_s3_settings
from amsf_ray.distributed import ray_compat
from amsf_ray.distributed.local_cluster import start_local_ray
from amsf_ray.distributed.node_checks import get_planned_gpu_count
from amsf_ray.distributed.ray_logs import redirect_ray_logs
from amsf_ray.distributed.shutdown import shutdown_ray
from amsf_ray.distributed.signals import exit_on_sigterm, preserve_sigterm_handler
from amsf_ray.training.job import WorkerResources

T = TypeVar("T")

MAX_WORKER_THREADS = 16  # a CPU worker gains little from more, and the node may be shared


def resolve_address(address: str | None) -> str | None:
    """Return `address`, or `auto` inside a Ray job, which uses the cluster it runs on."""
    return address or ("auto" if ray_compat.is_job_process() else None)


class Cluster:
    """Starts or joins Ray on first use, and leaves no process running on exit.

    A Ray that the calling program has already started is reused and left running. Inside the
    `with` block, SIGTERM does the same cleanup and exits with status 143.

    Args:
        address: The `HOST:PORT` of a Ray head, or None to start a private local Ray.
        log_file: The file that receives Ray's log.
        networks_per_gpu: The number of single-worker networks that may share a GPU.
    """

    def __init__(
        self,
        *,
        address: str | None = None,
        log_file: StoragePath | None = None,
        networks_per_gpu: int = 1,
    ) -> None:
        self.address = resolve_address(address)
        self._log_file, self._networks_per_gpu = log_file, networks_per_gpu
        self._stack = ExitStack()
        self._is_started = False

    def __enter__(self) -> Self:
        self._stack.enter_context(exit_on_sigterm())
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def start(self) -> None:
        """Start or join Ray, unless that is already done."""
        if self._is_started:
            return
        with ExitStack() as stack:
            if self.address is None:
                stack.enter_context(start_local_ray(self._log_file))
            else:
                _join_cluster(self.address, stack)
            stack.enter_context(redirect_ray_logs(self._log_file))
            self._stack.enter_context(stack.pop_all())
        self._is_started = True

    def enter_context(self, context: AbstractContextManager[T]) -> T:
        """Enter `context`, and exit it before Ray shuts down."""
        return self._stack.enter_context(context)

    def is_local(self) -> bool:
        """Return whether the cluster is this machine alone, and is not expected to scale up."""
        self.start()
        import ray

        return self.address is None and len(ray.nodes()) == 1 and get_planned_gpu_count() is None

    def get_resources(self) -> dict[str, float]:
        """Return Ray's resource totals, including the GPUs that an autoscaler is to add."""
        self.start()
        import ray

        gpu_count = get_planned_gpu_count()
        planned = {} if gpu_count is None else {"GPU": gpu_count}
        return {"CPU": 1} | ray.cluster_resources() | planned

    def allocate_workers(
        self, network_count: int, worker_count: int | None = None
    ) -> tuple[WorkerResources, int]:
        """Return the resources of each of `network_count` networks, and how many run at once.

        By default the GPUs are divided among the networks, since independent networks scale better
        than data parallelism. Raises `InputError` if the cluster has GPUs, but fewer than
        `worker_count`.
        """
        gpu_count = int(self.get_resources().get("GPU", 0))
        worker_count = worker_count or max(gpu_count // network_count, 1)
        if worker_count > gpu_count > 0:
            raise InputError.from_cause(
                f"{worker_count} workers need a GPU each, and Ray has {gpu_count}",
                f"Pass --workers {gpu_count} or fewer.",
            )
        if gpu_count:
            # NCCL needs a separate GPU for each rank.
            networks_per_gpu = self._networks_per_gpu if worker_count == 1 else 1
            resources = WorkerResources(worker_count, 0, gpu=100 // networks_per_gpu / 100)
            return resources, min(gpu_count * networks_per_gpu // worker_count, network_count)
        import ray

        node_cpus = [int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]]
        max_concurrent = min(max(sum(node_cpus) // worker_count, 1), network_count)
        feasible_cpu_counts = [
            cpu_count
            for cpu_count in range(1, MAX_WORKER_THREADS + 1)
            if sum(cpus // cpu_count for cpus in node_cpus) >= worker_count * max_concurrent
        ]
        cpus_per_worker = max(feasible_cpu_counts, default=0)
        return WorkerResources(worker_count, cpus_per_worker, gpu=0), max_concurrent


def _join_cluster(address: str, stack: ExitStack) -> None:
    import ray

    if ray.is_initialized():
        return
    remedy = "Pass the head's HOST:PORT, or `auto`, and run the command on a node of the cluster."
    if "://" in address:
        raise InputError.from_cause(f"{address} is not the address of a Ray head", remedy)
    # A job's runtime environment already has these variables, and Ray rejects duplicates.
    runtime_env = None if ray_compat.is_job_process() else {"env_vars": get_s3_settings()}
    try:
        with preserve_sigterm_handler():
            ray.init(
                address, logging_level=logging.ERROR, log_to_driver=False, runtime_env=runtime_env
            )
    except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise InputError.from_cause(f"Cannot join Ray at {address}: {error}", remedy) from None
    stack.callback(shutdown_ray)
