from pathlib import Path

import numpy as np
import pytest
from scipy.ndimage import binary_erosion
from sklearn.metrics import roc_auc_score

from amsf_ray.core.errors import InputError
from amsf_ray.imaging.codecs import decode_image
from amsf_ray.imaging.registry import load_image
from amsf_ray.study.loader import load_study
from amsf_ray.study.manifest import read_manifest
from amsf_ray.synthetic.study import write_study


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return load_study(write_study(tmp_path_factory.mktemp("synthetic"), patients=40))


def read_rows(domain, role):
    manifest = read_manifest(domain, role=role)
    assert manifest.problems == []
    return manifest.rows


def load_row_image(domain, row):
    return load_image(row.source, ct=domain.ct, slides=domain.slides)


def measure_texture(sample):
    interior_mask = binary_erosion(np.asarray(decode_image(sample.mask)), iterations=2)
    return np.asarray(decode_image(sample.image))[interior_mask].std()


def read_files(directory):
    return {
        path.relative_to(directory): path.read_bytes()
        for path in directory.rglob("*")
        if path.is_file()
    }


def test_write_study_generates_three_cohorts_and_three_source_kinds(study):
    target_rows = read_rows(study.target, "target")
    assert {(row.cohort, row.label) for row in target_rows} == {
        (cohort, label) for cohort in ("train", "internal", "external") for label in (0, 1)
    }
    for column in ("age", "sex"):
        assert 0 < sum(row.clinical[column] == "" for row in target_rows) < 5
    sources = {name: read_rows(domain, "source") for name, domain in study.sources.items()}
    kinds = {
        name: load_row_image(study.sources[name], rows[0]).kind for name, rows in sources.items()
    }
    assert kinds == {"slides": "slide", "tiles": "picture", "arterial": "ct"}
    assert {row.patient for row in sources["arterial"]} == {row.patient for row in target_rows}


def test_write_study_encodes_the_class_in_texture_and_not_in_size_or_density(study):
    target_rows = read_rows(study.target, "target")
    images = [load_row_image(study.target, row) for row in target_rows]
    labels = [row.label for row in target_rows]
    areas = [np.mean([sample.area for sample in image.samples]) for image in images]
    densities = [image.metadata["lesion_mean_hu"] for image in images]
    textures = [np.mean([measure_texture(sample) for sample in image.samples]) for image in images]
    assert roc_auc_score(labels, areas) == pytest.approx(0.5, abs=0.06)
    assert roc_auc_score(labels, densities) == pytest.approx(0.5, abs=0.06)
    assert 0.85 < roc_auc_score(labels, textures) < 1
    scanners = {
        (row.cohort == "external", image.metadata["scanner"], image.metadata["spacing_mm"])
        for row, image in zip(target_rows, images, strict=True)
    }
    assert [len(set(values)) for values in zip(*scanners, strict=True)] == [2, 2, 2]
    assert len(scanners) == 2


def test_write_study_reproduces_the_same_bytes_after_an_interruption(tmp_path):
    file = write_study(tmp_path, patients=12)
    initial_files, modified_ns = read_files(tmp_path), file.stat().st_mtime_ns
    assert write_study(tmp_path, patients=12).stat().st_mtime_ns == modified_ns
    file.unlink()
    (tmp_path / "synthetic" / "venous.csv").unlink()
    write_study(tmp_path, patients=12)
    assert read_files(tmp_path) == initial_files
    with pytest.raises(InputError, match="another study"):
        write_study(tmp_path, patients=12, seed=1)


def test_write_study_refuses_to_overwrite_another_study(tmp_path):
    (tmp_path / "study.yaml").write_text("name: mine")
    with pytest.raises(InputError, match="another study"):
        write_study(tmp_path)
    assert read_files(tmp_path) == {Path("study.yaml"): b"name: mine"}
