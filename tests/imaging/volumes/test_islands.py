"""Removal of stray islands from a mask."""

from dataclasses import replace

import numpy as np
import pytest

from amsf_ray.synthetic.ct import write_contours
from tests.imaging.volumes.scans import read_scan, write_seg

pytestmark = pytest.mark.usefixtures("series")


@pytest.mark.parametrize("mask_format", ["nifti", "seg", "rtstruct"])
@pytest.mark.parametrize(
    ("island", "is_dropped"),
    [
        (np.s_[3, 0, 36], True),
        (np.s_[7, 29, 0:3], True),
        (np.s_[7, 29, 0:4], False),  # over 1% of the lesion
        (np.s_[3, 8, 30], False),  # within 10 mm
    ],
)
def test_read_ct_drops_only_small_distant_islands(
    scan, series, ct_directory, tmp_path, expected_samples, mask_format, island, is_dropped
):
    mask = scan.mask.copy()
    mask[island] = True
    if mask_format == "nifti":
        file = replace(scan, mask=mask).write_itk(tmp_path / "mask.nii")
    else:
        file = (write_seg if mask_format == "seg" else write_contours)(
            tmp_path / "mask", series, {"a": mask}
        )
    loaded = read_scan(ct_directory, file)
    assert loaded.metadata["lesion_voxels"] == (scan.mask if is_dropped else mask).sum()
    if is_dropped:
        assert loaded.samples == expected_samples
        assert ["stray" in warning for warning in loaded.warnings] == [True]
