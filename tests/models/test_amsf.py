import torch

from amsf_ray.config.training import NetworkConfig
from amsf_ray.models.amsf import AmsfNetwork
from tests.training.factories import create_noise_batches, create_tiny_trainer


def count_kernels(module):
    return sum(m.out_channels for m in module.modules() if isinstance(m, torch.nn.Conv2d))


def test_amsf_network_has_the_documented_kernel_counts_for_resnet50():
    with torch.device("meta"):
        network = AmsfNetwork(NetworkConfig(), source_count=3)
    assert (count_kernels(network.backbone), count_kernels(network.branches)) == (26_560, 2_304)


def test_forward_backbone_with_frozen_stages_matches_the_unfolded_backbone():
    network = create_tiny_trainer(preset=None).network
    images = torch.tensor(create_noise_batches()[0].images)
    expected = network.backbone.eval()(network.backbone.normalize_images(images.flatten(0, 1)))
    error = network.train().forward_backbone(images) - expected
    assert error.norm() < 0.02 * expected.norm()  # the precision of bfloat16
