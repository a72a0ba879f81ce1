"""The content, size and scale of crops."""

import numpy as np
import pytest

from amsf_ray.core.errors import LimitError
from amsf_ray.imaging.codecs import decode_image
from tests.imaging.volumes.scans import Scan, create_phantom, get_error_message, read_scan


def decode_sample(sample):
    return np.asarray(decode_image(sample.image)), np.asarray(decode_image(sample.mask)) > 0


@pytest.fixture(scope="module")
def unit_spacing_scan(tmp_path_factory):
    """A scan with 1 mm pixels and its files, so that a 1 mm crop needs no interpolation."""
    scan, directory = create_phantom(spacing=(2, 1, 1)), tmp_path_factory.mktemp("unit")
    return scan, scan.write_itk(directory / "ct.nii", scan.hu), scan.write_itk(directory / "m.nii")


def test_crop_slice_returns_the_windowed_square_around_the_lesion(unit_spacing_scan):
    scan, *files = unit_spacing_scan
    crops = read_scan(*files, pixel_mm=1, margin_mm=2, window=(50, 300)).samples
    # The widest slice spans 18 mm. The last one's box is rows 12 to 18 and columns 15 to 19.
    image, crop_mask = decode_sample(crops[-1])
    expected = ((scan.hu[5, 4:26, 6:28] + 100) / 300).clip(0, 1) * 255
    assert np.abs(image - expected).max() <= 0.501
    assert np.array_equal(crop_mask, scan.mask[5, 4:26, 6:28])
    assert [crop.area for crop in crops] == scan.mask[2:6].sum(axis=(1, 2)).tolist()
    assert {decode_image(crop.image).size for crop in crops} == {(22, 22)}


def test_crop_slice_pads_with_air(unit_spacing_scan):
    image, _ = decode_sample(
        read_scan(*unit_spacing_scan[1:], margin_mm=40, window=(-1000, 400)).samples[0]
    )
    assert image[-1, -1] == 128


def test_crop_slice_zeroes_the_background_on_request(unit_spacing_scan):
    image, crop_mask = decode_sample(
        read_scan(*unit_spacing_scan[1:], keep_background=False).samples[1]
    )
    assert image[crop_mask].all()
    assert not image[~crop_mask].any()


def test_read_ct_drops_slices_below_min_area(unit_spacing_scan):
    loaded = read_scan(*unit_spacing_scan[1:], min_area_mm2=24)
    assert (len(loaded.samples), loaded.metadata["lesion_slices"]) == (3, 4)
    assert "min_area_mm2" in get_error_message(*unit_spacing_scan[1:], min_area_mm2=500)


def test_read_ct_uses_field_mm_as_the_crop_size(unit_spacing_scan):
    loaded = read_scan(*unit_spacing_scan[1:], field_mm=12, pixel_mm=0.5)
    assert {decode_image(crop.image).size for crop in loaded.samples} == {(24, 24)}
    assert "truncates it" in loaded.warnings[0]
    with pytest.raises(LimitError):
        read_scan(*unit_spacing_scan[1:], field_mm=1000, pixel_mm=0.05)


def test_read_ct_returns_whole_slices_with_or_without_a_mask(unit_spacing_scan):
    scan, image, mask = unit_spacing_scan
    unmasked = read_scan(image, whole_slices=True, pixel_mm=1).samples
    assert [crop.mask for crop in unmasked] == [None] * 8
    masked = read_scan(image, mask, whole_slices=True, pixel_mm=1).samples
    assert [crop.image for crop in masked] == [crop.image for crop in unmasked[2:6]]
    assert np.array_equal(decode_sample(masked[0])[1], scan.mask[2])


@pytest.mark.parametrize("spacing", [(0.5, 0.5), (1.25, 1.25), (0.5, 1.25), (1, 0.4)])
def test_crop_slice_scale_is_independent_of_pixel_spacing(tmp_path, spacing):
    """A bright block of 10 × 20 mm."""
    y, x = np.indices((90, 100)) * np.reshape(spacing, (2, 1, 1))
    block = ((y >= 10) & (y < 20) & (x >= 10) & (x < 30))[None]
    affine = np.column_stack([np.diag((3, *spacing))[::-1], (5, 5, 5)])
    scan = Scan(np.where(block, 240, -160), block, affine)
    scan.write_dicom(tmp_path / "ct")
    (crop,) = read_scan(tmp_path / "ct", scan.write_itk(tmp_path / "m.nii"), pixel_mm=0.5).samples
    image, crop_mask = decode_sample(crop)
    assert (image.shape, crop.area) == ((80, 80), pytest.approx(200))
    for foreground in (image > 127, crop_mask):
        assert (foreground.any(axis=1).sum(), foreground.any(axis=0).sum()) == (20, 40)
