import numpy as np
from PIL import Image

from amsf_ray.imaging.codecs import (
    decode_batch,
    decode_image,
    encode_png,
    render_with_contour,
    resize_to_square,
)
from amsf_ray.imaging.types import ImageSample


def test_resize_to_square_pads_without_distortion():
    expected = np.zeros((20, 20))
    expected[5:15] = 200
    assert np.array_equal(resize_to_square(Image.new("L", (80, 40), 200), 20), expected)


def test_resize_to_square_antialiases():
    stripes = np.tile(np.uint8([0, 255]), (90, 45))
    assert np.abs(np.asarray(resize_to_square(Image.fromarray(stripes), 10)) - 127.5).max() < 8


def test_decode_batch_mixes_grey_and_colour():
    grey, colour = np.full((4, 4), 9, np.uint8), np.full((8, 8, 3), (1, 2, 3), np.uint8)
    batch = decode_batch([encode_png(grey), encode_png(colour)], 6)
    assert (batch.shape, batch.dtype) == ((2, 6, 6, 3), np.uint8)
    assert batch[:, 3, 3].tolist() == [[9, 9, 9], [1, 2, 3]]


def test_render_with_contour_draws_only_outside_the_lesion():
    mask = np.zeros((32, 32), np.uint8)
    mask[8:24, 8:24] = 255
    rendered = np.asarray(
        decode_image(
            render_with_contour(ImageSample(encode_png(mask // 4), "ct", encode_png(mask)), 32)
        )
    )
    contour = rendered[..., 0] > 160
    assert contour[7:25, 7:25].sum() == contour.sum() == 18**2 - 16**2
    assert not contour[mask > 0].any()
