"""Attribution of the ELM's score to the pixels of a patient's images."""

import numpy as np
import torch
from scipy.ndimage import affine_transform, gaussian_filter

from amsf_ray.method.classifier import Classifier
from amsf_ray.models.feature_extractor import FeatureExtractor, ReduceFunction

INTEGRATION_STEP_COUNT = 64
PIXEL_INTEGRATION_STEP_COUNT = 8
BLUR_SIGMA_FRACTION = 1 / 32  # of the image size


def compute_feature_weights(classifier: Classifier, features: np.ndarray) -> np.ndarray:
    """Return the mean gradient of `classifier` on the line from its training mean to `features`.

    These are integrated gradients (Sundararajan et al. 2017): their dot product with
    `features − mean` equals the difference between the two scores.
    """
    fractions = (np.arange(INTEGRATION_STEP_COUNT)[:, None] + 0.5) / INTEGRATION_STEP_COUNT
    points = classifier.mean + fractions * (features - classifier.mean)
    return classifier.compute_gradient(points).mean(axis=0)


def compute_saliency_maps(
    extractor: FeatureExtractor,
    classifier: Classifier,
    features: np.ndarray,
    pixels: np.ndarray,
    positive: bool,
) -> np.ndarray:
    """Return [image, height, width]: each pixel's non-negative contribution to one class.

    Args:
        extractor: The model's network.
        classifier: The model's classifier.
        features: The patient's selected features.
        pixels: uint8 [image, height, width, 3], at the network's image size.
        positive: Whether to explain the positive class or the negative one.
    """
    sign = 1 if positive else -1
    weights = np.zeros(len(extractor.feature_layer_names), np.float32)
    weights[classifier.selected] = compute_feature_weights(classifier, features) * sign

    def sum_channels(feature_slice: slice, output: torch.Tensor) -> torch.Tensor:
        return torch.einsum("nchw,c->nhw", output, output.new_tensor(weights[feature_slice]))

    compute_map = _compute_guided_map if extractor.is_resnet else _compute_integrated_map
    saliency_maps = []
    for image in pixels.astype(np.float32):
        baseline = np.broadcast_to(np.median(image, axis=(0, 1)), image.shape)
        saliency_maps.append(compute_map(extractor, sum_channels, image, baseline))
    return np.stack(saliency_maps)


def _compute_guided_map(
    extractor: FeatureExtractor,
    sum_channels: ReduceFunction,
    image: np.ndarray,
    baseline: np.ndarray,
) -> np.ndarray:
    """Return the saliency of `image` for a network whose feature maps are spatially local.

    A feature is the spatial mean of a kernel's output, so the outputs times the features' weights
    form a class activation map. That map is class-specific, but has the layers' low resolution. As
    in guided Grad-CAM (Selvaraju et al. 2017), it is multiplied by a high-resolution map that is
    not class-specific: each pixel's effect on the same weighted sum.
    """
    # The response to the uniform `baseline` is an artefact of padding, so it is subtracted.
    layer_maps = extractor.reduce_layer_outputs(np.stack([image, baseline]), sum_channels)
    activation_map = sum(
        _upsample_map((image_map - baseline_map).cpu().numpy(), len(image))
        for image_map, baseline_map in layer_maps
    )
    coarse_map = _blur_map(np.asarray(activation_map))
    fine_map = np.abs(_integrate_gradients(extractor, sum_channels, image, baseline, 1))
    return _blur_map(np.maximum(coarse_map - np.median(coarse_map), 0) * fine_map)


def _compute_integrated_map(
    extractor: FeatureExtractor,
    sum_channels: ReduceFunction,
    image: np.ndarray,
    baseline: np.ndarray,
) -> np.ndarray:
    """Return the saliency of `image` for any network: the positive integrated gradients.

    Attention moves information between tokens, so a transformer's class activation map can peak
    far from the pixels that caused it.
    """
    step_count = PIXEL_INTEGRATION_STEP_COUNT
    attributions = _integrate_gradients(extractor, sum_channels, image, baseline, step_count)
    return np.maximum(_blur_map(attributions), 0)


def _integrate_gradients(
    extractor: FeatureExtractor,
    sum_channels: ReduceFunction,
    image: np.ndarray,
    baseline: np.ndarray,
    step_count: int,
) -> np.ndarray:
    """Return [height, width]: each pixel's signed effect on the weighted sum of the features.

    The gradient is averaged over `step_count` points on the line from `baseline` to `image`.
    """
    gradients = []
    for step in range(step_count):
        pixels = baseline + (step + 0.5) / step_count * (image - baseline)
        point = torch.tensor(pixels[None], requires_grad=True)
        layer_maps = extractor.reduce_layer_outputs(point, sum_channels)
        weighted_sum = torch.stack([layer_map.mean() for layer_map in layer_maps]).sum()
        gradients.append(torch.autograd.grad(weighted_sum, point)[0][0].numpy())
    return (np.mean(gradients, axis=0) * (image - baseline)).sum(axis=-1)


def _blur_map(pixel_map: np.ndarray) -> np.ndarray:
    return gaussian_filter(pixel_map, len(pixel_map) * BLUR_SIGMA_FRACTION)


def _upsample_map(layer_map: np.ndarray, image_size: int) -> np.ndarray:
    # A padded convolution centres output i on pixel i × stride, not between two pixels.
    stride = 2 ** round(np.log2(image_size / len(layer_map)))
    shape = (image_size, image_size)
    return affine_transform(layer_map, [1 / stride] * 2, 0, shape, order=1, mode="nearest")
