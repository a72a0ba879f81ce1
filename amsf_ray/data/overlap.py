"""The samples of each source that belong to patients of the target."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from amsf_ray.data.index import DomainContents, DomainIndex, RecordGroup, compute_checksum
from amsf_ray.data.shards import ClassIndexRange
from amsf_ray.study.leakage import (
    MIN_PLACEHOLDER_PATIENT_COUNT,
    NORMALIZED_ID_PREFIX,
    find_placeholder_keys,
)


@dataclass(frozen=True)
class PatientOverlap:
    """The samples of one record group. A fit may use them only if it has all `patient_ids`."""

    patient_ids: frozenset[str]
    row_count: int
    positions: tuple[int, ...]
    checksums: tuple[int, ...]  # negative, positive

    @classmethod
    def from_group(cls, group: RecordGroup, patient_ids: Iterable[str]) -> Self:
        """Return the samples of `group`, attributed to the target patients `patient_ids`."""
        records = group.records
        positions = tuple(position for record in records for position in record.positions)
        checksums = tuple(
            sum(compute_checksum(record.digests) for record in records if record.label == label)
            for label in (0, 1)
        )
        return cls(frozenset(patient_ids), len(records), positions, checksums)


def select_withheld(
    overlaps: Iterable[PatientOverlap], patient_ids: Collection[str]
) -> list[PatientOverlap]:
    """Return the `overlaps` that a fit on `patient_ids` may not use."""
    allowed_ids = set(patient_ids)
    return [overlap for overlap in overlaps if not overlap.patient_ids <= allowed_ids]


def build_class_ranges(
    contents: DomainContents, withheld: Iterable[PatientOverlap]
) -> tuple[ClassIndexRange, ClassIndexRange]:
    """Return the negative and the positive range of `contents`, without the `withheld` samples."""
    removed = sorted(position for overlap in withheld for position in overlap.positions)
    boundary, sample_count = contents.counts[0], sum(contents.counts)
    split_index = bisect_left(removed, boundary)
    return (
        ClassIndexRange(0, boundary, tuple(removed[:split_index])),
        ClassIndexRange(boundary, sample_count, tuple(removed[split_index:])),
    )


def find_overlaps(
    target: Mapping[str, RecordGroup],
    sources: Sequence[DomainIndex],
    links: Iterable[tuple[str, set[str]]] = (),
) -> list[list[PatientOverlap]]:
    """Return, for each of `sources`, its record groups that match patients of `target`.

    Matches are transitive: a CT series with a patient's DICOM PatientID gives that patient's id in
    the sources, which then matches their slides. `links` pairs a source id with the target ids that
    it is already known to denote.
    """
    ignored_keys = find_placeholder_keys(
        (patient_id, record.identity)
        for patient_id, group in target.items()
        for record in group.records
    )
    ids_by_key: dict[str, set[str]] = defaultdict(set)
    for patient_id, group in target.items():
        for key in group.identity_keys - ignored_keys:
            ids_by_key[key].add(patient_id)
    for source_id, patient_ids in links:
        ids_by_key[f"id:{source_id}"] |= patient_ids

    matches_by_source: list[dict[int, tuple[RecordGroup, set[str]]]] = [{} for _ in sources]
    pending_keys = set(ids_by_key)
    while pending_keys:
        propagated: dict[str, set[str]] = defaultdict(set)
        for source, matches in zip(sources, matches_by_source, strict=True):
            for number, group in source.find_groups(pending_keys).items():
                exact_keys = {
                    key
                    for key in group.identity_keys - ignored_keys
                    if not key.startswith(NORMALIZED_ID_PREFIX)
                }
                # An id that equals a target id does not also match by its normalized form.
                match_keys = exact_keys if group.patient in target else group.identity_keys
                patient_ids = set().union(*(ids_by_key.get(key, ()) for key in match_keys))
                matches[number] = group, patient_ids
                for key in exact_keys:
                    propagated[key] |= patient_ids
        ignored_keys |= _find_source_placeholders(propagated.keys() - ids_by_key.keys(), sources)
        pending_keys = {
            key
            for key in propagated.keys() - ignored_keys
            if not propagated[key] <= ids_by_key.get(key, set())
        }
        for key in pending_keys:
            ids_by_key[key] |= propagated[key]
    return [
        [PatientOverlap.from_group(*match) for match in matches.values() if match[1]]
        for matches in matches_by_source
    ]


def _find_source_placeholders(keys: set[str], sources: Sequence[DomainIndex]) -> set[str]:
    """Return the DICOM PatientID `keys` that one source assigns to many of its patients."""
    dicom_keys = {key for key in keys if key.startswith("patient:")}
    source_ids = defaultdict(set)
    for number, source in enumerate(sources if dicom_keys else ()):
        for group in source.find_groups(dicom_keys).values():
            for key in group.identity_keys & dicom_keys:
                source_ids[key, number].add(group.patient)
    return {
        key for (key, _), ids in source_ids.items() if len(ids) >= MIN_PLACEHOLDER_PATIENT_COUNT
    }
