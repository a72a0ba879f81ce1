import numpy as np
import pytest
import tifffile
from openslide import OpenSlide

from amsf_ray.imaging.slides.jpeg_tiles import JpegTileReader
from amsf_ray.imaging.slides.slide import Slide
from tests.imaging.slides.slide_files import generate_tissue


@pytest.fixture
def jpeg_slide(tmp_path):
    file = tmp_path / "slide.tiff"
    tifffile.imwrite(
        file, generate_tissue(1000)[:900], photometric="rgb", tile=(240, 240), compression="jpeg"
    )
    return file


def assert_matches_openslide(file):
    reader, rng = JpegTileReader(file), np.random.default_rng(0)
    with OpenSlide(file) as slide:
        for size in [(1, 1), (240, 240), (256, 100), (512, 512)] * 3:
            location = tuple(rng.integers(np.subtract(slide.dimensions, size) + 1).tolist())
            expected = np.asarray(slide.read_region(location, 0, size).convert("RGB"))
            np.testing.assert_array_equal(reader.read_region(location, size), expected)


def test_read_region_matches_openslide(jpeg_slide):
    assert_matches_openslide(jpeg_slide)


def test_read_region_matches_openslide_on_a_real_aperio_slide(real_data):
    assert_matches_openslide(real_data / "slides" / "cmu-1-small-region.svs")


@pytest.mark.parametrize("colour_space", ["ycbcr", "rgb"])
@pytest.mark.parametrize("photometric", [tifffile.PHOTOMETRIC.YCBCR, tifffile.PHOTOMETRIC.RGB])
def test_slide_matches_openslide_for_any_colour_space_and_tag(tmp_path, colour_space, photometric):
    file = tmp_path / "slide.tiff"
    options = {"compression": "jpeg", "compressionargs": {"outcolorspace": colour_space}}
    tifffile.imwrite(file, generate_tissue(256), photometric="rgb", tile=(128, 128), **options)
    with tifffile.TiffFile(file, mode="r+") as tiff:
        tiff.pages.first.tags["PhotometricInterpretation"].overwrite(photometric)
    with Slide(file) as slide, OpenSlide(file) as reference:
        expected = reference.read_region((0, 0), 0, (256, 256)).convert("RGB")
        np.testing.assert_array_equal(slide.read_region((0, 0), 0, (256, 256)), expected)


def test_read_region_detects_corruption_within_a_tile(jpeg_slide):
    with tifffile.TiffFile(jpeg_slide) as tiff:
        page = tiff.pages.first
    with jpeg_slide.open("r+b") as stream:
        stream.seek(page.dataoffsets[0] + page.databytecounts[0] // 2)
        stream.write(b"\xff\xd9" * 20)
    with Slide(jpeg_slide) as slide:
        assert slide.read_region((0, 0), 0, (240, 240)) is None
        assert slide.read_region((240, 0), 0, (240, 240)).size == (240, 240)
