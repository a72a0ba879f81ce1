import math

import pytest

from amsf_ray.config.training import AlignmentConfig
from amsf_ray.training.schedules import compute_alpha, compute_rate_factor


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ("ramp", [0, math.tanh(1.25), math.tanh(5)]),  # 2σ(x) − 1 = tanh(x / 2)
        ("linear", [0, 0.25, 1]),
        ("cosine", [0, math.sin(math.pi / 8) ** 2, 1]),
        ("constant", [1, 1, 1]),
    ],
)
def test_compute_alpha_follows_each_schedule(schedule, expected):
    config = AlignmentConfig(schedule=schedule, weight=3)
    assert [compute_alpha(config, p) / 3 for p in (0, 0.25, 1)] == pytest.approx(expected)


def test_compute_rate_factor_is_one_eighth_where_the_base_is_sixteen():
    assert (compute_rate_factor(0), compute_rate_factor(1.5)) == pytest.approx((1, 1 / 8))
