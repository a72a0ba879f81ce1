"""The description of a timm model. It is stored with the weights, so loading needs no hub."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel, JsonValue

DESCRIPTION_KEY = "description"  # in a backbone's state dict


class TimmDescription(BaseModel, frozen=True):
    """The arguments that construct the backbone `name`, and its preprocessing."""

    name: str
    architecture: str  # a key of timm's registry
    model_args: dict[str, JsonValue] = {}
    input_size: tuple[int, int, int]  # channels, height, width
    min_input_size: tuple[int, int, int] | None = None
    fixed_input_size: bool
    mean: list[float]
    std: list[float]

    def to_tensor(self) -> torch.Tensor:
        """Return this description as JSON in a uint8 tensor."""
        return torch.tensor(list(self.model_dump_json().encode()), dtype=torch.uint8)


def find_description(state: Mapping[str, Any]) -> TimmDescription | None:
    """Return the description in `state`, the tensors or arrays of a backbone or of a network."""
    for key in (DESCRIPTION_KEY, f"backbone.{DESCRIPTION_KEY}"):
        if key in state:
            return TimmDescription.model_validate_json(np.asarray(state[key]).tobytes())
    return None
