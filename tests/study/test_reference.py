from pathlib import Path

from amsf_ray.study.reference import render_settings_page


def test_render_settings_page_matches_the_committed_page():
    page = (Path(__file__).parents[2] / "docs" / "settings.md").read_text(encoding="utf-8")
    assert page == render_settings_page(), "python -m amsf_ray.study.reference > docs/settings.md"
    assert "|  |" not in page, "a setting has no docstring"
