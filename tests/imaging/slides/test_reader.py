import pickle
import subprocess
import sys

import numpy as np
import openslide
import pytest
import tifffile

from amsf_ray.config.ct import CtConfig
from amsf_ray.config.slides import SlideConfig
from amsf_ray.core.errors import InputError, LimitError
from amsf_ray.imaging.codecs import decode_image
from amsf_ray.imaging.registry import (
    estimate_bytes,
    list_source_files,
    merge_loaded_images,
    plan_read_tasks,
    run_read_task,
)
from amsf_ray.imaging.slides.reader import plan_regions, read_slide
from amsf_ray.imaging.types import ImageSource
from amsf_ray.synthetic.ct import write_contours, write_series
from amsf_ray.synthetic.slides import GLASS_COLOUR, write_slide
from tests.imaging.slides.slide_files import (
    corrupt_tile,
    decode_tiles,
    generate_tissue,
    load_file,
    write_dicom_slide,
    write_gigapixel_slide,
)

TISSUE = generate_tissue(1024)  # 4 × 4 tiles at 0.5 µm
INK_COLOURS = [
    (20, 40, 160),
    (0, 0, 255),
    (110, 150, 220),
    (30, 130, 70),
    (210, 25, 30),
    (25, 25, 25),
]


@pytest.fixture
def create_slide(tmp_path):
    def write_test_slide(pixels=TISSUE, mpp=0.5, name="slide.tiff", **options):
        return write_slide(tmp_path / name, pixels, mpp=mpp, **options)

    return write_test_slide


def test_read_slide_returns_the_stored_pixels(create_slide):
    loaded_image = load_file(create_slide(TISSUE[:512, :512]))
    quarters = [TISSUE[y : y + 256, x : x + 256] for y in (0, 256) for x in (0, 256)]
    assert np.abs(decode_tiles(loaded_image) - quarters).mean() < 4  # JPEG's error
    assert loaded_image.metadata == {
        "tiles": 4,
        "corrupt_tiles": 0,
        "mpp": 0.5,
        "width": 512,
        "height": 512,
    }
    assert decode_image(loaded_image.overview).size == (512, 512)


@pytest.mark.parametrize("scale", [(2, 2), (2, 1)], ids=["40x", "oblong pixels"])
def test_read_slide_gives_the_same_tiles_at_20x_and_40x(create_slide, tmp_path, scale):
    pixels = TISSUE[:512, :512]
    tifffile.imwrite(
        tmp_path / "fine.tiff",
        pixels.repeat(scale[0], axis=1).repeat(scale[1], axis=0),
        tile=(256, 256),
        resolution=np.multiply(scale, 20_000).tolist(),
        resolutionunit="CENTIMETER",
    )
    assert (
        np.abs(
            decode_tiles(load_file(create_slide(pixels)))
            - decode_tiles(load_file(tmp_path / "fine.tiff"))
        ).mean()
        < 4
    )


def test_read_slide_uses_the_smallest_sufficient_level(create_slide):
    file = create_slide()
    corrupt_tile(file, level=0, tile_index=0)
    assert load_file(file, slides={"tile_px": 64}).metadata["corrupt_tiles"] == 0


@pytest.mark.parametrize(("mpp", "cause"), [(None, "resolution"), (25_400 / 72, "352.8 µm")])
def test_read_slide_requires_mpp_for_a_missing_or_implausible_resolution(create_slide, mpp, cause):
    with pytest.raises(InputError, match=f"{cause}.*`mpp`"):
        load_file(create_slide(mpp=mpp))
    assert load_file(create_slide(mpp=mpp), mpp=0.25).metadata["tiles"] == 4


def test_read_slide_warns_when_mpp_overrides_the_file(create_slide):
    loaded_image = load_file(create_slide(), mpp=0.25)
    assert loaded_image.metadata["tiles"] == 4
    assert "in place of the file's 0.5" in loaded_image.warnings[0]


@pytest.mark.parametrize("mpp", [20, 0, -1, float("nan")])
def test_read_slide_refuses_an_implausible_mpp(create_slide, mpp):
    with pytest.raises(InputError, match="outside"):
        load_file(create_slide(), mpp=mpp)


@pytest.mark.parametrize("glass", [GLASS_COLOUR, (240, 235, 215), (205, 212, 222), (0, 0, 0)])
def test_read_slide_skips_glass(create_slide, glass):
    pixels = TISSUE.copy()
    pixels[:, 320:] = glass
    assert load_file(create_slide(pixels)).metadata["tiles"] == 4


