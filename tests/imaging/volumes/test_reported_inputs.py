"""The CT inputs of the `reported-inputs` data set give their expected values or errors."""

import json
import re

import pytest

from amsf_ray.config.ct import CtConfig
from amsf_ray.config.slides import SlideConfig
from amsf_ray.core.errors import InputError
from amsf_ray.imaging.registry import load_image
from amsf_ray.imaging.types import ImageSource

ACCEPTED_CASES = [
    "contours_through_pixel_centres",
    "gantry_tilt_itk_mask",
    "label_names_in_nifti_extension",
    "lesion_across_two_acquisitions",
    "rtstruct_with_new_frame_of_reference",
    "scaled_label_map",
    "seg_fractional_zero_one",
    "seg_frames_padded_to_bytes",
    "stray_voxel",
    "uneven_spacing_itk_mask",
]
REFUSED_CASES = [
    "identity_affine_image_and_mask",
    "intercept_omitted_with_padding",
    "same_shape_other_spacing",
    "uneven_spacing_itk_nifti_rtstruct",
    "windowed_dicom",
]


@pytest.mark.parametrize("name", ACCEPTED_CASES + REFUSED_CASES)
def test_load_image_gives_the_expected_outcome(real_data, name):
    directory = real_data / "reported-inputs"
    entries = json.loads((directory / "cases.json").read_text(encoding="utf-8"))
    (entry,) = (entry for entry in entries if entry["name"] == name)
    row, expected = entry["row"], entry["expected"]
    source = ImageSource(directory / row["image"], directory / row["mask"], row.get("roi"))
    assert ("read" if name in ACCEPTED_CASES else "refuse") in expected["accept"]
    if name in ACCEPTED_CASES:
        metadata = load_image(source, ct=CtConfig(), slides=SlideConfig()).metadata
        for key in ("lesion_voxels", "lesion_slices", "lesion_mean_hu"):
            assert metadata[key] == pytest.approx(expected[key], abs=0.006)
    else:
        with pytest.raises(InputError) as error_info:
            load_image(source, ct=CtConfig(), slides=SlideConfig())
        assert re.search(expected["says"], error_info.value.problems[0].cause)
