"""`UnitCheck` refuses values that are not Hounsfield units, in every file format."""

import numpy as np
import pytest

from tests.imaging.dicom.test_pixel_data import store_signed_pixels
from tests.imaging.volumes.scans import (
    Scan,
    create_phantom,
    edit_series,
    get_error_message,
    read_scan,
)

RADII = np.hypot(*(np.indices((3, 64, 64))[1:] - 31.5))
CONTAINERS = pytest.mark.parametrize("container", ["dicom", "ct.nii.gz", "ct.nrrd"])


def build_body(radius=22, noise_hu=8):
    """Return concentric air, fat, muscle, bone and lesion, in HU."""
    layers = [limit * radius > RADII for limit in (0.2, 0.3, 0.8, 1)]
    hu = np.select(layers, [120, 1000, 40, -100], -1000)
    return np.rint(hu + np.random.default_rng(0).normal(0, noise_hu, hu.shape))


def add_padding(values, padding=-2000):
    return np.where(RADII > 32, padding, values)


def apply_window(hu, level, width):
    return np.rint(((hu - level) / width + 0.5).clip(0, 1) * 255)


def write_image_and_mask(directory, container, values):
    scan = Scan(values, RADII < 3, create_phantom().affine)
    if container == "dicom":
        edit_series(
            scan.write_dicom(directory / container),
            lambda image, index: store_signed_pixels(image, values[index]),
        )
    else:
        scan.write_itk(directory / container, values.astype(np.float32))
    return directory / container, scan.write_itk(directory / "mask.nii")


CONVERSIONS = {
    "no intercept": lambda hu: hu + 1024,
    "no intercept, negative noise": lambda hu: hu + 980,
    "no intercept, padded": lambda hu: add_padding(hu + 1024),
    "no intercept, padded as air": lambda hu: add_padding(hu + 1024, -1000),
    "no intercept of 8192, padded": lambda hu: add_padding(hu + 8192),
    "intercept twice": lambda hu: hu - 1024,
    "intercept twice, padded": lambda hu: add_padding(hu - 1024, -3024),
    "intercept twice, clipped": lambda hu: np.maximum(hu - 1024, -1024),
    "abdominal window": lambda hu: apply_window(hu, 40, 400),
    "lung window": lambda hu: apply_window(hu, -600, 1500),
    "bone window": lambda hu: apply_window(hu, 300, 4000),
    "window under the old intercept": lambda hu: apply_window(hu, 40, 400) - 1024,
}


@CONTAINERS
@pytest.mark.parametrize("conversion", CONVERSIONS)
def test_unit_check_refuses_other_units(tmp_path, container, conversion):
    values = CONVERSIONS[conversion](build_body())
    assert "not Hounsfield units" in get_error_message(
        *write_image_and_mask(tmp_path, container, values)
    )


VALID_VOLUMES = {
    "body": build_body,
    "no noise": lambda: build_body(noise_hu=0),
    "limb in air, padded": lambda: add_padding(build_body(radius=5), -2048),
    "padded": lambda: add_padding(build_body(), -3024),
    "clipped to a window": lambda: build_body().clip(-160, 240),
    "lung": lambda: np.where(
        RADII < 3, -600, np.random.default_rng(0).integers(-950, -750, RADII.shape)
    ),
    "cropped inside the liver": lambda: (
        np.random.default_rng(0).normal(100, 15, RADII.shape).round()
    ),
}


@CONTAINERS
@pytest.mark.parametrize("name", VALID_VOLUMES)
def test_unit_check_accepts_hounsfield_units(tmp_path, container, name):
    values = VALID_VOLUMES[name]()
    loaded = read_scan(*write_image_and_mask(tmp_path, container, values))
    assert loaded.metadata["lesion_mean_hu"] == pytest.approx(values[RADII < 3].mean())
