"""A model's predictions assembled into result files, for both `train` and `evaluate`."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from amsf_ray.core.storage import StoragePath
from amsf_ray.evaluation.results import PatientResult, Results
from amsf_ray.imaging.types import ImageSample
from amsf_ray.inference.model import Model, Prediction
from amsf_ray.study.patient import Patient


def build_patient_result(
    patient: Patient, prediction: Prediction, warnings: Iterable[str]
) -> PatientResult:
    """Return `patient` with the scores of `prediction` and the distinct `warnings`."""
    return patient.convert_to(
        PatientResult,
        probability=prediction.probability,
        slice_probabilities=prediction.slice_scores.tolist(),
        warnings=list(dict.fromkeys(warnings)),
    )


def write_model_results(
    directory: StoragePath,
    model: Model,
    patients: list[PatientResult],
    predictions: Sequence[Prediction],
    load_samples: Callable[[str], Sequence[ImageSample]],
    **result_fields: Any,
) -> dict[str, Any]:
    """Write the predictions, metrics, pages and record into `directory`, and return the metrics.

    Args:
        directory: The run or the evaluation.
        model: The model that made `predictions`.
        patients: One result for each of `predictions`.
        predictions: Their features are embedded, and explain the worst errors.
        load_samples: Returns a patient's images by id. It is called for the worst errors only.
        **result_fields: The fields of `Results` that do not come from `model`.
    """
    # These are slow to import, and a study is checked before they are needed.
    from amsf_ray.inference.overlays import render_case_overlays
    from amsf_ray.reporting.run.writer import write_results

    metadata = model.metadata
    results = Results(
        name=metadata.name,
        positive=metadata.inputs.positive,
        negative=metadata.inputs.negative,
        threshold=metadata.threshold,
        model_id=metadata.model_id,
        patients=patients,
        **result_fields,
    )
    by_id = dict(zip((patient.id for patient in patients), predictions, strict=True))

    def render_pictures(patient_id: str) -> list[bytes]:
        return render_case_overlays(model, load_samples(patient_id), by_id[patient_id])

    features = {patient_id: prediction.features for patient_id, prediction in by_id.items()}
    return write_results(directory, results, pictures=render_pictures, features=features)
