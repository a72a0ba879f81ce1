"""Loading, overriding and serialising a study file."""

import os
import posixpath
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, get_origin

import yaml
from pydantic import BaseModel, ValidationError

from amsf_ray.config.study import StudyConfig
from amsf_ray.config.training import NAMED_WEIGHTS, PAPER_PRESET, MethodConfig
from amsf_ray.core.errors import InputError, Problem, raise_on_errors
from amsf_ray.core.storage import StoragePath, normalize_path
from amsf_ray.core.text import find_closest_match, format_list
from amsf_ray.study.config_conflicts import find_conflicts
from amsf_ray.study.config_validation import (
    ConfigIssue,
    format_key,
    get_annotation,
    is_section,
    list_alternative_types,
    list_config_issues,
)
from amsf_ray.study.files import resolve_path
from amsf_ray.study.yaml_parser import Keys, YamlDocument, parse_yaml, read_yaml_document

_SET_FLAG = "--set"
_WEIGHTS_KEYS = ("network", "weights")


def read_yaml(path: str | os.PathLike[str]) -> Any:
    """Return the value of the YAML file at `path`, or raise `InputError`.

    `1e-3` is a number and `true` a boolean; `no` and `01` stay strings.
    """
    document = read_yaml_document(Path(path).expanduser(), convert_scalars=True)
    raise_on_errors(document.problems)
    return document.value


def load_study(
    path: str | os.PathLike[str], overrides: Sequence[str] | Mapping[str, object] = ()
) -> StudyConfig:
    """Return the study at `path`, a local file or an `s3://` URI, with its paths made absolute.

    `overrides` are `KEY=VALUE` strings, or values by dotted key. Raises `InputError` listing every
    invalid setting.

    >>> load_study("study.yaml", ["training.steps=500", "target.clinical=[age, sex]"])
    """
    path_text = os.fspath(path)
    file = StoragePath.parse(path_text) if "://" in path_text else resolve_path(path_text, Path())
    document = read_yaml_document(file)
    if not isinstance(document.value, dict):
        remedy = "A study has at least a `target`; `amsf init DIR` writes one to fill in."
        raise InputError.from_cause("The file is not a study file", remedy, file)
    if not isinstance(overrides, Mapping):
        overrides = _parse_overrides(overrides, document.problems)
    if isinstance(file, StoragePath):
        values = _transform_paths(document.value, (), lambda path: _resolve_remote_path(file, path))
    else:
        values = _make_paths_absolute(document.value, (), file.absolute().parent)
    return _build_study(values, overrides, document)


def override_study(study: StudyConfig, values: Mapping[str, object]) -> StudyConfig:
    """Return a validated copy of `study` with `values` set, as in `{"training.steps": 500}`."""
    return _build_study(_dump_values(study), values, YamlDocument(_SET_FLAG))


def dump_study(study: StudyConfig, *, resolved: bool = True) -> str:
    """Return `study` as YAML. Unless `resolved`, the values that its `preset` gives are omitted."""
    values = _dump_values(study) if resolved else _drop_preset_values(_dump_values(study))
    leading_values = {key: values[key] for key in ("name", "target", "sources")}
    return yaml.safe_dump(
        leading_values | values, sort_keys=False, allow_unicode=True, width=10_000
    )


def _dump_values(study: StudyConfig) -> dict[str, Any]:
    return study.model_dump(mode="json")


def _drop_preset_values(values: dict[str, Any]) -> dict[str, Any]:
    """Omit the values that equal the current preset's, since they would override a new preset."""
    is_paper = values.get("preset") == "paper"
    preset_values = MethodConfig(preset="paper" if is_paper else None).model_dump()
    return values | {
        name: {
            key: value
            for key, value in section.items()
            # Compared as text, since the values parsed from a file are strings.
            if key not in keys or str(value).lower() != str(preset_values[name][key]).lower()
        }
        for name, keys in PAPER_PRESET.items()
        if isinstance(section := values.get(name), dict)
    }


def _parse_overrides(assignments: Sequence[str], problems: list[Problem]) -> dict[str, object]:
    """Return the `KEY=VALUE` `assignments` by dotted key. Invalid ones are added to `problems`."""
    values: dict[str, object] = {}
    for text in assignments:
        key, separator, value_text = (part.strip() for part in text.partition("="))
        if not (key and separator):
            remedy = "Write section.key=value, such as training.steps=500."
            problems.append(Problem(f"`{text}` is not a KEY=VALUE assignment", remedy, _SET_FLAG))
            continue
        values.pop(key, None)  # a repeated key moves to the end, so it is applied last
        # The shell has done the quoting, so `name=Trial #2: liver` is not read as YAML.
        if not value_text.startswith(("[", "{", '"', "'")) and value_text not in ("", "null", "~"):
            values[key] = value_text
            continue
        try:
            document = parse_yaml(value_text, _SET_FLAG)
        except InputError as error:
            document = YamlDocument(_SET_FLAG, problems=error.problems)
        problems += [
            Problem(problem.cause, problem.remedy, f"{_SET_FLAG} {key}")
            for problem in document.problems
        ]
        if not document.problems:
            values[key] = document.value
    return values


