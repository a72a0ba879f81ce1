from functools import partial

import pytest
import torch

from amsf_ray.config.methods import NetworkVariant, list_methods
from amsf_ray.models.adaptation_baselines import build_network
from amsf_ray.training.trainer import Trainer
from tests.training.factories import BATCH_SIZE, CPU, create_noise_batches, create_tiny_trainer

CONFIG = create_tiny_trainer().config


def train_variant(variant, sources, domain_count, config=CONFIG):
    build = partial(build_network, variant, config.network, sources)
    trainer = Trainer(config, sources, pretrained=None, device=CPU, build=build)
    list(trainer.train(create_noise_batches(domain_count)))
    return trainer


@pytest.mark.parametrize(
    ("loss", "domain_count"),
    [("resnet", 1), ("daan", 2), ("bnm", 2), ("dsan", 2), ("no-ensemble", 3)],
)
def test_build_network_gives_every_parameter_a_gradient_as_ddp_requires(loss, domain_count):
    network = train_variant(NetworkVariant(loss), ["a", "b"], domain_count).network
    assert all(p.grad is not None and p.grad.abs().sum() > 0 for p in network.parameters())
    images = torch.tensor(create_noise_batches()[0].images[0])
    _, log_probabilities = network.eval().classify(images)
    torch.testing.assert_close(log_probabilities.exp().sum(dim=1), torch.ones(BATCH_SIZE))


def test_unaligned_network_equals_an_alignment_weight_of_zero():
    key = list_methods(["a", "b"])["no-mmd"].network_key
    alignment = CONFIG.alignment.model_copy(update={"weight": 0})
    zero_weight_config = CONFIG.model_copy(update={"alignment": alignment})
    actual = train_variant(key.variant, key.sources, 3).network
    expected = train_variant(NetworkVariant(), ["a", "b"], 3, zero_weight_config).network
    torch.testing.assert_close(actual.state_dict(), expected.state_dict(), rtol=1e-3, atol=1e-4)


def test_build_network_passes_a_fixed_mu_to_the_loss():
    assert train_variant(NetworkVariant(mu=0.5), ["a"], 2).history["mu/a"] == [0.5] * 4
