"""Files of tiny random timm models, in the layouts that the Hugging Face Hub publishes."""

import safetensors.torch
import timm
import torch


def save_published_weights(directory, name, **arguments):
    """Return the path of a `model.safetensors` for the timm model `name`, and that model."""
    torch.manual_seed(0)
    model = timm.create_model(name, **arguments).eval()
    for key, tensor in model.state_dict().items():
        if tensor.ndim == 1:  # so that normalisation and layer scale are not the identity
            tensor += torch.rand(tensor.shape) / 4 + ("gamma" in key)
    file = directory / f"{name}.safetensors"
    safetensors.torch.save_file(model.state_dict(), file)
    return str(file), model


def save_hub_repository(cache_directory, repository, name, **model_args):
    """Write the timm model `name` into a hub cache as `repository`. Return it and its directory."""
    root = cache_directory / f"models--{repository.replace('/', '--')}"
    snapshot = root / "snapshots" / ("0" * 40)
    snapshot.mkdir(parents=True)
    (root / "refs").mkdir()
    (root / "refs" / "main").write_text(snapshot.name)
    overlay = {"mean": (0.1, 0.2, 0.3), "std": (0.4, 0.5, 0.6)}
    _, model = save_published_weights(snapshot, name, pretrained_cfg_overlay=overlay, **model_args)
    timm.models.save_for_hf(model, snapshot, model_args=model_args, safe_serialization=True)
    return model, snapshot
