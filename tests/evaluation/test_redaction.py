import pytest

from amsf_ray.evaluation.redaction import Redactor

REDACTOR = Redactor(["7", "Zhang San", "a.b"])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("duplicate of 7", "duplicate of […]"),
        ("与7重复", "与[…]重复"),
        ("same as zhang san (moved)", "same as […] (moved)"),
        ("same as GC-12", "same as […]"),
        ("MRN 88412907 withdrew", "MRN […] withdrew"),
        (r"broken: D:\My Scans\Li Si\1.dcm", "broken: […]"),
        ("see /data/ct", "see […]"),
        ("scan.nii.gz is empty", "[…] is empty"),
        ("died 2021-03-04", "died […]"),
        ("surgery on 4 March 2021", "surgery on […]"),
    ],
)
def test_redactor_replaces_ids_paths_and_dates(text, expected):
    assert REDACTOR(text) == expected


@pytest.mark.parametrize(
    "text", ["motion artefact", "age < 18", "slices > 2.5 mm", "T4 and/or M1", "PET/CT only"]
)
def test_redactor_preserves_ordinary_text(text):
    assert REDACTOR(text) == text
