"""Real scans, with masks and reference values from other software."""

import pytest

from tests.imaging.volumes.scans import get_error_message, read_scan


@pytest.mark.parametrize(
    ("patient", "expected"),
    [("002", (17090, 16, 59.02)), ("003", (25693, 20, 29.47)), ("008", (8862, 19, 39.46))],
)
def test_read_ct_matches_reference_values_for_real_contours(real_data, patient, expected):
    directory = real_data / "ct-with-contours" / f"STS_{patient}"
    pairs = [("dicom", "rtstruct.dcm"), ("dicom", "mask.nii.gz"), ("image.nii.gz", "mask.nii.gz")]
    loaded_images = [read_scan(directory / image, directory / mask) for image, mask in pairs]
    for loaded in loaded_images:
        measured = [loaded.metadata[f"lesion_{name}"] for name in ("voxels", "slices", "mean_hu")]
        assert measured == pytest.approx(expected, abs=0.005)
        assert (loaded.samples, loaded.warnings) == (loaded_images[0].samples, [])


def test_read_ct_matches_reference_values_for_real_segmentations(real_data):
    directory = real_data / "ct-with-seg"
    image, overlaps = directory / "dicom", directory / "partial_overlaps.dcm"
    liver = read_scan(image, directory / "liver.dcm")
    assert liver.metadata["lesion_voxels"] == 107098
    assert liver.samples == read_scan(image, directory / "liver_seg.nrrd").samples
    assert (
        read_scan(image, directory / "liver_spine_seg.nrrd", "2").metadata["lesion_voxels"] == 12439
    )
    assert '5 "DARK_BLUE"' in get_error_message(image, overlaps)
    green = read_scan(image, directory / "partial_overlaps-1.nrrd", "1")
    assert read_scan(image, overlaps, "green").samples == green.samples
