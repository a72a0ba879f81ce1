"""NIfTI and NRRD images."""

import gzip
from dataclasses import replace

import nibabel
import numpy as np
import pytest

from amsf_ray.core.errors import LimitError
from tests.imaging.volumes.scans import get_error_message, read_scan


@pytest.mark.parametrize(
    "header_variant", ["scaled", "qform", "4D", "metres", "NIfTI-2", "big-endian"]
)
def test_read_ct_accepts_each_nifti_header_variant(
    scan, tmp_path, mask_file, expected_samples, header_variant
):
    image = scan.to_nifti(scan.hu)
    if header_variant == "scaled":
        image = scan.to_nifti((scan.hu + 1024).astype(np.uint16) * 2)
        image.header.set_slope_inter(0.5, -1024)
    elif header_variant == "qform":
        image.set_qform(image.affine, 1)
        image.set_sform(None, 0)
    elif header_variant == "4D":
        image = scan.to_nifti(scan.hu[None].astype(np.float64))
    elif header_variant == "metres":
        image = replace(scan, affine=scan.affine / 1000).to_nifti(scan.hu)
        image.header.set_xyzt_units("meter")
    elif header_variant == "NIfTI-2":
        image = nibabel.Nifti2Image(scan.hu.T, image.affine)
    else:
        image = nibabel.Nifti1Image(scan.hu.T, image.affine, image.header.as_byteswapped(">"))
    image.to_filename(tmp_path / "ct.nii.gz")
    assert read_scan(tmp_path / "ct.nii.gz", mask_file).samples == expected_samples


def test_read_ct_refuses_conflicting_affines_or_several_volumes(scan, tmp_path, mask_file):
    image = scan.to_nifti(scan.hu)
    image.set_qform(scan.reorient(flips=(2,)).to_nifti(scan.hu).affine, 1, update_affine=False)
    image.to_filename(tmp_path / "a.nii")
    assert "qform and sform" in get_error_message(tmp_path / "a.nii", mask_file)
    scan.to_nifti(np.stack([scan.hu, scan.hu])).to_filename(tmp_path / "b.nii")
    assert "2 volumes" in get_error_message(tmp_path / "b.nii", mask_file)


@pytest.mark.parametrize(
    "convert",
    [
        lambda hu: (hu + 1000) / 1300,
        lambda hu: (hu - hu.mean()) / hu.std(),
        lambda hu: hu.clip(0, 255).astype(np.uint8),
        lambda hu: hu + 1024,
    ],
    ids=["0 to 1", "standardised", "windowed", "shifted"],
)
def test_read_ct_refuses_normalized_or_shifted_nifti_values(scan, tmp_path, mask_file, convert):
    assert "not Hounsfield" in get_error_message(
        scan.write_itk(tmp_path / "ct.nii", convert(scan.hu)), mask_file
    )


@pytest.mark.parametrize("name", ["ct.nii", "ct.nii.gz", "ct.nrrd"])
def test_read_ct_refuses_a_truncated_volume(scan, tmp_path, mask_file, name, capfd):
    file = scan.write_itk(tmp_path / name, scan.hu)
    content = file.read_bytes()
    for length in (0, 100, len(content) // 2, len(content) - 300):
        file.write_bytes(content[:length])
        assert name in get_error_message(file, mask_file)
    assert capfd.readouterr().err == ""


def test_read_ct_checks_the_size_limit_from_the_header(scan, tmp_path, mask_file):
    header = scan.to_nifti(scan.hu).header
    header.set_data_shape((4000, 4000, 4000))
    (tmp_path / "ct.nii.gz").write_bytes(gzip.compress(header.binaryblock))
    file = scan.write_itk(tmp_path / "ct.nrrd", scan.hu)
    file.write_bytes(file.read_bytes().replace(b"37 30 8", b"4000 4000 4000"))
    for name in ("ct.nii.gz", "ct.nrrd"):
        with pytest.raises(LimitError):
            read_scan(tmp_path / name, mask_file)


def test_read_ct_refuses_another_format_under_any_suffix(scan, tmp_path, mask_file):
    for name in ("a.nrrd", "a.nii", "a.mha"):
        scan.write_itk(tmp_path / "ct.mha", scan.hu).rename(tmp_path / name)
        assert name in get_error_message(tmp_path / name, mask_file)


@pytest.mark.parametrize("whole_slices", [False, True])
def test_read_ct_refuses_a_gzip_checksum_mismatch(scan, tmp_path, mask_file, whole_slices):
    file = scan.write_itk(tmp_path / "ct.nii.gz", scan.hu)
    content = bytearray(file.read_bytes())
    content[-8] ^= 1  # the trailer is the CRC and the length, 4 bytes each
    file.write_bytes(content)
    message = get_error_message(
        file, None if whole_slices else mask_file, whole_slices=whole_slices
    )
    assert "truncated or damaged" in message