def _transform_paths(value: Any, keys: Keys, transform: Callable[[str], str]) -> Any:
    """Return `value`, the setting at `keys`, with `transform` applied to each local path in it."""
    if isinstance(value, BaseModel):
        value = value.model_dump(mode="json")
    if isinstance(value, Mapping):
        return {key: _transform_paths(item, (*keys, key), transform) for key, item in value.items()}
    if not isinstance(value, str | os.PathLike):
        return value
    text = str(value).strip()
    if keys == _WEIGHTS_KEYS and text.lower() in NAMED_WEIGHTS:
        return text.lower()
    is_path = (
        keys == _WEIGHTS_KEYS
        or keys[-1:] == ("prepared",)
        or Path in list_alternative_types(get_annotation(keys))
    )
    if not is_path or "://" in text:
        return value
    return transform(text) if text else None


def _resolve_remote_path(file: StoragePath, path_text: str) -> str:
    """Return `path_text` if it is absolute, or else as a URI relative to the remote `file`."""
    if (path := resolve_path(path_text, Path())).is_absolute():
        return str(path)
    scheme = file.uri.partition("://")[0]
    return f"{scheme}://{posixpath.normpath(f'{file.parent.path}/{path.as_posix()}')}"


def _make_paths_absolute(value: Any, keys: Keys, base_directory: Path) -> Any:
    return _transform_paths(
        value, keys, lambda path: str(normalize_path(resolve_path(path, base_directory)))
    )


def _drop_empty_groups(value: Any, keys: Keys = ()) -> Any:
    """Omit groups with no value, such as a bare `network:`, so that their defaults apply."""
    if not isinstance(value, dict):
        return value
    return {
        key: _drop_empty_groups(item, (*keys, key))
        for key, item in value.items()
        if item is not None or keys == ("sources",) or not _is_group(get_annotation((*keys, key)))
    }


def _is_group(annotation: Any) -> bool:
    return get_origin(annotation) in (dict, list) or is_section(annotation)


def _assign_value(values: dict[str, Any], keys: Keys, value: Any) -> None:
    """Set `value` at `keys` in `values`. A mapping is merged; an empty one clears the group."""
    *parent_keys, last_key = map(str, keys)
    group = values
    for key in parent_keys:
        if not isinstance(group.get(key), dict):
            group[key] = {}
        group = group[key]
    # `sources={...}` defines the set of sources, so this mapping replaces instead of merging.
    if isinstance(value, dict) and value and keys != ("sources",):
        for key, item in value.items():
            _assign_value(values, (*keys, key), item)
    elif value is None and parent_keys == ["sources"]:
        group.pop(last_key, None)
    else:
        group[last_key] = value


def _check_source_exists(values: dict[str, Any], keys: Keys) -> ConfigIssue | None:
    """Return an issue if the override at `keys` names a source that is not in `values`."""
    sources = values.get("sources")
    if len(keys) < 2 or keys[0] != "sources" or not isinstance(sources, dict):
        return None
    if keys[1] in sources:
        return None
    match = find_closest_match(str(keys[1]), sources)
    remedy = (
        f"Did you mean `{match}`?" if match else f"The study has {format_list(sources) or 'none'}."
    )
    remedy += " A new source needs `positive`, `negative`, and a `manifest` or `folder`."
    return ConfigIssue(keys[:2], f"There is no source named `{keys[1]}`", remedy)


def _build_study(
    values: dict[str, Any], overrides: Mapping[str, object], document: YamlDocument
) -> StudyConfig:
    """Apply `overrides` to the `values` from `document`, and return the validated study."""
    changes: dict[Keys, Any] = {tuple(key.split(".")): value for key, value in overrides.items()}
    unknown_sources = {
        issue.keys: issue for keys in changes if (issue := _check_source_exists(values, keys))
    }
    removed_keys = {keys for keys, value in changes.items() if value is None}
    if "preset" in overrides:
        values = _drop_preset_values(values)
    for keys, value in changes.items():
        _assign_value(values, keys, _make_paths_absolute(value, keys, Path.cwd()))
    values = _drop_empty_groups(values)
    issues = list(find_conflicts(values))
    try:
        study = StudyConfig.model_validate(values)
    except ValidationError as error:
        issues += list_config_issues(error)
    # A complete new source is intended. An incomplete one is probably a misspelt existing name.
    incomplete_keys = {issue.keys[:2] for issue in issues if issue.is_missing_key}
    misspelt_keys = unknown_sources.keys() & (incomplete_keys | removed_keys)
    issues = [issue for issue in issues if issue.keys[:2] not in misspelt_keys]
    issues += [unknown_sources[keys] for keys in sorted(misspelt_keys)]
    problems = document.problems + [_locate_issue(issue, document, changes) for issue in issues]
    raise_on_errors(sorted(problems, key=lambda problem: (problem.row is None, problem.row or 0)))
    return study


def _locate_issue(
    issue: ConfigIssue, document: YamlDocument, changes: Mapping[Keys, Any]
) -> Problem:
    """Return `issue` located at the override in `changes`, or else the line, that caused it."""
    is_in_file = issue.keys in document.line_numbers
    for keys in changes:
        is_within_override = issue.keys[: len(keys)] == keys
        contains_override = keys[: len(issue.keys)] == issue.keys
        if is_within_override or (contains_override and not is_in_file):
            return Problem(issue.cause, issue.remedy, f"{_SET_FLAG} {format_key(keys)}")
    line_numbers = (
        document.line_numbers.get(issue.keys[:length]) for length in range(len(issue.keys), 0, -1)
    )
    return Problem(issue.cause, issue.remedy, document.file, next(filter(None, line_numbers), None))
