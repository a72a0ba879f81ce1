"""DICOM RTSTRUCT masks as other programs encode them."""

from dataclasses import replace

import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.path import Path as Polygon
from pydicom import uid

from amsf_ray.imaging.dicom.rtstruct import fill_polygon
from amsf_ray.synthetic.ct import write_contours
from tests.imaging.volumes.scans import get_error_message, read_scan

pytestmark = pytest.mark.usefixtures("series")


def test_read_rois_includes_the_boundary_of_traced_contours(
    scan, series, ct_directory, tmp_path, expected_samples
):
    """The phantom's lesion as OpenCV traces it: a hole's contour is on the pixels around it."""

    def trace_box(top, bottom, left, right):
        return [(top, left), (bottom, left), (bottom, right), (top, right)]

    hole = [(11, 12), (10, 13), (10, 17), (11, 18), (13, 18), (14, 17), (14, 13), (13, 12)]
    outlines = [
        (2, trace_box(10, 12, 12, 16)),
        (3, trace_box(8, 18, 10, 22)),
        (3, hole),
        (4, trace_box(8, 18, 10, 22)),
        (4, trace_box(22, 24, 26, 27)),
        (5, trace_box(12, 17, 15, 18)),
    ]
    dataset = pydicom.dcmread(file := write_contours(tmp_path / "rt", series, {"a": scan.mask}))
    contours = dataset.ROIContourSequence[0].ContourSequence
    for contour, (index, outline) in zip(contours, outlines, strict=True):
        points = [scan.affine @ (index, *vertex, 1) for vertex in outline]
        contour.ContourData = [f"{value:.2f}" for value in np.ravel(points)]
        contour.NumberOfContourPoints = len(points)
    dataset.save_as(file)
    assert read_scan(ct_directory, file).samples == expected_samples


def test_read_ct_accepts_another_frame_of_reference_if_planes_coincide(
    scan, series, ct_directory, tmp_path, expected_samples
):
    series.slices[0].FrameOfReferenceUID = uid.generate_uid()
    assert (
        read_scan(ct_directory, write_contours(tmp_path / "rt", series, {"a": scan.mask})).samples
        == expected_samples
    )
    shifted = replace(series, affine=scan.translate((3, 0, 1)).affine)
    file = write_contours(tmp_path / "rt", shifted, {"a": scan.mask})
    assert "other coordinates" in get_error_message(ct_directory, file)


def test_read_ct_matches_contours_without_image_uids_by_frame_of_reference(
    scan, series, ct_directory, tmp_path, expected_samples
):
    file = write_contours(tmp_path / "rt.dcm", series, {"a": scan.mask})
    dataset = pydicom.dcmread(file)
    del dataset.ReferencedFrameOfReferenceSequence
    for contour in dataset.ROIContourSequence[0].ContourSequence:
        del contour.ContourImageSequence
    dataset.save_as(file)
    assert read_scan(ct_directory, file).samples == expected_samples
    dataset.StructureSetROISequence[0].ReferencedFrameOfReferenceUID = uid.generate_uid()
    dataset.save_as(file)
    assert "frames of reference differ" in get_error_message(ct_directory, file)


@given(st.integers(0, 2**32 - 1))
def test_fill_polygon_agrees_with_matplotlib(seed):
    outline = np.random.default_rng(seed).uniform(-3, 23, (9, 2))
    centres = np.indices((20, 18)).reshape(2, -1).T + np.array([3.1e-4, 1.9e-4])
    assert np.array_equal(
        fill_polygon(outline, (20, 18)).ravel(), Polygon(outline).contains_points(centres)
    )
