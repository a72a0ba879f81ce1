"""One feature for each channel of each feature layer, all from one forward pass."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property

import numpy as np
import torch
from torch import nn

from amsf_ray.config.training import NetworkConfig
from amsf_ray.imaging.codecs import decode_batch
from amsf_ray.models.amsf import AmsfNetwork
from amsf_ray.models.backbones import get_construction_device
from amsf_ray.models.folded import get_inference_batch_size
from amsf_ray.models.folded_features import build_folded_joint, build_folded_subset
from amsf_ray.models.resnet import ResNetBackbone, get_convolutions
from amsf_ray.models.timm_description import find_description

# Encoded images to float32 [image, feature].
ExtractFunction = Callable[[Sequence[bytes]], np.ndarray]
# A layer's feature indices and its output [image, channel, height, width] to a result.
ReduceFunction = Callable[[slice, torch.Tensor], torch.Tensor]

_CUDNN_FLAGS_LOCK = threading.Lock()


class FeatureExtractor:
    """Computes the spatial mean of each channel of the backbone's and the branches' layers.

    The output of a convolution is taken before BatchNorm.

    Args:
        config: The settings of the trained `AmsfNetwork`.
        source_count: Its number of sources.
        weights: Its state dict.
        device: The torch device that runs it.
    """

    def __init__(
        self,
        config: NetworkConfig,
        source_count: int,
        weights: Mapping[str, np.ndarray],
        device: str = "cpu",
    ) -> None:
        self.image_size, self.device = config.image_size, device
        with get_construction_device(config.backbone):
            self.network = AmsfNetwork(config, source_count, find_description(weights))
        self.network.load_state_dict({k: torch.tensor(v) for k, v in weights.items()}, assign=True)
        self.network.requires_grad_(False).eval()
        self.network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.batch_size = get_inference_batch_size(self.image_size, device)
        self.is_resnet = isinstance(self.network.backbone, ResNetBackbone)
        backbone_counts = self.network.backbone.feature_counts
        feature_counts = {f"backbone.{name}": count for name, count in backbone_counts.items()}
        for name, conv in get_convolutions(self.network.branches).items():
            feature_counts[f"branches.{name}"] = conv.out_channels
        self._feature_slices, start = {}, 0
        for name, count in feature_counts.items():
            self._feature_slices[name] = slice(start, start := start + count)

    @property
    def feature_layer_names(self) -> list[str]:
        """The name of each feature's layer."""
        slices = self._feature_slices.items()
        return [name for name, span in slices for _ in range(span.start, span.stop)]

    def __call__(self, images: Sequence[bytes]) -> np.ndarray:
        """Return float32 [image, feature] for the encoded `images`."""
        return self._full_extractor(images)

    def build_subset_extractor(self, feature_indices: np.ndarray) -> ExtractFunction:
        """Return a thread-safe function that computes `self(images)[:, feature_indices]`."""
        if not self.is_resnet:
            return lambda images: self._run_batches(self._compute_means, images)[:, feature_indices]
        indices, columns = np.unique(feature_indices, return_inverse=True)
        folded = build_folded_subset(self.network, indices)
        return lambda images: self._run_batches(folded, images)[:, columns]

    def build_joint_extractor(
        self, *others: "FeatureExtractor"
    ) -> Callable[[Sequence[bytes]], list[np.ndarray]]:
        """Return a function that computes the features of this extractor and of each of `others`.

        The leading ResNet stages that are equal in all networks are computed once.
        """
        extractors = (self, *others)
        if not self.is_resnet:
            return lambda images: [extractor(images) for extractor in extractors]
        folded, boundaries = build_folded_joint([extractor.network for extractor in extractors])

        def extract_features(images: Sequence[bytes]) -> list[np.ndarray]:
            common, *suffix_features = np.hsplit(self._run_batches(folded, images), boundaries)
            return [np.hstack([common, features]) for features in suffix_features]

        return extract_features

    def reduce_layer_outputs(
        self, pixels: np.ndarray | torch.Tensor, reduce: ReduceFunction
    ) -> list[torch.Tensor]:
        """Return `reduce(feature_slice, output)` for each layer, in feature order.

        `pixels` are [image, height, width, 3], from 0 to 255. The results are differentiable with
        respect to `pixels`.
        """
        with self._disable_tf32():
            return self._reduce_layers(self._normalize_pixels(pixels), reduce)

    @cached_property
    def _full_extractor(self) -> ExtractFunction:
        return self.build_subset_extractor(np.arange(len(self.feature_layer_names)))

    def _reduce_layers(self, batch: torch.Tensor, reduce: ReduceFunction) -> list[torch.Tensor]:
        results = {}

        def record_output(name: str, output: torch.Tensor) -> None:
            results[name] = reduce(self._feature_slices[name], output)

        last_map = self.network.backbone.forward_recording(
            batch, lambda name, output: record_output(f"backbone.{name}", output)
        )
        for index, branch in enumerate(self.network.branches):
            output = last_map
            for name, layer in branch.named_children():
                output = layer(output)
                if isinstance(layer, nn.Conv2d):
                    record_output(f"branches.{index}.{name}", output)
        return [results[name] for name in self._feature_slices]

    def _compute_means(self, batch: torch.Tensor) -> torch.Tensor:
        return torch.cat(self._reduce_layers(batch, lambda _, maps: maps.mean(dim=(2, 3))), dim=1)

    def _run_batches(
        self, compute_means: Callable[[torch.Tensor], torch.Tensor], images: Sequence[bytes]
    ) -> np.ndarray:
        batch_features = []
        for start in range(0, len(images), self.batch_size):
            pixels = decode_batch(images[start : start + self.batch_size], self.image_size)
            with torch.inference_mode(), self._disable_tf32():
                batch_features.append(compute_means(self._normalize_pixels(pixels)).cpu().numpy())
        return np.concatenate(batch_features)

    def _normalize_pixels(self, pixels: np.ndarray | torch.Tensor) -> torch.Tensor:
        return self.network.backbone.normalize_images(torch.as_tensor(pixels, device=self.device))

    @contextmanager
    def _disable_tf32(self) -> Iterator[None]:
        if self.device == "cpu":
            yield
            return
        # With TF32, GPU and CPU features would differ in the third digit. The flag is
        # process-wide, so the lock prevents another thread from restoring it during a pass.
        with _CUDNN_FLAGS_LOCK, torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            yield
