"""The `Executor` that runs on Ray: tasks here, and Ray Train, Data and Tune through adapters."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from amsf_ray.core.errors import InputError, RunError
from amsf_ray.core.storage import StoragePath
from amsf_ray.distributed.cluster import Cluster
from amsf_ray.pipelines.executor import FitFunction, TrialFunction, TrialScheduler
from amsf_ray.training.job import StatusCallback, TrainingJob, WorkerResources

T = TypeVar("T")
R = TypeVar("R")

MAX_PENDING_TASKS = 1024
RELAY_INTERVAL_SECONDS = 0.25


class RayExecutor:
    """Implements `pipelines.executor.Executor` on `cluster`, which it starts on first use."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster

    def allocate_workers(self, worker_count: int | None) -> WorkerResources:
        resources = self.cluster.allocate_workers(1, worker_count)[0]
        return replace(resources, in_process=resources.count == 1 and self.cluster.is_local())

    def allocate_concurrent_workers(
        self, network_count: int, worker_count: int | None
    ) -> tuple[WorkerResources, int]:
        return self.cluster.allocate_workers(network_count, worker_count)

    def count_devices(self, device_type: str) -> int:
        return int(self.cluster.get_resources().get("GPU" if device_type == "cuda" else "CPU", 0))

    def map_unordered(
        self, function: Callable[[T], R], items: Sequence[T], /, *, gpu: float = 0
    ) -> Iterator[R]:
        return self._map_tasks(function, items, MAX_PENDING_TASKS, 0 if gpu else 1, gpu)

    def map_fits(
        self,
        function: FitFunction[T, R],
        items: Sequence[T],
        resources: WorkerResources,
        max_concurrent: int,
    ) -> Iterator[R]:
        # A single worker is the task itself. With several, the task only waits for Ray Train's
        # workers, and must not hold the resources that they need.
        in_process = resources.count == 1
        cpus, gpu = (resources.cpus, resources.gpu) if in_process else (0, 0)
        task = partial(_run_fit, function, replace(resources, in_process=in_process))
        return self._map_tasks(task, items, max_concurrent, cpus, gpu)

    def train_networks(
        self, jobs: Sequence[TrainingJob], resources: WorkerResources, report_status: StatusCallback
    ) -> None:
        self.cluster.start()
        from amsf_ray.distributed.train import run_worker, train_distributed

        if resources.in_process:
            run_worker(jobs, resources, report_status)
        else:
            with self.relay_calls(report_status) as remote_report_status:
                train_distributed(jobs, resources, remote_report_status)

    def run_search(
        self,
        function: TrialFunction,
        scheduler: TrialScheduler,
        max_concurrent: int,
        scratch_directory: StoragePath,
    ) -> None:
        self.cluster.start()
        from amsf_ray.distributed.tune import run_tuner

        run_tuner(partial(_run_trial, function), scheduler, max_concurrent, scratch_directory)

    @contextmanager
    def relay_calls(self, callback: Callable[..., None]) -> Iterator[Callable[..., None]]:
        # Not `ray.train.report`, which blocks every worker until the controller's next poll.
        self.cluster.start()
        import ray
        from ray.util.queue import Queue
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        # On the caller's node, so that the loss of another node cannot affect it.
        strategy = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), False)
        queue = Queue(actor_options={"num_cpus": 0, "scheduling_strategy": strategy})
        stop_event = threading.Event()

        def drain_queue() -> None:
            is_stopped = False
            while not is_stopped:
                is_stopped = stop_event.wait(RELAY_INTERVAL_SECONDS)
                with suppress(ray.exceptions.RayError):
                    for arguments in queue.get_nowait_batch(queue.size()):
                        callback(*arguments)

        thread = threading.Thread(target=drain_queue, daemon=True)
        thread.start()
        try:
            yield partial(_enqueue_call, queue)
        finally:
            stop_event.set()
            thread.join()
            queue.shutdown(force=True)

    def _map_tasks(
        self,
        function: Callable[[T], R],
        items: Sequence[T],
        max_pending: int,
        cpus: float,
        gpu: float,
    ) -> Iterator[R]:
        if not items:
            return
        self.cluster.start()
        import ray

        # With `num_gpus` given here and not through `options`, a GPU process serves one task.
        # Without an explicit strategy, a Tune trial's tasks would inherit its placement group.
        options: Any = {"num_cpus": cpus, "num_gpus": gpu, "scheduling_strategy": "DEFAULT"}
        task: Any = ray.remote(**options)(_run_task)
        submit, remaining = partial(task.remote, ray.put(function)), iter(items)
        pending = [submit(item) for item in islice(remaining, max_pending)]

        def cancel_pending() -> None:
            for reference in pending:
                ray.cancel(reference, force=True)

        # A traceback can keep this generator open, so the cluster also cancels on exit.
        with self.cluster.enter_context(ExitStack()) as cleanup:
            cleanup.callback(cancel_pending)
            while pending:
                (finished,), pending = ray.wait(pending)
                result = _get_result(finished)
                pending += [submit(item) for item in islice(remaining, 1)]
                yield result


def _get_result(reference: Any) -> Any:
    import ray

    try:
        return ray.get(reference)
    except ray.exceptions.RayError as error:
        if isinstance(cause := getattr(error, "cause", None), InputError | RunError | OSError):
            raise cause from None
        last_line = str(error).strip().splitlines()[-1]
        raise RunError(f"A Ray task failed: {last_line} The same command resumes.") from error


def _run_task(function: Callable[[T], R], item: T) -> R:
    return function(item)


def _run_fit(function: FitFunction[T, R], resources: WorkerResources, item: T) -> R:
    with Cluster() as cluster:
        return function(item, RayExecutor(cluster), resources)


def _run_trial(function: TrialFunction, trial: Any) -> Iterator[dict[str, Any]]:
    with Cluster() as cluster:
        yield from function(trial, RayExecutor(cluster))


def _enqueue_call(queue: Any, *arguments: object) -> None:
    import ray

    with suppress(ray.exceptions.RayError):  # a lost progress message must not stop the work
        queue.put_nowait(arguments)
