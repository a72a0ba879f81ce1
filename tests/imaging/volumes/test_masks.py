"""Masks in every format select the voxels that were labelled."""

from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

from amsf_ray.synthetic.ct import write_contours
from tests.imaging.volumes.scans import (
    Scan,
    create_phantom,
    get_error_message,
    read_scan,
    write_seg,
)

pytestmark = pytest.mark.usefixtures("series")
DICOM_MASK_WRITERS = pytest.mark.parametrize("write_mask", [write_contours, write_seg])


@pytest.fixture
def organ(scan):
    organ = np.zeros_like(scan.mask)
    organ[1:7, 26:29, 3:9] = True
    return organ


def test_read_ct_reports_lesion_and_spacing_metadata(scan, ct_directory, mask_file):
    metadata = read_scan(ct_directory, mask_file).metadata
    assert (metadata["lesion_voxels"], metadata["lesion_slices"]) == (scan.mask.sum(), 4)
    assert metadata["lesion_mean_hu"] == pytest.approx(scan.hu[scan.mask].mean())
    assert (metadata["spacing_mm"], metadata["thickness_mm"]) == (0.7813, 2.5)


@pytest.mark.parametrize("name", ["m.nii", "m.nrrd", "m.nhdr"])
def test_read_ct_reorients_a_flipped_and_transposed_mask(
    scan, ct_directory, tmp_path, expected_samples, name
):
    assert (
        read_scan(ct_directory, scan.reorient((2, 0, 1), (0, 2)).write_itk(tmp_path / name)).samples
        == expected_samples
    )


def test_read_ct_accepts_a_mask_cropped_to_the_lesion(
    scan, ct_directory, tmp_path, expected_samples
):
    cropped = replace(scan, mask=scan.mask[2:6, 8:25, 10:28]).translate(scan.affine @ (2, 8, 10, 0))
    assert (
        read_scan(ct_directory, cropped.write_itk(tmp_path / "m.nrrd")).samples == expected_samples
    )


@pytest.mark.parametrize("spacing", [(1, 0.5, 0.5), (4.1, 1.3, 1.7)])
def test_resample_to_agrees_with_itk(scan, ct_directory, tmp_path, spacing):
    cos, sin = np.cos(0.3), np.sin(0.3)
    axes = np.array([[cos, 0, sin], [0, 1, 0], [-sin, 0, cos]]) @ np.diag(spacing)[::-1]
    affine = np.column_stack([axes, (-9.13, -4.21, -17.77)])
    points = np.indices((30, 40, 40)).T @ axes.T + affine[:, 3]
    ball = np.linalg.norm(points - (2, 4, -13), axis=-1).T < 6
    file = Scan(ball, ball, affine).write_itk(tmp_path / "m.nrrd")
    grid = sitk.ReadImage(scan.write_itk(tmp_path / "grid.nrrd"))
    resampled = sitk.Resample(sitk.ReadImage(file), grid, interpolator=sitk.sitkNearestNeighbor)
    expected = sitk.GetArrayFromImage(resampled).sum()
    assert read_scan(ct_directory, file).metadata["lesion_voxels"] == pytest.approx(
        expected, rel=0.01
    )


@pytest.mark.parametrize("missing_fields", ["geometry", "origin", "codes"])
def test_read_ct_refuses_a_mask_without_geometry(scan, tmp_path, missing_fields):
    """The scan contains (0, 0, 0), so the headerless array overlaps it."""
    centered_scan = scan.translate((10, 7, 21))
    centered_scan.write_dicom(tmp_path / "near")
    file, voxels = tmp_path / "m.nii", scan.mask.astype(np.uint8)
    if missing_fields == "geometry":
        sitk.WriteImage(sitk.GetImageFromArray(voxels), file)
    elif missing_fields == "origin":
        centered_scan = centered_scan.translate((-3, -3, -3))
        centered_scan.write_dicom(tmp_path / "near")
        centered_scan.translate(-centered_scan.affine[:, 3]).write_itk(file)
    else:
        type(scan.to_nifti(voxels))(voxels.T, None).to_filename(file)
    assert "header was lost" in get_error_message(tmp_path / "near", file)


@pytest.mark.parametrize("shift", [(300, 0, 0), (0, 0, 300), (0, 0, 10)])
def test_read_ct_refuses_a_mask_outside_the_image(scan, ct_directory, tmp_path, shift):
    assert "outside the image" in get_error_message(
        ct_directory, scan.translate(shift).write_itk(tmp_path / "m.nii")
    )


