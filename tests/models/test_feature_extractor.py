import numpy as np
import pytest
import safetensors.numpy
import torch
from torch import nn
from torchvision.transforms.functional import normalize, to_tensor

from amsf_ray.config.training import MethodConfig, NetworkConfig
from amsf_ray.imaging.codecs import decode_batch, encode_png
from amsf_ray.models.amsf import AmsfNetwork
from amsf_ray.models.feature_extractor import FeatureExtractor
from amsf_ray.models.weights import load_pretrained_weights
from amsf_ray.training.trainer import Trainer
from tests.serving.models import generate_pictures
from tests.training.factories import CPU


def get_weights(network):
    return {name: tensor.numpy() for name, tensor in network.state_dict().items()}


def generate_noise(image_count, image_size):
    shape = (image_count, image_size, image_size, 3)
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def test_feature_extractor_returns_the_means_of_torchvisions_convolutions(resnet18, resnet18_file):
    config = NetworkConfig(backbone="resnet18", image_size=32, weights=resnet18_file)
    pretrained = load_pretrained_weights(config)
    trainer = Trainer(MethodConfig(network=config), ["a"], pretrained=pretrained, device=CPU)
    extractor = FeatureExtractor(config, 1, safetensors.numpy.load(trainer.serialize_weights()))
    (pixels,) = generate_noise(1, 32)
    (features,) = extractor([encode_png(pixels)])

    x = normalize(to_tensor(pixels), [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])[None]
    with torch.no_grad():
        stem_output = resnet18.conv1(x)
        stage_output = resnet18.layer1(resnet18.maxpool(resnet18.bn1(stem_output).relu()))
        shortcut_output = resnet18.layer2[0].downsample[0](stage_output)
    layer_names = np.array(extractor.feature_layer_names)
    for name, output in [("conv1", stem_output), ("layer2.0.downsample.0", shortcut_output)]:
        expected = output[0].mean(dim=(1, 2))
        np.testing.assert_allclose(features[layer_names == f"backbone.{name}"], expected, atol=1e-4)
    assert len(features) == 4800 + 768


@pytest.mark.parametrize("use_onednn", [True, False])
@pytest.mark.parametrize(("backbone", "image_size"), [("tiny", 32), ("tiny", 45), ("resnet50", 37)])
def test_feature_extractor_and_subsets_match_the_unfolded_network(
    backbone, image_size, use_onednn, monkeypatch
):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", use_onednn)
    torch.manual_seed(0)
    config = NetworkConfig(backbone=backbone, image_size=image_size, branch_channels=8)
    network = AmsfNetwork(config, 2)
    for norm in (module for module in network.modules() if isinstance(module, nn.BatchNorm2d)):
        for tensor in (norm.weight, norm.running_var):
            nn.init.uniform_(tensor, 0.5, 1)
        for tensor in (norm.bias, norm.running_mean):
            nn.init.normal_(tensor, std=0.1)
    extractor, images = FeatureExtractor(config, 2, get_weights(network)), generate_pictures(0)
    layer_means = extractor.reduce_layer_outputs(
        decode_batch(images, image_size), lambda _, output: output.mean(dim=(2, 3))
    )
    expected = torch.cat(layer_means, dim=1).numpy()
    tolerance = {"atol": 3e-6 * np.abs(expected).max(), "rtol": 0}
    np.testing.assert_allclose(extractor(images), expected, **tolerance)
    for indices in ([300, 3, 70], [5], [expected.shape[1] - 1]):
        subset = extractor.build_subset_extractor(np.array(indices))(images)
        np.testing.assert_allclose(subset, expected[:, indices], **tolerance)


@pytest.mark.parametrize("backbone", ["resnet18", "resnet50"])
def test_feature_extractor_matches_the_unfolded_network_at_a_size_that_uses_winograd(backbone):
    config = NetworkConfig(backbone=backbone, image_size=112)
    torch.manual_seed(0)
    extractor = FeatureExtractor(config, 1, get_weights(AmsfNetwork(config, 1)))
    pixels = generate_noise(2, 112)
    features = extractor([*map(encode_png, pixels)])
    for columns, means in extractor.reduce_layer_outputs(
        pixels, lambda columns, output: (columns, output.mean(dim=(2, 3)))
    ):
        tolerance = 1e-4 * float(means.abs().max())
        np.testing.assert_allclose(features[:, columns], means, atol=tolerance)


@pytest.mark.parametrize(
    "changed_module", ["branches", "backbone.layer2", "backbone.layer1", "backbone.bn1"]
)
def test_build_joint_extractor_equals_separate_extractors(changed_module):
    config = NetworkConfig(backbone="tiny", image_size=32, branch_channels=8)
    torch.manual_seed(0)
    original = get_weights(AmsfNetwork(config, 2))
    changed = {k: 2 * v if k.startswith(changed_module) else v for k, v in original.items()}
    extractors = [FeatureExtractor(config, 2, weights) for weights in (original, changed, original)]
    images = [*map(encode_png, generate_noise(3, 32))]
    joint_features = extractors[0].build_joint_extractor(*extractors[1:])(images)
    for features, extractor in zip(joint_features, extractors, strict=True):
        np.testing.assert_array_equal(features, extractor(images))
