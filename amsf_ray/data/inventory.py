"""The decoded rows of a study, with their measurements and previews, for `amsf check`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from amsf_ray.core.storage import StoragePath
from amsf_ray.data.sample_cache import CachedSample, read_cached_samples
from amsf_ray.data.shards import read_samples
from amsf_ray.data.validation import StudyValidation, ValidatedDomain
from amsf_ray.imaging.types import ImageKind, ImageSample


@dataclass(frozen=True, slots=True)
class InventoryItem:
    """One decoded manifest row."""

    domain: str
    row: int | None
    image: str | None  # a prepared domain has no paths
    patient: str | None
    label: str  # empty if the row's label is invalid
    cohort: str | None
    kind: ImageKind
    samples: int
    metadata: dict[str, float | int | str]
    notes: list[str]  # the warnings from decoding, under their key in `check.json`
    area: float  # of the largest lesion
    load_preview: Callable[[], ImageSample]  # that lesion's sample, or a slide's overview

    def to_json(self) -> dict[str, Any]:
        """Return this item as an element of `images` in `check.json`."""
        names = ("domain", "row", "image", "patient", "label", "cohort", "kind", "samples", "notes")
        return {name: getattr(self, name) for name in names} | self.metadata


def list_inventory(validation: StudyValidation, cache: StoragePath) -> list[InventoryItem]:
    """Return an item for each decoded row of `validation`, whose samples are in `cache`."""
    return [
        item
        for domain in validation.domains
        for item in (
            _list_prepared_items(domain)
            if domain.table.parquet_index
            else _list_raw_items(domain, cache)
        )
    ]


def _list_raw_items(domain: ValidatedDomain, cache: StoragePath) -> Iterator[InventoryItem]:
    for row, image in domain.loaded_images:
        largest_sample = max(image.samples, key=lambda sample: sample.area or 0)
        yield InventoryItem(
            row=row.line,
            image=str(row.source.image),
            **_get_patient_fields(domain, row.patient, row.label),
            kind=image.kind,
            samples=len(image.samples),
            metadata=image.metadata,
            notes=image.warnings,
            area=largest_sample.area or 0,
            load_preview=partial(_read_cached_preview, cache, image.overview or largest_sample),
        )


def _list_prepared_items(domain: ValidatedDomain) -> Iterator[InventoryItem]:
    for group in domain.index:
        for record in group.records:
            areas = [area or 0 for area in record.areas]
            area, position = max(zip(areas, record.positions, strict=True))
            yield InventoryItem(
                row=None,
                image=None,
                **_get_patient_fields(domain, group.patient, record.label),
                kind=record.kind,
                samples=len(record.positions),
                metadata=record.metadata,
                notes=[],
                area=area,
                load_preview=partial(
                    _read_shard_preview, StoragePath.parse(domain.table.file), position
                ),
            )


def _get_patient_fields(
    domain: ValidatedDomain, patient: str | None, label: int | None
) -> dict[str, Any]:
    table = domain.table
    return {
        "domain": table.name,
        "patient": patient,
        "label": "" if label is None else table.class_names[label],
        "cohort": table.summary.cohorts.get(patient or "") if table.is_target else None,
    }


def _read_cached_preview(cache: StoragePath, sample: CachedSample) -> ImageSample:
    return next(read_cached_samples(cache, [sample]))


def _read_shard_preview(directory: StoragePath, position: int) -> ImageSample:
    return read_samples(directory, [position])[0]
