import itertools
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from scipy.stats import wasserstein_distance, wasserstein_distance_nd

from amsf_ray.models.losses import (
    LossWeights,
    Outputs,
    compute_adaptive_mmd,
    compute_amsf_losses,
    compute_ensemble_cross_entropy,
    compute_gaussian_kernel,
    compute_mmd,
    compute_squared_distances,
    compute_wasserstein_distance,
)

SEEDS = st.integers(0, 10_000)


def compute_reference_mmd(xs, ys, all_points):
    pairs = list(itertools.permutations(all_points, 2))
    scale = sum(((a - b) ** 2).sum() for a, b in pairs) / len(pairs)

    def average_kernel(first, second):
        total = 0
        for a in first:
            for b in second:
                for factor in (1 / 4, 1 / 2, 1, 2, 4):
                    total += math.exp(-((a - b) ** 2).sum() / (scale * factor))
        return total / (len(first) * len(second))

    return average_kernel(xs, xs) - 2 * average_kernel(xs, ys) + average_kernel(ys, ys)


def compute_loss_and_mu(target, source, target_labels, source_labels):
    points = np.concatenate([target, source])
    is_source = np.arange(len(points)) >= len(target)
    labels = np.concatenate([target_labels, source_labels])
    squared_distances = compute_squared_distances(torch.tensor(points))
    ((loss, mu),) = compute_adaptive_mmd(squared_distances[None], is_source, labels)
    return loss.item(), mu


@given(SEEDS, st.integers(1, 5), st.integers(1, 5))
def test_compute_mmd_equals_a_double_loop(seed, n, m):
    points = np.random.default_rng(seed).normal(size=(n + m, 3))
    first_mask = np.arange(n + m) < n
    kernel = compute_gaussian_kernel(compute_squared_distances(torch.tensor(points)))
    expected = compute_reference_mmd(points[:n], points[n:], points)
    assert compute_mmd(kernel, first_mask, ~first_mask).item() == pytest.approx(expected)


def test_compute_adaptive_mmd_is_zero_for_identical_samples():
    points, labels = np.random.default_rng(0).normal(size=(6, 4)), np.arange(6) % 2
    assert compute_loss_and_mu(points, points, labels, labels) == pytest.approx((0, 0), abs=1e-12)


@given(SEEDS)
def test_compute_wasserstein_distance_equals_scipy(seed):
    rng = np.random.default_rng(seed)
    a, b, c = rng.normal(size=(5, 3)), rng.normal(size=(7, 3)), rng.normal(size=(5, 3))
    assert compute_wasserstein_distance(cdist(a, b)) == pytest.approx(wasserstein_distance_nd(a, b))
    expected_1d = wasserstein_distance(a[:, 0], b[:, 0])
    assert compute_wasserstein_distance(cdist(a[:, :1], b[:, :1])) == pytest.approx(expected_1d)
    costs = cdist(a, c)
    assignment_cost = costs[linear_sum_assignment(costs)].mean()
    assert compute_wasserstein_distance(costs) == pytest.approx(assignment_cost)


def test_compute_wasserstein_distance_is_exact_for_a_large_batch():
    costs = cdist(*np.random.default_rng(0).normal(size=(2, 2048, 256)))
    expected = costs[linear_sum_assignment(costs)].mean()
    assert compute_wasserstein_distance(costs) == pytest.approx(expected)


@given(SEEDS, st.integers(1, 7))
def test_compute_adaptive_mmd_gives_a_mu_within_its_documented_bounds(seed, positive_count):
    rng = np.random.default_rng(seed)
    labels = (np.arange(8) < positive_count).astype(int)
    _, mu = compute_loss_and_mu(rng.normal(size=(8, 3)), rng.normal(1, 2, (8, 3)), labels, labels)
    positive_fraction = positive_count / 8
    assert 1 / (1 + max(positive_fraction, 1 - positive_fraction)) - 1e-9 <= mu <= 1


def test_compute_adaptive_mmd_omits_a_class_that_one_domain_lacks():
    rng = np.random.default_rng(1)
    target, source = rng.normal(size=(4, 2)), rng.normal(1, 1, (3, 2))
    all_points, subsets = np.concatenate([target, source]), (target, target[2:])
    loss, mu = compute_loss_and_mu(target, source, np.array([0, 0, 1, 1]), np.array([1, 1, 1]))
    marginal_distance, class_distance = (wasserstein_distance_nd(t, source) for t in subsets)
    assert mu == pytest.approx(class_distance / (marginal_distance + class_distance))
    marginal, conditional = (compute_reference_mmd(t, source, all_points) for t in subsets)
    assert loss == pytest.approx((1 - mu) * marginal + mu * conditional)
    disjoint_result = compute_loss_and_mu(target, source, np.zeros(4), np.ones(3))
    assert disjoint_result == pytest.approx((marginal, 0))


def test_compute_ensemble_cross_entropy_uses_the_mean_softmax():
    logits = torch.tensor([[[0.9, 0.1], [0.5, 0.5]]]).log()
    loss = compute_ensemble_cross_entropy(logits, torch.tensor([1]))
    assert loss.item() == pytest.approx(-math.log(0.3))


def test_compute_amsf_losses_weights_each_term_and_averages_over_sources():
    features, labels = np.random.default_rng(2).normal(size=(6, 3, 2, 4)), np.arange(6) % 2
    source_logits = torch.tensor([0.8, 0.2]).log().expand(6, 3, 2)
    outputs = Outputs(torch.tensor(features), torch.zeros(6, 3, 2), source_logits)
    losses = compute_amsf_losses(outputs, labels, LossWeights(0.25))
    branch_results = [
        compute_loss_and_mu(features[:, b, 0], features[:, b, 1], labels, labels) for b in range(3)
    ]
    assert losses.mu == pytest.approx([mu for _, mu in branch_results])
    expected = math.log(2) + 0.25 * np.mean([loss for loss, _ in branch_results])
    assert losses.total.item() == pytest.approx(expected)
    weighted = compute_amsf_losses(outputs, labels, LossWeights(0.25, target=0.5, source=3))
    expected_weighted = expected - math.log(2) / 2 - 3 * math.log(0.8 * 0.2) / 2
    assert weighted.total.item() == pytest.approx(expected_weighted)
