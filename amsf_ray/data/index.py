"""The index of a domain: its records grouped by patient, and their samples' shard positions."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

from amsf_ray.data.sample_cache import CachedImage, CachedSample
from amsf_ray.imaging.types import ImageKind
from amsf_ray.study.leakage import get_identity_keys
from amsf_ray.study.records import ManifestRow


class ImageRecord(NamedTuple):
    """One usable manifest row, without its paths. The field order is a stored format."""

    label: int
    kind: ImageKind
    identity: dict[str, str]
    metadata: dict[str, float | int | str]
    digests: list[str]  # this and the next two have one item for each sample, in the reader's order
    areas: list[float | None]
    positions: list[int]


class RecordGroup(NamedTuple):
    """Records that are used or removed together: all of one patient, or one with no patient."""

    patient: str | None
    records: list[ImageRecord]

    @property
    def identity_keys(self) -> set[str]:
        """The keys by which this group is matched to a patient of another domain."""
        return get_identity_keys(self.patient, (record.identity for record in self.records))

    def to_json(self) -> str:
        """Return the JSON that is stored in a prepared domain and is part of its fingerprint."""
        return json.dumps(self, sort_keys=True)

    @classmethod
    def from_json(cls, text: str) -> Self:
        """Return the group that `to_json` serialized as `text`."""
        patient, records = json.loads(text)
        return cls(patient, [ImageRecord(*record) for record in records])


def compute_checksum(digests: Iterable[str]) -> int:
    """Return the sum of `digests`, from which removed samples can be subtracted without a scan."""
    return sum(int(digest, 16) for digest in digests)


@dataclass(frozen=True)
class DomainContents:
    """A summary of a domain's samples. `counts` and `checksums` are (negative, positive)."""

    fingerprint: str
    counts: Sequence[int]
    checksums: Sequence[int]
    kinds: Sequence[ImageKind]


class DomainIndex(Protocol):
    """A domain's record groups, numbered in an order that depends only on their contents."""

    contents: DomainContents

    def __iter__(self) -> Iterator[RecordGroup]: ...

    def find_groups(self, identity_keys: Collection[str]) -> dict[int, RecordGroup]:
        """Return the groups that have any of `identity_keys`, by group number."""


class InMemoryIndex:
    """The `DomainIndex` of decoded `rows`. Its `samples` are in shard order."""

    def __init__(self, rows: Iterable[tuple[ManifestRow, CachedImage]]) -> None:
        sorted_rows = sorted(rows, key=lambda pair: _get_sort_key(*pair))
        groups: list[RecordGroup] = []
        locations: list[tuple[ImageRecord, int, CachedSample]] = []
        for row, image in sorted_rows:
            digests = [sample.digest for sample in image.samples]
            areas = [sample.area for sample in image.samples]
            label, positions = int(bool(row.label)), [0] * len(digests)
            record = ImageRecord(
                label, image.kind, image.identity, image.metadata, digests, areas, positions
            )
            if row.patient is None or not groups or groups[-1].patient != row.patient:
                groups.append(RecordGroup(row.patient, []))
            groups[-1].records.append(record)
            locations += [
                (record, sample_index, sample) for sample_index, sample in enumerate(image.samples)
            ]

        locations.sort(key=lambda location: (location[0].label, location[2].digest))
        digests_by_class: tuple[list[str], list[str]] = [], []
        for position, (record, sample_index, sample) in enumerate(locations):
            record.positions[sample_index] = position
            digests_by_class[record.label].append(sample.digest)

        self.groups = groups
        self.samples = [sample for _, _, sample in locations]
        self.numbers_by_key: dict[str, list[int]] = defaultdict(list)
        hasher = hashlib.sha256()
        for number, group in enumerate(groups):
            hasher.update(group.to_json().encode())
            for key in group.identity_keys:
                self.numbers_by_key[key].append(number)
        self.contents = DomainContents(
            fingerprint=hasher.hexdigest()[:32],
            counts=[len(digests) for digests in digests_by_class],
            checksums=[compute_checksum(digests) for digests in digests_by_class],
            kinds=sorted({image.kind for _, image in sorted_rows}),
        )

    def __iter__(self) -> Iterator[RecordGroup]:
        return iter(self.groups)

    def find_groups(self, identity_keys: Collection[str]) -> dict[int, RecordGroup]:
        """Return the groups that have any of `identity_keys`, by group number."""
        return {
            number: self.groups[number]
            for key in identity_keys
            for number in self.numbers_by_key.get(key, ())
        }


def _get_sort_key(row: ManifestRow, image: CachedImage) -> tuple:
    digests = [sample.digest for sample in image.samples]
    details = sorted(image.identity.items()), repr(sorted(image.metadata.items()))
    return row.patient or "", digests, row.label, details
