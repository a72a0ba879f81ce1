"""Format versions of stored models and output directories, and the defaults of each version.

A model or a run stores every setting that existed when it was written. A setting that it lacks,
or that its study file does not state, takes the default of its format version, not the current one.
"""

from collections.abc import Collection, Mapping
from typing import Any

from amsf_ray.config.study import StudyConfig
from amsf_ray.study.loader import override_study

FORMAT_VERSION = 2

# For each format version: the settings that it added or whose default it changed, each with the
# JSON value that reproduces the version before. `domain.` expands to the target and every source.
PREVIOUS_DEFAULTS: dict[int, dict[str, Any]] = {
    2: {
        # Format 1 accepted ambiguous inputs silently. Its models and runs now refuse them too.
        "domain.ct.spacing_mm": None,
        "domain.ct.allow_gaps": False,
        "domain.ct.mask_alignment": "auto",
        "domain.unused_columns": [],
        "domain.exclusion_reasons": [],
        "domain.infer_patients": True,
    },
}
# A study may need these to pass an input check that its stored run predates. Such a run is the same
# study regardless of their values, provided that its data fingerprints are unchanged.
INPUT_CHECK_SETTINGS = {
    "spacing_mm",
    "allow_gaps",
    "mask_alignment",
    "unused_columns",
    "infer_patients",
}


def get_previous_defaults(format_version: int, sources: Collection[str] = ()) -> dict[str, Any]:
    """Return, by dotted key, the values in `format_version` of settings changed or added since.

    `sources` names the study's sources, for which `domain.` keys are expanded.
    """
    domains = ["target", *(f"sources.{name}" for name in sources)]
    defaults = {}
    for version in sorted(PREVIOUS_DEFAULTS, reverse=True):  # the earliest change takes precedence
        if version > format_version:
            for key, value in PREVIOUS_DEFAULTS[version].items():
                section, separator, name = key.partition(".")
                for prefix in domains if section == "domain" else [section]:
                    defaults[f"{prefix}{separator}{name}"] = value
    return defaults


def get_defaults(format_version: int, sources: Collection[str] = ()) -> dict[str, Any]:
    """Return the default in `format_version` of every optional setting, by dotted key."""
    required_settings = {"positive": "positive", "negative": "negative"}
    study = StudyConfig.model_validate(
        {"target": required_settings, "sources": dict.fromkeys(sources, required_settings)}
    )
    defaults = flatten_mapping(study.model_dump(mode="json"))
    optional_defaults = {
        key: value
        for key, value in defaults.items()
        if key.rpartition(".")[2] not in required_settings
    }
    return optional_defaults | get_previous_defaults(format_version, sources)


def fill_missing_settings(
    stored: Mapping[str, Any], section: str, format_version: int
) -> dict[str, Any]:
    """Return the nested settings `stored`, with those added since `format_version` filled in.

    `section` is their dotted key in a study file, such as `network` or `target.ct`.
    """
    filled_settings = dict(stored)
    for key, value in get_previous_defaults(format_version).items():
        if key.startswith(f"{section}."):
            name, is_nested, _ = key.removeprefix(f"{section}.").partition(".")
            if is_nested:
                child = filled_settings.get(name, {})
                filled_settings[name] = fill_missing_settings(
                    child, f"{section}.{name}", format_version
                )
            else:
                filled_settings.setdefault(name, value)
    return filled_settings


def complete_stored_settings(
    stored: Mapping[str, Any], current: Mapping[str, Any], format_version: int
) -> dict[str, Any]:
    """Return a run's `stored` settings, by dotted key, with the keys of `current` added since."""
    sources = {key.split(".")[1] for key in current if key.startswith("sources.")}
    defaults = get_defaults(format_version, sources)
    added_settings = {
        key: current[key] if key.rpartition(".")[2] in INPUT_CHECK_SETTINGS else defaults[key]
        for key in current
        if key in defaults and key not in stored
    }
    return {**stored, **added_settings}


def restore_defaults(study: StudyConfig, format_version: int) -> StudyConfig:
    """Return `study` with the defaults of `format_version` for the keys that it does not state."""
    current = get_defaults(FORMAT_VERSION, study.sources)
    changes = {
        key: value
        for key, value in get_previous_defaults(format_version, study.sources).items()
        if value != current[key] and not _is_stated(study, key)
    }
    return override_study(study, changes) if changes else study


def _is_stated(study: StudyConfig, key: str) -> bool:
    """Return whether the study file, its preset or an override sets the dotted `key`."""
    node: Any = study
    for name in key.split("."):
        if name not in (node if isinstance(node, dict) else node.model_fields_set):
            return False
        node = node[name] if isinstance(node, dict) else getattr(node, name)
    return True


def flatten_mapping(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return the nested `values` by dotted key, each key starting with `prefix`."""
    flat_values: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, dict):
            flat_values |= flatten_mapping(value, f"{prefix}{key}.")
        else:
            flat_values[f"{prefix}{key}"] = value
    return flat_values
