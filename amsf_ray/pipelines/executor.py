"""The interface through which pipelines run their work, and its in-process implementation."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol, TypeVar

from amsf_ray.config.training import MethodConfig
from amsf_ray.core.errors import InputError
from amsf_ray.core.storage import StoragePath
from amsf_ray.data.batches import Batch, Stream, load_steps
from amsf_ray.training.job import StatusCallback, TrainingJob, WorkerResources

T = TypeVar("T")
R = TypeVar("R")

# (item, the executor of the process that runs it, that process's resources) to a result.
FitFunction = Callable[[T, "Executor", WorkerResources], R]
# (trial, the executor of the process that runs it) to its reports. It may be closed after any.
TrialFunction = Callable[[Any, "Executor"], Generator[dict[str, Any]]]


class TrialScheduler(Protocol):
    """The decisions of a search. `Executor.run_search` calls it from the calling process."""

    def propose_trials(self) -> Iterator[Any]:
        """Yield each trial to start, or None while the next one depends on a running trial."""

    def handle_report(self, trial: Any, report: dict[str, Any]) -> bool:
        """Record a `report` of `trial`, and return whether the trial continues."""

    def handle_crash(self, trial: Any) -> None:
        """Record that the process of `trial` died."""


class Executor(Protocol):
    """Runs tasks, trainings and searches. Functions and items must be picklable."""

    def allocate_workers(self, worker_count: int | None) -> WorkerResources:
        """Return the resources of one network that has the cluster to itself."""

    def allocate_concurrent_workers(
        self, network_count: int, worker_count: int | None
    ) -> tuple[WorkerResources, int]:
        """Return the resources of each of `network_count` networks, and how many run at once."""

    def count_devices(self, device_type: str) -> int:
        """Return the number of GPUs (`cuda`) or CPU cores (`cpu`)."""

    def map_unordered(
        self, function: Callable[[T], R], items: Sequence[T], /, *, gpu: float = 0
    ) -> Iterator[R]:
        """Yield `function(item)` for all `items` in any order. Each call gets `gpu` GPUs."""

    def map_fits(
        self,
        function: FitFunction[T, R],
        items: Sequence[T],
        resources: WorkerResources,
        max_concurrent: int,
    ) -> Iterator[R]:
        """As `map_unordered`, for calls that each train networks with `resources`."""

    def train_networks(
        self, jobs: Sequence[TrainingJob], resources: WorkerResources, report_status: StatusCallback
    ) -> None:
        """Call `training.worker.run_jobs` on each of the workers in `resources`."""

    def run_search(
        self,
        function: TrialFunction,
        scheduler: TrialScheduler,
        max_concurrent: int,
        scratch_directory: StoragePath,
    ) -> None:
        """Run `function` for each trial of `scheduler`, at most `max_concurrent` at a time."""

    def relay_calls(
        self, callback: Callable[..., None]
    ) -> AbstractContextManager[Callable[..., None]]:
        """Return a proxy of `callback` that any task can call while the context is open."""


class LocalExecutor:
    """Runs everything sequentially in the calling process, on one CPU worker, without Ray.

    It is for tests and debugging: `amsf_ray.train(study, out, executor=LocalExecutor())`.
    `thread_count` is the number of torch threads.
    """

    def __init__(self, thread_count: int = 1) -> None:
        self.thread_count = thread_count

    def allocate_workers(self, worker_count: int | None) -> WorkerResources:
        if worker_count not in (None, 1):
            cause = f"LocalExecutor has 1 worker, but `workers` is {worker_count}"
            raise InputError.from_cause(cause, "Omit `executor` to train with Ray.")
        return WorkerResources(1, self.thread_count, gpu=0, in_process=True)

    def allocate_concurrent_workers(
        self, network_count: int, worker_count: int | None
    ) -> tuple[WorkerResources, int]:
        return self.allocate_workers(worker_count), 1

    def count_devices(self, device_type: str) -> int:
        return self.thread_count if device_type == "cpu" else 0

    def map_unordered(
        self, function: Callable[[T], R], items: Sequence[T], /, *, gpu: float = 0
    ) -> Iterator[R]:
        return map(function, items)

    def map_fits(
        self,
        function: FitFunction[T, R],
        items: Sequence[T],
        resources: WorkerResources,
        max_concurrent: int,
    ) -> Iterator[R]:
        return (function(item, self, resources) for item in items)

    def train_networks(
        self, jobs: Sequence[TrainingJob], resources: WorkerResources, report_status: StatusCallback
    ) -> None:
        import torch

        from amsf_ray.training.worker import run_jobs

        run_jobs(jobs, resources, torch.device("cpu"), _load_batches, report_status)

    def run_search(
        self,
        function: TrialFunction,
        scheduler: TrialScheduler,
        max_concurrent: int,
        scratch_directory: StoragePath,
    ) -> None:
        for trial in scheduler.propose_trials():
            for report in function(trial, self):
                if not scheduler.handle_report(trial, report):
                    break

    def relay_calls(
        self, callback: Callable[..., None]
    ) -> AbstractContextManager[Callable[..., None]]:
        return nullcontext(callback)


def _load_batches(
    streams: Sequence[Stream], config: MethodConfig, steps: range, batch_indices: range
) -> Generator[Batch]:
    for step in steps:
        yield from map(Batch, *load_steps(streams, config, [step], batch_indices))
