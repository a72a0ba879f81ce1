"""Decoding of DICOM pixel data to Hounsfield units."""

from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate

from amsf_ray.core.errors import InputError
from amsf_ray.imaging.types import ImageSource
from amsf_ray.imaging.volumes.reader import open_volume
from tests.imaging.volumes.scans import edit_series, get_error_message, read_scan

PYDICOM_TEST_FILES = Path(pydicom.__file__).parent / "data" / "test_files"


def read_hounsfield_volume(image):
    volume = open_volume(ImageSource(image), None)
    return np.stack(list(volume.read_slices(range(volume.geometry.shape[0]))))


def store_signed_pixels(dataset, values, bits=16):
    dataset.update({"PixelRepresentation": 1, "BitsStored": bits, "HighBit": bits - 1})
    dataset.RescaleIntercept = 0
    dataset.PixelData = values.astype("<i2").tobytes()


def set_transfer_syntax(dataset, syntax):
    if syntax in (uid.JPEGLossless, uid.JPEGLosslessSV1):
        predictor = 1 if syntax == uid.JPEGLosslessSV1 else 4
        unsigned_values = dataset.pixel_array.view("u2")
        codestream = imagecodecs.jpeg8_encode(
            unsigned_values, lossless=True, predictor=predictor, bitspersample=16
        )
        dataset.PixelData = encapsulate([codestream], fragments_per_frame=2)
        dataset["PixelData"].VR = "OB"
    elif syntax.is_compressed:
        dataset.compress(syntax)
    dataset.file_meta.TransferSyntaxUID = syntax


def test_read_hounsfield_slice_applies_per_slice_rescale(scan, series, ct_directory):
    def set_rescale_tags(dataset, index):
        dataset.RescaleSlope, dataset.RescaleIntercept = 0.5 ** (index % 3), -1024 - index
        stored = (scan.hu[index] + 1024 + index) * 2 ** (index % 3)
        dataset.PixelData = stored.astype("<u2").tobytes()

    edit_series(series, set_rescale_tags)
    assert np.array_equal(read_hounsfield_volume(ct_directory), scan.hu)


@pytest.mark.parametrize("unused_bits", [0x0000, 0x5000])
def test_read_hounsfield_slice_sign_extends_12_bit_values(scan, series, ct_directory, unused_bits):
    edit_series(
        series,
        lambda image, index: store_signed_pixels(image, scan.hu[index] & 0xFFF | unused_bits, 12),
    )
    assert np.array_equal(read_hounsfield_volume(ct_directory), scan.hu)


@pytest.mark.parametrize(
    ("stored", "vr", "declared"), [(-2000, "SS", -2000), (-2000, "US", 63536), (4000, "SS", 4000)]
)
def test_read_hounsfield_slice_replaces_padding_with_air(
    scan, series, ct_directory, stored, vr, declared
):
    def add_padding(dataset, index):
        store_signed_pixels(dataset, np.where(scan.hu[index] == -1000, stored, scan.hu[index]))
        dataset.add_new("PixelPaddingValue", vr, declared)

    edit_series(series, add_padding)
    assert np.array_equal(read_hounsfield_volume(ct_directory), scan.hu)


def test_read_hounsfield_slice_does_not_invert_monochrome1(
    scan, ct_directory, mask_file, expected_samples
):
    scan.write_dicom(ct_directory, PhotometricInterpretation="MONOCHROME1")
    assert read_scan(ct_directory, mask_file).samples == expected_samples


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize(
    "syntax",
    [
        uid.JPEGLossless,
        uid.JPEGLosslessSV1,
        uid.JPEGLSLossless,
        uid.JPEG2000Lossless,
        uid.RLELossless,
        uid.DeflatedExplicitVRLittleEndian,
        uid.ImplicitVRLittleEndian,
    ],
    ids=lambda syntax: syntax.keyword,
)
def test_read_hounsfield_slice_decodes_each_transfer_syntax(scan, ct_directory, syntax, signed):
    hu = np.tile(scan.hu[:2], (1, 2, 1))  # the JPEG 2000 encoder needs 32 pixels a side

    def modify_dataset(dataset, index):
        if signed:
            store_signed_pixels(dataset, hu[index])
        set_transfer_syntax(dataset, syntax)

    edit_series(type(scan)(hu, scan.mask, scan.affine).write_dicom(ct_directory), modify_dataset)
    assert np.array_equal(read_hounsfield_volume(ct_directory), hu)


