"""Patient features and probabilities from a network's softmax heads or the pretrained backbone."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import safetensors.torch
import torch

from amsf_ray.config.methods import NetworkVariantKey
from amsf_ray.config.training import NetworkConfig
from amsf_ray.imaging.codecs import decode_batch
from amsf_ray.method.pooling import pool_slice_features
from amsf_ray.models.adaptation_baselines import SingleHeadNetwork, build_network
from amsf_ray.models.amsf import BaseNetwork
from amsf_ray.models.timm_description import find_description

BATCH_SIZE = 32

# One patient's encoded slices to their mean features and their mean probability.
PatientScorer = Callable[[Sequence[bytes]], tuple[np.ndarray, float]]


def load_softmax_scorer(
    network_key: NetworkVariantKey,
    config: NetworkConfig,
    weights: Mapping[str, np.ndarray],
    device: str,
) -> PatientScorer:
    """Return the scorer of the network of `network_key`, `config` and `weights` on `device`."""
    network = build_network(
        network_key.variant, config, network_key.sources, find_description(weights)
    )
    network.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})
    return _build_scorer(network, config.image_size, device)


def load_frozen_scorer(config: NetworkConfig, pretrained: bytes, device: str) -> PatientScorer:
    """Return the scorer of the backbone of `config` with `pretrained` weights on `device`.

    Only its features are valid, since the head is untrained.
    """
    state = safetensors.torch.load(pretrained)
    network = SingleHeadNetwork(config, find_description(state))
    network.backbone.load_state_dict(state)
    return _build_scorer(network, config.image_size, device)


def _build_scorer(network: BaseNetwork, image_size: int, device: str) -> PatientScorer:
    network.eval().to(device)

    @torch.inference_mode()
    def classify_patient(images: Sequence[bytes]) -> tuple[np.ndarray, float]:
        batches = torch.tensor(decode_batch(images, image_size), device=device).split(BATCH_SIZE)
        outputs = map(network.classify, batches)
        features, log_probabilities = map(torch.cat, zip(*outputs, strict=True))
        probability = log_probabilities[:, 1].double().exp().mean().item()
        return pool_slice_features(features.cpu().numpy()), probability

    return classify_patient
