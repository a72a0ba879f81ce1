"""Saliency heat maps drawn over the slices that most support a prediction."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image
from scipy.ndimage import zoom

from amsf_ray.imaging.codecs import decode_batch, draw_contour, encode_png
from amsf_ray.imaging.types import ImageSample
from amsf_ray.inference.model import Model, Prediction
from amsf_ray.inference.saliency import compute_saliency_maps

OVERLAY_SIZE = 224  # height and width in pixels
HEAT_MAP_COLOUR = np.array([255, 176, 0])
MAX_OPACITY = 0.6
CONTOUR_COLOUR = (0, 229, 255)  # cyan: distinct from the amber heat map, also if colour-blind


@dataclass(frozen=True)
class Overlay:
    """One slice with its heat map."""

    slice_index: int  # the index in the patient's images
    png: bytes


def render_overlays(
    model: Model,
    images: Sequence[bytes],
    prediction: Prediction,
    *,
    count: int = 3,
    masks: Sequence[bytes | None] | None = None,
) -> list[Overlay]:
    """Return saliency overlays of the `count` slices that most support the predicted class.

    `prediction` is `model.predict(images)`. `masks` holds each image's `ImageSample.mask` or None;
    where there is a mask, its contour is drawn over the heat map.
    """
    sign = 1 if prediction.positive else -1
    slice_indices = np.argsort(-sign * prediction.slice_scores, kind="stable")[:count]
    selected_images = [images[index] for index in slice_indices]
    image_size = model.metadata.network.image_size
    pixels = decode_batch(selected_images, image_size)
    saliency_maps = compute_saliency_maps(
        model.extractor, model.classifier, prediction.features, pixels, prediction.positive
    )
    heat_maps = zoom(saliency_maps, (1, *[OVERLAY_SIZE / image_size] * 2), order=1)
    opacity = (MAX_OPACITY * heat_maps / (heat_maps.max() or 1))[..., None]
    backgrounds = decode_batch(selected_images, OVERLAY_SIZE)
    blended = (1 - opacity) * backgrounds + opacity * HEAT_MAP_COLOUR
    overlays = []
    for index, array in zip(slice_indices, blended, strict=True):
        image = Image.fromarray(array.astype(np.uint8))
        draw_contour(image, masks[index] if masks else None, CONTOUR_COLOUR)
        overlays.append(Overlay(int(index), encode_png(np.asarray(image))))
    return overlays


def render_case_overlays(
    model: Model, samples: Sequence[ImageSample], prediction: Prediction
) -> list[bytes]:
    """Return the PNG overlays for `cases.html` of `model`'s `prediction` from `samples`."""
    images, masks = [sample.image for sample in samples], [sample.mask for sample in samples]
    return [overlay.png for overlay in render_overlays(model, images, prediction, masks=masks)]
