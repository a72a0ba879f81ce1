"""A prepared study: its patients, and the samples that each fit may use."""

from collections import defaultdict
from collections.abc import Collection
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from amsf_ray.config.study import StudyConfig
from amsf_ray.core.errors import InputError, Problem
from amsf_ray.core.parallel import MapFunction
from amsf_ray.core.progress import SILENT, Progress
from amsf_ray.core.storage import StoragePath, compute_fingerprint
from amsf_ray.data.flow import count_patient_flow
from amsf_ray.data.index import DomainContents, ImageRecord, RecordGroup
from amsf_ray.data.overlap import PatientOverlap, build_class_ranges, select_withheld
from amsf_ray.data.prepared_domain import ManifestSummary
from amsf_ray.data.screening_samples import index_screening_subjects
from amsf_ray.data.sharding import shard_study
from amsf_ray.data.shards import DomainSamples
from amsf_ray.data.validation import ValidatedDomain
from amsf_ray.imaging.types import ImageKind
from amsf_ray.study.patient import Patient
from amsf_ray.study.records import TRAIN_COHORT


@dataclass(frozen=True)
class PreparedPatient(Patient):
    """A patient with the shard positions and the metadata of their samples."""

    cohort: str
    label: int
    positions: tuple[int, ...]  # in the target's shards; independent of the manifest's row order
    metadata: list[dict[str, float | int | str]]  # one for each row, as are `identities`
    identities: list[dict[str, str]]
    warnings: list[str] = field(default_factory=list)  # from decoding; empty in a prepared target


@dataclass(frozen=True)
class ShardedDomain:
    """The shards of one domain, and which of their samples belong to target patients."""

    name: str
    directory: StoragePath
    contents: DomainContents
    overlaps: list[PatientOverlap]
    screening_subjects: dict[int, int]  # subject number by position; empty for the target

    def select_samples(self, patient_ids: set[str]) -> DomainSamples:
        """Return the samples of no target patient outside `patient_ids`.

        Raises `InputError` if a class has no sample left.
        """
        withheld = select_withheld(self.overlaps, patient_ids)
        class_ranges = build_class_ranges(self.contents, withheld)
        counts = [class_range.count for class_range in class_ranges]
        if not all(counts):
            raise InputError.from_cause(
                f"`{self.name}` lacks a class once the patients outside this fit are removed "
                f"({counts[0]} negative and {counts[1]} positive samples remain)",
                "Add patients of that class, use fewer folds, or remove the source.",
            )
        checksums = [
            total - sum(overlap.checksums[label] for overlap in withheld)
            for label, total in enumerate(self.contents.checksums)
        ]
        fingerprint = compute_fingerprint([checksums, counts])
        return DomainSamples(
            self.name, self.directory, class_ranges, fingerprint, self.screening_subjects
        )


@dataclass(frozen=True)
class PreparedStudy:
    """A validated study whose samples are all in shards."""

    study: StudyConfig
    patients: list[PreparedPatient]  # sorted by id
    domains: list[ShardedDomain]  # the target, then the sources by name
    fingerprints: dict[str, str]  # by domain name
    warnings: list[Problem]
    flow: dict[str, Any]
    excluded: list[str]  # the ids of the patients whose rows are all excluded

    @property
    def target_directory(self) -> StoragePath:
        """The directory of the target's shards."""
        return self.domains[0].directory

    @property
    def kinds(self) -> set[ImageKind]:
        """The image kinds in the target."""
        return set(self.domains[0].contents.kinds)

    @property
    def linked_ids(self) -> list[Collection[str]]:
        """Sets of target ids that match one subject of a source, and so are one person."""
        return [overlap.patient_ids for domain in self.domains for overlap in domain.overlaps]

    @property
    def training_patients(self) -> list[PreparedPatient]:
        """The patients of the training cohort."""
        return [patient for patient in self.patients if patient.cohort == TRAIN_COHORT]

    def select_training_domains(
        self, patient_ids: Collection[str], *, require_all: bool = True
    ) -> list[DomainSamples]:
        """Return the target's samples of `patient_ids`, then each source without other patients.

        A source that then lacks a class raises `InputError`, or is omitted unless `require_all`.
        """
        domains = [self.domains[0].select_samples(set(patient_ids))]
        for source in self.domains[1:]:
            with nullcontext() if require_all else suppress(InputError):
                domains.append(source.select_samples(set(patient_ids)))
        return domains


def prepare_study(
    study: StudyConfig,
    *,
    cache: StoragePath | None,
    map_function: MapFunction,
    progress: Progress = SILENT,
) -> PreparedStudy:
    """Return `study` as shards, decoding with `map_function` the images that `cache` lacks.

    Raises `InputError` with every problem of the study.
    """
    validation, directories = shard_study(
        study, cache=cache, map_function=map_function, progress=progress
    )
    target = validation.domains[0]
    warnings_by_patient: dict[str | None, list[str]] = defaultdict(list)
    for row, image in target.loaded_images:
        warnings_by_patient[row.patient] += image.warnings
    return PreparedStudy(
        study=study,
        patients=[
            _build_patient(patient_id, group, target.table.summary, warnings_by_patient[patient_id])
            for patient_id, group in validation.patients.items()
        ],
        domains=list(map(_build_sharded_domain, validation.domains, directories)),
        fingerprints={
            domain.table.name: _compute_domain_fingerprint(domain) for domain in validation.domains
        },
        warnings=validation.problems,
        flow=count_patient_flow(validation),
        excluded=target.table.summary.excluded,
    )


def _build_sharded_domain(domain: ValidatedDomain, directory: StoragePath) -> ShardedDomain:
    table, index = domain.table, domain.index
    subjects = {} if table.is_target else index_screening_subjects(index, domain.overlaps)
    return ShardedDomain(table.name, directory, index.contents, domain.overlaps, subjects)


def _compute_domain_fingerprint(domain: ValidatedDomain) -> str:
    table, fingerprint = domain.table, domain.index.contents.fingerprint
    if table.is_target:
        patient_fields = [table.summary.cohorts, table.summary.clinical, table.summary.excluded]
        return compute_fingerprint([fingerprint, patient_fields])
    if table.links:  # they determine which of the source's samples a fit may use
        links = sorted((source_id, sorted(ids)) for source_id, ids in table.links.items())
        return compute_fingerprint([fingerprint, links])
    return fingerprint


def _build_patient(
    patient_id: str, group: RecordGroup, summary: ManifestSummary, warnings: list[str]
) -> PreparedPatient:
    samples = _drop_repeated_samples(group.records)
    areas = [area for _, area in samples if area is not None]
    return PreparedPatient(
        id=patient_id,
        label=group.records[0].label,
        cohort=summary.cohorts[patient_id],
        clinical=summary.clinical[patient_id],
        positions=tuple(position for position, _ in samples),
        area=fmean(areas) if areas else None,
        metadata=[record.metadata for record in group.records],
        identities=[record.identity for record in group.records],
        warnings=sorted(warnings),
    )


def _drop_repeated_samples(records: list[ImageRecord]) -> list[tuple[int, float | None]]:
    """Return the position and area of each sample that no earlier record contains."""
    seen_digests: set[str] = set()
    samples = []
    for record in records:
        rows = zip(record.digests, record.positions, record.areas, strict=True)
        samples += [
            (position, area) for digest, position, area in rows if digest not in seen_digests
        ]
        seen_digests.update(record.digests)
    return samples
