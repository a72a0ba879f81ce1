"""OME-TIFF, strips and colour planes, against the same pixels in a plain tiled TIFF."""

import numpy as np
import pytest
import tifffile

from amsf_ray.core.errors import InputError, LimitError
from amsf_ray.imaging.detection import detect_kind
from amsf_ray.imaging.slides.tiff import TiffSlide
from amsf_ray.imaging.types import ImageSource
from amsf_ray.synthetic.slides import GLASS_COLOUR, write_slide
from tests.imaging.slides.slide_files import corrupt_tile, decode_tiles, generate_tissue, load_file

PIXELS = generate_tissue(800)[:600].copy()  # 2 × 3 cells at 0.5 µm, and a remainder
PIXELS[256:, 512:] = GLASS_COLOUR
PLANES = np.moveaxis(PIXELS, -1, 0)
TILED = {"tile": (128, 128)}
TAGS = {"resolution": (20_000, 20_000), "resolutionunit": "CENTIMETER", "metadata": None}
JPEG = {"compression": "jpeg", "compressionargs": {"level": 100}}
SEPARATE = {"photometric": "rgb", "planarconfig": "separate"}


def create_ome_options(size=0.5, unit="µm", **metadata):
    for axis in "XY":
        metadata |= {f"PhysicalSize{axis}": size, f"PhysicalSize{axis}Unit": unit}
    return {"ome": True, "metadata": metadata}


def create_plane_options(axes="CYX", **metadata):
    return create_ome_options(axes=axes, **metadata) | {"photometric": "minisblack"}


@pytest.fixture(scope="module")
def expected_tiles(tmp_path_factory):
    file = write_slide(tmp_path_factory.mktemp("slide") / "tiled.tiff", PIXELS, mpp=0.5)
    return decode_tiles(load_file(file))


SUPPORTED_LAYOUTS = {
    "OME": (PIXELS, TILED | create_ome_options()),
    "OME in nm": (PIXELS, TILED | create_ome_options(500, "nm")),
    "OME in mm, tags at 72 dpi": (
        PIXELS,
        TILED | create_ome_options(0.0005, "mm") | {"resolution": (72, 72)},
    ),
    "OME contradicting the tags": (
        PIXELS,
        TILED | TAGS | create_ome_options() | {"resolution": (10_000, 10_000)},
    ),
    "OME in strips": (PIXELS, create_ome_options()),
    "OME in JPEG 2000": (PIXELS, TILED | create_ome_options() | {"compression": "jpeg2000"}),
    "OME planes": (PLANES, TILED | create_plane_options()),
    "OME planes in strips": (PLANES, create_plane_options()),
    "OME planes named BGR": (
        PLANES[::-1],
        TILED | create_plane_options(Channel={"Name": ["Blue", "Green", "Red"]}),
    ),
    "OME planes coloured BGR": (
        PLANES[::-1],
        TILED | create_plane_options(Channel={"Color": [65535, 16711935, -16776961]}),
    ),
    "separate samples": (PLANES, TILED | create_ome_options() | SEPARATE),
    "separate samples in JPEG": (
        PLANES,
        TILED | TAGS | SEPARATE | JPEG,
    ),
    "separate samples in strips": (PLANES, TAGS | SEPARATE | {"rowsperstrip": 70}),
    "one strip": (PIXELS, TAGS),
    "LZW strips": (PIXELS, TAGS | {"rowsperstrip": 7, "compression": "lzw", "predictor": True}),
    "JPEG strips": (PIXELS, TAGS | JPEG | {"rowsperstrip": 64, "subsampling": (1, 1)}),
    "RGBA strips": (np.dstack([PIXELS, np.full((600, 800), 255, np.uint8)]), TAGS),
    "strips in dpi": (PIXELS, {"resolution": (50_800, 50_800), "resolutionunit": "INCH"}),
    "ImageJ": (PIXELS, {"imagej": True, "resolution": (2, 2), "metadata": {"unit": "micron"}}),
    "Aperio strips": (PIXELS, {"description": "Aperio Image\n800x600|MPP = 0.5", "metadata": None}),
    "PNG tiles": (PIXELS, TILED | TAGS | {"compression": "png"}),
}


@pytest.mark.parametrize("name", SUPPORTED_LAYOUTS)
def test_load_image_gives_the_same_tiles_for_every_tiff_layout(tmp_path, expected_tiles, name):
    pixels, options = SUPPORTED_LAYOUTS[name]
    tifffile.imwrite(tmp_path / "slide.tif", pixels, **options)
    loaded_image = load_file(tmp_path / "slide.tif")
    assert (loaded_image.kind, loaded_image.metadata["tiles"], loaded_image.metadata["mpp"]) == (
        "slide",
        5,
        0.5,
    )
    tolerance = 4 if "JPEG" in name else 0
    assert np.abs(decode_tiles(loaded_image) - expected_tiles).mean() <= tolerance