def test_read_ct_refuses_an_empty_mask(scan, series, ct_directory, tmp_path):
    empty_mask = np.zeros_like(scan.mask, np.uint8)
    assert "The mask is empty" in get_error_message(
        ct_directory, scan.write_itk(tmp_path / "m.nii", empty_mask)
    )
    assert "The mask is empty" in get_error_message(
        ct_directory, write_contours(tmp_path / "rt", series, {"a": empty_mask})
    )


@pytest.mark.parametrize("value", [np.uint8(1), np.uint8(255), np.float32(0.00392)])
def test_open_label_map_accepts_any_single_foreground_value(
    scan, ct_directory, tmp_path, expected_samples, value
):
    assert (
        read_scan(ct_directory, scan.write_itk(tmp_path / "m.nii", scan.mask * value)).samples
        == expected_samples
    )


def test_read_ct_refuses_an_image_as_the_mask_or_no_mask(scan, series, ct_directory, tmp_path):
    assert "not a mask" in get_error_message(
        ct_directory, scan.write_itk(tmp_path / "m.nii", scan.hu)
    )
    assert "not a mask" in get_error_message(ct_directory, series.files[0])
    assert "no mask" in get_error_message(ct_directory)


def test_select_segment_requires_roi_for_several_labels(
    scan, organ, ct_directory, tmp_path, expected_samples
):
    file = scan.write_itk(tmp_path / "m.nii", (organ + 7 * scan.mask).astype(np.uint8))
    assert "several segments: 1; 7" in get_error_message(ct_directory, file)
    assert "1; 7" in get_error_message(ct_directory, file, "2")
    assert read_scan(ct_directory, file, "7").samples == expected_samples


def test_open_label_map_reads_slicer_layers(scan, organ, ct_directory, tmp_path, expected_samples):
    layers = np.stack([organ | scan.mask, scan.mask + 2 * organ], axis=-1).astype(np.uint8)
    segment_metadata = {
        f"Segment{index}_{key}": value
        for index, segment in enumerate([("Stomach", 0, 1), ("Tumour", 1, 1), ("Node", 1, 2)])
        for key, value in zip(("Name", "Layer", "LabelValue"), segment, strict=True)
    }
    file = scan.write_itk(tmp_path / "m.seg.nrrd", layers, **segment_metadata)
    file.write_bytes(file.read_bytes().replace(b"kinds: vector", b"kinds: list"))
    assert '1 "Stomach"; 1 "Tumour"; 2 "Node"' in get_error_message(ct_directory, file)
    assert "several" in get_error_message(ct_directory, file, "1")
    assert read_scan(ct_directory, file, "tumour").samples == expected_samples


@DICOM_MASK_WRITERS
def test_select_segment_matches_a_whole_name_or_number(
    scan, organ, series, ct_directory, tmp_path, expected_samples, write_mask
):
    """The lesion has a hole and an island, and its SEG's frames start inside a byte."""
    file = write_mask(tmp_path / "m.dcm", series, {"GTV nodes": organ, "GTV": scan.mask})
    assert '1 "GTV nodes"; 2 "GTV"' in get_error_message(ct_directory, file)
    assert (
        read_scan(ct_directory, file, "gtv").samples
        == read_scan(ct_directory, file, "2").samples
        == expected_samples
    )
    assert (
        read_scan(scan.write_itk(tmp_path / "ct.nii", scan.hu), file, "2").samples
        == expected_samples
    )


@DICOM_MASK_WRITERS
def test_read_ct_does_not_interpolate_empty_mask_slices(
    scan, series, ct_directory, tmp_path, write_mask
):
    sparse = scan.mask.copy()
    sparse[3:5] = False
    loaded = read_scan(ct_directory, write_mask(tmp_path / "m.dcm", series, {"a": sparse}))
    assert loaded.metadata["lesion_voxels"] == sparse.sum()
    assert "skips 2" in loaded.warnings[0]


@DICOM_MASK_WRITERS
@pytest.mark.parametrize("other", ["series", "patient"])
def test_read_ct_refuses_a_mask_of_another_series_or_patient(
    scan, ct_directory, tmp_path, write_mask, other
):
    tags = {"patient": "B"} if other == "patient" else {"description": "arterial"}
    file = write_mask(
        tmp_path / "m.dcm", create_phantom(1).write_dicom(tmp_path / "b", **tags), {"a": scan.mask}
    )
    assert f"refers to another {other}" in get_error_message(ct_directory, file)


@DICOM_MASK_WRITERS
def test_open_mask_refuses_a_truncated_dicom_mask(scan, series, ct_directory, tmp_path, write_mask):
    file = write_mask(tmp_path / "m.dcm", series, {"a": scan.mask})
    content = file.read_bytes()
    for length in range(0, len(content), len(content) // 23):
        file.write_bytes(content[:length])
        assert "m.dcm" in get_error_message(ct_directory, file)
