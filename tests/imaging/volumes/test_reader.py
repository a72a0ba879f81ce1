"""`read_ct` gives the same crops for any orientation, file format and thread."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from amsf_ray.synthetic.ct import write_contours
from tests.imaging.volumes.scans import create_phantom, read_scan

REORIENTATIONS = st.tuples(st.permutations([0, 1, 2]), st.sets(st.integers(0, 2)).map(tuple))


@given(
    image_reorientation=REORIENTATIONS,
    mask_reorientation=REORIENTATIONS,
    image_name=st.sampled_from(["dicom", "ct.nii.gz", "ct.nrrd"]),
    mask_name=st.sampled_from(["rt.dcm", "m.nii", "m.nrrd"]),
    spacing=st.sampled_from([(2.5, 0.78125, 0.78125), (0.625, 0.976562, 0.68359375), (3, 1, 0.5)]),
    angles=st.sampled_from([(0, 0, 0), (12, -7, 20), (0, 0, 45)]),
    shift=st.sampled_from([0, 0.5]),
    random=st.randoms(use_true_random=False),
)
def test_read_ct_is_independent_of_orientation_and_file_order(
    tmp_path_factory,
    image_reorientation,
    mask_reorientation,
    image_name,
    mask_name,
    spacing,
    angles,
    shift,
    random,
):
    """With `shift`, every voxel of the image lies half-way between two of the mask."""
    directory = tmp_path_factory.mktemp("reoriented")
    scan = create_phantom(spacing=spacing)
    rotation = Rotation.from_euler("xyz", angles, degrees=True).as_matrix()
    scan = replace(scan, affine=rotation @ scan.affine)
    mask_scan = scan.translate(scan.affine @ (1, 1, 1, 0) * shift * (mask_name != "rt.dcm"))
    config_values = {"mask_alignment": "coordinates" if shift and mask_name != "rt.dcm" else "auto"}
    files = scan.write_itk(directory / "a.nrrd", scan.hu), mask_scan.write_itk(directory / "b.nrrd")
    expected = read_scan(*files, **config_values)
    assert expected.metadata["lesion_voxels"] == scan.mask.sum()

    stored_scan = scan.reorient(*image_reorientation)
    if image_name == "dicom" or mask_name == "rt.dcm":
        series = stored_scan.write_dicom(directory / "dicom")
        for file in series.files:
            file.rename(file.with_stem(f"{random.random()}-{file.stem}"))
    if image_name != "dicom":
        stored_scan.write_itk(directory / image_name, stored_scan.hu)
    if mask_name == "rt.dcm":
        write_contours(directory / mask_name, series, {"a": stored_scan.mask})
    else:
        mask_scan.reorient(*mask_reorientation).write_itk(directory / mask_name)
    loaded = read_scan(directory / image_name, directory / mask_name, **config_values)
    assert loaded.samples == expected.samples
    assert loaded.identity["pixels"] == expected.identity["pixels"]


@pytest.mark.parametrize("flips", [(0,), (0, 2), (1, 2)], ids=["descending", "feet first", "prone"])
def test_read_ct_is_independent_of_patient_position(
    scan, ct_directory, mask_file, expected_samples, flips
):
    scan.reorient(flips=flips).write_dicom(ct_directory)
    assert read_scan(ct_directory, mask_file).samples == expected_samples


def test_read_ct_is_thread_safe(scan, series, ct_directory, tmp_path, mask_file, expected_samples):
    images = [
        ct_directory,
        scan.write_itk(tmp_path / "ct.nrrd", scan.hu),
        scan.write_itk(tmp_path / "a.nii", scan.hu),
    ]
    with ThreadPoolExecutor(6) as pool:
        assert all(
            pool.map(
                lambda image: read_scan(image, mask_file).samples == expected_samples, images * 6
            )
        )
