"""timm backbones, checked against timm's own forward pass. The models are tiny and random."""

from functools import partial

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import timm
import torch
from torchvision.transforms.functional import normalize, to_tensor

from amsf_ray.config.methods import NetworkVariant
from amsf_ray.config.training import MethodConfig, NetworkConfig
from amsf_ray.imaging.codecs import encode_png
from amsf_ray.models.adaptation_baselines import build_network
from amsf_ray.models.backbones import build_backbone
from amsf_ray.models.batch_norm import DomainBatchNorm
from amsf_ray.models.feature_extractor import FeatureExtractor
from amsf_ray.models.weights import load_pretrained_weights
from amsf_ray.training.trainer import Trainer
from tests.models.timm_files import save_published_weights
from tests.training.factories import CPU, create_noise_batches

TRANSFORMER, CONVOLUTIONAL = "test_vit", "test_efficientnet"


def create_trainer(directory, name, loss="amsf", image_size=32, **training):
    """Return a trainer for the backbone `name`, and timm's model with the same weights."""
    file, model = save_published_weights(directory, name)
    network = NetworkConfig(backbone=name, image_size=image_size, weights=file, branch_channels=8)
    config = MethodConfig(network=network, training={"steps": 4, **training})
    build = partial(build_network, NetworkVariant(loss), network, ["a"])
    pretrained = load_pretrained_weights(network)
    return Trainer(config, ["a"], pretrained=pretrained, device=CPU, build=build), model


def create_extractor(trainer):
    weights = safetensors.numpy.load(trainer.serialize_weights())
    return FeatureExtractor(trainer.config.network, 1, weights)


def extract_noise_features(directory, name):
    """Return a noise image's features by layer, timm's model, and the image as timm's input."""
    trainer, model = create_trainer(directory, name, image_size=160)  # their published size
    pixels = np.random.default_rng(0).integers(0, 256, (160, 160, 3), np.uint8)
    extractor = create_extractor(trainer)
    (features,), names = extractor([encode_png(pixels)]), np.array(extractor.feature_layer_names)
    batch = normalize(to_tensor(pixels), model.pretrained_cfg["mean"], model.pretrained_cfg["std"])
    return {name: features[names == name] for name in names}, model, batch[None]


@torch.no_grad()
def test_transformer_features_are_each_blocks_token_mean_and_class_token(tmp_path):
    with torch.enable_grad():
        features, model, batch = extract_noise_features(tmp_path, TRANSFORMER)
    tokens = model.patch_embed(batch).flatten(1, 2)
    tokens = torch.cat([model.cls_token, tokens], dim=1) + model.pos_embed
    for number, block in enumerate(model.blocks, start=1):
        (expected,) = model.norm(tokens := block(tokens))
        layer = f"backbone.block{number:02}"
        np.testing.assert_allclose(features[layer], expected[1:].mean(dim=0), atol=1e-4)
        np.testing.assert_allclose(features[f"{layer}.class_token"], expected[0], atol=1e-4)
    assert len(features) == 2 * len(model.blocks) + 3  # the branch has three convolutions


@pytest.mark.parametrize("name", [CONVOLUTIONAL, "test_convnext"])
def test_convolutional_features_are_the_means_of_timms_feature_maps(tmp_path, name):
    features, model, batch = extract_noise_features(tmp_path, name)
    overlay = {"state_dict": model.state_dict()}
    reference = timm.create_model(name, True, pretrained_cfg_overlay=overlay, features_only=True)
    expected = [maps[0].mean(dim=(1, 2)).detach() for maps in reference.eval()(batch)]
    actual = [values for layer, values in features.items() if layer.startswith("backbone.level")]
    np.testing.assert_allclose(
        np.concatenate(actual[-len(expected) :]), torch.cat(expected), atol=1e-4
    )


