"""Loads a model from a directory, object storage or MLflow."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from amsf_ray.core.errors import InputError
from amsf_ray.inference.metadata import METADATA_FILE
from amsf_ray.inference.model import Model
from amsf_ray.tracking.mlflow_logger import get_tracking_uri, limit_http_retries, summarize_error

MLFLOW_SCHEMES = ("runs:/", "models:/")


def is_mlflow_uri(source: object) -> bool:
    """Return whether `source` is a `runs:/` or `models:/` URI."""
    return str(source).startswith(MLFLOW_SCHEMES)


def load_model(source: str | os.PathLike[str], device: str = "cpu") -> Model:
    """Load the model at `source`, a directory, an `s3://` URI or an MLflow URI, onto `device`."""
    if not is_mlflow_uri(source):
        return Model.load(source, device)
    with _download_model(str(source)) as directory:
        return Model.load(directory, device)


@contextmanager
def _download_model(uri: str) -> Iterator[Path]:
    """Download the model at the MLflow `uri`, and yield its temporary directory.

    MLflow's model loader is not used, since it would execute code from the artifact.
    """
    limit_http_retries()
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    from mlflow.artifacts import download_artifacts

    remedy = "Pass the URI that `amsf train` printed, with the MLFLOW_TRACKING_URI that it used."
    with tempfile.TemporaryDirectory() as directory:
        try:
            tracking_uri = get_tracking_uri()
            registry_uri = os.environ.get("MLFLOW_REGISTRY_URI") or tracking_uri
            download_artifacts(
                uri, dst_path=directory, tracking_uri=tracking_uri, registry_uri=registry_uri
            )
        except Exception as error:
            cause = f"MLflow cannot download this model ({summarize_error(error)})"
            raise InputError.from_cause(cause, remedy, uri) from None
        if (metadata_file := next(Path(directory).rglob(METADATA_FILE), None)) is None:
            cause = f"This is not an amsf model: it has no {METADATA_FILE}"
            raise InputError.from_cause(cause, remedy, uri)
        yield metadata_file.parent
