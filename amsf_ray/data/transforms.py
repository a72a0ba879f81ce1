"""Label-preserving random augmentation of training images."""

import numpy as np
from PIL import Image

from amsf_ray.imaging.codecs import decode_image, resize_to_square
from amsf_ray.imaging.types import ImageSample


def augment_sample(
    sample: ImageSample, image_size: int, generator: np.random.Generator, strength: float
) -> np.ndarray:
    """Return `sample`, augmented with `generator`, as uint8 [`image_size`, `image_size`, 3].

    A greyscale image is treated as a CT slice. `strength` scales the crop and the colour jitter
    of a colour image.
    """
    image = decode_image(sample.image)
    if sample.kind == "slide":
        # Tissue has no canonical orientation, and stains vary. The scale in microns is preserved.
        image = (
            resize_to_square(image, image_size)
            .convert("RGB")
            .rotate(90 * int(generator.integers(4)))
        )
        image = _jitter_colour(image, generator, strength)
    elif image.mode == "L":
        # Attenuation and size are diagnostic, so a scan is only translated and flipped.
        image = _shift_image(resize_to_square(image, image_size), generator).convert("RGB")
    else:
        crop_fraction = generator.uniform(1 - 0.2 * strength, 1)
        left, top = generator.uniform(0, 1 - crop_fraction, 2)
        box = np.array([left, top, left + crop_fraction, top + crop_fraction]) * (image.size * 2)
        corners = (int(box[0]), int(box[1]), int(np.ceil(box[2])), int(np.ceil(box[3])))
        image = _jitter_colour(
            resize_to_square(image.crop(corners), image_size), generator, strength
        )
    if generator.integers(2):
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    return np.asarray(image)


def _shift_image(image: Image.Image, generator: np.random.Generator) -> Image.Image:
    image_size, max_shift = image.width, image.width // 16
    padded = np.pad(np.asarray(image), max_shift, mode="reflect")
    top, left = generator.integers(2 * max_shift + 1, size=2)
    return Image.fromarray(padded[top : top + image_size, left : left + image_size])


def _jitter_colour(
    image: Image.Image, generator: np.random.Generator, strength: float
) -> Image.Image:
    brightness, channel_offsets = 0.1 * generator.uniform(-1, 1), 0.05 * generator.uniform(-1, 1, 3)
    gains = ((1 + strength * brightness) * (1 + strength * channel_offsets)).astype(np.float32)
    lookup_tables = np.minimum(gains[:, None] * np.arange(256, dtype=np.uint8) + 0.5, 255)
    return image.point(lookup_tables.astype(np.uint8).ravel().tolist())