def test_subset_and_joint_extractors_match_the_full_extractor(tmp_path):
    trainer, _ = create_trainer(tmp_path, TRANSFORMER)
    untrained, batches = create_extractor(trainer), create_noise_batches(2)
    list(trainer.train(batches))
    trained, images = create_extractor(trainer), [*map(encode_png, batches[0].images[0])]
    indices = np.random.default_rng(0).permutation(len(trained.feature_layer_names))[:50]
    subset_features = trained.build_subset_extractor(indices)(images)
    np.testing.assert_array_equal(subset_features, trained(images)[:, indices])
    first, second = untrained.build_joint_extractor(trained)(images)
    np.testing.assert_array_equal([first, second], [untrained(images), trained(images)])
    assert not np.allclose(first, second)


@pytest.mark.parametrize(
    ("name", "frozen_stages", "expected_prefixes"),
    [
        (TRANSFORMER, 2, ("blocks.3.", "blocks.4.", "blocks.5.", "norm.")),
        (TRANSFORMER, 3, ("blocks.5.", "norm.")),
        (TRANSFORMER, 4, ()),
        ("test_resnet", 3, ("layer4.",)),
        ("test_resnet", 1, ("layer2.", "layer3.", "layer4.")),
    ],
)
def test_training_changes_only_the_unfrozen_parameters(
    tmp_path, name, frozen_stages, expected_prefixes
):
    trainer, model = create_trainer(tmp_path, name, frozen_stages=frozen_stages, backbone_rate=0.1)
    list(trainer.train(create_noise_batches(2)))
    state, initial_state = trainer.network.backbone.model.state_dict(), model.state_dict()
    changed_keys = {key for key in state if not torch.equal(state[key], initial_state[key])}
    parameter_keys = dict(model.named_parameters())
    assert changed_keys == {key for key in parameter_keys if key.startswith(expected_prefixes)}


@pytest.mark.parametrize("name", [TRANSFORMER, CONVOLUTIONAL])
@pytest.mark.parametrize("loss", ["amsf", "no-mmd", "no-ensemble", "daan", "bnm", "dsan"])
def test_every_trainable_parameter_gets_a_gradient_as_ddp_requires(tmp_path, name, loss):
    trainer, _ = create_trainer(tmp_path, name, loss, frozen_stages=0)
    list(trainer.train(create_noise_batches(2)[:2]))
    parameters = [p for p in trainer.network.parameters() if p.requires_grad]
    assert len(parameters) > 20 and all(p.grad is not None for p in parameters)


def test_train_completes_with_a_model_whose_channels_last_gradient_aborts_the_process(tmp_path):
    trainer, _ = create_trainer(tmp_path, "mobileone_s0", frozen_stages=0)
    assert list(trainer.train(create_noise_batches(2)[:1])) == [1]


def test_forward_training_updates_batch_norm_statistics_from_the_target_only():
    statistics, images = [], torch.tensor(create_noise_batches()[0].images)
    for source_index in (1, 2):
        torch.manual_seed(0)
        backbone = build_backbone(CONVOLUTIONAL).train()
        batch = backbone.normalize_images(images[[0, source_index]].flatten(0, 1))
        backbone.forward_training(batch, 2)
        layers = [layer for layer in backbone.modules() if isinstance(layer, DomainBatchNorm)]
        statistics.append(torch.cat([layer.running_mean for layer in layers]))
    assert statistics[0].abs().max() > 0
    torch.testing.assert_close(*statistics)


@pytest.mark.parametrize(
    ("name", "image_size", "expected_size"),
    [(TRANSFORMER, 45, 48), (CONVOLUTIONAL, 45, 45), ("test_vit_relpos", 64, 160)],
)
def test_normalize_images_resizes_to_a_size_that_the_model_accepts(name, image_size, expected_size):
    backbone = build_backbone(name)
    batch = backbone.normalize_images(torch.zeros(2, image_size, image_size, 3, dtype=torch.uint8))
    assert batch.shape == (2, 3, expected_size, expected_size)
    assert backbone(batch).shape[:2] == (2, backbone.channel_count)
