"""The steps that commands share: choosing an executor, locking `out`, and preparing the study."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from amsf_ray.config.study import StudyConfig
from amsf_ray.core.progress import Progress
from amsf_ray.core.storage import StoragePath
from amsf_ray.data.dataset import PreparedStudy, prepare_study
from amsf_ray.distributed.cluster import Cluster
from amsf_ray.distributed.executor import RayExecutor
from amsf_ray.distributed.preflight import (
    PathLike,
    check_cluster_for_reading,
    check_cluster_for_training,
    resolve_cache_location,
)
from amsf_ray.pipelines.context import ExecutionContext
from amsf_ray.pipelines.executor import Executor
from amsf_ray.pipelines.output_directory import OutputDirectory, open_output_directory
from amsf_ray.pipelines.runs import Run
from amsf_ray.pipelines.train import train_prepared_study
from amsf_ray.tracking.loggers import log_training_run


@dataclass(frozen=True)
class ExecutionOptions:
    """The arguments of a command that choose where it runs, and never change its results."""

    address: str | None
    cache: PathLike | None
    executor: Executor | None
    progress: Progress
    worker_count: int | None = None
    networks_per_gpu: int = 1


@dataclass(frozen=True)
class Session:
    """A locked output directory with the executor that works on it."""

    output: OutputDirectory
    executor: Executor
    cache: StoragePath | None
    options: ExecutionOptions

    def open_dataset(self, study: StudyConfig) -> PreparedStudy:
        """Check that the cluster can train `study`, prepare it, and report its warnings."""
        options = self.options
        if isinstance(self.executor, RayExecutor):
            check_cluster_for_training(
                self.executor.cluster,
                study,
                self.output.root,
                self.cache,
                options.worker_count,
                options.progress,
            )
        dataset = self.prepare(study)
        options.progress.warn(dataset.warnings)
        return dataset

    def prepare(self, study: StudyConfig) -> PreparedStudy:
        """Return `study` as shards, reading only the images that the cache lacks."""
        map_function, progress = self.executor.map_unordered, self.options.progress
        return prepare_study(study, cache=self.cache, map_function=map_function, progress=progress)

    def create_context(self, output: OutputDirectory, progress: Progress) -> ExecutionContext:
        """Return a context that keeps its stages in `output` and reports to `progress`."""
        stage_directory = output.root / "stages"
        return ExecutionContext(stage_directory, self.executor, self.options.worker_count, progress)

    def train_run(self, dataset: PreparedStudy, output: OutputDirectory, progress: Progress) -> Run:
        """Write the run of `dataset` into `output` unless it is finished, and log it to MLflow."""
        run = train_prepared_study(dataset, output, self.create_context(output, progress))
        log_training_run(dataset, run, output, progress)
        return run


@contextmanager
def open_session(
    command: str, out: StoragePath, required_files: Collection[str], options: ExecutionOptions
) -> Iterator[Session]:
    """Lock `out` for `command`, which is finished once it has written `required_files`.

    The caller must call `OutputDirectory.require_replaceable` before it starts work.
    """
    with (
        open_output_directory(out, command, required_files, check_files=False) as output,
        _open_executor(options, output.log_file) as executor,
    ):
        cache = resolve_cache_location(options.cache, output.root, options.address)
        yield Session(output, executor, cache, options)


@contextmanager
def open_reading_executor(
    options: ExecutionOptions, cache: StoragePath | None, log_file: StoragePath
) -> Iterator[Executor]:
    """Return an executor whose nodes can read images into `cache`. Ray logs to `log_file`."""
    with _open_executor(options, log_file) as executor:
        if isinstance(executor, RayExecutor):
            check_cluster_for_reading(executor.cluster, cache, options.progress)
        yield executor


@contextmanager
def _open_executor(options: ExecutionOptions, log_file: StoragePath) -> Iterator[Executor]:
    if options.executor:
        yield options.executor
        return
    with Cluster(
        address=options.address, log_file=log_file, networks_per_gpu=options.networks_per_gpu
    ) as cluster:
        yield RayExecutor(cluster)
