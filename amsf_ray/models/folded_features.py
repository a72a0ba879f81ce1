"""Folded forward passes that compute the features of networks with a ResNet backbone."""

from collections.abc import Sequence
from typing import cast

import numpy as np
import torch
from torch import nn

from amsf_ray.models.amsf import AmsfNetwork
from amsf_ray.models.folded import FoldedNetwork
from amsf_ray.models.resnet import STEM_MODULE_COUNT, get_convolutions


def build_folded_subset(network: AmsfNetwork, feature_indices: np.ndarray) -> FoldedNetwork:
    """Return a pass that computes the features of `network` at the sorted `feature_indices`."""
    selected_channels, start = {}, 0
    for conv in get_convolutions(network).values():
        channels = feature_indices - start
        selected_channels[conv] = torch.tensor(
            channels[(channels >= 0) & (channels < conv.out_channels)]
        )
        start += conv.out_channels
    suffixes = [(nn.Sequential(), network.branches)]
    return FoldedNetwork(cast(nn.Sequential, network.backbone), suffixes, selected_channels)


def build_folded_joint(networks: Sequence[AmsfNetwork]) -> tuple[FoldedNetwork, np.ndarray]:
    """Return a pass that computes all features of `networks`, and the indices that split them.

    The first part holds the features of the leading stages that are equal in all networks. Each
    further part holds the remaining features of one network.
    """
    first, *others = backbones = [cast(nn.Sequential, network.backbone) for network in networks]
    prefix_length = len(first)
    while prefix_length and not all(
        _have_equal_state(first[:prefix_length], other[:prefix_length]) for other in others
    ):
        prefix_length = prefix_length - 1 if prefix_length > STEM_MODULE_COUNT else 0
    prefix = first[:prefix_length]
    suffixes = [
        (backbone[prefix_length:], network.branches)
        for backbone, network in zip(backbones, networks, strict=True)
    ]
    groups = [_select_all_channels(prefix), *(_select_all_channels(*s) for s in suffixes)]
    selected_channels = {conv: channels for group in groups for conv, channels in group.items()}
    boundaries = np.cumsum([sum(map(len, group.values())) for group in groups[:-1]])
    return FoldedNetwork(prefix, suffixes, selected_channels), boundaries


def _have_equal_state(first: nn.Module, second: nn.Module) -> bool:
    return all(map(torch.equal, first.state_dict().values(), second.state_dict().values()))


def _select_all_channels(*modules: nn.Module) -> dict[nn.Conv2d, torch.Tensor]:
    convs = (conv for module in modules for conv in get_convolutions(module).values())
    return {conv: torch.arange(conv.out_channels) for conv in convs}
