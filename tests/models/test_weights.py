import json
import shutil

import pytest
import safetensors.torch
import torch

import amsf_ray
from amsf_ray.config.training import NetworkConfig
from amsf_ray.core.errors import InputError
from amsf_ray.models.backbones import load_backbone
from amsf_ray.models.weights import load_pretrained_weights
from tests.models.timm_files import save_hub_repository, save_published_weights

HUB_NAME = "hf-hub:lab/histology"


def test_load_pretrained_weights_refuses_another_backbones_weights(resnet18_file):
    with pytest.raises(InputError, match="not the weights of a resnet34"):
        load_pretrained_weights(NetworkConfig(backbone="resnet34", weights=resnet18_file))


def test_load_pretrained_weights_refuses_a_pickle(tmp_path):
    torch.save({}, tmp_path / "pickled.pth")
    with pytest.raises(InputError, match="Not a safetensors file"):
        load_pretrained_weights(NetworkConfig(weights=str(tmp_path / "pickled.pth")))


@pytest.fixture
def hub_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    return tmp_path / "hub"


def test_weights_file_of_a_hub_model_holds_its_architecture_and_preprocessing(tmp_path, hub_cache):
    model, _ = save_hub_repository(hub_cache, "lab/histology", "test_vit", depth=2, num_classes=7)
    file = amsf_ray.weights(tmp_path / "offline.safetensors", backbone=HUB_NAME)
    shutil.rmtree(hub_cache)
    pretrained = load_pretrained_weights(NetworkConfig(backbone=HUB_NAME, weights=str(file)))
    backbone = load_backbone(HUB_NAME, safetensors.torch.load(pretrained))

    images = torch.randint(0, 256, (2, 160, 160, 3), dtype=torch.uint8)
    batch = (images / 255 - torch.tensor([0.1, 0.2, 0.3])) / torch.tensor([0.4, 0.5, 0.6])
    expected = model.forward_features(batch.permute(0, 3, 1, 2))[:, 1:]
    actual = backbone(backbone.normalize_images(images)).flatten(2).mT
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)
    with pytest.raises(InputError, match=f"was written for {HUB_NAME}"):
        load_pretrained_weights(NetworkConfig(backbone="test_vit", weights=str(file)))
    with pytest.raises(InputError, match="lab/histology is not on this machine"):
        load_pretrained_weights(NetworkConfig(backbone=HUB_NAME))


def test_load_pretrained_weights_reads_a_single_channel_hub_model(hub_cache):
    model, snapshot = save_hub_repository(hub_cache, "lab/histology", "test_resnet", in_chans=1)
    config = json.loads((snapshot / "config.json").read_text())
    config["pretrained_cfg"] |= {"mean": [0.25], "std": [0.5]}
    (snapshot / "config.json").write_text(json.dumps(config))
    pretrained = load_pretrained_weights(NetworkConfig(backbone=HUB_NAME))
    backbone = load_backbone(HUB_NAME, safetensors.torch.load(pretrained))
    grey = torch.randint(0, 256, (2, 1, 64, 64), dtype=torch.uint8)
    actual = backbone(backbone.normalize_images(grey.permute(0, 2, 3, 1).repeat(1, 1, 1, 3)))
    expected = model.forward_features((grey / 255 - 0.25) / 0.5)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("hub_config", "expected_message"),
    [
        ({"architectures": ["ViTModel"]}, "is not a timm model"),
        ({"architecture": "hf-hub:lab/other"}, "has no architecture"),
        ({"architecture": "test_vit", "model_args": {"checkpoint_path": "a.pth"}}, "another file"),
    ],
)
def test_load_pretrained_weights_refuses_an_unusable_hub_config(
    hub_cache, hub_config, expected_message
):
    _, snapshot = save_hub_repository(hub_cache, "lab/histology", "test_vit")
    (snapshot / "config.json").write_text(json.dumps(hub_config))
    with pytest.raises(InputError, match=expected_message):
        load_pretrained_weights(NetworkConfig(backbone=HUB_NAME))


@pytest.mark.parametrize("arguments", [{"depth": 5}, {"depth": 7}, {"embed_dim": 32}])
def test_load_pretrained_weights_refuses_a_timm_file_with_other_tensors(tmp_path, arguments):
    file, _ = save_published_weights(tmp_path, "test_vit", **arguments)
    with pytest.raises(InputError, match="not the weights of a test_vit"):
        load_pretrained_weights(NetworkConfig(backbone="test_vit", weights=file))


def test_load_pretrained_weights_refuses_an_image_size_below_the_backbones_minimum():
    config = NetworkConfig(backbone="inception_v3", weights="random", image_size=32)
    with pytest.raises(InputError, match="cannot compute feature maps of a 32 px image"):
        load_pretrained_weights(config)
