"""The results of one model, and their stored record."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError

from amsf_ray.config.training import MethodConfig
from amsf_ray.core.errors import InputError
from amsf_ray.core.storage import StoragePath
from amsf_ray.evaluation.cohorts import Cohort, group_by_cohort
from amsf_ray.evaluation.redaction import Redactor
from amsf_ray.study.patient import Patient

Densities = dict[str, list[float]]  # "target" and "source": one value per image


@dataclass(frozen=True)
class PatientResult(Patient):
    """A patient with a model's scores."""

    probability: float
    slice_probabilities: list[float] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)  # input warnings; they contain no id or path


@dataclass(frozen=True)
class TrainingSummary:
    """The configuration and history of a model's training. `amsf evaluate` has none."""

    recipe: MethodConfig
    sources: list[str]  # in branch order
    history: dict[
        str, list[float]
    ]  # loss, task, alignment, alpha, mu/<source>: one value per update
    selected_layers: list[str]  # the layer of each selected kernel
    active_units: int
    # By source, then "before" and "after": its branch's features on their first principal component
    densities: dict[str, dict[str, Densities]] = field(default_factory=dict)
    screened: list[str] = field(default_factory=list)  # source screening messages
    beta: float = 0


@dataclass(frozen=True)
class Results:
    """The predictions of one model, with the study's class names, patient flow and provenance."""

    name: str
    positive: str
    negative: str
    threshold: float
    model_id: str
    patients: list[PatientResult]
    flow: dict[str, Any] = field(default_factory=dict)  # as `PreparedStudy.flow`
    excluded: list[str] = field(default_factory=list)  # additional patient ids to redact
    training: TrainingSummary | None = None
    overlap_checked: bool = False  # with the training patients; `training` implies it
    provenance: dict[str, str] = field(default_factory=dict)  # versions and fingerprints; no path

    @property
    def is_overlap_unknown(self) -> bool:
        """Whether the model may have been trained on patients of any cohort."""
        return self.training is None and not self.overlap_checked

    def list_cohorts(self) -> list["ScoredCohort"]:
        """Return the cohorts, in the order of `group_by_cohort`."""
        return [
            ScoredCohort(name, patients, self.is_overlap_unknown)
            for name, patients in group_by_cohort(self.patients).items()
        ]

    def create_redactor(self) -> Redactor:
        """Return a `Redactor` for the ids of the analysed and the excluded patients."""
        return Redactor([*(patient.id for patient in self.patients), *self.excluded])

    def get_class_name(self, label: int) -> str:
        """Return the positive class name if `label` is 1, else the negative class name."""
        return self.positive if label else self.negative


class ScoredCohort(Cohort):
    """A `Cohort` with one model's patient and slice probabilities as arrays."""

    patients: list[PatientResult]

    def __init__(self, name: str, patients: list[PatientResult], is_overlap_unknown: bool) -> None:
        super().__init__(name, patients, is_overlap_unknown)
        self.warned_patients = [patient for patient in patients if patient.warnings]
        self.probabilities = np.array([patient.probability for patient in patients])
        self.slices = [np.array(patient.slice_probabilities) for patient in patients]


class StoredRecord(BaseModel):
    """Base class of the JSON records, which contain patient ids, clinical values and images."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
    file_name: ClassVar[str]

    def save(self, directory: StoragePath) -> None:
        """Write this record to `file_name` in `directory`."""
        (directory / self.file_name).write_text(self.model_dump_json())

    @classmethod
    def load(cls, directory: StoragePath) -> Self:
        """Return the record in `directory`. Raises `InputError` if it is missing or invalid."""
        path = directory / cls.file_name
        try:
            return cls.model_validate_json(path.read_bytes())
        except OSError:
            cause = f"This directory has no readable {cls.file_name}"
            remedy = "Give the --out directory of a finished `amsf train`, `evaluate` or `compare`."
            raise InputError.from_cause(cause, remedy, directory) from None
        except ValidationError:
            cause = "The record is damaged, or was written by another version of amsf"
            raise InputError.from_cause(cause, "Use that version, or train again.", path) from None


class RunRecord(StoredRecord):
    """The contents of `record.json`, from which `amsf report` rebuilds the pages."""

    file_name: ClassVar[str] = "record.json"

    version: Literal[1] = 1
    results: Results
    embedding: dict[str, tuple[float, float]]  # t-SNE coordinates, by patient
    pictures: dict[str, list[bytes]]  # of the worst errors, by patient
