"""Validation rules that involve several settings.

They run on the unvalidated values, so their issues are reported together with any type errors.
"""

import os
import re
from collections.abc import Iterator
from typing import Any, get_args

from amsf_ray.config.backbones import HUB_PREFIX, find_backbone_problem
from amsf_ray.config.study import ColumnName
from amsf_ray.config.training import NAMED_WEIGHTS
from amsf_ray.core.text import find_closest_match, format_list, normalize_text, strip_punctuation
from amsf_ray.study.config_validation import ConfigIssue, format_key
from amsf_ray.study.yaml_parser import Keys

# A source's name becomes a directory name, part of an MLflow metric name and part of a --set key.
_SOURCE_NAME_PATTERN = re.compile(r"\w[\w-]{0,63}")
# `target` is reserved by amsf, and the other names by Windows.
_RESERVED_NAME_PATTERN = re.compile(r"target|con|prn|aux|nul|com\d|lpt\d")
_IDENTIFYING_COLUMN_PATTERN = re.compile(
    r"(patients?|pt|first|last|full|location_keys|family|middle|maiden|sur|fore)?name"
    r"|.*(birthdate|birthday|dateofbirth|medicalrecord|accession|socialsecurity).*"
    r"|(patients?)?(dob|birth|born|mrn|ssn|initials|(home)?address|email|(tele)?phone(number)?)"
    r"|(patient|subject|hospital|nhs|record|insurance)(id|no|number)|id|patient|postcode|zipcode"
    r"|(患者)?姓名|出生日期|住院号|病历号|身份证号?"
)


def _coerce_mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def find_conflicts(values: dict[str, Any]) -> Iterator[ConfigIssue]:
    """Yield an issue for each rule that `values`, the nested settings of a study, violate."""
    sources = _coerce_mapping(values.get("sources"))
    domains: dict[Keys, Any] = {("target",): values.get("target")}
    for keys, domain in (domains | {("sources", name): sources[name] for name in sources}).items():
        if isinstance(domain, dict):
            yield from _check_image_location(keys, domain)
            yield from _check_class_labels(keys, domain)
            yield from _check_unused_columns(keys, domain)
    yield from _check_source_names(sources)
    yield from _check_clinical_columns(_coerce_mapping(values.get("target")))
    yield from _check_backbone(_coerce_mapping(values.get("network")))
    yield from _check_weights(_coerce_mapping(values.get("network")))


def _check_image_location(keys: Keys, domain: dict[str, Any]) -> Iterator[ConfigIssue]:
    location_keys = [
        key for key in ("manifest", "folder", "prepared") if domain.get(key) is not None
    ]
    if keys == ("target",) and "folder" in location_keys:
        cause = "The target cannot be a `folder`, since a directory has no patient ids"
        yield ConfigIssue((*keys, "folder"), cause, "Use a `manifest` with a patient column.")
    elif len(location_keys) > 1:
        yield ConfigIssue(
            keys, f"`{format_key(keys)}` has {' and '.join(location_keys)}", "Keep one of them."
        )
    elif not location_keys and not any(
        find_closest_match(str(key), ["manifest", "folder"], 0.8) and domain[key] for key in domain
    ):
        remedy = "Set its `manifest`" + ("." if keys == ("target",) else " or `folder`.")
        yield ConfigIssue(keys, f"`{format_key(keys)}` has no image location", remedy)
    for key in ("manifest", "folder", "root", "cohorts"):
        if "://" in str(domain.get(key)):
            remedy = "Use a local or mounted path. Only `prepared` may be a URI."
            yield ConfigIssue((*keys, key), f"`{format_key((*keys, key))}` is an address", remedy)


def _check_class_labels(keys: Keys, domain: dict[str, Any]) -> Iterator[ConfigIssue]:
    positive, negative = domain.get("positive"), domain.get("negative")
    if positive is not None and normalize_text(str(positive)) == normalize_text(str(negative)):
        cause = f"`{format_key(keys)}` has `{positive}` as both its positive and its negative class"
        yield ConfigIssue(
            (*keys, "negative"), cause, "Use two different labels; letter case is ignored."
        )


