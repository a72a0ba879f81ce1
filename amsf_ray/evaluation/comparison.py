"""The results of a comparison of methods, and their stored record."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import numpy as np

from amsf_ray.config.training import MethodConfig
from amsf_ray.evaluation.cohorts import Cohort, group_by_cohort
from amsf_ray.evaluation.redaction import Redactor
from amsf_ray.evaluation.results import PatientResult, Results, RunRecord, StoredRecord
from amsf_ray.study.patient import Patient

SIMPLE_METHODS = ("radiomics", "clinical", "lesion-size", "frozen")


@dataclass(frozen=True)
class MethodResult:
    """The predictions of one method at one seed."""

    method: str
    seed: int
    probabilities: list[float]  # in the order of `Comparison.patients`
    threshold: float
    embedding: dict[str, tuple[float, float]] = field(default_factory=dict)  # t-SNE, by patient
    screened: list[str] = field(default_factory=list)  # source screening messages


@dataclass(frozen=True)
class MethodDescription:
    """The text that describes a method in the report."""

    description: str
    tuning: str  # which hyperparameters were selected, and how


@dataclass(frozen=True)
class Comparison:
    """The results of several methods and seeds on the same patients."""

    name: str
    positive: str
    negative: str
    patients: list[Patient]
    recipe: MethodConfig
    sources: list[str]
    methods: dict[str, MethodDescription]  # in display order
    outcomes: list[MethodResult]  # for each method, one per seed or none
    skipped: dict[str, str] = field(default_factory=dict)  # by method: why it has no result
    flow: dict[str, Any] = field(default_factory=dict)
    provenance: dict[str, str] = field(default_factory=dict)
    excluded: list[str] = field(default_factory=list)  # additional patient ids to redact

    def group_by_method(self) -> dict[str, list[MethodResult]]:
        """Return each method's results, sorted by seed. Methods without results are omitted."""
        results_by_method: dict[str, list[MethodResult]] = {name: [] for name in self.methods}
        for result in sorted(self.outcomes, key=lambda result: result.seed):
            results_by_method[result.method].append(result)
        return {name: results for name, results in results_by_method.items() if results}

    @property
    def seeds(self) -> list[int]:
        """The seeds that have a result, in ascending order."""
        return sorted({result.seed for result in self.outcomes})

    @property
    def is_overlap_unknown(self) -> bool:
        """Always False, because the comparison itself split the patients."""
        return False

    def list_cohorts(self) -> list[Cohort]:
        """Return the cohorts, in the order of `group_by_cohort`."""
        return [Cohort(name, patients) for name, patients in group_by_cohort(self.patients).items()]

    def create_redactor(self) -> Redactor:
        """Return a `Redactor` for the ids of the analysed and the excluded patients."""
        return Redactor([*(patient.id for patient in self.patients), *self.excluded])

    def to_results(self, result: MethodResult) -> Results:
        """Return the single-model `Results` with the probabilities and threshold of `result`."""
        patients = [
            patient.convert_to(PatientResult, probability=probability)
            for patient, probability in zip(self.patients, result.probabilities, strict=True)
        ]
        return Results(
            name=self.name,
            positive=self.positive,
            negative=self.negative,
            threshold=result.threshold,
            model_id="",
            patients=patients,
            flow=self.flow,
            excluded=self.excluded,
            overlap_checked=not self.is_overlap_unknown,
        )


def average_over_seeds(results: list[MethodResult]) -> tuple[np.ndarray, float]:
    """Return each patient's mean probability over `results`, and the mean threshold."""
    probabilities = np.mean([result.probabilities for result in results], axis=0)
    return probabilities, float(np.mean([result.threshold for result in results]))


class ComparisonRecord(StoredRecord):
    """The contents of `comparison.json`, from which `amsf report` rebuilds the pages."""

    file_name: ClassVar[str] = "comparison.json"

    version: Literal[1] = 1
    comparison: Comparison
    run: RunRecord | None  # the full method's first seed


def make_file_stems(names: Iterable[str]) -> dict[str, str]:
    """Return a file name stem for each of `names`, valid and unique on Windows and macOS too."""
    stems: dict[str, str] = {}
    for index, name in enumerate(names, 1):
        stem = re.sub(r"[^\w+.-]", "-", name).encode()[:100].decode(errors="ignore")
        is_duplicate = stem.casefold() in map(str.casefold, stems.values())
        stems[name] = f"{stem}~{index}" if is_duplicate else stem
    return stems
