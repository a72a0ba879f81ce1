"""`amsf train`."""

import os
from collections.abc import Mapping, Sequence

from amsf_ray.commands.session import ExecutionOptions, open_session
from amsf_ray.core.progress import SILENT, Progress
from amsf_ray.core.storage import StoragePath
from amsf_ray.pipelines.executor import Executor
from amsf_ray.pipelines.output_directory import restore_stored_defaults
from amsf_ray.pipelines.runs import RUN_FILES, Run
from amsf_ray.study.loader import load_study
from amsf_ray.study.provenance import flatten_settings


def train(
    study: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    overrides: Sequence[str] | Mapping[str, object] = (),
    workers: int | None = None,
    address: str | None = None,
    cache: str | os.PathLike[str] | None = None,
    executor: Executor | None = None,
    progress: Progress = SILENT,
) -> Run:
    """Prepare the study, fit the model and evaluate it. A repeated call resumes.

    Args:
        study: The path or `s3://` URI of a study file.
        out: The run's directory.
        overrides: Settings to change, as `KEY=VALUE` strings or by dotted key.
        workers: The number of DDP workers; by default one for each GPU, or 1.
        address: The `HOST:PORT` of a Ray head; by default a private local Ray starts.
        cache: The directory for prepared data.
        executor: Runs the work in place of Ray, such as `LocalExecutor()`.
        progress: Receives progress and notes.

    Returns:
        The run, whose `metrics` are the contents of `metrics.json`.
    """
    directory = StoragePath.parse(out)
    config = restore_stored_defaults(load_study(study, overrides), directory)
    options = ExecutionOptions(address, cache, executor, progress, workers)
    with open_session("train", directory, RUN_FILES, options) as session:
        session.output.require_replaceable()
        session.output.check_identity("settings", flatten_settings(config))
        return session.train_run(session.open_dataset(config), session.output, progress)
