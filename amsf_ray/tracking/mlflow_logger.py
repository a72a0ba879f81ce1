"""Writes MLflow runs. Only the driver logs, and no run contains a patient id or a path."""

import logging
import math
import os
import re
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import platformdirs

from amsf_ray.core.locking import lock_directory
from amsf_ray.core.progress import Progress
from amsf_ray.core.storage import StoragePath
from amsf_ray.inference.metadata import METADATA_FILE
from amsf_ray.inference.model import WEIGHTS_FILE

SQLITE_PREFIX = "sqlite:///"
MAX_SERIES_POINTS = 2000
MAX_ERROR_LENGTH = 300


def get_tracking_uri() -> str:
    """Return `MLFLOW_TRACKING_URI`, or else a SQLite database in the user's data directory."""
    default_file = platformdirs.user_data_path("amsf") / "mlflow.db"
    return os.environ.get("MLFLOW_TRACKING_URI") or f"{SQLITE_PREFIX}{default_file.as_posix()}"


def limit_http_retries() -> None:
    """Lower MLflow's retry count. By default an unreachable server takes minutes to fail."""
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")


class MlflowLogger:
    """Writes runs to `experiment_name`, which is created with `artifact_uri` if it is missing.

    It uses `MlflowClient`, because `mlflow.start_run` and `mlflow.log_*` use the calling program's
    tracking URI and active run, and tag each run with the user's name and the script's path.
    """

    def __init__(self, experiment_name: str, artifact_uri: str | None) -> None:
        from mlflow import MlflowClient

        self.client = MlflowClient(get_tracking_uri())
        if (experiment := self.client.get_experiment_by_name(experiment_name)) is None:
            self.experiment_id = self.client.create_experiment(experiment_name, artifact_uri)
        else:
            self.experiment_id = experiment.experiment_id

    @contextmanager
    def start_run(
        self, name: str, *, settings: Mapping[str, Any], tags: Mapping[str, str]
    ) -> Iterator[str]:
        """Yield the id of a new run with `name`, `tags`, and `settings` as its parameters.

        The run is marked as finished if the block raises no exception.
        """
        from mlflow.entities import Param

        tags = {_sanitize_key(key): value for key, value in tags.items()}
        run_id = self.client.create_run(self.experiment_id, tags=tags, run_name=name).info.run_id
        parameters = [Param(_sanitize_key(key), str(value)) for key, value in settings.items()]
        self.client.log_batch(run_id, params=parameters)
        yield run_id
        self.client.set_terminated(run_id)

    def log_metric_series(self, run_id: str, series_by_name: Mapping[str, Sequence[float]]) -> None:
        """Log each series in `series_by_name` as a metric of `run_id`.

        Its values are spaced evenly over the steps of the longest series, and subsampled to at most
        `MAX_SERIES_POINTS`.
        """
        from mlflow.entities import Metric

        timestamp_ms = int(time.time() * 1000)
        step_count = max(map(len, series_by_name.values()), default=0)
        points = [
            Metric(_sanitize_key(name), series[i], timestamp_ms, i * step_count // len(series))
            for name, series in series_by_name.items()
            for i in range(0, len(series), math.ceil(len(series) / MAX_SERIES_POINTS) or 1)
        ]
        self.client.log_batch(run_id, metrics=points)

    def log_results(
        self, run_id: str, metrics: Mapping[str, Any], files: Sequence[StoragePath]
    ) -> None:
        """Log `files`, and `metrics` (the contents of `metrics.json`) as `cohort/unit/metric`."""
        series_by_name = {"threshold": [metrics["threshold"]]}
        for cohort, metrics_by_unit in metrics["cohorts"].items():
            for unit in ("patient", "slice"):
                for name, value in metrics_by_unit[unit].items():
                    key = f"{cohort}/{unit}/{name}"
                    if name.endswith("_ci") and value:
                        series_by_name |= {f"{key}_low": value[:1], f"{key}_high": value[1:]}
                    elif type(value) in (int, float):
                        series_by_name[key] = [value]
        self.log_metric_series(run_id, series_by_name)
        self.log_files(run_id, files)

    def log_files(self, run_id: str, files: Sequence[StoragePath]) -> None:
        """Log `files` as artifacts of `run_id`."""
        with _copy_to_temporary_directory(files) as directory:
            self.client.log_artifacts(run_id, str(directory))

    def log_model(self, run_id: str, model_directory: StoragePath) -> None:
        """Log the model in `model_directory` as `runs:/RUN_ID/model`."""
        import mlflow.pyfunc

        model_files = [model_directory / METADATA_FILE, model_directory / WEIGHTS_FILE]
        with (
            _copy_to_temporary_directory(model_files) as data_directory,
            tempfile.TemporaryDirectory() as pyfunc_directory,
        ):
            mlflow.pyfunc.save_model(
                pyfunc_directory,
                loader_module="amsf_ray.distributed.pyfunc",  # so that no pickle is stored
                data_path=str(data_directory),
                pip_requirements=[],  # amsf is on no index, where anyone could register its name
            )
            self.client.log_artifacts(run_id, pyfunc_directory, "model")


@contextmanager
def open_logger(experiment_name: str) -> Iterator[MlflowLogger]:
    """Yield a logger for `experiment_name`, holding a lock if the store is a SQLite file."""
    limit_http_retries()
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    import mlflow  # noqa: F401  (the import resets its logger's level)

    logging.getLogger("mlflow").setLevel(logging.ERROR)
    with ExitStack() as stack:
        artifact_uri = None
        if (uri := get_tracking_uri()).startswith(SQLITE_PREFIX):
            file = Path(uri.removeprefix(SQLITE_PREFIX)).absolute()
            file.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            # SQLite supports one writer.
            directory = StoragePath.parse(file.parent)
            stack.enter_context(lock_directory(directory, name=f"{file.name}.lock", blocking=True))
            # MLflow's default is in the working directory.
            artifact_uri = (file.parent / "mlartifacts").as_uri()
        yield MlflowLogger(experiment_name, artifact_uri)


@contextmanager
def tolerate_tracking_failure(progress: Progress) -> Iterator[None]:
    """Report an exception in the block to `progress` only, since the results are already saved."""
    try:
        yield
    except Exception as error:
        progress.note(
            f"MLflow could not record this run ({summarize_error(error)}). All results are saved: "
            "run the same command again to record it."
        )


def summarize_error(error: Exception) -> str:
    """Return the first line of `error`, truncated and without the credentials of any URL."""
    return re.sub(r"//[^/@\s]*@", "//", str(error)).partition("\n")[0][:MAX_ERROR_LENGTH]


@contextmanager
def _copy_to_temporary_directory(files: Sequence[StoragePath]) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as root:
        directory = Path(root, "amsf")  # a logged model stores this name
        directory.mkdir()
        for file in files:
            (directory / file.name).write_bytes(file.read_bytes())
        yield directory


def _sanitize_key(key: str) -> str:
    """Replace what MLflow rejects in `key`: most punctuation, and segments such as `..`."""
    return "/".join(re.sub(r"[^\w\-. ]", "_", part).strip(".") or "_" for part in key.split("/"))
