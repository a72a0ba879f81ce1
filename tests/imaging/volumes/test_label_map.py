"""Scaled labels and label names in NIfTI label maps."""

import nibabel
import numpy as np
import pytest

from tests.imaging.volumes.scans import get_error_message, read_scan

pytestmark = pytest.mark.usefixtures("series")


@pytest.fixture
def labels(scan):
    labels = scan.mask.astype(np.uint8)
    labels[1:7, 26:29, 3:9] = 7
    return labels


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16, np.uint16, np.int32])
def test_open_label_map_rounds_labels_stored_with_a_slope(
    scan, labels, ct_directory, tmp_path, expected_samples, dtype
):
    image = scan.to_nifti(labels.astype(float))
    image.set_data_dtype(dtype)
    image.to_filename(file := tmp_path / "mask.nii")
    assert nibabel.load(file).dataobj.slope != 1
    assert "several segments: 1; 7." in get_error_message(ct_directory, file)
    assert (
        read_scan(ct_directory, file, "1").samples
        == read_scan(ct_directory, file, "1.000015").samples
        == expected_samples
    )


@pytest.mark.parametrize("byte_order", "<>")
def test_open_label_map_reads_names_from_a_nifti_extension(
    scan, labels, ct_directory, tmp_path, expected_samples, byte_order
):
    table = "".join(
        f'<Label Key="{key}" Alpha="1"><![CDATA[{name}]]></Label>'
        for key, name in {0: "???", 1: "肿瘤", 2: "absent", 7: "liver"}.items()
    )
    xml = f'<?xml version="1.0"?> <CaretExtension><LabelTable>{table}</LabelTable></CaretExtension>'
    image = scan.to_nifti(labels)
    image = nibabel.Nifti1Image(labels.T, image.affine, image.header.as_byteswapped(byte_order))
    for code, content in ((6, "a <comment"), (0, xml)):
        image.header.extensions.append(nibabel.nifti1.Nifti1Extension(code, content.encode()))
    image.to_filename(file := tmp_path / "mask.nii.gz")
    assert '1 "肿瘤"; 7 "liver".' in get_error_message(ct_directory, file)
    loaded = read_scan(ct_directory, file, "肿瘤")
    assert (loaded.samples, loaded.segment) == (expected_samples, "肿瘤")
