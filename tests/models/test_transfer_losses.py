import math

import numpy as np
import pytest
import torch

from amsf_ray.models.transfer_losses import (
    GradientReversal,
    compute_dynamic_adversarial_loss,
    compute_local_mmd,
    compute_nuclear_norm_loss,
)


@pytest.mark.parametrize(
    ("probabilities", "norm"),
    [
        ([[1, 0], [0, 1]], 2),  # confident and diverse
        ([[1, 0], [1, 0]], math.sqrt(2)),  # confident, with one class
        ([[0.5, 0.5], [0.5, 0.5]], 1),
    ],
)
def test_compute_nuclear_norm_loss_equals_a_manual_calculation(probabilities, norm):
    assert compute_nuclear_norm_loss(
        torch.tensor(probabilities, dtype=float)
    ).item() == pytest.approx(-norm / 2)


def test_compute_local_mmd_equals_a_manual_calculation():
    # Class 0 is at 0 in both domains; class 1 at 0 in the target and at 1 in the source. Six of
    # the twelve ordered pairs are 1 apart, so the mean squared distance is 1/2.
    cross_kernel = sum(math.exp(-1 / (0.5 * f)) for f in (1 / 4, 1 / 2, 1, 2, 4))
    loss = compute_local_mmd(torch.zeros(2, 1), torch.tensor([[0.0], [1.0]]), np.array([0, 1]))
    assert loss.item() == pytest.approx((0 + (5 - 2 * cross_kernel + 5)) / 2)


def test_compute_dynamic_adversarial_loss_equals_a_manual_calculation():
    # Discriminators whose losses are 0.1 (global), 0.3 and 0.5: d = 1.6 and 0.4, so ω = 0.8.
    correct_probabilities = torch.tensor([math.exp(-loss) for loss in (0.1, 0.3, 0.5)])
    domain_logits = torch.stack([1 - correct_probabilities, correct_probabilities]).logit()[None]
    assert compute_dynamic_adversarial_loss(domain_logits).item() == pytest.approx(
        0.2 * 0.1 + 0.8 * 0.4, 1e-4
    )


def test_gradient_reversal_negates_and_scales_only_the_gradient():
    x = torch.tensor(3.0, requires_grad=True)
    (square := GradientReversal.apply(x, 0.5) ** 2).backward()
    assert (square.item(), x.grad.item()) == (9, -3)
