import subprocess
import sys

import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from PIL import Image

from amsf_ray.core.errors import InputError
from amsf_ray.imaging.detection import detect_kind
from amsf_ray.imaging.registry import list_source_files
from amsf_ray.imaging.types import ImageSource
from amsf_ray.synthetic.ct import write_contours, write_series
from amsf_ray.synthetic.slides import write_slide
from tests.imaging.slides.slide_files import write_dicom_slide


@pytest.mark.parametrize(
    ("size", "options", "mpp", "expected_kind"),
    [
        (1024, {}, None, "picture"),
        (256, {"tile": (64, 64)}, None, "picture"),
        (256, {"tile": (64, 64)}, 0.5, "slide"),
        (1024, {"tile": (256, 256)}, None, "slide"),
        (256, {"tile": (64, 64), "description": "Aperio Image|MPP = 0.5"}, None, "slide"),
    ],
)
def test_detect_kind_separates_tiff_pictures_from_slides(
    tmp_path, size, options, mpp, expected_kind
):
    tifffile.imwrite(
        tmp_path / "a.tif", np.zeros((size, size, 3), np.uint8), metadata=None, **options
    )
    assert detect_kind(ImageSource(tmp_path / "a.tif", mpp=mpp)) == expected_kind


def test_detect_kind_uses_content_without_an_extension(tmp_path):
    pixels = np.zeros((512, 512, 3), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "picture", "PNG")
    write_slide(tmp_path / "pyramid", pixels, mpp=0.5)
    write_dicom_slide(tmp_path / "wsi" / "nested", pixels)
    write_series(tmp_path / "ct", np.zeros((2, 4, 4)))
    names = ["picture", "pyramid", "wsi", "wsi/nested/S1L0", "ct", "ct/0001.dcm"]
    expected_kinds = ["picture", "slide", "slide", "slide", "ct", "ct"]
    assert [detect_kind(ImageSource(tmp_path / name)) for name in names] == expected_kinds


def test_detect_kind_refuses_a_missing_file(tmp_path):
    with pytest.raises(InputError, match="no such file"):
        detect_kind(ImageSource(tmp_path / "absent.png"))


@pytest.mark.parametrize("name", ["a.nhdr", "a.nrrd", "a.nii.gz"])
def test_list_source_files_returns_every_file_of_a_volume(tmp_path, name):
    sitk.WriteImage(sitk.Image(4, 4, 4, sitk.sitkInt16), tmp_path / name)
    written_files = set(tmp_path.iterdir())
    (tmp_path / "another.nrrd").touch()
    assert set(list_source_files(ImageSource(tmp_path / name))) == written_files


def test_list_source_files_includes_the_mask(tmp_path):
    series = write_series(tmp_path / "ct" / "nested", np.zeros((2, 4, 4)))
    mask = tmp_path / "mask.nii"
    assert list_source_files(ImageSource(tmp_path / "ct", mask)) == [*series.files, mask]
    assert list_source_files(ImageSource(series.files[0])) == series.files


def test_list_source_files_includes_a_mirax_data_directory(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a" / "Data0000.dat").touch()
    Image.new("RGB", (8, 8)).save(tmp_path / "a.mrxs", "JPEG")
    assert list_source_files(ImageSource(tmp_path / "a.mrxs")) == [
        tmp_path / "a.mrxs",
        tmp_path / "a/Data0000.dat",
    ]


def test_load_image_imports_no_slow_library_for_a_picture(tmp_path):
    Image.new("L", (8, 8)).save(tmp_path / "a.png")
    script = """
import pathlib, sys
from amsf_ray.imaging.registry import CtConfig, ImageSource, SlideConfig, load_image
load_image(ImageSource(pathlib.Path("a.png")), ct=CtConfig(), slides=SlideConfig())
assert not {"pydicom", "SimpleITK", "openslide", "torch", "ray"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_list_source_files_expands_a_mask_directory(tmp_path):
    series = write_series(tmp_path / "series", np.zeros((2, 8, 8)))
    contours = write_contours(tmp_path / "mask" / "1.dcm", series, {"GTV": np.ones((2, 8, 8))})
    assert set(list_source_files(ImageSource(tmp_path / "series", contours.parent))) == {
        *series.files,
        contours,
    }
