import pytest
from hypothesis import given
from hypothesis import strategies as st

from amsf_ray.core.errors import LimitError
from amsf_ray.tuning.budget import compute_signature
from amsf_ray.tuning.formatting import describe_plan
from amsf_ray.tuning.sampler import TrialSampler
from tests.tuning.simulation import create_plan

SCHEDULES = "alignment.schedule: {grid: [ramp, linear, cosine, constant]}\n"
SIZES = "elm.hidden_size: {grid: [10, 20, 30, 40]}\n"
BETAS = "elm.beta: {grid: [0.01, 0.02, 0.05, 0.1]}\n"


def propose_points(subspace, count, seed=0):
    sampler = TrialSampler(subspace, count, seed=seed, startup_count=count)
    return [sampler.ask() for _ in range(count)]


def test_make_plan_trains_a_network_only_for_network_keys():
    plan = create_plan(SCHEDULES + SIZES + BETAS)
    assert plan.trial_counts == [16] * 4
    assert "up to 13 networks" in describe_plan(plan, None)[0]


def test_make_plan_trains_no_network_for_inactive_keys():
    plan = create_plan(
        SCHEDULES + "alignment.theta: {grid: [1, 5]}\nalignment.weight: {grid: [0, 1]}"
    )
    assert len(plan.trial_counts) == 1 + 2 + 3  # unaligned; two ramps; three other shapes
    without_sources = create_plan(SCHEDULES + SIZES, sources={})
    assert (without_sources.trial_counts, without_sources.inactive_keys) == (
        [4],
        ["alignment.schedule"],
    )
    fixed = create_plan("alignment.theta: {uniform: [1, 5]}", 9, alignment={"schedule": "linear"})
    assert fixed.trial_counts == [1]


@given(st.integers(1, 200), st.sampled_from(["", "alignment.weight: {uniform: [0.1, 1]}"]))
def test_make_plan_uses_the_exact_budget_unless_the_space_is_smaller(trials, sampled):
    trial_counts = create_plan(SCHEDULES + SIZES + BETAS + sampled, trials).trial_counts
    assert sum(trial_counts) == (trials if sampled else min(trials, 64))
    assert 1 <= min(trial_counts) <= max(trial_counts) <= 16


def test_trial_sampler_covers_the_grid_and_samples_the_other_keys():
    plan = create_plan(SCHEDULES + SIZES + "elm.beta: {loguniform: [0.001, 0.5]}", 32)
    assert plan.trial_counts == [8] * 4
    points = propose_points(plan.classifiers, 8)
    assert sorted(point["elm.hidden_size"] for point in points) == [10, 10, 20, 20, 30, 30, 40, 40]
    assert len({point["elm.beta"] for point in points if 0.001 <= point["elm.beta"] <= 0.5}) == 8
    assert points[0] == {"elm.hidden_size": 20, "elm.beta": 0.02}  # the study's settings
    assert (
        points == propose_points(plan.classifiers, 8) != propose_points(plan.classifiers, 8, seed=1)
    )


def test_trial_sampler_exhausts_a_small_space_without_repeats():
    space = "training.steps: {randint: [1, 3]}\ntarget.ct.window: {choice: [[0, 9], [5, 9]]}"
    plan = create_plan(space, 50)
    *points, last = propose_points(plan.networks, 7)
    assert (len(plan.trial_counts), len(set(map(compute_signature, points))), last) == (6, 6, None)


def test_trial_sampler_converges_to_the_best_value():
    sampler = TrialSampler(
        create_plan("elm.beta: {uniform: [0.1, 9]}").classifiers, 40, seed=0, startup_count=8
    )
    distances = []
    for _ in range(40):
        values = sampler.ask()
        distances.append(abs(values["elm.beta"] - 7))
        sampler.tell(values, -distances[-1])
    assert sorted(distances[20:])[10] < 1.25  # the median of random draws would be 2.5


def test_make_plan_allows_many_networks_with_a_time_limit():
    assert (
        len(
            create_plan(
                "alignment.weight: {uniform: [0.1, 1]}\n" + SIZES, has_time_limit=True
            ).trial_counts
        )
        > 999
    )


def test_make_plan_refuses_a_grid_above_the_limit():
    keys = ("training.steps", "training.seed", "alignment.weight")
    with pytest.raises(LimitError, match="more than 100,000 points"):
        create_plan("\n".join(f"{key}: {{grid: {list(range(1, 999))}}}" for key in keys))


@pytest.mark.parametrize(
    ("space", "settings", "is_expected"),
    [
        (SIZES, {"elm": {}}, True),
        ("elm.beta: {grid: [0.1, null]}", {}, True),
        (BETAS, {"elm": {}}, False),
        (SIZES, {}, False),
        (SIZES, {"elm": {"penalty": "none"}}, False),
        (SIZES, {"elm": {}, "calibration": {"folds": 0}}, False),
    ],
)
def test_describe_plan_counts_calibration_networks_only_if_beta_is_selected(
    space, settings, is_expected
):
    text = " ".join(describe_plan(create_plan(SCHEDULES + space, **settings), None))
    assert ("each fold also trains" in text) == is_expected
    assert ("2 calibration networks: up to 24 in total" in text) == is_expected
