"""Builds the upload of `amsf submit`: the code, the study file and a search space, but no data."""

import json
import os
import shlex
import shutil
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path

import yaml

import amsf_ray
from amsf_ray.config.study import StudyConfig
from amsf_ray.config.training import NAMED_WEIGHTS
from amsf_ray.core.errors import InputError
from amsf_ray.core.storage import StoragePath
from amsf_ray.study.loader import dump_study, load_study
from amsf_ray.study.provenance import RECORDED_LIBRARIES
from amsf_ray.tuning.search_space import WEIGHTS_KEY, list_builtin_spaces, read_space

SUBMITTABLE_COMMANDS = ("train", "tune", "compare", "prepare")
ENTRYPOINT_PACKAGE = "amsf_job"
STUDY_FILE = "study.yaml"
SPACE_FILE = "space.yaml"
REQUIREMENTS_FILE = "requirements.json"  # read by cli/job_entrypoint.py


def require_submittable(command: str) -> None:
    """Raise `InputError` unless `command` can run as a job."""
    if command not in SUBMITTABLE_COMMANDS:
        raise InputError.from_cause(
            f"`{command}` cannot be submitted", f"Use one of {', '.join(SUBMITTABLE_COMMANDS)}."
        )


def build_package(
    directory: Path,
    command: str,
    study_path: str,
    overrides: Sequence[str] | Mapping[str, object],
    options: Mapping[str, object],
) -> str:
    """Write the packages `amsf_ray` and `amsf_job`, and return the shell command that runs them.

    Args:
        directory: An empty directory that receives the packages.
        command: One of `SUBMITTABLE_COMMANDS`.
        study_path: The path or URI of the study file. A file on this machine is included.
        overrides: Settings to change, as `KEY=VALUE` strings or by dotted key.
        options: The command's options by parameter name. None selects the default.
    """
    entrypoint_directory = directory / ENTRYPOINT_PACKAGE
    entrypoint_directory.mkdir()
    options = {name: value for name, value in options.items() if value is not None}
    required_paths = []
    for name in options.keys() & {"out", "cache"}:
        argument = str(options[name])
        options[name] = location = StoragePath.parse(argument)
        if location.is_local and not Path(argument).is_absolute():
            # Otherwise the job would create this path on the head's local disk.
            required_paths.append(str(Path.home() if argument.startswith("~") else Path.cwd()))
    if _is_remote_path(study_path):
        required_paths += [] if "://" in study_path else [study_path]
        study, assignments = None, _format_overrides(overrides)
    else:
        study, assignments = load_study(study_path, overrides), []
        (entrypoint_directory / STUDY_FILE).write_text(dump_study(study), encoding="utf-8")
        study_path = STUDY_FILE
        required_paths += _list_input_paths(study)
    if (space_file := Path(str(options.get("space", ""))).expanduser()).is_file():
        _copy_space(space_file, study, entrypoint_directory / SPACE_FILE)
        options["space"] = SPACE_FILE
    _copy_code(directory)
    _write_requirements(entrypoint_directory / REQUIREMENTS_FILE, required_paths)
    flags = [_format_flag(name, value) for name, value in options.items()]
    flags += [_format_flag("set", assignment) for assignment in assignments]
    return shlex.join(["python", "-m", ENTRYPOINT_PACKAGE, command, study_path, *flags])


def _is_remote_path(path: str) -> bool:
    """Return whether `path` is a URI, or an absolute path that this machine does not have."""
    return "://" in path or (Path(path).is_absolute() and not os.path.lexists(path))


def _format_overrides(overrides: Sequence[str] | Mapping[str, object]) -> list[str]:
    if not isinstance(overrides, Mapping):
        return list(overrides)
    return [
        f"{key}={json.dumps(value, default=str, ensure_ascii=False)}"
        for key, value in overrides.items()
    ]


def _format_flag(name: str, value: object) -> str:
    text = ",".join(value) if isinstance(value, list | tuple) else str(value)
    return f"--{name.replace('_', '-')}={text}"


def _list_input_paths(study: StudyConfig) -> list[str]:
    """Return the file system paths that `study` refers to."""
    locations = [study.target.cohorts, study.network.weights]
    for domain in [study.target, *study.sources.values()]:
        locations += [domain.manifest, domain.folder, domain.root, domain.prepared]
    return [
        location
        for location in map(str, filter(None, locations))
        if "://" not in location and location not in NAMED_WEIGHTS
    ]


def _copy_space(source: Path, study: StudyConfig | None, destination: Path) -> None:
    """Copy a search space, with absolute weights paths: relative ones start from `source`."""
    space = read_space(source, study) if study else {}
    if WEIGHTS_KEY in space:
        document = {key: {dimension.kind: dimension.values} for key, dimension in space.items()}
        destination.write_text(yaml.safe_dump(document, sort_keys=False), encoding="utf-8")
    else:
        shutil.copyfile(source, destination)


def _copy_code(directory: Path) -> None:
    package = directory / "amsf_ray"
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(amsf_ray.__file__).parent, package, ignore=ignore)
    (package / "tune_spaces").mkdir(exist_ok=True)
    for file in list_builtin_spaces().values():
        shutil.copyfile(file, package / "tune_spaces" / file.name)
    main_file = directory / ENTRYPOINT_PACKAGE / "__main__.py"
    shutil.copyfile(package / "cli" / "job_entrypoint.py", main_file)


def _write_requirements(file: Path, required_paths: list[str]) -> None:
    requirements = {
        "python": metadata.metadata("amsf-ray")["Requires-Python"],
        "libraries": metadata.requires("amsf-ray"),
        "versions": {name: metadata.version(name) for name in RECORDED_LIBRARIES},
        "paths": sorted(set(required_paths)),
    }
    file.write_text(json.dumps(requirements))
