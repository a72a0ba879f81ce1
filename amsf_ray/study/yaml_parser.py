"""YAML parsing with line numbers, size limits, duplicate-key checks and unconverted scalars."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from amsf_ray.core.errors import InputError, LimitError, Problem
from amsf_ray.core.storage import StoragePath
from amsf_ray.study.files import decode_utf8, read_bytes, read_remote_bytes

MAX_BYTES = 2**20
MAX_VALUE_COUNT = 20_000  # counted with every alias expanded
MAX_DEPTH = 20

Keys = tuple[str | int, ...]

_NULL_SCALARS = ("", "~", "null", "Null", "NULL")
_ESCAPE_PATTERN = re.compile(r"\\[0abtnvfreN_LP]")  # valid escapes, which would corrupt "data\new"
_INTEGER_PATTERN = re.compile(r"[-+]?(0|[1-9][0-9]{0,30})")
_FLOAT_PATTERN = re.compile(r"[-+]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
_WINDOWS_PATH_REMEDY = (
    "Write a Windows path with no quotes, in single quotes, or with forward slashes."
)


@dataclass
class YamlDocument:
    """The `value` parsed from `file`, the 1-based line of each key, and the non-fatal problems."""

    file: str
    value: Any = None
    line_numbers: dict[Keys, int] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)


# ruamel.yaml 0.19 cannot replace this class. It rejects `{window:[40,400]}`, which PyYAML parses,
# and it raises at the first duplicate key, so the file's other problems would not be listed. Its
# loaders either convert the label `01` to 1, or ignore `<<` and `null`.
class _ValueBuilder:
    """Converts PyYAML nodes to Python values, and records lines and problems in `document`."""

    def __init__(self, document: YamlDocument, convert_scalars: bool) -> None:
        self.document = document
        self.convert_scalars = convert_scalars
        self.value_count = 0

    def build_value(self, node: yaml.Node, keys: Keys) -> Any:
        """Return the value of `node`, which is at `keys` in the document."""
        self.value_count += 1
        if self.value_count > MAX_VALUE_COUNT or len(keys) > MAX_DEPTH:
            raise _make_limit_error(self.document.file)
        if isinstance(node, yaml.MappingNode):
            return self._build_mapping(node, keys)
        if isinstance(node, yaml.SequenceNode):
            return [self.build_value(item, (*keys, index)) for index, item in enumerate(node.value)]
        assert isinstance(node, yaml.ScalarNode)
        text = node.value
        if node.style == '"' and _ESCAPE_PATTERN.search(_get_source(node).replace("\\\\", "")):
            cause = "In double quotes, a backslash starts an escape sequence"
            self._add_problem(node, cause, _WINDOWS_PATH_REMEDY)
        if node.style is not None:
            return text
        if text in _NULL_SCALARS:
            return None
        return _convert_scalar(text) if self.convert_scalars else text

    def _build_mapping(self, node: yaml.MappingNode, keys: Keys) -> dict[str, Any]:
        merged_items: dict[str, Any] = {}
        explicit_items: dict[str, Any] = {}
        line_numbers = self.document.line_numbers
        for key_node, value_node in node.value:
            key = key_node.value
            if not isinstance(key_node, yaml.ScalarNode):
                self._add_problem(key_node, "A key is a list or a mapping", "Write `key: value`.")
            elif key == "<<":
                value = self.build_value(value_node, (*keys, key))
                for mapping in value if isinstance(value, list) else [value]:
                    if isinstance(mapping, dict):
                        merged_items = mapping | merged_items
                    else:
                        self._add_problem(key_node, "`<<` takes a mapping", "Write `<<: *name`.")
            elif key in explicit_items:
                cause = f"`{key}` is already defined on line {line_numbers[*keys, key]}"
                self._add_problem(key_node, cause, "Delete one of the two, or merge them.")
            else:
                line_numbers[*keys, key] = key_node.start_mark.line + 1
                explicit_items[key] = self.build_value(value_node, (*keys, key))
        return merged_items | explicit_items

    def _add_problem(self, node: yaml.Node, cause: str, remedy: str) -> None:
        problem = Problem(cause, remedy, self.document.file, node.start_mark.line + 1)
        self.document.problems.append(problem)


def _get_source(node: yaml.Node) -> str:
    return (node.start_mark.buffer or "")[node.start_mark.pointer : node.end_mark.pointer]


def _convert_scalar(text: str) -> object:
    if _INTEGER_PATTERN.fullmatch(text):
        return int(text)
    if _FLOAT_PATTERN.fullmatch(text):
        return float(text)
    return {"true": True, "false": False}.get(text.lower(), text)


def _make_limit_error(file: str) -> LimitError:
    cause = (
        f"The YAML exceeds the limit of {MAX_VALUE_COUNT:,} values or {MAX_DEPTH} nesting levels, "
        "with aliases expanded"
    )
    return LimitError.from_cause(cause, "Check that it is the right file.", file)


def _describe_syntax_error(error: yaml.YAMLError, text: str, file: str) -> Problem:
    if not isinstance(error, yaml.MarkedYAMLError):
        return Problem("The text contains a control character", "Delete it.", file)
    # PyYAML's errors have no codes, so the remedy is selected by the text at the error's marks.
    problem_index = error.problem_mark.index if error.problem_mark else len(text)
    context_text = text[error.context_mark.index : problem_index] if error.context_mark else ""
    is_scanner_error = isinstance(error, yaml.scanner.ScannerError)
    remedy = "Check the indentation, brackets and quotes, and put a space after each colon."
    if text.startswith("\t", problem_index):
        remedy = "YAML allows no tabs here: use spaces."
    elif is_scanner_error and context_text.startswith('"') and "\\" in context_text:
        remedy = _WINDOWS_PATH_REMEDY
    elif "\xa0" in text:
        remedy = "The text has no-break spaces, as from a web page: retype them as spaces."
    mark = error.problem_mark
    if error.context_mark and (is_scanner_error or context_text.startswith(("[", "{"))):
        mark = error.context_mark  # the start of the unclosed quote or bracket
    message = ", ".join(filter(None, [error.context, error.problem]))
    line_number = mark.line + 1 if mark else None
    return Problem(f"The text is not valid YAML: {message}", remedy, file, line_number)


def parse_yaml(text: str, file: str, *, convert_scalars: bool = False) -> YamlDocument:
    """Return the document in `text`. Raises `InputError`, naming `file`, for invalid syntax.

    Scalars other than null stay strings, so that each setting parses its declared type. With
    `convert_scalars`, unquoted decimal numbers, `true` and `false` are converted.
    """
    document = YamlDocument(file)
    try:
        root_node = yaml.compose(text, Loader=yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise InputError([_describe_syntax_error(error, text, file)]) from None
    except RecursionError:
        raise _make_limit_error(file) from None
    if root_node is not None:
        document.value = _ValueBuilder(document, convert_scalars).build_value(root_node, ())
    return document


def read_yaml_document(path: Path | StoragePath, *, convert_scalars: bool = False) -> YamlDocument:
    """Return the document in the UTF-8 file at `path`. See `parse_yaml` for `convert_scalars`."""
    if isinstance(path, StoragePath):
        content = read_remote_bytes(path, max_bytes=MAX_BYTES)
    else:
        content = read_bytes(path, max_bytes=MAX_BYTES)
    text = decode_utf8(content, path, remedy="Save it as UTF-8.")
    return parse_yaml(text, str(path), convert_scalars=convert_scalars)