def test_read_slide_treats_transparent_areas_as_white_glass(create_slide):
    pixels = np.dstack([TISSUE, np.full((1024, 1024), 255, np.uint8)])
    pixels[:, 200:] = 0
    tiles = decode_tiles(load_file(create_slide(pixels)))
    assert len(tiles) == 4
    assert tiles[:, :, 208:].min() > 250


@pytest.mark.parametrize("pen", INK_COLOURS)
def test_read_slide_skips_ink_on_tissue_and_on_glass(create_slide, pen):
    pixels = TISSUE.copy()
    pixels[768:] = GLASS_COLOUR
    pixels[:, 300:480] = pen
    assert load_file(create_slide(pixels)).metadata["tiles"] == 9
    pixels[:, :300] = pixels[:, 480:] = GLASS_COLOUR
    with pytest.raises(InputError, match="No tissue"):
        load_file(create_slide(pixels))


@pytest.mark.parametrize("stain", [(150, 100, 60), (170, 180, 210), (70, 45, 130), (235, 210, 225)])
def test_read_slide_accepts_brown_pale_and_dense_stains(create_slide, stain):
    loaded_image = load_file(create_slide(np.full((512, 512, 3), stain, np.uint8)))
    assert (loaded_image.metadata["tiles"], loaded_image.warnings) == (4, [])


def test_read_slide_includes_ink_colours_without_skip_ink(create_slide):
    pixels = TISSUE.copy()
    pixels[:, 256:512] = INK_COLOURS[2]
    assert load_file(create_slide(pixels), slides={"skip_ink": False}).metadata["tiles"] == 16


@pytest.mark.parametrize("levels", [1, 3])
def test_read_slide_skips_and_counts_a_corrupt_tile(create_slide, levels):
    file = create_slide(levels=levels)
    expected_samples = load_file(file).samples
    corrupt_tile(file, level=0, tile_index=1)
    loaded_image = load_file(file)
    assert loaded_image.samples == expected_samples[:1] + expected_samples[2:]
    assert loaded_image.metadata["corrupt_tiles"] == 1
    assert loaded_image.warnings == ["Corrupt tiles were skipped: 1"]


def test_read_slide_tolerates_a_corrupt_downsampled_level(create_slide):
    file = create_slide()
    expected_samples = load_file(file).samples
    corrupt_tile(file, level=2, tile_index=0)
    assert load_file(file).samples == expected_samples


@pytest.mark.parametrize("levels", [1, 3])
def test_read_slide_refuses_a_slide_without_a_readable_tile(create_slide, levels):
    file = create_slide(TISSUE[:768, :256], levels=levels)
    for tile_index in range(3):
        corrupt_tile(file, level=0, tile_index=tile_index)
    with pytest.raises(InputError, match="damaged"):
        load_file(file)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [("a.kfb", b"\xf1\x01\xee\xeeKFB\0", "KFB"), ("a.svs", b"", "incomplete")],
)
def test_read_slide_names_the_cause_of_an_unreadable_format(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=cause):
        load_file(tmp_path / name)


def test_build_tile_grid_refuses_an_empty_or_oversized_grid(create_slide):
    with pytest.raises(InputError, match="smaller than one tile"):
        load_file(create_slide(), slides={"tile_um": 5000})
    with pytest.raises(LimitError, match="spans"):
        load_file(create_slide(np.zeros((2048, 2048, 3), np.uint8)), slides={"tile_um": 0.5})


def test_read_slide_refuses_a_mask(create_slide, tmp_path):
    with pytest.raises(InputError, match="mask"):
        load_file(create_slide(), mask=tmp_path / "tumour.png")


