import numpy as np
import pytest

from amsf_ray.config.training import MethodConfig
from amsf_ray.core.storage import StoragePath
from amsf_ray.data.batches import load_steps
from amsf_ray.data.shards import ClassIndexRange, DomainSamples, format_shard_name, write_shard
from amsf_ray.imaging.codecs import encode_png
from amsf_ray.imaging.types import ImageSample

CONFIG = MethodConfig(
    network={"image_size": 32}, training={"batch_size": 6, "sources_in_turn": False}
)


def write_domain(parent, name, first_level, removed=()):
    """Write ten uniform images with grey levels from `first_level`; the last five are positive."""
    directory = StoragePath.parse(parent / name)
    samples = [
        ImageSample(encode_png(np.full((8, 8), first_level + n, np.uint8)), "ct") for n in range(10)
    ]
    write_shard(directory / format_shard_name(0), samples)
    return DomainSamples(
        name, directory, (ClassIndexRange(0, 5, removed), ClassIndexRange(5, 10)), name
    )


def test_load_steps_alternates_classes_and_skips_removed_samples(tmp_path):
    images, labels = load_steps(
        [[write_domain(tmp_path, "a", 0, removed=(1, 3))]], CONFIG, range(5), range(6)
    )
    levels = images[:, 0, :, 0, 0, 0]
    np.testing.assert_array_equal(labels, levels >= 5)
    assert (set(levels[:, 0::2].flat), set(levels[:, 1::2].flat)) == (
        {0, 2, 4},
        {5, 6, 7, 8, 9},
    )


def test_load_steps_samples_pooled_sources_as_one_domain(tmp_path):
    pooled = [write_domain(tmp_path, "a", 0), write_domain(tmp_path, "b", 100)]
    positives = load_steps([pooled], CONFIG, range(4), range(6))[0][:, 0, 1::2, 0, 0, 0].ravel()
    assert sorted(positives[:10]) == [*range(5, 10), *range(105, 110)]


def test_load_steps_with_sources_in_turn_uses_every_batch_of_each_source(tmp_path):
    streams = [[write_domain(tmp_path, name, 100 * n)] for n, name in enumerate("tab")]
    all_sources, _ = load_steps(streams, CONFIG, range(6), range(6))
    in_turn, _ = load_steps(
        streams, CONFIG.replace_training(sources_in_turn=True), range(6), range(6)
    )
    np.testing.assert_array_equal(in_turn[:, 0], all_sources[:, 0])
    np.testing.assert_array_equal(in_turn[0::2, 1], all_sources[:3, 1])
    np.testing.assert_array_equal(in_turn[1::2, 1], all_sources[:3, 2])
    single_step, _ = load_steps(
        streams, CONFIG.replace_training(sources_in_turn=True), [3], range(6)
    )
    np.testing.assert_array_equal(single_step[0], in_turn[3])


@pytest.mark.parametrize("batch_indices", [range(6), range(2, 4)])
def test_stream_batches_yields_a_workers_slice_in_order_from_any_step(
    cluster, tmp_path, batch_indices
):
    from amsf_ray.distributed.data import stream_batches

    streams = [[write_domain(tmp_path, "a", 0)], [write_domain(tmp_path, "b", 100)]]
    batches = list(
        stream_batches(streams, CONFIG, range(7, 60), batch_indices, gpu=1)
    )  # two loaders
    expected_images, labels = load_steps(streams, CONFIG, range(60), range(6))
    np.testing.assert_array_equal(
        [batch.images for batch in batches], expected_images[7:, :, batch_indices]
    )
    np.testing.assert_array_equal([batch.labels for batch in batches], labels[7:])
