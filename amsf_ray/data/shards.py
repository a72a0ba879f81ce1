"""A domain's samples as Parquet shards: negatives, then positives, each sorted by digest.

Sorting by digest shuffles them. After some samples are removed, the order of the others is the
same as if the removed ones had never been present.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from amsf_ray.core.errors import InputError
from amsf_ray.core.storage import StoragePath
from amsf_ray.imaging.types import ImageSample

# Both are part of the format: they map a position to its shard and row group.
ROW_GROUP_SIZE = 16
SHARD_SIZE = 1024

SCHEMA = pa.schema(
    [("image", pa.binary()), ("kind", pa.string()), ("mask", pa.binary()), ("area", pa.float64())]
)


@dataclass(frozen=True)
class ClassIndexRange:
    """The samples of one class that training may draw."""

    start: int
    stop: int
    removed: tuple[int, ...] = ()  # positions in [start, stop), ascending

    @property
    def count(self) -> int:
        """The number of eligible samples."""
        return self.stop - self.start - len(self.removed)

    def get_positions(self, ordinals: np.ndarray) -> np.ndarray:
        """Return the shard positions of the eligible samples `ordinals` (0 to `count` − 1)."""
        removed = np.asarray(self.removed, dtype=np.int64)
        eligible_before = removed - self.start - np.arange(len(removed))
        ordinals = np.asarray(ordinals, dtype=np.int64)
        return self.start + ordinals + np.searchsorted(eligible_before, ordinals, side="right")

    def get_first_positions(self, max_count: int) -> list[int]:
        """Return the shard positions of the first `max_count` eligible samples."""
        return self.get_positions(np.arange(min(max_count, self.count))).tolist()


@dataclass(frozen=True)
class DomainSamples:
    """The samples of one domain that one fit may use."""

    name: str
    directory: StoragePath
    class_ranges: tuple[ClassIndexRange, ClassIndexRange]  # negative, positive
    fingerprint: str  # of the eligible samples and their labels, and of nothing else
    # Subject number by position, for the samples that screening may read.
    screening_subjects: Mapping[int, int] = field(default_factory=dict, compare=False, repr=False)


def compute_sample_digest(sample: ImageSample) -> str:
    """Return a 128-bit hexadecimal digest of the kind, image and mask of `sample`."""
    mask = sample.mask or b""
    header = f"{sample.kind} {len(sample.image)} {len(mask)} ".encode()
    return hashlib.sha256(header + sample.image + mask).hexdigest()[:32]


def format_shard_name(number: int) -> str:
    """Return the file name of shard `number`."""
    return f"samples-{number:05d}.parquet"


def write_shard(file: StoragePath, samples: Iterable[ImageSample]) -> None:
    """Write `samples` to `file`, one row group at a time. Images are not compressed again."""
    iterator = iter(samples)
    with (
        file.open_writer() as stream,
        pq.ParquetWriter(
            stream,
            SCHEMA,
            compression="none",
            use_dictionary=False,
            write_statistics=False,
            write_page_checksum=True,
        ) as writer,
    ):
        while row_group := [asdict(sample) for sample in islice(iterator, ROW_GROUP_SIZE)]:
            writer.write_table(pa.Table.from_pylist(row_group, SCHEMA))


def make_damaged_data_error(file: StoragePath, cause: object) -> InputError:
    """Return the error for a shard, index or cache `file` that is unreadable for `cause`."""
    return InputError.from_cause(
        f"This prepared data is damaged ({cause})",
        "Copy it again; or delete its directory, and prepare it again from the originals.",
        file,
    )


def read_samples(directory: StoragePath, positions: Sequence[int]) -> list[ImageSample]:
    """Return the samples at `positions` in `directory`, reading only their row groups."""
    positions_by_shard: dict[int, dict[int, set[int]]] = defaultdict(lambda: defaultdict(set))
    for position in map(int, positions):
        shard, row = divmod(position, SHARD_SIZE)
        positions_by_shard[shard][row // ROW_GROUP_SIZE].add(position)

    samples: dict[int, ImageSample] = {}
    for shard, positions_by_row_group in positions_by_shard.items():
        file = directory / format_shard_name(shard)
        try:
            with file.open_reader() as stream:
                parquet = pq.ParquetFile(stream, page_checksum_verification=True)
                for row_group, group_positions in positions_by_row_group.items():
                    table = parquet.read_row_group(row_group, use_threads=False)
                    for position in group_positions:
                        (values,) = table.slice(position % ROW_GROUP_SIZE, 1).to_pylist()
                        samples[position] = ImageSample(**values)
        except (OSError, pa.ArrowInvalid) as error:
            raise make_damaged_data_error(file, error) from error
    return [samples[int(position)] for position in positions]
