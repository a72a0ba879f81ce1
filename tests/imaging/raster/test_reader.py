import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import ExifTags, Image, PngImagePlugin

from amsf_ray.core.errors import InputError, LimitError
from amsf_ray.imaging.codecs import decode_image
from tests.imaging.slides.slide_files import load_file

GREY = np.random.default_rng(0).integers(10, 200, (24, 40), np.uint8)
COLOUR = np.random.default_rng(1).integers(10, 200, (24, 40, 3), np.uint8)


@pytest.fixture
def save_picture(tmp_path):
    def write_picture(image, name="picture.png", **options):
        image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
        image.save(tmp_path / name, **options)
        return tmp_path / name

    return write_picture


def load_pixels(file):
    return np.asarray(decode_image(load_file(file).samples[0].image))


@given(arrays(np.uint8, st.tuples(st.integers(1, 9), st.integers(1, 9))))
def test_read_picture_gives_the_same_result_for_every_grey_mode(tmp_path_factory, grey):
    directory, loaded_images = tmp_path_factory.mktemp("forms"), []
    for mode in ("L", "LA", "RGB", "RGBA", "P"):
        Image.fromarray(grey).convert(mode).save(directory / f"{mode}.png")
        loaded_images.append(load_file(directory / f"{mode}.png"))
    assert all(loaded_image == loaded_images[0] for loaded_image in loaded_images)
    assert np.array_equal(decode_image(loaded_images[0].samples[0].image), grey)


@pytest.mark.parametrize(
    ("name", "mode"),
    [("a.png", "RGBA"), ("a.png", "P"), ("a.gif", "P"), ("a.bmp", "RGB"), ("a.tif", "CMYK")],
)
def test_read_picture_gives_the_same_result_for_every_colour_mode(save_picture, name, mode):
    palette = Image.fromarray(COLOUR).quantize(64)
    converted = palette if mode == "P" else palette.convert("RGB").convert(mode)
    assert load_file(save_picture(converted, name)) == load_file(
        save_picture(palette.convert("RGB"))
    )


@pytest.mark.parametrize("eight_bit", [GREY, COLOUR], ids=["grey", "colour"])
@pytest.mark.parametrize("factor", [1, 256, 257])
def test_read_picture_recovers_8_bit_values_stored_in_16_bits(
    save_picture, tmp_path, eight_bit, factor
):
    scaled = eight_bit.astype(np.uint16) * factor
    (tmp_path / "wide.png").write_bytes(imagecodecs.png_encode(scaled))
    tifffile.imwrite(tmp_path / "wide.tif", scaled, compression="lzw", byteorder=">")
    assert (
        load_file(tmp_path / "wide.png")
        == load_file(tmp_path / "wide.tif")
        == load_file(save_picture(eight_bit))
    )


