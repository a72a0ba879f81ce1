"""`amsf predict`."""

from amsf_ray.core.ownership import FileRecord
from amsf_ray.core.progress import SILENT, Progress
from amsf_ray.core.storage import StoragePath
from amsf_ray.evaluation.results import PatientResult
from amsf_ray.pipelines.predict import AnyPath, score_manifest
from amsf_ray.reporting.run.predictions import format_predictions_csv
from amsf_ray.tracking.model_registry import load_model


def predict(
    model: AnyPath,
    manifest: AnyPath,
    out: AnyPath,
    *,
    root: AnyPath | None = None,
    sheet: str | None = None,
    progress: Progress = SILENT,
) -> list[PatientResult]:
    """Score the patients of a manifest. It needs no labels, Ray, GPU or network.

    Args:
        model: A model directory, an `s3://` URI, or an MLflow `runs:/` or `models:/` URI.
        manifest: The table of the patients.
        out: The CSV file to write, in the format of `predictions.csv`.
        root: The directory that the manifest's paths are relative to; by default its own.
        sheet: The sheet of an Excel manifest.
        progress: Receives progress and warnings.

    Returns:
        Each patient's `id`, `probability` and `warnings`, in the manifest's order.
    """
    file = StoragePath.parse(out)
    # One record for each file, so that concurrent commands may write into one directory.
    file_record = FileRecord(file.parent, f".{file.name}.amsf")
    file_record.require_replaceable([file.name])
    loaded_model = load_model(model)
    scored = score_manifest(
        loaded_model, manifest, role="predict", root=root, sheet=sheet, progress=progress
    )
    patients, metadata = scored.patients, loaded_model.metadata
    classes = {"positive": metadata.inputs.positive, "negative": metadata.inputs.negative}
    text = format_predictions_csv(patients, **classes, threshold=metadata.threshold)
    file_record.write_file(file.name, text.encode())
    return patients