def test_load_image_skips_a_label_stored_before_the_scan(tmp_path, expected_tiles):
    with tifffile.TiffWriter(tmp_path / "slide.tif", ome=True) as tiff:
        tiff.write(generate_tissue(300, seed=1), metadata=create_ome_options(4)["metadata"])
        tiff.write(PIXELS, metadata=create_ome_options()["metadata"], **TILED)
    assert np.array_equal(decode_tiles(load_file(tmp_path / "slide.tif")), expected_tiles)


def test_read_region_equals_array_slices_at_every_level(tmp_path):
    levels = [PLANES, PLANES[:, ::2, ::2]]
    options = TILED | {"photometric": "minisblack", "compression": "zlib"}
    with tifffile.TiffWriter(tmp_path / "slide.tif", ome=True) as tiff:
        tiff.write(levels[0], subifds=1, metadata={"axes": "CYX"}, **options)
        tiff.write(levels[1], subfiletype=1, **options)
    slide, rng = TiffSlide(tmp_path / "slide.tif"), np.random.default_rng(0)
    for level, planes in enumerate(levels):
        rgba = np.dstack([*planes, np.full_like(planes[0], 255)])
        padded = np.pad(rgba, [(0, 900), (0, 900), (0, 0)])
        for x, y, width, height in rng.integers(1, 600, (30, 4)).tolist():
            region = slide.read_region((x << level, y << level), level, (width, height))
            assert np.array_equal(region, padded[y : y + height, x : x + width])


UNSUPPORTED_LAYOUTS = {
    "greyscale": (PLANES[0], TILED | TAGS),
    "greyscale.*PNG": (PLANES[0], TAGS),
    "16-bit": (PLANES.astype(np.uint16), TILED | create_plane_options()),
    "32-bit": (PIXELS.astype(np.float32), TILED | TAGS | {"photometric": "rgb"}),
    "2 channels": (PLANES[:2], TILED | create_plane_options()),
    "stack of 3": (PLANES, TILED | create_plane_options("ZYX")),
    "fluorescence": (PLANES, create_plane_options(Channel={"Name": ["DAPI", "CD3", "CD8"]})),
}


@pytest.mark.parametrize("cause", UNSUPPORTED_LAYOUTS)
def test_load_image_names_the_cause_of_an_unsupported_layout(tmp_path, cause):
    pixels, options = UNSUPPORTED_LAYOUTS[cause]
    tifffile.imwrite(tmp_path / "slide.tif", pixels, **options)
    with pytest.raises(InputError, match=f"slide is unsupported: .*{cause}"):
        load_file(tmp_path / "slide.tif")


@pytest.mark.parametrize("description", ["", "Aperio Image\n800x600|MPP = 0.5"])
def test_load_image_calls_an_unknown_codec_unsupported(tmp_path, description):
    tifffile.imwrite(tmp_path / "slide.tif", PIXELS, description=description, **TILED | TAGS)
    with tifffile.TiffFile(tmp_path / "slide.tif", mode="r+") as tiff:
        tiff.pages.first.tags["Compression"].overwrite(60_001)
    with pytest.raises(InputError, match=r"slide is unsupported: .*compression"):
        load_file(tmp_path / "slide.tif")


def test_load_image_refuses_an_oversized_strip(tmp_path):
    tifffile.imwrite(tmp_path / "slide.tif", shape=(9000, 9000, 3), dtype="uint8", **TAGS)
    with pytest.raises(LimitError, match="strips of 81,000,000 pixels"):
        load_file(tmp_path / "slide.tif")


def test_load_image_counts_corrupt_strips_and_refuses_a_truncated_file(tmp_path):
    file = tmp_path / "slide.tif"
    tifffile.imwrite(file, PIXELS, rowsperstrip=256, compression="zlib", **TAGS)
    corrupt_tile(file, level=0, tile_index=1)
    metadata = load_file(file).metadata
    assert (metadata["tiles"], metadata["corrupt_tiles"]) == (3, 3)
    file.write_bytes(file.read_bytes()[:2000])
    with pytest.raises(InputError, match="damaged"):
        load_file(file)


@pytest.mark.parametrize(
    ("shape", "options", "mpp", "expected_kind"),
    [
        ((512, 512, 3), TAGS, None, "picture"),
        ((600, 800, 3), {"resolution": (300, 300)}, None, "picture"),
        ((600, 800, 3), {}, 0.5, "slide"),
        ((4000, 6000, 3), {}, None, "picture"),
        ((5000, 5000), {}, None, "picture"),
        ((5000, 5000, 3), {}, None, "slide"),
    ],
)
def test_detect_kind_separates_scans_in_strips_from_pictures(
    tmp_path, shape, options, mpp, expected_kind
):
    tifffile.imwrite(tmp_path / "image.tif", shape=shape, dtype="uint8", **options)
    assert detect_kind(ImageSource(tmp_path / "image.tif", mpp=mpp)) == expected_kind
