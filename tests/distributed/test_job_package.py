"""What `amsf submit` uploads, and what it rejects before uploading."""

import json
import platform
import shlex
import socket
from pathlib import Path

import pytest
import yaml

from amsf_ray.cli.job_entrypoint import describe_version_differences, find_unmet_requirements
from amsf_ray.distributed.jobs.package import build_package
from amsf_ray.study.loader import load_study
from amsf_ray.tuning.search_space import read_space
from tests.processes import run_command
from tests.studies import write_tiny_study


@pytest.fixture
def study_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_tiny_study(tmp_path, patients=2)


def test_build_package_includes_only_the_code_and_the_study(study_file, tmp_path_factory):
    directory, overrides = tmp_path_factory.mktemp("package"), ["name=$(x); 'y'"]
    options = {"out": "a b", "workers": 2}
    arguments = shlex.split(build_package(directory, "train", "study.yaml", overrides, options))
    assert arguments[3:] == ["train", "study.yaml", f"--out={study_file.parent}/a b", "--workers=2"]
    entrypoint_package, code_package = sorted(directory.iterdir())
    file_names = {file.name for file in entrypoint_package.iterdir()}
    assert file_names == {"__main__.py", "requirements.json", "study.yaml"}
    assert (code_package / "tune_spaces" / "default.yaml").exists()
    manifest = study_file.with_name("target.csv")
    assert b"case-001" in manifest.read_bytes()
    files = filter(Path.is_file, directory.rglob("*"))
    assert not any(b"case-001" in file.read_bytes() for file in files)
    assert load_study(entrypoint_package / "study.yaml") == load_study(study_file, overrides)
    requirements = json.loads((entrypoint_package / "requirements.json").read_bytes())
    assert {str(study_file.parent), str(manifest)} <= set(requirements["paths"])
    assert find_unmet_requirements(requirements) == []
    assert describe_version_differences(requirements["versions"]) == []


def test_build_package_resolves_weights_paths_in_a_search_space(study_file, tmp_path_factory):
    directory, space_file = tmp_path_factory.mktemp("package"), Path("custom.yaml")
    Path("start").write_bytes(b"")
    space = {"network.weights": {"choice": ["random", "start"]}, "elm.beta": {"uniform": [1e-5, 1]}}
    space_file.write_text(yaml.safe_dump(space))
    command = build_package(directory, "tune", "study.yaml", (), {"space": space_file})
    assert command.endswith(" --space=space.yaml")
    study, packaged_file = load_study(study_file), directory / "amsf_job" / "space.yaml"
    assert read_space(packaged_file, study) == read_space(space_file, study)


def test_find_unmet_requirements_names_the_required_and_installed_versions():
    libraries = ["pytest<1", "not-a-library", "pytest>=1", "only-for-tests; extra == 'dev'"]
    (error,) = find_unmet_requirements({"python": ">=4", "libraries": libraries, "paths": []})
    assert (
        f"lacks Python >=4 (found {platform.python_version()}), "
        f"pytest<1 (found {pytest.__version__}), not-a-library (found none). "
    ) in error


def test_describe_version_differences_names_both_versions():
    (message,) = describe_version_differences({"pytest": "0.1"})
    assert f"has pytest {pytest.__version__}, and the submitting machine has 0.1" in message


@pytest.mark.parametrize(
    ("command", "expected_cause"),
    [
        ("serve model", "cannot be submitted"),
        ("train study.yaml --out run --wrokers 2", "--wrokers"),
        ("train study.yaml --out run --set training.stpes=2", "Did you mean"),
        ("train study.yaml --out run", "No Ray Jobs API responds"),
    ],
)
def test_submit_rejects_invalid_arguments_locally(study_file, command, expected_cause):
    with socket.socket() as closed_port:  # bound but not listening, so connections are refused
        closed_port.bind(("127.0.0.1", 0))
        address = "http://{}:{}".format(*closed_port.getsockname())
        status, output = run_command(
            "submit", "--address", address, "--", *command.split(), RAY_AUTH_TOKEN="any"
        )
    assert (status, expected_cause in output, "Traceback" in output) == (2, True, False), output
