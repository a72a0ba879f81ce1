import numpy as np
import pytest

from amsf_ray.config.training import SourceUse
from amsf_ray.training.source_screening import DomainFeatures, screen_source

SUBJECT_DESIGNS = ["one class", "both classes", "some with both"]


def simulate_domain(seed, shift, image_count=40):
    """Return independent images whose classes differ by `shift` in the first ten features."""
    labels = np.arange(image_count) % 2
    rows = np.random.default_rng(seed).normal(size=(image_count, 60))
    rows[:, :10] += shift * labels[:, None]
    return DomainFeatures(
        (rows - rows.mean(axis=0)) / rows.std(axis=0), labels, np.arange(image_count)
    )


def simulate_grouped_source(seed, shift, design, subject_count=30):
    """Return 64 images of each class, with more variance between subjects than within one."""
    rng = np.random.default_rng(seed)
    labels = np.repeat([0, 1], 64)
    groups = rng.integers(subject_count, size=128)
    if design != "both classes":  # a subject's class is its parity
        paired_count = 10 if design == "some with both" else 0
        groups = np.where(groups < paired_count, groups, groups // 2 * 2 + labels)
    # Two random effects: of the subject, and of each of its slides (one for each class).
    rows = 0.5 * rng.normal(size=(128, 60)) + rng.normal(size=(subject_count, 60))[groups]
    rows += 0.5 * rng.normal(size=(subject_count, 2, 60))[groups, labels]
    rows[:, :10] += shift * labels[:, None]
    return DomainFeatures((rows - rows.mean(axis=0)) / rows.std(axis=0), labels, groups)


@pytest.mark.parametrize(
    ("shift", "expected"), [(1.5, "as stated"), (-1.5, "swapped"), (0, "left out")]
)
def test_screen_source_follows_the_sign_of_the_class_difference(shift, expected):
    for seed in range(5):
        target, source = simulate_domain(seed, 1.5), simulate_domain(100 + seed, shift, 80)
        assert screen_source(target, source) == expected


def test_screen_source_rarely_swaps_an_unrelated_source():
    results = [
        screen_source(simulate_domain(seed, 0), simulate_domain(100 + seed, 1.5))
        for seed in range(20)
    ]
    assert results.count(SourceUse.AS_STATED) >= 16


@pytest.mark.parametrize("design", SUBJECT_DESIGNS)
def test_screen_source_accepts_at_most_5_percent_of_sources_with_random_labels(design):
    target = simulate_domain(0, 1.5, 8)
    sources = (simulate_grouped_source(seed, 0, design) for seed in range(200))
    results = [screen_source(target, source) for source in sources]
    assert results.count(SourceUse.DROPPED) >= 190


@pytest.mark.parametrize("design", SUBJECT_DESIGNS)
def test_screen_source_accepts_an_informative_source_of_30_subjects(design):
    for seed in range(20):
        target, source = simulate_domain(seed, 1.5), simulate_grouped_source(seed, 1.5, design)
        assert screen_source(target, source) == SourceUse.AS_STATED


def test_screen_source_counts_a_target_patient_with_several_ids_once():
    for seed in range(20):
        target, source = simulate_domain(seed, 0, 12), simulate_domain(100 + seed, 1.5)
        repeated = DomainFeatures(*(np.repeat(column, 5, axis=0) for column in target))
        assert screen_source(repeated, source) == screen_source(target, source)


@pytest.mark.parametrize("groups", [[0, 0], [0, 1]], ids=["one subject", "one subject per class"])
def test_screen_source_drops_a_source_with_too_few_subjects_to_test(groups):
    source = simulate_domain(1, 3)._replace(groups=np.tile(groups, 20))
    assert screen_source(simulate_domain(0, 1.5), source) == SourceUse.DROPPED
