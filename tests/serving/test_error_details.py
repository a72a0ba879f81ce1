import pytest

from amsf_ray.core.errors import Problem
from amsf_ray.serving.error_details import translate_remedy


@pytest.mark.parametrize(
    ("remedy", "expected"),
    [
        ("Name it in the `mask` column.", "Name it in the `mask` field."),
        ("Check the `label` column.", "Check the `label` column."),
        ("Give one NIfTI, or a `.nrrd` file.", "Give one NIfTI, or a `.nrrd` file."),
    ],
)
def test_translate_remedy_renames_only_columns_that_are_form_fields(remedy, expected):
    assert translate_remedy(Problem("The file is invalid", remedy)) == expected


@pytest.mark.parametrize(
    ("cause", "remedy", "settings"),
    [
        ("No mask", "Send one, or set `ct.whole_slices: true`.", "`ct.whole_slices`"),
        ("The area is below `ct.min_area_mm2`", "Lower it.", "`ct.min_area_mm2`"),
        ("`ct.a` is low", "Raise `ct.a` or `slides.b`.", "`ct.a` or `slides.b`"),
    ],
)
def test_translate_remedy_states_that_model_settings_are_fixed(cause, remedy, settings):
    expected = f"{remedy} A request cannot change {settings}: the model's settings are fixed."
    assert translate_remedy(Problem(cause, remedy)) == expected
