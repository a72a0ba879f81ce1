"""The patient type. Prepared data and results extend it with their own fields."""

from dataclasses import KW_ONLY, dataclass, field, fields
from typing import Any, TypeVar

PatientType = TypeVar("PatientType", bound="Patient")


@dataclass(frozen=True)
class Patient:
    """A patient of the target, the unit of every split, metric and interval."""

    id: str
    cohort: str | None
    label: int | None  # 1 for the positive class; None only in `predict`
    _: KW_ONLY
    clinical: dict[str, str] = field(default_factory=dict)
    area: float | None = None  # of the lesion, as the mean over the images that have one

    def convert_to(self, patient_type: type[PatientType], **values: Any) -> PatientType:
        """Return a `patient_type` with this patient's `Patient` fields and the given `values`."""
        base_values = {spec.name: getattr(self, spec.name) for spec in fields(Patient)}
        return patient_type(**base_values | values)
