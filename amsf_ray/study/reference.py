"""The settings page, from the definitions that also validate a study.

python -m amsf_ray.study.reference > docs/settings.md
"""

import sys
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import yaml
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from amsf_ray.config.study import DomainConfig, StudyConfig, TargetConfig
from amsf_ray.config.training import PAPER_PRESET
from amsf_ray.study.config_validation import get_section_type, is_section, list_alternative_types

_INTRODUCTION = """\
# Settings

Every key of a [study file](study.md). Change any of them for one command with
`--set section.key=value`. This page is written by `python -m amsf_ray.study.reference`.
"""
_WORDS: dict[Any, str] = {
    int: "whole number",
    float: "number",
    bool: "`true`, `false`",
    str: "text",
    Path: "path",
    list: "list",
    dict: "mapping",
}
_BOUNDS = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤"}


def render_settings_page() -> str:
    parts = [
        _INTRODUCTION,
        *_tables("Top level", StudyConfig, "", leave=("target",)),
        *_tables("`target` and `sources.NAME`", DomainConfig, ""),
        *_tables("`target` only", TargetConfig, "target.", leave=DomainConfig.model_fields),
    ]
    return "\n".join(parts)


def _tables(
    title: str, section: type[BaseModel], prefix: str, leave: Collection[str] = ()
) -> Iterator[str]:
    fields = {name: field for name, field in section.model_fields.items() if name not in leave}
    rows = [
        f"| `{prefix}{name}` | {_values(field)} | {_default(field)}{_published(prefix, name)} "
        f"| {_meaning(field)} |\n"
        for name, field in fields.items()
        if not is_section(field.annotation)
    ]
    yield f"## {title}\n\n| key | values | default | meaning |\n|---|---|---|---|\n{''.join(rows)}"
    where = ", in the target or a source" if section is DomainConfig else ""
    for name, field in fields.items():
        if inner := get_section_type(field.annotation):
            yield from _tables(f"`{prefix}{name}`{where}", inner, f"{prefix}{name}.")


def _kind(plain: Any) -> str:
    if get_origin(plain) is Literal:
        return ", ".join(f"`{choice}`" for choice in get_args(plain))
    if get_origin(plain) is tuple:
        return "list" if ... in get_args(plain) else f"list of {len(get_args(plain))}"
    return "mapping" if get_section_type(plain) else _WORDS[get_origin(plain) or plain]


def _values(field: FieldInfo) -> str:
    kinds = [
        _kind(plain)
        for plain in list_alternative_types(field.annotation)
        if plain is not type(None)
    ]
    bounds = [
        f"{sign} {getattr(limit, name):,}"
        for name, sign in _BOUNDS.items()
        for limit in field.metadata
        if hasattr(limit, name)
    ]
    return ", ".join([" or ".join(kinds), *bounds])


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    if value is None or value in ([], {}):
        return "none"
    return _code(value)


def _published(prefix: str, name: str) -> str:
    own = PAPER_PRESET.get(prefix.removesuffix("."), {})
    return f"; paper: {_code(own[name])}" if name in own else ""


def _code(value: Any) -> str:
    return f"`{yaml.safe_dump([value], default_flow_style=True).strip()[1:-1]}`"


def _meaning(field: FieldInfo) -> str:
    return " ".join((field.description or "").split()).replace("|", "\\|")


if __name__ == "__main__":
    sys.stdout.buffer.write(render_settings_page().encode())
