from hypothesis import given
from hypothesis import strategies as st

from amsf_ray.data.sampler import ClassBalancedSampler, get_batch_labels, get_worker_indices
from amsf_ray.data.shards import ROW_GROUP_SIZE


def sample_ordinals(sampler, step_count, label):
    samples = (
        sampler.sample(step, batch_index)
        for step in range(step_count)
        for batch_index in range(sampler.batch_size)
    )
    return [ordinal for sampled_label, ordinal in samples if sampled_label == label]


@given(st.integers(4, 64), st.integers(1, 4))
def test_get_worker_indices_partitions_the_batch(batch_size, worker_count):
    worker_indices = [
        get_worker_indices(batch_size, rank, worker_count) for rank in range(worker_count)
    ]
    assert [
        batch_index for batch_indices in worker_indices for batch_index in batch_indices
    ] == list(range(batch_size))
    assert all(worker_indices)


@given(st.integers(0, 99), st.sampled_from([1, 2, 17, 100, 4111]), st.integers(4, 33))
def test_sample_returns_every_ordinal_once_per_epoch(seed, count, batch_size):
    sampler = ClassBalancedSampler(seed, "slides", (3, count), batch_size)
    ordinals = sample_ordinals(sampler, 2 * count // (batch_size // 2) + 1, label=1)
    assert sorted(ordinals[:count]) == sorted(ordinals[count : 2 * count]) == list(range(count))
    assert [sampler.sample(5, batch_index)[0] for batch_index in range(batch_size)] == list(
        get_batch_labels(batch_size)
    )


def test_sample_covers_a_large_class_evenly_with_few_row_groups():
    count = 290_558
    ordinals = sample_ordinals(ClassBalancedSampler(0, "lung", (count, count), 32), 2000, label=1)
    assert len(set(ordinals)) == 32_000
    decile_counts = [
        sum(ordinal * 10 // count == decile for ordinal in ordinals) for decile in range(10)
    ]
    assert min(decile_counts) > 2400
    assert len({ordinal // ROW_GROUP_SIZE for ordinal in ordinals}) * ROW_GROUP_SIZE <= 2 * len(
        ordinals
    )


def test_sample_depends_on_the_seed_and_the_domain():
    samplers = [
        ClassBalancedSampler(seed, name, (50, 50), 8) for seed in (0, 1) for name in ("a", "b")
    ]
    assert len({tuple(sample_ordinals(sampler, 3, 0)) for sampler in samplers}) == 4
