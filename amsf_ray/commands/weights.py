"""`amsf weights`."""

import os

from amsf_ray.config.backbones import find_backbone_problem
from amsf_ray.config.training import NetworkConfig
from amsf_ray.core.errors import InputError
from amsf_ray.core.ownership import is_same_content
from amsf_ray.core.storage import StoragePath
from amsf_ray.models.weights import load_pretrained_weights


def weights(out: str | os.PathLike[str], *, backbone: str = "resnet50") -> StoragePath:
    """Save the published weights of `backbone` as the file `out`, and return its path.

    The file serves as `network.weights` on a machine with no network.
    """
    if backbone == "tiny":
        raise InputError.from_cause("`tiny` has no ImageNet weights", "Choose a ResNet.")
    if problem := find_backbone_problem(backbone):
        raise InputError([problem])
    file = StoragePath.parse(out)
    tensors = load_pretrained_weights(NetworkConfig(backbone=backbone))
    assert tensors is not None
    if file.exists() and not is_same_content(file, tensors):
        raise InputError.from_cause("This file exists", "Pass another --out, or delete it.", file)
    file.write_bytes(tensors)
    return file
