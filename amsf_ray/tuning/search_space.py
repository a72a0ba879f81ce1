"""Parsing and validation of a search space: the study keys that vary, and their values."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from amsf_ray.config.study import StudyConfig
from amsf_ray.config.training import NAMED_WEIGHTS
from amsf_ray.core.errors import InputError, LimitError, Problem, raise_on_errors
from amsf_ray.core.text import find_closest_match
from amsf_ray.study.config_validation import get_annotation, is_section, list_alternative_types
from amsf_ray.study.files import resolve_path
from amsf_ray.study.loader import override_study, read_yaml

TrialValues = dict[str, Any]  # by dotted key

LIST_KINDS = ("grid", "choice")
RANGE_KINDS = ("uniform", "loguniform", "randint")
MAX_VALUE_COUNT = 1000  # of one dimension
WEIGHTS_KEY = "network.weights"
SYNTAX_REMEDY = (
    "Write one of {grid: [...]}, {choice: [...]}, {uniform: [a, b]}, {loguniform: [a, b]} "
    "or {randint: [a, b]}."
)
SEARCHABLE_KEY_PATTERN = re.compile(
    r"(network|training|alignment|selection|elm)\.\w+"
    r"|(target|sources\.[^.]+)\.(series|(ct|slides)\.\w+)"
)
# Why a key cannot be searched, by its first component. Keys not listed here define the data.
UNSEARCHABLE_REASONS = {
    "threshold": "no threshold changes an AUC",
    "calibration": "a trial is scored by its AUC, with no calibration",
    "tuning": "every trial must be scored in the same way",
    "name": "it changes no model",
    "preset": "it changes no setting that the space could not name itself",
}


@dataclass(frozen=True)
class Dimension:
    """The search domain of one key. `kind` is one of `LIST_KINDS` or `RANGE_KINDS`."""

    kind: str
    values: list[Any]  # all values of a list, or the two bounds of a range

    @property
    def options(self) -> Sequence[Any] | None:
        """All values, or None if the dimension is continuous."""
        if self.kind == "randint":
            return range(self.values[0], self.values[1] + 1)
        return self.values if self.kind in LIST_KINDS else None

    def __contains__(self, value: Any) -> bool:
        if self.kind in LIST_KINDS:
            return value in self.values
        return value is not None and self.values[0] <= value <= self.values[1]


Space = dict[str, Dimension]


def list_builtin_spaces() -> dict[str, Path]:
    """Return the files of `tune_spaces/` by name. A wheel has them inside the package."""
    package = Path(__file__).parents[1]
    directory = next(
        path for root in (package, package.parent) if (path := root / "tune_spaces").is_dir()
    )
    return {file.stem: file for file in sorted(directory.glob("*.yaml"))}


def read_space(source: str | os.PathLike[str] | None, study: StudyConfig) -> Space:
    """Return the space in the file or built-in space `source`; if None, the default space.

    Raises `InputError` with every key or value that is invalid for `study`.
    """
    file = Path(source).expanduser() if source else list_builtin_spaces()["default"]
    if not file.is_file():
        file = list_builtin_spaces().get(str(file), file)
    document = read_yaml(file)
    if not isinstance(document, dict) or not document:
        remedy = "Write one line for each key, such as `elm.beta: {loguniform: [0.001, 0.5]}`."
        raise InputError.from_cause("This is not a search space", remedy, file)
    space: Space = {}
    problems: list[Problem] = []
    for key, entry in _flatten_entries(document):
        try:
            if key in space:
                raise InputError.from_cause(f"`{key}` is given twice", "Remove the duplicate.")
            _check_key(key, study)
            space[key] = _parse_dimension(key, entry, file.absolute().parent)
        except InputError as error:
            problems += error.problems
    for key in space:
        problems += _check_values(key, space, study)
    raise_on_errors(replace(problem, file=str(file)) for problem in problems)
    return space


def _flatten_entries(document: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield (dotted key, entry) from `document`, whose keys may be nested as in a study file."""
    for name, entry in document.items():
        if isinstance(entry, dict) and any(isinstance(inner, dict) for inner in entry.values()):
            yield from _flatten_entries(entry, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", entry


def _check_key(key: str, study: StudyConfig) -> None:
    key_parts = tuple(key.split("."))
    annotation = get_annotation(key_parts)
    if annotation is None or (
        key_parts[0] == "sources" and {*key_parts[1:2]} - study.sources.keys()
    ):
        override_study(study, {key: 0})  # raises InputError with the closest valid key
    if SEARCHABLE_KEY_PATTERN.fullmatch(key):
        return
    if is_section(annotation) and key_parts[0] not in UNSEARCHABLE_REASONS:
        example = f"{key}.{list(annotation.model_fields)[-1]}"
        raise InputError.from_cause(
            f"`{key}` is a group of settings", f"Name one, such as `{example}`."
        )
    reason = UNSEARCHABLE_REASONS.get(
        key_parts[0], "every trial must be scored on the same images and labels"
    )
    raise InputError.from_cause(
        f"`{key}` cannot be searched: {reason}", "Set it in the study file."
    )


def _parse_dimension(key: str, entry: Any, directory: Path) -> Dimension:
    if not isinstance(entry, dict) or len(entry) != 1:
        raise InputError.from_cause(f"`{key}` has no search method", SYNTAX_REMEDY)
    ((kind, values),) = entry.items()
    if kind not in LIST_KINDS + RANGE_KINDS:
        match = find_closest_match(kind, LIST_KINDS + RANGE_KINDS)
        remedy = f"Did you mean `{match}`?" if match else SYNTAX_REMEDY
        raise InputError.from_cause(f"`{key}`: `{kind}` is not a search method", remedy)
    if not isinstance(values, list) or not values:
        raise InputError.from_cause(f"`{key}`: `{kind}` needs a list", SYNTAX_REMEDY)
    if len(values) > MAX_VALUE_COUNT:
        raise LimitError.from_cause(
            f"`{key}` lists more than {MAX_VALUE_COUNT:,} values", "Give a range."
        )
    if kind in RANGE_KINDS:
        _check_range(key, kind, values)
    elif any(value in values[:index] for index, value in enumerate(values)):
        raise InputError.from_cause(f"`{key}` lists a value twice", "Remove the duplicate.")
    if key == WEIGHTS_KEY:
        values = [
            value if value in NAMED_WEIGHTS else str(resolve_path(str(value), directory))
            for value in values
        ]
    return Dimension(kind, values)


def _check_range(key: str, kind: str, bounds: list[Any]) -> None:
    allowed_types = list_alternative_types(get_annotation(tuple(key.split("."))))
    if float not in allowed_types and int not in allowed_types:
        raise InputError.from_cause(f"`{key}` is not a number", "Use `grid` or `choice`.")
    if float not in allowed_types and kind != "randint":
        raise InputError.from_cause(
            f"`{key}` is a whole number", "Use `randint`, `grid` or `choice`."
        )
    bound_types, type_name = (
        ({int}, "whole numbers") if kind == "randint" else ({int, float}, "numbers")
    )
    if len(bounds) != 2 or not {*map(type, bounds)} <= bound_types or not bounds[0] < bounds[1]:
        cause = f"`{key}`: `{kind}` has the invalid bounds {str(bounds)[:80]}"
        raise InputError.from_cause(cause, f"Give two {type_name}, the lower first.")
    if kind == "loguniform" and bounds[0] <= 0:
        raise InputError.from_cause(
            f"`{key}`: `loguniform` cannot start at {bounds[0]}", "Start above 0."
        )


def _check_values(key: str, space: Space, study: StudyConfig) -> Iterator[Problem]:
    # Which backbones are allowed depends on the weights, and the space may vary both.
    base_overrides = {WEIGHTS_KEY: "random"} if key != WEIGHTS_KEY and WEIGHTS_KEY in space else {}
    if key == WEIGHTS_KEY and "network.backbone" in space:
        base_overrides = {"network.backbone": "resnet50"}
    for value in space[key].values:
        try:
            override_study(study, base_overrides | {key: value})
        except InputError as error:
            yield from error.problems