def _check_unused_columns(keys: Keys, domain: dict[str, Any]) -> Iterator[ConfigIssue]:
    names, columns = domain.get("unused_columns"), _coerce_mapping(domain.get("columns"))
    standard_columns = [
        key for key in get_args(ColumnName) if key != "cohort" or keys == ("target",)
    ]
    columns_by_header = {
        normalize_text(str(columns.get(key, key))): key for key in standard_columns
    }
    for name in names if isinstance(names, list | tuple) else ():
        if key := columns_by_header.get(normalize_text(str(name))):
            cause = f"`{name}` is in `unused_columns`, but is read as the `{key}` column"
            remedy = "Remove it from `unused_columns`, or rename the column in the table."
            yield ConfigIssue((*keys, "unused_columns"), cause, remedy)


def _check_source_names(sources: dict[str, Any]) -> Iterator[ConfigIssue]:
    names_by_normalized: dict[str, str] = {}
    for name in map(str, sources):
        keys, cause = ("sources", name), f"A source cannot be named `{name}`"
        if not _SOURCE_NAME_PATTERN.fullmatch(name):
            yield ConfigIssue(keys, cause, "Use up to 64 letters, digits, `_` and `-`.")
        elif _RESERVED_NAME_PATTERN.fullmatch(normalize_text(name)):
            yield ConfigIssue(keys, cause, "That name is reserved: choose another.")
        elif (first_name := names_by_normalized.setdefault(normalize_text(name), name)) != name:
            yield ConfigIssue(
                keys,
                f"{cause}, since another is named `{first_name}`",
                "Use names that differ in more than letter case.",
            )


def _check_clinical_columns(target: dict[str, Any]) -> Iterator[ConfigIssue]:
    keys, names = ("target", "clinical"), target.get("clinical")
    if not isinstance(names, list | tuple):
        return
    columns = _coerce_mapping(target.get("columns"))
    reserved_headers = {
        normalize_text(str(columns.get(key, key))) for key in ("patient", "image", "mask", "label")
    }
    seen_names = set()
    for name in map(str, names):
        if _IDENTIFYING_COLUMN_PATTERN.fullmatch(strip_punctuation(name)):
            cause = f"`{name}` identifies a person, and clinical columns appear in the report"
            yield ConfigIssue(
                keys, cause, "Remove it from `clinical`. For a birth date, use the age."
            )
        elif normalize_text(name) in reserved_headers:
            cause = f"`{name}` contains ids, paths or labels, so it is not a clinical column"
            yield ConfigIssue(keys, cause, "Remove it from `clinical`.")
        elif normalize_text(name) in seen_names:
            yield ConfigIssue(keys, f"`{name}` is in `clinical` twice", "Remove the duplicate.")
        seen_names.add(normalize_text(name))


def _check_backbone(network: dict[str, Any]) -> Iterator[ConfigIssue]:
    name, keys = network.get("backbone"), ("network", "backbone")
    if not isinstance(name, str | int | float) or name == "":
        return
    if problem := find_backbone_problem(name := str(name).strip()):
        yield ConfigIssue(keys, problem.cause, problem.remedy)
    elif name.startswith(HUB_PREFIX) and network.get("weights") == "random":
        cause = f"`{name}` names published weights, but network.weights is `random`"
        yield ConfigIssue(keys, cause, "Use the architecture's timm name, or remove `weights`.")


def _check_weights(network: dict[str, Any]) -> Iterator[ConfigIssue]:
    weights = network.get("weights", "imagenet")
    if network.get("backbone") == "tiny" and weights == "imagenet":
        cause = "The `tiny` backbone has no ImageNet weights"
        yield ConfigIssue(
            ("network", "backbone"), cause, "Add `weights: random`, or a weights file."
        )
    elif (
        isinstance(weights, str)
        and weights
        and weights not in NAMED_WEIGHTS
        and "://" not in weights
        and not os.path.isfile(weights)  # noqa: PTH113  (Path.is_file raises on a name too long)
    ):
        remedy = f"Use {format_list(NAMED_WEIGHTS)}, or a file from `amsf weights`."
        yield ConfigIssue(("network", "weights"), f"There is no weights file at {weights}", remedy)
