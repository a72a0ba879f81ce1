"""When headers disagree, `align_mask` selects the labelled voxels or raises."""

from dataclasses import replace

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st

from amsf_ray.core.errors import InputError
from amsf_ray.synthetic.ct import write_contours
from tests.imaging.volumes.scans import (
    Scan,
    create_phantom,
    edit_series,
    get_error_message,
    read_scan,
    write_seg,
)

UNEVEN_STEPS = (0, 1, 2, 3, 4, 6, 8, 10)


def write_irregular_series(directory, tilt_degrees=0, steps=range(8), flips=()):
    """Return a phantom and its series, with slice i moved to `steps[i]` slice spacings."""
    scan, angle = create_phantom(), np.radians(tilt_degrees)
    scan.affine[:, 1] = 0.78125 * np.array([0, np.cos(angle), -np.sin(angle)])
    scan = scan.reorient(flips=flips)
    series = scan.write_dicom(directory)

    def move_slice(image, index):
        position = scan.affine @ (steps[index], 0, 0, 1)
        image.ImagePositionPatient = [f"{value:.4f}" for value in position]

    edit_series(series, move_slice)
    return scan, series


def load_in_itk(directory, scan):
    """Return ITK's volume for `directory`, and the mask of `scan` in ITK's slice order."""
    sitk.ProcessObject.SetGlobalWarningDisplay(False)
    image = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(directory)))
    indices = [
        next(index for index, plane in enumerate(scan.hu) if np.array_equal(plane, itk_plane))
        for itk_plane in sitk.GetArrayFromImage(image)
    ]
    mask = sitk.GetImageFromArray(scan.mask[indices].astype(np.uint8))
    mask.CopyInformation(image)
    return image, mask


def save_image(image, file):
    sitk.WriteImage(image, file)
    return file


def assert_lesion_matches(loaded, scan):
    assert loaded.metadata["lesion_voxels"] == scan.mask.sum()
    assert loaded.metadata["lesion_mean_hu"] == pytest.approx(scan.hu[scan.mask].mean())


@given(
    tilt_degrees=st.sampled_from([0, 1, 4, -15, 28]),
    steps=st.sampled_from([range(8), UNEVEN_STEPS, (0, 3, 4, 5, 6, 7, 8, 9), (0, *range(2, 9))]),
    flips=st.sets(st.integers(0, 2)).map(tuple),
    orientation=st.sampled_from([None, "RAS", "PIL"]),
    name=st.sampled_from(["mask.nii.gz", "mask.nrrd"]),
)
def test_align_mask_selects_the_voxels_labelled_in_itk(
    tmp_path_factory, tilt_degrees, steps, flips, orientation, name
):
    directory = tmp_path_factory.mktemp("itk")
    scan, _ = write_irregular_series(directory / "ct", tilt_degrees, steps, flips)
    _, mask = load_in_itk(directory / "ct", scan)
    mask = sitk.DICOMOrient(mask, orientation) if orientation else mask
    assert_lesion_matches(read_scan(directory / "ct", save_image(mask, directory / name)), scan)


IRREGULAR_GEOMETRIES = pytest.mark.parametrize(
    "geometry", [{"tilt_degrees": 5}, {"tilt_degrees": -20}, {"steps": UNEVEN_STEPS}], ids=str
)


@IRREGULAR_GEOMETRIES
@pytest.mark.parametrize("mask_variant", ["cropped", "slicer"])
def test_align_mask_requires_index_mode_for_an_ambiguous_itk_mask(
    ct_directory, tmp_path, geometry, mask_variant
):
    scan, _ = write_irregular_series(ct_directory, **geometry)
    _, mask = load_in_itk(ct_directory, scan)
    if mask_variant == "cropped":
        mask = mask[10:28, 8:25, 2:6]
    else:
        mask.SetMetaData("Segment0_Name", "tumour")
    file = save_image(mask, tmp_path / "mask.nrrd")
    assert "gantry tilt, uneven spacing" in get_error_message(ct_directory, file)
    assert_lesion_matches(read_scan(ct_directory, file, mask_alignment="index"), scan)


@IRREGULAR_GEOMETRIES
def test_align_mask_refuses_a_resampled_itk_mask(ct_directory, tmp_path, geometry):
    _, mask = load_in_itk(ct_directory, write_irregular_series(ct_directory, **geometry)[0])
    file = save_image(sitk.Expand(mask, [2, 2, 2], sitk.sitkNearestNeighbor), tmp_path / "m.nii")
    assert "gantry tilt, uneven spacing" in get_error_message(ct_directory, file)


def test_align_mask_refuses_an_itk_mask_on_duplicate_slices(scan, series, ct_directory, tmp_path):
    series.slices[1].save_as(ct_directory / "copy.dcm")
    file = save_image(load_in_itk(ct_directory, scan)[1], tmp_path / "mask.nii")
    assert "duplicate slices" in get_error_message(ct_directory, file)


