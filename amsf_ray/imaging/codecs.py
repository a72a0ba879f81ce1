"""Encoding, decoding and resizing of samples, for the network and for reports."""

import hashlib
from collections.abc import Sequence
from io import BytesIO

import numpy as np
from PIL import Image, ImageChops, ImageFilter, ImageOps

from amsf_ray.imaging.types import ImageSample

CONTOUR_COLOUR = (255, 200, 0)


def encode_png(array: np.ndarray) -> bytes:
    """Return uint8 `array`, [height, width] or [height, width, 3], as a PNG without metadata."""
    buffer = BytesIO()
    # Noisy medical pixels gain little from harder compression, which is several times slower.
    Image.fromarray(array).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def encode_jpeg(image: Image.Image, quality: int = 85) -> bytes:
    """Return `image` as a JPEG of `quality`. Chroma is not subsampled, to preserve stain."""
    buffer = BytesIO()
    image.save(buffer, "JPEG", quality=quality, subsampling=0)
    return buffer.getvalue()


def decode_image(data: bytes) -> Image.Image:
    """Return a sample's PNG or JPEG `data` as an image in mode L or RGB."""
    image = Image.open(BytesIO(data), formats=("PNG", "JPEG"))
    image.load()
    return image


def compute_pixel_digest(array: np.ndarray) -> str:
    """Return the SHA-256 digest of the shape and values of `array`, in hexadecimal."""
    return hashlib.sha256(str(array.shape).encode() + array.tobytes()).hexdigest()


def resize_to_square(image: Image.Image, size: int) -> Image.Image:
    """Return `image` scaled to fit a square of `size` pixels, centred and padded with black."""
    width, height = (max(1, round(length * size / max(image.size))) for length in image.size)
    # Pillow widens the filter when downsampling, so this is antialiased.
    scaled = image.resize((width, height), Image.Resampling.BILINEAR)
    if width == height == size:
        return scaled
    padded = Image.new(image.mode, (size, size))
    padded.paste(scaled, ((size - width) // 2, (size - height) // 2))
    return padded


def decode_batch(encoded_images: Sequence[bytes], size: int) -> np.ndarray:
    """Return `encoded_images` as uint8 [n, size, size, 3]; grey is repeated in each channel."""
    batch = np.empty((len(encoded_images), size, size, 3), np.uint8)
    for output, data in zip(batch, encoded_images, strict=True):
        output[:] = np.atleast_3d(np.asarray(resize_to_square(decode_image(data), size)))
    return batch


def draw_contour(image: Image.Image, mask: bytes | None, colour: tuple[int, int, int]) -> None:
    """Draw the boundary of `mask` on `image` in place, in `colour`, just outside the lesion.

    `image` is an RGB result of `resize_to_square`. Nothing is drawn if `mask` is None.
    """
    if mask is None:
        return
    lesion = resize_to_square(decode_image(mask), image.width).point(
        lambda value: 255 * (value > 127)
    )
    outer_boundary = ImageChops.subtract(lesion.filter(ImageFilter.MaxFilter(3)), lesion)
    # Where the lesion touches the image border, the border pixels are drawn.
    border = ImageChops.subtract(lesion, ImageOps.expand(ImageOps.crop(lesion, 1), 1))
    image.paste(colour, mask=ImageChops.lighter(outer_boundary, border))


def render_with_contour(sample: ImageSample, size: int) -> bytes:
    """Return `sample` as a square JPEG of `size` pixels, with its lesion outlined."""
    image = resize_to_square(decode_image(sample.image), size).convert("RGB")
    draw_contour(image, sample.mask, CONTOUR_COLOUR)
    return encode_jpeg(image)
