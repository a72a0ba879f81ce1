import pytest

from amsf_ray.config.study import DomainConfig
from amsf_ray.study.manifest import read_manifest


@pytest.fixture
def domain(tmp_path):
    for name in [
        "Tumour/a/c.png",
        "Tumour/b.PNG",
        "Tumour/x/a.svs",
        "Tumour/._b.PNG",
        "Tumour/Thumbs.db",
        "Tumour/notes.txt",
        "normal/s.mrxs",
        "normal/s/Data0.dat",
        "stroma/c.png",
    ]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "normal" / "loop").symlink_to(tmp_path / "normal")
    return DomainConfig(folder=tmp_path, positive="tumour", negative="normal")


def test_read_manifest_lists_the_images_of_class_directories_in_path_order(domain):
    manifest = read_manifest(domain, role="source")
    assert [(row.source.image.name, row.label) for row in manifest.rows] == [
        ("s.mrxs", 0),
        ("c.png", 1),
        ("b.PNG", 1),
        ("a.svs", 1),
    ]
    assert [problem.severity for problem in manifest.problems] == ["warning"]


def test_read_manifest_does_not_omit_a_broken_link_to_an_image(domain):
    link = domain.folder / "normal" / "link.png"
    link.symlink_to(domain.folder / "missing.png")
    assert link in [row.source.image for row in read_manifest(domain, role="source").rows]


def test_read_manifest_refuses_a_missing_directory_or_class(domain):
    for update, expected_text in [
        ({"negative": "benign"}, "normal, stroma"),
        ({"folder": domain.folder / "missing"}, "Cannot open"),
    ]:
        problems = read_manifest(domain.model_copy(update=update), role="source").problems
        (error,) = [problem for problem in problems if problem.severity == "error"]
        assert expected_text in str(error)