def test_plan_regions_samples_the_quadrants_equally(create_slide):
    config = SlideConfig(tile_um=32, max_tiles=20)
    (region,) = plan_regions(ImageSource(create_slide()), config, 20)
    _, counts = np.unique(region.cells // 8, axis=0, return_counts=True)
    assert counts.tolist() == [5, 5, 5, 5]


def test_merge_loaded_images_equals_read_slide_in_any_order(create_slide):
    source, config = ImageSource(create_slide()), SlideConfig(tile_um=8, tile_px=16, max_tiles=1100)
    corrupt_tile(source.image, level=0, tile_index=15)
    tasks = pickle.loads(pickle.dumps(plan_read_tasks(source, ct=CtConfig(), slides=config)))
    assert len(tasks) == 3
    assert merge_loaded_images([run_read_task(task) for task in tasks[::-1]]) == read_slide(
        source, config
    )


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_read_slide_bounds_memory_for_a_gigapixel_slide_without_a_pyramid(tmp_path, pytestconfig):
    file = write_gigapixel_slide(
        tmp_path / "giant.tiff", lambda y, x: np.hypot(y - 300, x - 90) < 12
    )
    # The peak of this process alone: `ru_maxrss` would carry over that of the parent.
    script = f"""
from pathlib import Path
from tests.imaging.slides.slide_files import load_file
print(load_file(Path({str(file)!r})).metadata["tiles"])
print(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
"""
    output = subprocess.check_output([sys.executable, "-c", script], cwd=pytestconfig.rootpath)
    tile_count, peak_kib = map(int, output.split())
    assert tile_count == 200
    assert peak_kib < 400 * 1024


def test_read_slide_opens_dicom_from_its_directory_or_any_file(create_slide, tmp_path):
    directory = write_dicom_slide(tmp_path / "dicom", TISSUE, PatientName="Planted^Name")
    (directory / "notes.txt").write_text("stray")
    expected = load_file(create_slide()).samples
    for image in (directory, directory / "S1L0", directory / "S1L1"):
        loaded_image = load_file(image)
        assert loaded_image.samples == expected
        assert b"Planted" not in pickle.dumps(loaded_image)
    assert list_source_files(ImageSource(directory / "S1L1")) == [
        directory / "S1L0",
        directory / "S1L1",
    ]


def test_read_slide_gives_the_same_patient_digest_as_ct(tmp_path):
    mask = np.ones((2, 8, 8), bool)
    series = write_series(tmp_path / "ct", mask * 50, patient="P17")
    ct = load_file(
        tmp_path / "ct", mask=write_contours(tmp_path / "rt.dcm", series, {"lesion": mask})
    )
    slide = load_file(write_dicom_slide(tmp_path / "slide", TISSUE[:512, :512], PatientID="P17"))
    assert slide.identity["patient"] == ct.identity["patient"]
    assert "study" not in slide.identity


def test_read_slide_refuses_truncated_dicom(tmp_path):
    write_dicom_slide(tmp_path, TISSUE[:512, :512])
    for file in tmp_path.iterdir():
        file.write_bytes(file.read_bytes()[:500])
    with pytest.raises(InputError, match=r"damaged|incomplete"):
        load_file(tmp_path)


def test_read_slide_requires_series_for_two_dicom_slides(tmp_path):
    write_dicom_slide(tmp_path, TISSUE, number=1)
    write_dicom_slide(tmp_path, TISSUE[:512, :512], number=2)
    with pytest.raises(InputError, match=r"2 DICOM slides.*S1L0, S2L0"):
        load_file(tmp_path)
    assert load_file(tmp_path, series="2").metadata["tiles"] == 4
    assert load_file(tmp_path, series="1.2.3.1").metadata["tiles"] == 16


def test_read_slide_matches_openslide_on_a_real_slide(real_data):
    file = real_data / "slides" / "cmu-1-small-region.svs"
    loaded_image = load_file(file)
    assert loaded_image.metadata["mpp"] == 0.499
    assert 25 <= loaded_image.metadata["tiles"] <= 40  # tissue covers a third of its 8 × 11 cells
    (region,) = plan_regions(ImageSource(file), SlideConfig(), 200)
    with openslide.OpenSlide(file) as reference:
        row, column = region.cells[7].tolist()
        expected = reference.read_region((256 * column, 256 * row), 0, (256, 256)).convert("RGB")
    assert np.abs(decode_tiles(loaded_image)[7] - expected).mean() < 4
    total_bytes = sum(len(sample.image) for sample in loaded_image.samples)
    assert total_bytes < estimate_bytes(ImageSource(file), SlideConfig()) < 5 * total_bytes


@pytest.mark.parametrize("name", ["tcga-cr-7395-01a-01-ts1.svs", "no-resolution.tiff"])
def test_read_slide_requires_mpp_for_real_slides_without_a_resolution(real_data, name):
    with pytest.raises(InputError, match="`mpp`"):
        load_file(real_data / "slides" / name)
    assert load_file(real_data / "slides" / name, mpp=0.5, slides={"max_tiles": 5}).samples


def test_read_slide_refuses_a_real_dicom_slide_smaller_than_a_tile(real_data):
    with pytest.raises(InputError, match="8 × 8 µm"):
        load_file(real_data / "slides" / "dicom")
    assert load_file(real_data / "slides" / "dicom", slides={"tile_um": 2}).metadata["mpp"] == 0.499