@IRREGULAR_GEOMETRIES
def test_align_mask_refuses_a_dicom_mask_on_an_itk_conversion(ct_directory, tmp_path, geometry):
    scan, series = write_irregular_series(ct_directory, **geometry)
    image = save_image(load_in_itk(ct_directory, scan)[0], tmp_path / "ct.nii")
    masks = [write_seg(tmp_path / "seg.dcm", series, {"a": scan.mask})]
    masks.append(write_contours(tmp_path / "rt.dcm", series, {"a": scan.mask}))
    assert_lesion_matches(read_scan(ct_directory, masks[0]), scan)
    for mask in masks:
        assert "do not coincide" in get_error_message(image, mask)


@pytest.mark.parametrize("container", ["dicom", "nifti"])
@pytest.mark.parametrize("difference", ["spacing", "origin", "direction"])
def test_align_mask_refuses_the_same_shape_with_another_header(
    scan, tmp_path, expected_samples, container, difference
):
    scan.write_dicom(tmp_path / "ct")
    image = (
        tmp_path / "ct" if container == "dicom" else scan.write_itk(tmp_path / "ct.nii", scan.hu)
    )
    cos, sin = np.cos(0.2), np.sin(0.2)
    mask_scan = {
        "spacing": create_phantom(spacing=(2, 0.9, 0.9)),
        "origin": scan.translate((2 * 0.78125, 0, 0)),
        "direction": replace(scan, affine=[[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]] @ scan.affine),
    }[difference]
    file = mask_scan.reorient((1, 2, 0), (0,)).write_itk(tmp_path / "mask.nrrd")
    assert "ambiguous" in get_error_message(image, file)
    assert read_scan(image, file, mask_alignment="index").samples == expected_samples
    by_coordinates = read_scan(image, file, mask_alignment="coordinates")
    if difference == "origin":
        assert_lesion_matches(by_coordinates, replace(scan, mask=np.roll(scan.mask, 2, axis=2)))


@pytest.mark.parametrize("writer", ["nibabel", "nibabel zyx", "itk"])
def test_read_ct_requires_spacing_mm_for_an_identity_affine(
    scan, tmp_path, expected_samples, writer
):
    files = tmp_path / "ct.nii", tmp_path / "mask.nii"
    for file, voxels in zip(files, (scan.hu, scan.mask.astype(np.uint8)), strict=True):
        if writer == "itk":
            sitk.WriteImage(sitk.GetImageFromArray(voxels), file)
        else:  # the identity is RAS, so the array is flipped to match
            voxels = voxels[:, ::-1, ::-1]
            nibabel.save(
                nibabel.Nifti1Image(voxels if "zyx" in writer else voxels.T, np.eye(4)), file
            )
    assert "identity affine" in get_error_message(*files)
    assert "identity affine" in get_error_message(files[0], whole_slices=True)
    spacing_mm = (2.5, 0.78125, 0.78125) if "zyx" in writer else (0.78125, 0.78125, 2.5)
    assert read_scan(*files, spacing_mm=spacing_mm).samples == expected_samples


def test_read_ct_prefers_the_header_to_spacing_mm(scan, tmp_path, mask_file, expected_samples):
    image = scan.write_itk(tmp_path / "ct.nii", scan.hu)
    assert read_scan(image, mask_file, spacing_mm=(2, 2, 2)).samples == expected_samples


def test_align_mask_matches_a_headerless_mask_only_in_index_mode(scan, tmp_path, expected_samples):
    image = scan.write_itk(tmp_path / "ct.nii", scan.hu)
    nibabel.save(nibabel.Nifti1Image(scan.mask.T.astype(np.uint8), np.eye(4)), tmp_path / "m.nii")
    assert "header was lost" in get_error_message(image, tmp_path / "m.nii")
    assert read_scan(image, tmp_path / "m.nii", mask_alignment="index").samples == expected_samples


@pytest.mark.parametrize("start", [0, 1])
def test_read_ct_requires_allow_gaps_if_alternate_slices_are_missing(
    series, ct_directory, mask_file, expected_samples, start
):
    for file in series.files[start::2]:
        file.unlink()
    assert "slice spacing is 5 mm and its slice thickness 2.5 mm" in get_error_message(
        ct_directory, mask_file
    )
    loaded = read_scan(ct_directory, mask_file, allow_gaps=True)
    assert [crop.area for crop in loaded.samples] == [
        crop.area for crop in expected_samples[1 - start :: 2]
    ]
    assert any("has gaps" in warning for warning in loaded.warnings)


def test_read_ct_accepts_gaps_away_from_the_lesion(ct_directory, tmp_path):
    scan, series = write_irregular_series(ct_directory, steps=(0, 1, 2, 4, 6, 8, 10, 12))
    mask = np.zeros_like(scan.mask)
    mask[1] = scan.mask[3]
    file = write_contours(tmp_path / "rt.dcm", series, {"a": mask})
    assert_lesion_matches(read_scan(ct_directory, file), Scan(scan.hu, mask, scan.affine))
    with pytest.raises(InputError, match="has gaps"):
        read_scan(ct_directory, whole_slices=True)
