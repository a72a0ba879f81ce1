"""The settings, versions and fingerprints of a result, with no paths or patient identifiers."""

import hashlib
import platform
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

from amsf_ray.config.study import UID_PATTERN, StudyConfig
from amsf_ray.config.training import NAMED_WEIGHTS, MethodConfig
from amsf_ray.core.storage import StoragePath, compute_fingerprint
from amsf_ray.core.version import __version__
from amsf_ray.study.migration import flatten_mapping

RECORDED_LIBRARIES = (
    "torch",
    "torchvision",
    "timm",
    "ray",
    "scikit-learn",
    "POT",
    "numpy",
    "pillow",
    "pydicom",
)
# These locate the data and its columns. The content is covered by the data fingerprints.
LOCATION_KEYS = {"manifest", "folder", "prepared", "root", "sheet", "columns", "cohorts"}


def flatten_settings(study: StudyConfig) -> dict[str, Any]:
    """Return the settings of `study` by dotted key, excluding `LOCATION_KEYS` and `tuning`.

    A series UID and a weights path are replaced by digests.
    """
    excluded_keys: dict[str, Any] = {
        "target": LOCATION_KEYS,
        "sources": {"__all__": LOCATION_KEYS},
        "tuning": True,
    }
    values = flatten_mapping(study.model_dump(mode="json", exclude=excluded_keys))
    for key, value in values.items():
        if key.endswith(".series") and UID_PATTERN.search(value or ""):
            values[key] = f"UID {compute_fingerprint(value)[:8]}"
    if study.network.weights not in NAMED_WEIGHTS:
        digest = hashlib.sha256(StoragePath.parse(study.network.weights).read_bytes()).hexdigest()
        values["network.weights"] = f"file {digest[:16]}"
    return values


def get_shareable_config(study: StudyConfig) -> MethodConfig:
    """Return the `MethodConfig` part of `study`, with no weights path."""
    sections = {name: getattr(study, name) for name in MethodConfig.model_fields}
    return MethodConfig.model_validate(sections | {"network": study.network.redact_weights_path()})


def collect_provenance(data_fingerprints: Mapping[str, str]) -> dict[str, str]:
    """Return library versions, the code's fingerprint, and `data_fingerprints` as `data.NAME`."""
    package_directory, code_hash = Path(__file__).parents[1], hashlib.sha256()
    for file in sorted(package_directory.rglob("*.py")):
        code_hash.update(
            file.relative_to(package_directory).as_posix().encode() + file.read_bytes()
        )
    return {
        "amsf": __version__,
        "code": code_hash.hexdigest()[:32],
        "python": platform.python_version(),
        **{name: version(name) for name in RECORDED_LIBRARIES},
        **{f"data.{name}": digest for name, digest in data_fingerprints.items()},
    }
