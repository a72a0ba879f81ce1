"""The format of `predictions.csv`, shared by all commands."""

from collections.abc import Iterable

from amsf_ray.evaluation.results import PatientResult
from amsf_ray.study.table_reader import format_csv

COLUMNS = ("patient", "cohort", "label", "probability", "predicted", "warnings")
WARNING_SEPARATOR = " | "


def format_predictions_csv(
    patients: Iterable[PatientResult], *, positive: str, negative: str, threshold: float
) -> str:
    """Return CSV text with one row for each of `patients`, in the input order.

    `positive` and `negative` are the class names, and a probability of at least `threshold` is
    positive. An unknown label or cohort is an empty cell.
    """
    class_names = {1: positive, 0: negative, None: ""}
    rows = [
        [
            patient.id,
            patient.cohort or "",
            class_names[patient.label],
            float(patient.probability),
            positive if patient.probability >= threshold else negative,
            WARNING_SEPARATOR.join(patient.warnings),
        ]
        for patient in patients
    ]
    return format_csv(COLUMNS, rows)
