import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from amsf_ray.core.errors import InputError
from amsf_ray.core.storage import StoragePath
from amsf_ray.data.shards import (
    SHARD_SIZE,
    ClassIndexRange,
    format_shard_name,
    read_samples,
    write_shard,
)
from amsf_ray.imaging.types import ImageSample


@given(st.integers(0, 50), st.lists(st.booleans(), max_size=60))
def test_get_positions_skips_removed_positions(start, removal_mask):
    removed = tuple(start + offset for offset, is_removed in enumerate(removal_mask) if is_removed)
    class_range = ClassIndexRange(start, start + len(removal_mask), removed)
    expected = [
        position for position in range(start, start + len(removal_mask)) if position not in removed
    ]
    assert class_range.get_positions(np.arange(class_range.count)).tolist() == expected


@pytest.fixture
def samples(tmp_path):
    samples = [
        ImageSample(b"image %04d" % n, "ct", b"mask" if n % 2 else None, n or None)
        for n in range(1100)
    ]
    write_shard(StoragePath.parse(tmp_path) / format_shard_name(0), samples[:SHARD_SIZE])
    write_shard(StoragePath.parse(tmp_path) / format_shard_name(1), samples[SHARD_SIZE:])
    return samples


def test_read_samples_returns_the_requested_order(tmp_path, samples):
    positions = [1099, 0, 1024, 17, 1023, 17]
    assert read_samples(StoragePath.parse(tmp_path), positions) == [samples[n] for n in positions]
    assert pq.read_metadata(tmp_path / format_shard_name(0)).row_group(0).num_rows == 16


def test_read_samples_refuses_a_corrupt_row_group_only_when_it_is_read(tmp_path, samples):
    file = tmp_path / format_shard_name(0)
    file.write_bytes(file.read_bytes().replace(b"image 0020", b"image 0021"))
    assert read_samples(StoragePath.parse(tmp_path), [3]) == [samples[3]]
    with pytest.raises(InputError, match="damaged"):
        read_samples(StoragePath.parse(tmp_path), [20])
