import numpy as np

from amsf_ray.data.transforms import augment_sample
from amsf_ray.imaging.codecs import encode_png
from amsf_ray.imaging.types import ImageSample


def augment_repeatedly(pixels, kind):
    sample = ImageSample(encode_png(pixels), kind)
    return [augment_sample(sample, 32, np.random.default_rng(seed), 2) for seed in range(40)]


def test_augment_sample_shifts_ct_and_preserves_size_and_attenuation():
    pixels = np.zeros((32, 32), np.uint8)
    pixels[10:20, 8:16] = 120
    images = augment_repeatedly(pixels, "ct")
    assert len({image.tobytes() for image in images}) > 10
    assert all((image == 120).sum() == 80 * 3 and image.max() == 120 for image in images)


def test_augment_sample_rotates_slides_and_only_flips_photographs():
    pixels = np.full((32, 32, 3), (40, 20, 30), np.uint8)
    pixels[:16, :16] = (200, 150, 180)

    def find_bright_corners(kind):
        return {int(image[::31, ::31, 0].argmax()) for image in augment_repeatedly(pixels, kind)}

    assert find_bright_corners("slide") == {0, 1, 2, 3}
    assert find_bright_corners("picture") == {0, 1}
