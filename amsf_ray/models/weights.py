"""The backbone's initial weights, from the Hugging Face Hub or from a file."""

import safetensors.torch
import torch
from safetensors import SafetensorError

from amsf_ray.config.backbones import RESNET_NAMES
from amsf_ray.config.training import NetworkConfig
from amsf_ray.core.errors import InputError
from amsf_ray.core.storage import StoragePath
from amsf_ray.models.backbones import Backbone, build_backbone
from amsf_ray.models.hub import fetch_hub_file
from amsf_ray.models.timm_description import DESCRIPTION_KEY, TimmDescription, find_description

HUB_FILE = "model.safetensors"

Tensors = dict[str, torch.Tensor]


class WeightsMismatchError(Exception):
    """The tensors are not those of the backbone. The message says how they differ."""


def load_pretrained_weights(config: NetworkConfig) -> bytes | None:
    """Return the backbone's state as safetensors, or None if `config.weights` is `random`.

    Raises `InputError` if the weights are unavailable or do not match `config.backbone`, or if
    that backbone cannot process images of `config.image_size`.
    """
    is_resnet = config.backbone in RESNET_NAMES
    if config.weights == "random":
        if not is_resnet:
            _build_verified_backbone(config, None)
        return None
    file = None if config.weights == "imagenet" else config.weights
    remedy = f"Write the file with `amsf weights --backbone {config.backbone} --out FILE`."
    try:
        content = StoragePath.parse(file).read_bytes() if file else _fetch_weights(config.backbone)
        tensors = safetensors.torch.load(content)
    except (SafetensorError, OSError) as error:
        raise InputError.from_cause(f"Not a safetensors file ({error})", remedy, file) from None
    try:
        convert_weights = _convert_resnet_weights if is_resnet else _convert_timm_weights
        return serialize_tensors(convert_weights(config, tensors))
    except WeightsMismatchError as error:
        cause = (
            f"The file in network.weights is not the weights of a {config.backbone} "
            f"(network.backbone): {error}"
        )
        raise InputError.from_cause(cause, remedy, file) from None


def serialize_tensors(tensors: Tensors) -> bytes:
    """Return `tensors` as safetensors, which requires contiguous tensors that share no memory."""
    options = {"memory_format": torch.contiguous_format, "copy": True}
    return safetensors.torch.save({k: v.detach().to("cpu", **options) for k, v in tensors.items()})  # type: ignore[call-overload]


def _fetch_weights(name: str) -> bytes:
    if name in RESNET_NAMES:
        return fetch_hub_file(f"timm/{name}.tv_in1k", HUB_FILE, name)
    from amsf_ray.models.timm_models import get_repository  # importing timm is slow

    return fetch_hub_file(get_repository(name), HUB_FILE, name)


def _convert_resnet_weights(config: NetworkConfig, tensors: Tensors) -> Tensors:
    with torch.device("meta"):
        expected = build_backbone(config.backbone).state_dict()
    # BatchNorm's step counters are unused, and only some files contain them.
    counters = {key: torch.tensor(0) for key in expected if key.endswith("num_batches_tracked")}
    tensors = {k: v.float() for k, v in tensors.items() if not k.startswith("fc.")} | counters
    _require_equal_shapes(tensors, expected)
    return tensors


def _convert_timm_weights(config: NetworkConfig, tensors: Tensors) -> Tensors:
    """Return the state of a `TimmBackbone` from a published file, or one from `amsf weights`."""
    from amsf_ray.models.timm_models import convert_published_weights  # importing timm is slow

    if description := find_description(tensors):
        if description.name != config.backbone:
            raise WeightsMismatchError(f"it was written for {description.name}")
        expected = _build_verified_backbone(config, description).state_dict()
    else:
        try:
            description, model_state = convert_published_weights(config.backbone, tensors)
        except (RuntimeError, KeyError):
            raise WeightsMismatchError("its tensor names or shapes differ") from None
        expected = _build_verified_backbone(config, description).state_dict()
        tensors = {f"model.{key}": tensor for key, tensor in model_state.items()}
        tensors = {key: tensor for key, tensor in tensors.items() if key in expected}  # no head
        tensors[DESCRIPTION_KEY] = expected[DESCRIPTION_KEY]
    _require_equal_shapes(tensors, expected)
    return tensors


def _require_equal_shapes(tensors: Tensors, expected: Tensors) -> None:
    if {k: v.shape for k, v in tensors.items()} != {k: v.shape for k, v in expected.items()}:
        raise WeightsMismatchError("its tensor names or shapes differ")


def _build_verified_backbone(
    config: NetworkConfig, description: TimmDescription | None
) -> Backbone:
    """Return the backbone of `config`, after it has processed one image of `config.image_size`."""
    try:
        backbone = build_backbone(config.backbone, description)
        image = torch.zeros(1, config.image_size, config.image_size, 3)
        backbone.build_inference_function()(backbone.normalize_images(image))
    except InputError:
        raise
    except Exception as error:  # each timm model raises its own exception types
        raise InputError.from_cause(
            f"`{config.backbone}` (network.backbone) cannot compute feature maps of a "
            f"{config.image_size} px image: {type(error).__name__}: {str(error)[:200]}",
            "Use another network.image_size, or another backbone.",
        ) from error
    return backbone
