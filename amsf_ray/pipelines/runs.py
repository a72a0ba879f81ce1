"""A run's directory: its required files, and the lookup of its training patients."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from amsf_ray.core.errors import InputError
from amsf_ray.core.storage import StoragePath
from amsf_ray.evaluation.results import RunRecord
from amsf_ray.inference.metadata import METADATA_FILE, ModelMetadata

RESULT_FILES = ("predictions.csv", "metrics.json", "report.html", "cases.html")
RUN_FILES = ("study.yaml", "model", "cohorts.csv", *RESULT_FILES)
TRAINED_ON_FILE = "trained-on.json"
TrainingPatients = dict[str, list[dict[str, str]]]  # by id, each row's `LoadedImage.identity`


@dataclass(frozen=True)
class Run:
    """The result of `train` and `evaluate`."""

    directory: StoragePath
    metrics: dict[str, Any]  # as in metrics.json

    @classmethod
    def load(cls, directory: StoragePath) -> "Run":
        """Return the finished run in `directory`."""
        return cls(directory, (directory / "metrics.json").read_json())


def find_run(model: str, metadata: ModelMetadata) -> StoragePath | None:
    """Return the run that holds the model at the path or URI `model`, or None if there is none.

    Symbolic links are followed. A run counts only if it made the model of `metadata`.
    """
    directories = [StoragePath.parse(model)]
    if directories[0].is_local:
        path = Path(directories[0].path)
        directories += [
            StoragePath.parse(path.resolve()),
            StoragePath.parse((path / METADATA_FILE).resolve().parent),
        ]
    for directory in directories:
        # RUN/model, or the same model in RUN/stages/classifier-*.
        for run in (directory.parent, directory.parent.parent):
            if run.is_local != directory.is_local:
                break  # above the bucket
            with suppress(OSError):  # a shared model's parent directory may be unreadable
                if (run / TRAINED_ON_FILE).exists() and _read_model_id(run) == metadata.model_id:
                    return run
    return None


def load_training_patients(run: StoragePath, metadata: ModelMetadata) -> TrainingPatients:
    """Return the training patients of the model of `metadata`, with their rows' identities.

    `run` is the model's run, or the campaign or comparison whose `run` directory that is.
    """
    remedy = "Pass the --out directory of the `amsf train`, `tune` or `compare` of this model."
    if not (run / TRAINED_ON_FILE).exists():
        if not (run / "run" / TRAINED_ON_FILE).exists():
            raise InputError.from_cause(
                f"This is not a run: it has no {TRAINED_ON_FILE}", remedy, run
            )
        run = run / "run"
    if _read_model_id(run) != metadata.model_id:
        raise InputError.from_cause("This run made another model, or is unfinished", remedy, run)
    try:
        return TypeAdapter(TrainingPatients).validate_json((run / TRAINED_ON_FILE).read_bytes())
    except ValidationError:
        cause = "This list of the training patients is damaged"
        raise InputError.from_cause(
            cause, "Restore it from a copy of the run.", run / TRAINED_ON_FILE
        ) from None


def _read_model_id(run: StoragePath) -> str | None:
    """The record takes precedence: it names the model even if `model` is renamed or replaced."""
    if (run / RunRecord.file_name).exists():
        return RunRecord.load(run).results.model_id
    return (
        ModelMetadata.read(run / "model").model_id
        if (run / "model" / METADATA_FILE).exists()
        else None
    )
