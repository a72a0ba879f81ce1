"""The overlap check locates lesions as `read_ct` does."""

import numpy as np
import pytest
import SimpleITK as sitk

from amsf_ray.config.ct import CtConfig
from amsf_ray.core.errors import InputError
from amsf_ray.imaging.types import ImageSource
from amsf_ray.serving.validation import require_distinct_lesions


def test_require_distinct_lesions_applies_spacing_mm(tmp_path):
    """The shared 4 voxels are a stray island at 2 mm spacing, but not at the header's 1 mm."""
    first, second = np.zeros((2, 3, 30, 40), np.uint8)
    first[:, 2:22, 2:22] = first[1, 10:12, 29:31] = second[1, 10:12, 29:31] = 1
    for name, voxels in {"ct": np.zeros_like(first), "first": first, "second": second}.items():
        sitk.WriteImage(sitk.GetImageFromArray(voxels), tmp_path / f"{name}.nii")
    labels = {tmp_path / f"{name}.nii": name for name in ("first", "second")}
    sources = [ImageSource(tmp_path / "ct.nii", mask_file) for mask_file in labels]

    require_distinct_lesions(sources, CtConfig(spacing_mm=(2, 2, 2)), labels)
    with pytest.raises(InputError, match="overlaps that of first by 100%"):
        require_distinct_lesions(sources, CtConfig(spacing_mm=(1, 1, 1)), labels)
