"""Contiguous acquisitions form one volume, and a loaded image identifies its series."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from amsf_ray.synthetic.ct import Series, write_contours
from tests.imaging.volumes.scans import create_phantom, read_scan


def write_acquisitions(directory, scan, boundaries, tag, exact_index):
    """Return the series that equals `scan`; at each overlap, only image `exact_index` does."""
    slices = {}
    for number, (first, last) in enumerate(pairwise(boundaries)):
        hu = scan.hu[first : last + 1].copy()
        perturbed_index = (last, first)[1 - exact_index]
        if perturbed_index in boundaries[1:-1]:
            hu[perturbed_index - first] += 9
        acquisition = replace(scan, hu=hu).translate(scan.affine @ (first, 0, 0, 0))
        series = acquisition.write_dicom(
            directory / str(number), SeriesInstanceUID="1.2.3", **{tag: f"1{number}"}
        )
        for index, image in enumerate(series.slices, start=first):
            if np.array_equal(hu[index - first], scan.hu[index]):
                slices[index] = image
    return Series([], [slices[index] for index in sorted(slices)], scan.affine)


@pytest.mark.parametrize("boundaries", [(0, 3, 7), (0, 2, 4, 7)])
@pytest.mark.parametrize("tag", ["AcquisitionNumber", "AcquisitionTime"])
@pytest.mark.parametrize("exact_index", [0, 1])
def test_read_ct_joins_contiguous_acquisitions(
    scan, ct_directory, tmp_path, mask_file, expected_samples, boundaries, tag, exact_index
):
    series = write_acquisitions(ct_directory, scan, boundaries, tag, exact_index)
    contours = write_contours(tmp_path / "rt.dcm", series, {"a": scan.mask})
    assert (
        read_scan(ct_directory, contours).samples
        == read_scan(ct_directory, contours, series="1#2").samples
        == expected_samples
    )
    assert (read_scan(ct_directory, mask_file).samples == expected_samples) == (exact_index == 0)


def test_read_ct_reports_the_series_and_segment(scan, series, ct_directory, tmp_path, mask_file):
    contours = write_contours(tmp_path / "rt.dcm", series, {"GTV": scan.mask})
    first, second = read_scan(ct_directory, contours), read_scan(series.files[0], mask_file)
    assert (first.series, first.segment, second.segment) == ('1 "venous"', "GTV", "1")
    assert first.series_key == second.series_key is not None


def test_read_ct_gives_each_phase_and_file_a_distinct_series_key(ct_directory, tmp_path, mask_file):
    loaded_images = []
    for number, phase in enumerate([create_phantom(0), create_phantom(1)]):
        phase.write_dicom(ct_directory / str(number), SeriesInstanceUID="1.2.3")
        loaded_images.append(read_scan(ct_directory / str(number), mask_file))
        loaded_images.append(
            read_scan(phase.write_itk(tmp_path / f"{number}.nii", phase.hu), mask_file)
        )
    assert len({loaded.series_key for loaded in loaded_images}) == 4