@pytest.mark.parametrize("eight_bit", [GREY, COLOUR], ids=["grey", "colour"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_read_picture_scales_unit_floats_to_8_bits(tmp_path, eight_bit, dtype):
    photometric = "rgb" if eight_bit.ndim == 3 else "minisblack"
    tifffile.imwrite(tmp_path / "a.tif", (eight_bit / 255).astype(dtype), photometric=photometric)
    assert np.array_equal(load_pixels(tmp_path / "a.tif"), eight_bit)


@pytest.mark.parametrize(
    ("dtype", "low", "step"),
    [
        ("uint16", 0, 16),
        ("uint16", 31_000, 3),
        ("int16", -30_000, 240),
        ("uint32", 3e9, 1000),
        ("float32", -1.5, 0.01),
    ],
)
def test_read_picture_normalises_high_bit_depths_without_clipping(tmp_path, dtype, low, step):
    ramp = np.arange(256).reshape(16, 16)
    tifffile.imwrite(tmp_path / "a.tif", (low + step * ramp).astype(dtype))
    assert np.array_equal(load_pixels(tmp_path / "a.tif"), ramp)
    assert "stretched" in load_file(tmp_path / "a.tif").warnings[0]


def test_read_picture_maps_non_finite_values_to_black(save_picture):
    values = np.array([[np.nan, -5, 5, np.inf]], np.float32)
    assert load_pixels(save_picture(values, "a.tif")).tolist() == [[0, 0, 255, 0]]


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.jpg"])
def test_read_picture_applies_exif_orientation(save_picture, name):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # rotate 90 degrees clockwise for display
    expected = np.rot90(load_pixels(save_picture(GREY, name)), -1)
    assert np.array_equal(load_pixels(save_picture(GREY, name, exif=exif)), expected)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("planar", ["contig", "separate"])
def test_read_picture_matches_8_bits_for_a_16_bit_colour_tiff(
    save_picture, tmp_path, orientation, planar
):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    values = COLOUR.astype(np.uint16) * 257
    tifffile.imwrite(
        tmp_path / "a.tif",
        values if planar == "contig" else np.moveaxis(values, -1, 0),
        photometric="rgb",
        planarconfig=planar,
        extratags=[(ExifTags.Base.Orientation.value, "H", 1, orientation)],
    )
    assert load_file(tmp_path / "a.tif") == load_file(save_picture(COLOUR, exif=exif))


def test_read_picture_does_not_invert_a_cmyk_jpeg(save_picture):
    file = save_picture(Image.new("RGB", (16, 16), (200, 40, 90)).convert("CMYK"), "a.jpg")
    assert np.abs(load_pixels(file) - np.array([200, 40, 90])).max() <= 2


@pytest.mark.parametrize(("picture", "background"), [(GREY, 0), (COLOUR, 255)])
def test_read_picture_composites_grey_on_black_and_colour_on_white(
    save_picture, picture, background
):
    rgba = np.array(Image.fromarray(picture).convert("RGBA"))
    rgba[:5] = (9, 99, 199, 0)
    result = load_pixels(save_picture(rgba))
    assert (result[:5] == background).all()
    assert np.array_equal(result[5:], picture[5:])


def test_read_picture_does_not_reencode_a_jpeg_without_metadata(save_picture):
    file = save_picture(COLOUR, "a.jpg")
    assert load_file(file).samples[0].image == file.read_bytes()
    assert load_file(file).identity == load_file(save_picture(Image.open(file))).identity


def test_read_picture_strips_metadata(save_picture):
    exif, text = Image.Exif(), PngImagePlugin.PngInfo()
    exif[ExifTags.Base.Artist] = "Planted"
    text.add_text("Patient", "Planted")
    file_with_trailer = save_picture(COLOUR, "c.jpg")
    file_with_trailer.write_bytes(file_with_trailer.read_bytes() + b"Planted")
    tagged_files = [
        save_picture(COLOUR, "a.jpg", exif=exif),
        save_picture(COLOUR, "b.jpg", comment="Planted"),
    ]
    for file in [*tagged_files, file_with_trailer, save_picture(COLOUR, pnginfo=text)]:
        assert b"Planted" in file.read_bytes()
        assert b"Planted" not in load_file(file).samples[0].image


def test_read_picture_preserves_aspect_ratio_and_area_when_downscaling(save_picture):
    (sample,) = load_file(save_picture(np.full((500, 2000), 7, np.uint8), "a.jpg")).samples
    assert (decode_image(sample.image).size, sample.area) == ((512, 128), 1_000_000)


def test_read_picture_measures_area_and_mean_intensity(save_picture):
    loaded_image = load_file(
        save_picture(np.array([[[0, 0, 0], [0, 0, 6]], [[6, 6, 6], [0, 0, 0]]], np.uint8))
    )
    assert (loaded_image.samples[0].area, loaded_image.metadata["mean_intensity"]) == (2, 2)


def test_read_picture_gives_a_blank_picture_no_identity(save_picture):
    assert load_file(save_picture(np.full((4, 4, 3), (1, 2, 3), np.uint8))).identity == {}
    assert load_file(save_picture(np.array([[1, 1], [2, 2]], np.uint8))).identity


@pytest.mark.parametrize(
    ("name", "foreground", "background"),
    [
        ("m.png", np.uint8(1), 0),
        ("m.png", np.uint16(300), 0),
        ("m.jpg", np.uint8(255), 0),
        ("m.tif", np.float32(0.00392), 0),
        ("m.png", np.uint8([0, 0, 1]), 0),
        ("m.png", np.uint8([0, 0, 0, 255]), 0),
        ("m.png", np.uint8([255, 0, 0, 128]), np.uint8([255, 255, 255, 0])),
    ],
)
def test_read_picture_measures_the_same_area_for_every_mask_encoding(
    save_picture, name, foreground, background
):
    mask = np.full((24, 40, *foreground.shape), background, foreground.dtype)
    mask[3:13, 5:12] = foreground
    (sample,) = load_file(save_picture(GREY), mask=save_picture(mask, name)).samples
    assert sample.area == 70 == np.count_nonzero(np.asarray(decode_image(sample.mask))[3:13, 5:12])


def test_read_picture_distinguishes_twenty_labels_from_antialiasing(save_picture):
    labels = np.minimum(np.indices(GREY.shape, np.uint8)[1], 20)
    with pytest.raises(InputError, match="several labels"):
        load_file(save_picture(GREY), mask=save_picture(labels, "mask.png"))


def test_read_picture_requires_roi_for_several_labels(save_picture):
    labels = np.zeros_like(GREY)
    labels[0], labels[1:3] = 1, 2
    coloured = Image.fromarray(labels)
    coloured.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0])
    for mask in (save_picture(labels, "grey.png"), save_picture(coloured, "palette.png")):
        with pytest.raises(InputError, match="one of: 1, 2"):
            load_file(save_picture(GREY), mask=mask)
        assert load_file(save_picture(GREY), mask=mask, roi="2").samples[0].area == 80


@pytest.mark.parametrize(
    ("mask", "cause"), [(GREY * 0, "empty"), (GREY[:5], "40 × 5"), (GREY, "many shades")]
)
def test_read_picture_refuses_an_invalid_mask(save_picture, mask, cause):
    with pytest.raises(InputError, match=cause):
        load_file(save_picture(GREY), mask=save_picture(mask, "mask.png"))


@pytest.mark.parametrize("name", ["a.tif", "a.png", "a.gif"])
def test_read_picture_refuses_several_pages(save_picture, name):
    with pytest.raises(InputError, match="2 pages"):
        load_file(
            save_picture(GREY, name, save_all=True, append_images=[Image.fromarray(GREY // 2)])
        )


def test_read_picture_ignores_a_tiff_thumbnail(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        tiff.write(GREY)
        tiff.write(GREY[::4, ::4], subfiletype=1)
    assert np.array_equal(load_pixels(tmp_path / "a.tif"), GREY)


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif", "a.bmp", "a.webp"])
@pytest.mark.parametrize("fraction", [0, 0.02, 0.8])
def test_read_picture_refuses_a_truncated_file(save_picture, name, fraction):
    file = save_picture(COLOUR, name)
    file.write_bytes(file.read_bytes()[: int(fraction * file.stat().st_size)])
    with pytest.raises(InputError, match="damaged"):
        load_file(file)


def test_read_picture_refuses_too_many_pixels(save_picture):
    with pytest.raises(LimitError, match="80,000,000"):
        load_file(save_picture(Image.new("1", (9000, 9000))))
