"""Tests on pretrained features that decide whether to use, swap or drop a source."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import safetensors.torch
import torch
from scipy.spatial.distance import cdist

from amsf_ray.config.training import NetworkConfig, SourceUse
from amsf_ray.imaging.codecs import decode_batch
from amsf_ray.models.backbones import load_backbone
from amsf_ray.models.losses import compute_wasserstein_distance

MAX_IMAGE_SIZE = 96
PERMUTATION_COUNT = 50
# Both thresholds are in standard deviations of the permutation distribution.
MIN_CLASS_SEPARATION = 3  # under 5% of sources with random labels pass
MIN_SWAP_MARGIN = 1.5  # below it, the study's class pairing is used


class DomainFeatures(NamedTuple):
    """The screening input of one domain, with one row for each image."""

    features: np.ndarray  # standardised within the domain, to remove the domain shift
    labels: np.ndarray
    groups: np.ndarray  # equal for the images of one patient or slide


class SourceScreener:
    """Extracts and caches features with the backbone of `config` and its `pretrained` weights."""

    def __init__(self, config: NetworkConfig, pretrained: bytes) -> None:
        backbone = load_backbone(config.backbone, safetensors.torch.load(pretrained))
        self._normalize_images = backbone.normalize_images
        self._forward = backbone.build_inference_function()
        self._image_size = min(config.image_size, MAX_IMAGE_SIZE)
        self._feature_cache: dict[bytes, np.ndarray] = {}

    def extract_features(
        self, images: Sequence[bytes], labels: np.ndarray, groups: np.ndarray
    ) -> DomainFeatures:
        """Return the features of the encoded `images`, with their `labels` and `groups`."""
        if uncached_images := [image for image in images if image not in self._feature_cache]:
            pixels = torch.from_numpy(decode_batch(uncached_images, self._image_size))
            features = self._forward(self._normalize_images(pixels)).mean(dim=(2, 3)).numpy()
            self._feature_cache.update(zip(uncached_images, features, strict=True))
        rows = np.array([self._feature_cache[image] for image in images], float)
        return DomainFeatures(
            (rows - rows.mean(axis=0)) / (rows.std(axis=0) + 1e-3), labels, groups
        )


def screen_source(target: DomainFeatures, source: DomainFeatures) -> SourceUse:
    """Return how to use `source` for `target`, by permutation tests whose unit is the group."""
    rng = np.random.default_rng(0)
    target, source_means = _average_groups(target), _average_groups(source)
    products = source_means.features @ source_means.features.T
    labelings = np.array([source_means.labels, *_permute_labels(source_means, rng)])
    # The squared distance between the class means, up to a factor.
    observed, *permuted = (row @ products @ row for row in labelings - source_means.labels.mean())
    if observed - np.mean(permuted) <= MIN_CLASS_SEPARATION * np.std(permuted):
        return SourceUse.DROPPED

    distances = cdist(target.features, source.features)

    def compute_swap_cost(labels: np.ndarray) -> float:
        """Return the transport cost of the swapped class pairing minus that of the stated one."""
        return sum(
            (-1 if a == b else 1)
            * compute_wasserstein_distance(distances[np.ix_(labels == a, source.labels == b)])
            for a in (0, 1)
            for b in (0, 1)
        )

    if (observed := compute_swap_cost(target.labels)) >= 0:
        return SourceUse.AS_STATED
    permuted = [compute_swap_cost(labels) for labels in _permute_labels(target, rng)]
    null_mean = min(float(np.mean(permuted)), 0)  # nonzero if the classes differ in size
    should_swap = observed < null_mean - MIN_SWAP_MARGIN * np.std(permuted)
    return SourceUse.SWAPPED if should_swap else SourceUse.AS_STATED


def _average_groups(sample: DomainFeatures) -> DomainFeatures:
    """Return one mean row for each group and class of `sample`, in order of first appearance."""
    rows_by_key = defaultdict(list)
    for row, label, group in zip(*sample, strict=True):
        rows_by_key[label, group].append(row)
    labels, groups = np.array(list(rows_by_key)).T
    means = np.array([np.mean(rows, axis=0) for rows in rows_by_key.values()])
    return DomainFeatures(means, labels, groups)


def _permute_labels(means: DomainFeatures, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield `PERMUTATION_COUNT` label vectors for `means`, a result of `_average_groups`.

    Groups with one class exchange labels. A group with both swaps its two with probability 1/2.
    """
    _, group_indices, row_counts = np.unique(means.groups, return_inverse=True, return_counts=True)
    is_paired = row_counts[group_indices] == 2
    paired_groups, pair_indices = np.unique(means.groups[is_paired], return_inverse=True)
    for _ in range(PERMUTATION_COUNT):
        labels = means.labels.copy()
        labels[~is_paired] = rng.permutation(labels[~is_paired])
        labels[is_paired] ^= rng.integers(2, size=len(paired_groups))[pair_indices]
        yield labels
