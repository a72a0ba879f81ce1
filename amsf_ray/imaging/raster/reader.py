"""Conversion of a picture and its optional mask into one sample."""

from pathlib import Path

import numpy as np
from PIL import Image

from amsf_ray.core.errors import InputError
from amsf_ray.imaging.codecs import compute_pixel_digest, encode_png
from amsf_ray.imaging.raster.decoding import Picture, load_picture
from amsf_ray.imaging.types import ImageSample, ImageSource, LoadedImage

MAX_PICTURE_SIZE_PX = 512  # of a sample's width and height
_MAX_LABELS = 16  # a mask with more values than this has soft edges, from JPEG or antialiasing


def read_picture(source: ImageSource) -> LoadedImage:
    """Return the picture of `source` as one 8-bit sample, with its mask, area and metadata."""
    picture = load_picture(source.image)
    warnings: list[str] = []
    pixels = _composite_on_background(_convert_to_uint8(picture.values, warnings), picture.opacity)
    height, width = pixels.shape[:2]
    if source.mask is None:
        mask, area = None, np.count_nonzero(_merge_channels(pixels))
    else:
        lesion = _read_lesion_mask(source.mask, source.roi, (height, width))
        mask = encode_png((_downscale_pixels(lesion * np.uint8(255)) > 127) * np.uint8(255))
        area = np.count_nonzero(lesion)
    downscaled = _downscale_pixels(pixels)
    is_unchanged = downscaled.shape == picture.values.shape
    image = picture.plain_jpeg if picture.plain_jpeg and is_unchanged else encode_png(downscaled)
    if source.mpp is not None:
        warnings.append(
            "The image is a picture, not a slide: it is not tiled, and `mpp` is ignored"
        )
    is_blank = np.array_equal(pixels[0, 1:], pixels[0, :-1]) and (pixels == pixels[0]).all()
    if is_blank:
        warnings.append("The picture is all one colour")
    mean_intensity = round(int(pixels.sum(dtype=np.uint64)) / pixels.size, 2)
    return LoadedImage(
        "picture",
        [ImageSample(image, "picture", mask, float(area))],
        metadata={"width": width, "height": height, "mean_intensity": mean_intensity},
        warnings=warnings,
        # Equal blank pictures are no evidence of the same patient.
        identity={} if is_blank else {"pixels": compute_pixel_digest(pixels)},
    )


def _convert_to_uint8(values: np.ndarray, warnings: list[str]) -> np.ndarray:
    """Return `values` as uint8: invert a known 8-bit scaling, or else min-max normalise."""
    if values.dtype == np.uint8:
        return values
    finite = np.isfinite(values)
    if not finite.any():
        return np.zeros(values.shape, np.uint8)
    values = np.where(finite, values, values[finite].min())
    min_value, max_value = float(values.min()), float(values.max())
    if min_value >= 0:
        if values.dtype.kind == "f" and max_value <= 1:
            return np.rint(values * 255).astype(np.uint8)
        if max_value <= 255 and not (values % 1).any():
            return values.astype(np.uint8)
        for factor in (np.int32(257), np.int32(256)):
            if max_value <= 255 * factor and not (values % factor).any():
                return (values // factor).astype(np.uint8)
    warnings.append("The picture's values exceed 8 bits, and were stretched to the range 0 to 255")
    return np.rint((values - min_value) * (255 / ((max_value - min_value) or 1))).astype(np.uint8)


def _composite_on_background(pixels: np.ndarray, opacity: np.ndarray | None) -> np.ndarray:
    """Composite grey `pixels` on black (air) in one channel, and colour on white (glass)."""
    if opacity is None:
        return pixels[..., 0] if pixels.ndim == 3 and _is_grey(pixels) else pixels
    if pixels.ndim == 2 or _is_grey(pixels[opacity > 0]):
        return np.rint(np.atleast_3d(pixels)[..., 0] * opacity).astype(np.uint8)
    return np.rint(255 - (255 - pixels) * opacity[..., None]).astype(np.uint8)


def _is_grey(colours: np.ndarray) -> bool:
    red, green, blue = np.moveaxis(colours, -1, 0)
    return np.array_equal(red, green) and np.array_equal(red, blue)


def _merge_channels(pixels: np.ndarray) -> np.ndarray:
    """Return [height, width] values that are zero only where `pixels` is black."""
    return pixels if pixels.ndim == 2 else pixels[..., 0] | pixels[..., 1] | pixels[..., 2]


def _downscale_pixels(pixels: np.ndarray) -> np.ndarray:
    if max(pixels.shape[:2]) <= MAX_PICTURE_SIZE_PX:
        return pixels
    image = Image.fromarray(pixels)
    image.thumbnail((MAX_PICTURE_SIZE_PX, MAX_PICTURE_SIZE_PX), Image.Resampling.LANCZOS)
    return np.asarray(image)


def _read_lesion_mask(file: Path, roi: str | None, shape: tuple[int, int]) -> np.ndarray:
    """Return the label `roi` of the mask `file` as bool [height, width], which must be `shape`."""
    labels = _decode_labels(load_picture(file))
    if labels.shape != shape:
        sizes = [f"{width} × {height}" for height, width in (labels.shape, shape)]
        cause = f"The mask is {sizes[0]} pixels, but its picture is {sizes[1]}"
        raise InputError.from_cause(cause, "Export both at the same size.", file)
    values = np.unique(labels[labels > 0])
    if len(values) == 0:
        raise InputError.from_cause(
            "The mask is empty", "Export a mask that is nonzero inside the lesion.", file
        )
    is_consecutive = np.array_equal(values, np.arange(1, len(values) + 1)) and len(values) < 128
    if len(values) > _MAX_LABELS and not is_consecutive and roi is None:
        fraction = labels / values[-1]
        if np.count_nonzero(fraction > 0.75) < np.count_nonzero(
            (fraction > 0.25) & (fraction <= 0.75)
        ):
            cause = "The mask is a picture with many shades, not a lesion on black"
            raise InputError.from_cause(cause, "Give a mask that is zero outside the lesion.", file)
        return fraction > 0.5
    values_by_name = {f"{value:.8g}": value for value in values}
    if roi is None and len(values) == 1:
        return labels > 0
    if roi not in values_by_name:
        cause = "The mask has several labels" if roi is None else f"The mask has no label {roi!r}"
        remedy = f"Set `roi` to one of: {', '.join(list(values_by_name)[:_MAX_LABELS])}."
        raise InputError.from_cause(cause, remedy, file)
    return labels == values_by_name[roi]


def _decode_labels(mask: Picture) -> np.ndarray:
    """Return one label per pixel of `mask`; the background is zero."""
    values = mask.values
    if mask.opacity is not None and len(np.unique(values[mask.opacity > 0], axis=0)) == 1:
        return mask.opacity > 0.5 * mask.opacity.max()  # one colour on a transparent layer
    if values.ndim == 3 and _is_grey(values):
        values = values[..., 0]
    elif mask.palette_indices is not None and not values[mask.palette_indices == 0].any():
        values = mask.palette_indices  # a label map: entry 0 is black, and the rest are labels
    elif values.ndim == 3:
        values = np.ceil(values @ (299, 587, 114) / 1000)  # luma, rounded up: only black is zero
    return values if mask.opacity is None else values * (mask.opacity > 0)
