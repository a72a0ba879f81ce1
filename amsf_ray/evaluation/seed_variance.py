"""A difference in AUC whose interval and p value cover both patient sampling and training seeds."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtri, stdtrit

from amsf_ray.evaluation.auc import Difference

MIN_SEED_COUNT = 2  # the variance between seeds is undefined for one seed
MIN_P_VALUE = 1e-16


def add_seed_variance(
    difference: float, patient_variance: float, seed_differences: Sequence[float]
) -> Difference:
    """Test `difference` against 0 with Banerjee's interval for a sum of two variance components.

    At level α the half-width is sqrt(z² · patient_variance + t² · s² / S), where s² is the sample
    variance of the S `seed_differences`, and t is Student's quantile with S − 1 degrees of freedom.
    Satterthwaite's pooled degrees of freedom give a narrower interval, but exceed α with two or
    three seeds, because they grow whenever s² is small by chance.

    Args:
        difference: The AUC difference between two methods' mean probabilities over seeds.
        patient_variance: DeLong's variance of `difference`.
        seed_differences: The AUC difference at each seed; at least `MIN_SEED_COUNT` values.

    Returns:
        `difference`, its 95% interval, and the α at which the interval reaches 0 as the p value.
    """
    seed_count = len(seed_differences)
    seed_variance = float(np.var(seed_differences, ddof=1)) / seed_count

    def compute_half_width(alpha: float) -> float:
        z, t = ndtri(alpha / 2), stdtrit(seed_count - 1, alpha / 2)
        return float(np.sqrt(z**2 * patient_variance + t**2 * seed_variance))

    def compute_excess(log_alpha: float) -> float:
        return compute_half_width(np.exp(log_alpha)) - abs(difference)

    if compute_excess(0) >= 0:
        p = 1.0
    elif compute_excess(np.log(MIN_P_VALUE)) <= 0:
        p = MIN_P_VALUE
    else:
        p = float(np.exp(brentq(compute_excess, np.log(MIN_P_VALUE), 0)))
    half_width = compute_half_width(0.05)
    interval = max(difference - half_width, -1.0), min(difference + half_width, 1.0)
    return Difference(difference, interval, p)
