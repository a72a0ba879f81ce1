"""The execution context of a fit. It is excluded from stage fingerprints."""

from dataclasses import dataclass
from functools import cached_property

from amsf_ray.core.progress import SILENT, Progress
from amsf_ray.core.storage import StoragePath
from amsf_ray.pipelines.executor import Executor
from amsf_ray.training.job import StatusCallback, TrainingStatus, WorkerResources


@dataclass(frozen=True)
class ExecutionContext:
    """The stage directory, the executor and the progress callbacks of a fit.

    Attributes:
        workers: Allocated resources, a worker count, or None for the executor's default.
        on_training_status: Receives the training status in place of `progress`.
    """

    stage_directory: StoragePath
    executor: Executor
    workers: WorkerResources | int | None = None
    progress: Progress = SILENT
    on_training_status: StatusCallback | None = None

    @cached_property
    def resources(self) -> WorkerResources:
        """Allocated on first use, so that a fit whose stages are complete does not start Ray."""
        if isinstance(self.workers, WorkerResources):
            return self.workers
        return self.executor.allocate_workers(self.workers)

    def report_training(self, status: TrainingStatus) -> None:
        """Pass `status` to `on_training_status`, or else to `progress`."""
        if self.on_training_status:
            self.on_training_status(status)
        else:
            self.progress.advance("Training", status.step, status.step_count, status.describe())
