import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from amsf_ray.core.errors import InputError
from amsf_ray.study.loader import dump_study, load_study, override_study, read_yaml
from tests.study.study_text import SOURCES, TARGET, list_problems, load_study_text


def test_load_study_lists_every_problem_with_its_line_number(tmp_path):
    problems = list_problems(
        tmp_path,
        "target:\n  manifest: t.csv\n  positive: GC\n  negative: gc\n"
        "training:\n  stpes: 5\n  batch_size: 1\n  batch_size: 8\n"
        "network: {backbone: resnet51}\n",
    )
    assert [problem.row for problem in problems] == [4, 6, 7, 8, 9]
    assert problems[1].remedy == "Did you mean `training.steps`?"
    assert "line 7" in problems[3].cause


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("", "not a study file"),
        ("- a\n", "not a study file"),
    ],
)
def test_load_study_refuses_a_document_that_is_not_a_mapping(tmp_path, text, expected_message):
    (problem,) = list_problems(tmp_path, text)
    assert expected_message in str(problem)


@pytest.mark.parametrize("label", ["yes", "no", "01", "1.0", "NA", "1e3", "true", "1:30", "None"])
def test_load_study_preserves_the_text_of_a_label(tmp_path, label):
    assert load_study_text(tmp_path, TARGET.replace("GC", label)).target.positive == label
    assert load_study_text(tmp_path, TARGET, [f"target.positive={label}"]).target.positive == label


def test_load_study_reads_a_windows_file_with_empty_sections(tmp_path):
    text = TARGET.replace("t.csv", r"data\new.csv") + "sources:\nnetwork:\nelm: {beta: 1e-3}\n"
    study = load_study_text(tmp_path, text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert study.target.manifest == tmp_path / "data" / "new.csv"
    assert (study.sources, study.elm.beta) == ({}, 0.001)


def test_load_study_overrides_lists_mappings_and_sources(tmp_path, monkeypatch):
    (tmp_path / "cwd").mkdir()
    monkeypatch.chdir(tmp_path / "cwd")
    study = load_study_text(
        tmp_path,
        TARGET + SOURCES + "training: {seed: 3}\n",
        [
            "training={steps: 7}",
            "name=Trial #2: liver",
            "target.clinical=[age, sex]",
            "target.ct.window=[-600, 1500]",
            "threshold.sensitivity=0.9",
            "sources.lung.manifest=other.csv",
            "sources.lung2={folder: tiles, positive: a, negative: b}",
        ],
    )
    assert (study.training.steps, study.training.seed, study.name) == (7, 3, "Trial #2: liver")
    assert (study.target.clinical, study.target.ct.window) == (["age", "sex"], (-600, 1500))
    assert study.threshold.sensitivity == 0.9
    assert study.target.manifest == tmp_path / "t.csv"
    assert study.sources["lung"].manifest == tmp_path / "cwd" / "other.csv"
    assert study.sources["lung2"].folder == tmp_path / "cwd" / "tiles"
    assert list(override_study(study, {"sources.lung": None}).sources) == ["lung2"]
    assert override_study(study, {"sources": {}}).sources == {}


@pytest.mark.parametrize(
    ("override", "expected_message"),
    [
        ("trainig.steps=5", "Did you mean `training`"),
        ("training.step=5", "Did you mean `training.steps`"),
        ("training.steps=many", "cannot be `many`"),
        ("training.steps", "section.key=value"),
        ("target.clinical=[age", "not valid YAML"),
        ("sources.lnug.positive=x", "Did you mean `lung`"),
        ("sources.lnug=null", "Did you mean `lung`"),
        ("sources.zzz=null", "no source named"),
    ],
)
def test_load_study_attributes_an_invalid_override_to_the_flag(
    tmp_path, override, expected_message
):
    (problem,) = list_problems(tmp_path, TARGET + SOURCES, [override])
    assert problem.file.startswith("--set")
    assert expected_message in str(problem)


def test_load_study_preserves_a_path_through_a_symlink(tmp_path):
    (tmp_path / "parent" / "child").mkdir(parents=True)
    (tmp_path / "parent" / "t.csv").touch()
    (tmp_path / "link").symlink_to(tmp_path / "parent" / "child")
    assert load_study_text(
        tmp_path, TARGET.replace("t.csv", "link/../t.csv")
    ).target.manifest.exists()
    assert (
        load_study_text(tmp_path, TARGET.replace("t.csv", "link/t.csv")).target.manifest
        == tmp_path / "link/t.csv"
    )


def test_dump_study_round_trips_uris_and_paths(tmp_path):
    (tmp_path / "random").touch()
    sources = SOURCES.replace("manifest: l.csv", "prepared: s3://bucket/lung")
    study = load_study_text(
        tmp_path, TARGET.replace("manifest", "prepared") + sources + "network: {weights: ./random}"
    )
    assert load_study_text(tmp_path, dump_study(study)) == study
    assert study.sources["lung"].prepared == "s3://bucket/lung"
    assert (study.target.prepared, study.network.weights) == (
        str(tmp_path / "t.csv"),
        str(tmp_path / "random"),
    )


@given(
    label=st.sampled_from(["null", "~", "no", "01"]) | st.text(min_size=1, max_size=20),
    beta=st.floats(1e-300, 1e300),
)
def test_dump_study_round_trips_any_valid_label_and_beta(tmp_path_factory, label, beta):
    file = tmp_path_factory.mktemp("dump") / "study.yaml"
    file.write_text(TARGET)
    try:
        study = load_study(file, {"target.positive": label, "elm.beta": beta})
    except InputError:
        return
    file.write_text(dump_study(study), encoding="utf-8")
    assert load_study(file) == study


def test_read_yaml_converts_only_unquoted_numbers_booleans_and_null(tmp_path):
    (tmp_path / "space.yaml").write_text("a: [1e-3, 5, -0.5, true, no, 01, '7', null]")
    assert read_yaml(tmp_path / "space.yaml") == {
        "a": [0.001, 5, -0.5, True, "no", "01", "7", None]
    }


def test_study_modules_import_no_slow_loading_library():
    code = (
        "import sys, amsf_ray.study.loader, amsf_ray.study.manifest, amsf_ray.study.cohorts;"
        "assert not {'torch', 'ray', 'sklearn', 'pydicom', 'SimpleITK'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_load_study_applies_the_preset_to_unset_keys(tmp_path):
    study = load_study_text(tmp_path, TARGET + "preset: paper\nelm: {members: 2}")
    assert (study.elm.members, study.elm.beta, study.training.frozen_stages) == (2, 0.05, 0)
    (tmp_path / "resolved.yaml").write_text(
        dump_study(load_study_text(tmp_path, TARGET + "elm: {members: 2}"))
    )
    assert load_study(tmp_path / "resolved.yaml", ["preset=paper"]) == study
