"""DICOM SEG masks as other programs encode them."""

import numpy as np
import pydicom
import pytest

from tests.imaging.volumes.scans import (
    Scan,
    create_phantom,
    get_error_message,
    read_scan,
    write_seg,
)

pytestmark = pytest.mark.usefixtures("series")


def test_read_segments_treats_fractional_zero_and_one_as_binary(
    scan, series, ct_directory, tmp_path, expected_samples
):
    file = write_seg(tmp_path / "mask.dcm", series, {"a": scan.mask}, "FRACTIONAL")
    dataset = pydicom.dcmread(file)
    foreground = dataset.pixel_array > 0
    for values in (foreground, np.where(foreground, 200, 1)):
        dataset.PixelData = values.astype(np.uint8).tobytes()
        dataset.save_as(file)
        assert read_scan(ct_directory, file).samples == expected_samples


@pytest.mark.parametrize(
    ("size", "frame_count", "alignment", "is_readable"),
    [(31, 7, 1, True), (31, 7, 8, True), (31, 7, 16, True), (33, 2, 1, True), (33, 2, 8, False)],
)
def test_read_segments_unpacks_padded_frames_unless_ambiguous(
    tmp_path, size, frame_count, alignment, is_readable
):
    hu = np.random.default_rng(0).integers(-150, 100, (8, size, size))
    mask = np.zeros(hu.shape, bool)
    mask[:frame_count, 10:15, 8:14] = True
    series = Scan(hu, mask, create_phantom().affine).write_dicom(tmp_path / "odd")
    dataset = pydicom.dcmread(file := write_seg(tmp_path / "mask.dcm", series, {"a": mask}))
    frames = dataset.pixel_array.reshape(frame_count, -1)
    padded = np.pad(frames, ((0, 0), (0, -(size**2) % alignment)))
    dataset.PixelData = np.packbits(padded, bitorder="little").tobytes()
    dataset.save_as(file)
    if is_readable:
        assert read_scan(tmp_path / "odd", file).metadata["lesion_mean_hu"] == pytest.approx(
            hu[mask].mean()
        )
    else:
        assert "padded" in get_error_message(tmp_path / "odd", file)


@pytest.mark.parametrize("kind", ["FRACTIONAL", "LABELMAP"])
def test_read_segments_orders_frames_by_position(
    scan, series, ct_directory, tmp_path, expected_samples, kind
):
    file = write_seg(tmp_path / "m.dcm", series, {"a": scan.mask}, kind)
    dataset, order = pydicom.dcmread(file), [2, 0, 3, 1]
    dataset.PixelData = dataset.pixel_array[order].tobytes()
    frames = dataset.PerFrameFunctionalGroupsSequence
    dataset.PerFrameFunctionalGroupsSequence = [frames[index] for index in order]
    dataset.save_as(file)
    assert read_scan(ct_directory, file).samples == expected_samples