@pytest.mark.parametrize("syntax", [uid.JPEGLosslessSV1, uid.JPEGLSLossless, uid.RLELossless])
@pytest.mark.parametrize("damage", ["file", "stream", "size"])
def test_read_ct_refuses_a_damaged_compressed_slice(
    series, ct_directory, mask_file, syntax, damage
):
    file, dataset = series.files[3], series.slices[3]
    if damage == "size":
        dataset.Rows *= 2
        dataset.PixelData *= 2
    set_transfer_syntax(dataset, syntax)
    dataset.Rows = 30
    if damage == "stream":
        frame = pydicom.encaps.get_frame(dataset.PixelData, 0, number_of_frames=1)
        dataset.PixelData = encapsulate([frame[: len(frame) // 2]])
    dataset.save_as(file)
    if damage == "file":
        file.write_bytes(file.read_bytes()[:-200])
    if (syntax, damage) != (uid.RLELossless, "size"):  # RLE states no size, and may be padded
        assert "0004.dcm: It is empty, truncated or damaged" in get_error_message(
            ct_directory, mask_file
        )


def test_read_ct_decodes_only_the_lesion_slices(series, ct_directory, mask_file, expected_samples):
    dataset = series.slices[0]
    set_transfer_syntax(dataset, uid.JPEGLosslessSV1)
    dataset.PixelData = encapsulate([b"not a codestream"])
    dataset.save_as(series.files[0])
    assert read_scan(ct_directory, mask_file).samples == expected_samples


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.RLELossless])
def test_read_ct_reads_enhanced_multi_frame(
    scan, series, tmp_path, mask_file, expected_samples, syntax
):
    def build_functional_groups(**groups):
        dataset = Dataset()
        for sequence, tags in groups.items():
            setattr(dataset, sequence, [Dataset()])
            dataset[sequence][0].update(tags)
        return dataset

    order = [3, 0, 7, 1, 2, 6, 5, 4]
    image = series.slices[0]
    image.PerFrameFunctionalGroupsSequence = [
        build_functional_groups(
            PlanePositionSequence={
                "ImagePositionPatient": series.slices[index].ImagePositionPatient
            },
            PixelValueTransformationSequence={"RescaleIntercept": -1024 - index, "RescaleSlope": 1},
        )
        for index in order
    ]
    image.SharedFunctionalGroupsSequence = [
        build_functional_groups(
            PlaneOrientationSequence={"ImageOrientationPatient": image.ImageOrientationPatient},
            PixelMeasuresSequence={"PixelSpacing": image.PixelSpacing},
        )
    ]
    del image.ImagePositionPatient, image.ImageOrientationPatient, image.PixelSpacing
    del image.RescaleIntercept, image.RescaleSlope
    image.SOPClassUID = uid.EnhancedCTImageStorage
    frames = np.stack([scan.hu[index] + 1024 + index for index in order]).astype("<u2")
    image.set_pixel_data(frames, "MONOCHROME2", 16)
    set_transfer_syntax(image, syntax)
    image.save_as(tmp_path / "enhanced.dcm")
    assert read_scan(tmp_path / "enhanced.dcm", mask_file).samples == expected_samples


def test_read_ct_refuses_an_iodine_map(scan, ct_directory, mask_file):
    scan.write_dicom(ct_directory, RescaleType="MGML")
    assert "not Hounsfield units" in get_error_message(ct_directory, mask_file)


@pytest.mark.parametrize("name", ["CT_small.dcm", "693_J2KI.dcm", "J2K_pixelrep_mismatch.dcm"])
def test_read_hounsfield_slice_agrees_with_pydicom(name):
    dataset = pydicom.dcmread(PYDICOM_TEST_FILES / name)
    expected = pydicom.pixels.apply_modality_lut(dataset.pixel_array, dataset)
    tissue = dataset.pixel_array != dataset.get("PixelPaddingValue")
    assert np.array_equal(
        read_hounsfield_volume(PYDICOM_TEST_FILES / name)[0][tissue], expected[tissue]
    )


@pytest.mark.parametrize(
    "name", ["RLE", "bigendian", "implicit", "jp2klossless", "jpeg_ls_lossless", "padded"]
)
def test_read_hounsfield_slice_is_independent_of_the_encoding(tmp_path, name):
    """The pydicom test files are MR, so their Modality is changed to CT."""
    content = (PYDICOM_TEST_FILES / f"MR_small_{name}.dcm").read_bytes()
    start = content.index(
        b"MR", content.index(b"\0\x08\0`" if name == "bigendian" else b"\x08\0`\0")
    )
    (tmp_path / "a.dcm").write_bytes(content[:start] + b"CT" + content[start + 2 :])
    expected = pydicom.dcmread(PYDICOM_TEST_FILES / "MR_small.dcm").pixel_array
    assert np.array_equal(read_hounsfield_volume(tmp_path)[0], expected)


def test_read_ct_accepts_only_the_ct_among_pydicom_test_files(tmp_path):
    accepted = set()
    for file in PYDICOM_TEST_FILES.glob("*.dcm"):
        (tmp_path / "a.dcm").write_bytes(file.read_bytes())
        try:
            read_scan(tmp_path / "a.dcm", whole_slices=True)
            accepted.add(file.name)
        except InputError:
            pass
    assert accepted == {"CT_small.dcm", "693_J2KI.dcm", "J2K_pixelrep_mismatch.dcm"}
