"""The names that `network.backbone` accepts."""

import re

from amsf_ray.core.errors import Problem
from amsf_ray.core.text import find_closest_match, quote_text

# torchvision's ResNets. Every other name is a timm model.
RESNET_NAMES = ("resnet18", "resnet34", "resnet50", "resnet101", "resnet152", "tiny")
HUB_PREFIX = "hf-hub:"
_HUB_NAME_PATTERN = re.compile(rf"{HUB_PREFIX}\w[\w.-]*/\w[\w.-]*(@[\w.-]+)?", re.ASCII)


def find_backbone_problem(name: str) -> Problem | None:
    """Return why `name` is not a backbone, or None if it is one. No network request is made."""
    if name in RESNET_NAMES or _HUB_NAME_PATTERN.fullmatch(name):
        return None
    cause = f"{quote_text(name)} is not a known backbone"
    if "/" in name or ":" in name:
        return Problem(cause, f"Write a Hugging Face model as `{HUB_PREFIX}ORGANISATION/NAME`.")
    import timm  # imports torch

    known_names = [*RESNET_NAMES, *timm.list_models(), *timm.list_models(include_tags=True)]
    if name in known_names:
        return None
    if closest_name := find_closest_match(name, known_names):
        return Problem(cause, f"Did you mean `{closest_name}`?")
    return Problem(cause, "Use a name from `timm.list_pretrained()`, such as `resnet50`.")
