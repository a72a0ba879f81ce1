"""The schedules of α and the learning rate, as functions of progress = step / steps."""

import math

from amsf_ray.config.training import AlignmentConfig


def compute_alpha(config: AlignmentConfig, progress: float) -> float:
    """Return the alignment weight of Eq. 11 at `progress` (0 to 1) under `config.schedule`.

    `ramp` is from Ganin and Lempitsky (2015).
    """
    factors = {
        "ramp": 2 / (1 + math.exp(-config.theta * progress)) - 1,
        "linear": progress,
        "cosine": (1 - math.cos(math.pi * progress)) / 2,
        "constant": 1.0,
    }
    return config.weight * factors[config.schedule]


def compute_rate_factor(progress: float) -> float:
    """Return the learning rate's multiplier at `progress`, as in MFSAN (Zhu et al. 2019)."""
    return (1 + 10 * progress) ** -0.75
