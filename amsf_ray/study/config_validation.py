"""Type introspection of `StudyConfig`, and conversion of its validation errors to issues."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from amsf_ray.config.study import StudyConfig
from amsf_ray.core.text import find_closest_match, format_list
from amsf_ray.study.yaml_parser import Keys

# By error type, for the pydantic messages that name a Python class or a regular expression.
_CUSTOM_MESSAGES = {
    "model_type": "Input should be `key: value` pairs",
    "dict_type": "Input should be `key: value` pairs",
    "list_type": "Input should be a list, written as [a, b]",
    "tuple_type": "Input should be a list, written as [a, b]",
    "path_type": "Input should be one path",
    "string_pattern_mismatch": "Input should be one line of text",
}


@dataclass(frozen=True)
class ConfigIssue:
    """An invalid setting at `keys`, before it is attributed to a line or a `--set` override."""

    keys: Keys
    cause: str
    remedy: str
    is_missing_key: bool = False
    suggested_keys: Keys | None = None  # for an unknown key, the setting that was probably meant


def format_key(keys: Keys) -> str:
    """Return `keys` as a dotted key, such as `training.steps`."""
    return ".".join(map(str, keys))


def list_alternative_types(annotation: Any) -> list[Any]:
    """Return the types that `annotation` allows, with unions and `Annotated` unwrapped."""
    if get_origin(annotation) is Annotated:
        return list_alternative_types(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [
            member_type
            for argument in get_args(annotation)
            for member_type in list_alternative_types(argument)
        ]
    return [annotation]


def get_section_type(annotation: Any) -> type[BaseModel] | None:
    """Return the pydantic model among the types that `annotation` allows, or None."""
    for member_type in list_alternative_types(annotation):
        if (
            get_origin(member_type) is None
            and isinstance(member_type, type)
            and issubclass(member_type, BaseModel)
        ):
            return member_type
    return None


def is_section(annotation: Any) -> bool:
    """Return whether `annotation` is a pydantic model, and not a union that includes one."""
    return annotation is not None and get_section_type(annotation) is annotation


def get_annotation(keys: Keys) -> Any:
    """Return the type of the setting at `keys`, or None if there is no such setting."""
    annotation: Any = StudyConfig
    for key in keys:
        if (section := get_section_type(annotation)) and key in section.model_fields:
            annotation = section.model_fields[str(key)].annotation
        elif get_origin(annotation) in (dict, list):
            annotation = get_args(annotation)[-1]
        else:
            return None
    return annotation


def _iterate_keys(section: type[BaseModel], prefix: Keys = ()) -> Iterator[Keys]:
    for name, field in section.model_fields.items():
        yield (*prefix, name)
        if subsection := get_section_type(field.annotation):
            yield from _iterate_keys(subsection, (*prefix, name))


def _describe_unknown_key(keys: Keys) -> ConfigIssue:
    parent, name = keys[:-1], str(keys[-1])
    cause = f"`{format_key(keys)}` is not a setting"
    if ":" in name:
        return ConfigIssue(keys, cause, "Put a space after the colon.")
    section = get_section_type(get_annotation(parent))
    valid_names = list(section.model_fields) if section else []
    candidates = chain(
        _iterate_keys(section, parent) if section else (), _iterate_keys(StudyConfig)
    )
    suggested_keys = next((candidate for candidate in candidates if candidate[-1] == name), None)
    # An exact name in another section takes precedence over a weak match in this one.
    if match := find_closest_match(name, valid_names, cutoff=0.8 if suggested_keys else 0.6):
        suggested_keys = (*parent, match)
    if suggested_keys is None:
        return ConfigIssue(keys, cause, f"The valid settings are {format_list(valid_names, 20)}.")
    remedy = f"Did you mean `{format_key(suggested_keys)}`?"
    return ConfigIssue(keys, cause, remedy, suggested_keys=suggested_keys)


def _describe_error(keys: Keys, error: ErrorDetails) -> ConfigIssue:
    subject, value, error_type = f"`{format_key(keys)}`", error["input"], error["type"]
    if error_type == "extra_forbidden":
        return _describe_unknown_key(keys)
    if error_type == "missing":
        return ConfigIssue(keys, f"{subject} is missing", "Add it.", is_missing_key=True)
    if value is None or value == "":
        return ConfigIssue(keys, f"{subject} has no value", "Set a value, or delete the key.")
    remedy = _CUSTOM_MESSAGES.get(error_type, error["msg"]) + "."
    annotation = get_annotation(keys)
    if error["loc"][-1:] == ("[key]",):
        subject = f"A key of `{format_key(keys[:-1])}`"
        annotation = get_args(get_annotation(keys[:-1]))[0]
    for member_type in list_alternative_types(annotation):
        if get_origin(member_type) is Literal and (
            match := find_closest_match(str(value), map(str, get_args(member_type)))
        ):
            remedy += f" Did you mean `{match}`?"
        elif error_type == "literal_error" and (section := get_section_type(member_type)):
            remedy += f" Or write {{{', '.join(f'{key}: …' for key in section.model_fields)}}}."
    return ConfigIssue(keys, f"{subject} cannot be `{str(value)[:80]}`", remedy)


def _get_setting_keys(error: ErrorDetails) -> Keys | None:
    """Return the keys of the setting that `error` is about, or None if `error` is redundant.

    pydantic reports one error per member of a union, and inserts the member's tag in `loc`. The
    error of a `Literal` member is redundant if the input is a mapping, meant for another member.
    """
    keys: Keys = ()
    is_tag_consumed = False
    for part in error["loc"]:
        member_types = set(list_alternative_types(get_annotation(keys))) - {NoneType}
        if len(member_types) > 1 and not is_tag_consumed:
            if isinstance(error["input"], dict) and error["type"] == "literal_error":
                return None
            is_tag_consumed = True
        elif part != "[key]":
            keys, is_tag_consumed = (*keys, part), False
    return keys


def list_config_issues(validation_error: ValidationError) -> list[ConfigIssue]:
    """Return one issue per invalid setting in the `validation_error` of a `StudyConfig`."""
    issues: dict[Keys, ConfigIssue] = {}
    for error in validation_error.errors():
        keys = _get_setting_keys(error)
        if keys is not None and keys not in issues:
            issues[keys] = _describe_error(keys, error)
    # A misspelt required key is reported as unknown, and not also as missing.
    suggested_keys = {issue.suggested_keys for issue in issues.values()}
    return [
        issue
        for issue in issues.values()
        if not (issue.is_missing_key and issue.keys in suggested_keys)
    ]
