"""Lookup and construction of timm models. Only the installed timm's code is run."""

import inspect
import json
from collections.abc import Mapping
from typing import Any

import timm
import torch
from timm.models import PretrainedCfg, get_pretrained_cfg, model_entrypoint, split_model_name_tag
from torch import nn

from amsf_ray.config.backbones import HUB_PREFIX
from amsf_ray.core.errors import InputError
from amsf_ray.models.hub import fetch_hub_file
from amsf_ray.models.timm_description import TimmDescription

# The modules whose models interpolate their position embedding to any input size.
DYNAMIC_SIZE_MODULES = ("timm.models.vision_transformer", "timm.models.deit", "timm.models.eva")
# Arguments that make timm read a file or a URL.
_LOADER_ARGUMENTS = frozenset(inspect.signature(timm.create_model).parameters)


def get_repository(name: str) -> str:
    """Return the Hugging Face repository with the published weights of the timm model `name`."""
    if name.startswith(HUB_PREFIX):
        return name.removeprefix(HUB_PREFIX)
    config = get_pretrained_cfg(name)
    if config is None or not config.hf_hub_id:
        raise InputError.from_cause(
            f"timm has no weights on Hugging Face for `{name}` (network.backbone)",
            "Use a name from `timm.list_pretrained()`, or set network.weights to a file.",
        )
    return config.hf_hub_id


def describe_model(name: str) -> TimmDescription:
    """Return the description of `name` from timm's registry, or from its hub `config.json`."""
    return _read_published_config(name)[0]


def create_model(description: TimmDescription, **arguments: Any) -> nn.Module:
    """Return the model of `description`. `arguments` are passed to `timm.create_model`."""
    architecture = description.architecture
    model_args: dict[str, Any] = dict(description.model_args)
    if not timm.is_model(architecture) or architecture != split_model_name_tag(architecture)[0]:
        raise InputError.from_cause(
            f"timm {timm.__version__} has no architecture `{architecture}`", "Upgrade timm."
        )
    if loader_arguments := sorted(_LOADER_ARGUMENTS & model_args.keys()):
        raise InputError.from_cause(
            f"The model_args of `{description.name}` contain `{loader_arguments[0]}`, which loads "
            "another file",
            "Use another network.backbone.",
        )
    if has_dynamic_size(description):
        model_args["dynamic_img_size"] = True
    overlay = description.model_dump(include={"input_size", "fixed_input_size"})
    overlay |= arguments.pop("pretrained_cfg_overlay", {})
    return timm.create_model(architecture, pretrained_cfg_overlay=overlay, **model_args | arguments)


def has_dynamic_size(description: TimmDescription) -> bool:
    """Return whether the model of `description` is a transformer that takes any input size."""
    return model_entrypoint(description.architecture).__module__ in DYNAMIC_SIZE_MODULES


def convert_published_weights(
    name: str, tensors: Mapping[str, torch.Tensor]
) -> tuple[TimmDescription, dict[str, torch.Tensor]]:
    """Return the description of `name`, and its state dict from `tensors`, a published file.

    Raises `RuntimeError` if a tensor is missing, unexpected or of another shape.
    """
    description, class_count = _read_published_config(name)
    # timm ignores missing tensors unless the model has the published number of classes.
    overlay = {"state_dict": dict(tensors), "num_classes": class_count, "label_offset": 0}
    model = create_model(
        description, pretrained=True, pretrained_cfg_overlay=overlay, num_classes=class_count
    )
    return description, model.state_dict()


def _read_published_config(name: str) -> tuple[TimmDescription, int]:
    """Return the description of `name`, and the class count of its published head."""
    if name.startswith(HUB_PREFIX):
        hub_config = json.loads(fetch_hub_file(get_repository(name), "config.json", name))
        if "architecture" not in hub_config:
            raise InputError.from_cause(
                f"`{name}` is not a timm model: its config.json has no `architecture`",
                "Use a repository whose library on Hugging Face is timm.",
            )
        # An older config.json has no `pretrained_cfg` section, and holds its keys directly.
        values = PretrainedCfg().to_dict() | hub_config.get("pretrained_cfg", {}) | hub_config
    else:
        config = get_pretrained_cfg(name) or PretrainedCfg()
        values = config.to_dict() | {"architecture": name}
    values |= {"name": name, "architecture": split_model_name_tag(values["architecture"])[0]}
    class_count = values["num_classes"] + (values.get("label_offset") or 0)
    return TimmDescription.model_validate(values), class_count
