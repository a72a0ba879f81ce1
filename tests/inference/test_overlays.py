import numpy as np
import pytest

from amsf_ray.imaging.codecs import decode_image, encode_png
from amsf_ray.inference.overlays import render_overlays
from tests.serving.models import (
    IMAGE_SIZE_PX,
    LESION_RADIUS_PX,
    create_tiny_model,
    generate_lesion,
    generate_pictures,
)


@pytest.fixture(scope="module")
def full_resolution_model():
    return create_tiny_model(size=IMAGE_SIZE_PX)


@pytest.mark.parametrize("label", [0, 1])
def test_render_overlays_peaks_on_a_synthetic_lesion(full_resolution_model, label):
    rng = np.random.default_rng(label)
    for _ in range(8):
        pixels, lesion_mask = generate_lesion(rng, label)
        prediction = full_resolution_model.predict(images := [encode_png(pixels)])
        assert prediction.positive == label
        (overlay,) = render_overlays(full_resolution_model, images, prediction)
        rgb = np.asarray(decode_image(overlay.png).resize((IMAGE_SIZE_PX, IMAGE_SIZE_PX)), int)
        heat_map = rgb[..., 0] - rgb[..., 2]  # amber on grey: red minus blue
        peak = np.unravel_index(heat_map.argmax(), heat_map.shape)
        assert np.hypot(*(peak - np.argwhere(lesion_mask).mean(axis=0))) <= LESION_RADIUS_PX
        assert heat_map[lesion_mask].mean() > 10 * heat_map[~lesion_mask].mean()


def test_render_overlays_draws_the_contour_of_the_matching_mask(model):
    images = generate_pictures(1)
    prediction = model.predict(images)
    masks, expected = [], np.zeros((3, 224, 224), bool)
    for index, start in enumerate([20, 100]):
        mask = np.zeros((224, 224), np.uint8)
        mask[start : start + 40, 60:90] = 255
        masks.append(encode_png(mask))
        expected[index, start - 1 : start + 41, 59:91] = True
        expected[index, mask > 0] = False

    without_masks = render_overlays(model, images, prediction)
    with_masks = render_overlays(model, images, prediction, masks=[*masks, None])

    assert sorted(overlay.slice_index for overlay in with_masks) == [0, 1, 2]
    for plain, contoured in zip(without_masks, with_masks, strict=True):
        before, after = (
            np.asarray(decode_image(overlay.png), int) for overlay in (plain, contoured)
        )
        contour = expected[contoured.slice_index]
        assert np.array_equal((before != after).any(axis=-1), contour)
        # The heat map adds red to grey, so a contour that is mostly blue is distinct from it.
        assert (before[..., 0] >= before[..., 2]).all()
        assert (after[contour, 2] > after[contour, 0] + 200).all()
