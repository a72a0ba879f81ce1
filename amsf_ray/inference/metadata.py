"""`model.json`: the description of a saved model and its inputs. It contains no patient data."""

import json
from typing import Any, Self

from pydantic import Field, PrivateAttr, ValidationError

from amsf_ray.config.base import BaseConfig
from amsf_ray.config.study import InputConfig
from amsf_ray.config.training import NetworkConfig
from amsf_ray.core.errors import InputError
from amsf_ray.core.storage import StoragePath, compute_fingerprint
from amsf_ray.imaging.types import ImageKind
from amsf_ray.inference.drift import DriftBounds
from amsf_ray.study.migration import FORMAT_VERSION, fill_missing_settings

METADATA_FILE = "model.json"
UNHASHED_FIELDS = {"name", "clinical", "envelope", "validation"}  # they change no prediction
RECOPY_REMEDY = "Copy the whole `model` directory again from its run."


class ModelMetadata(BaseConfig):
    """The contents of `model.json`. The field names are its keys."""

    format_version: int = FORMAT_VERSION
    name: str
    inputs: InputConfig
    """The class names and the preprocessing settings."""
    clinical: list[str]
    """The columns that `evaluate` makes subgroups from, where a manifest has them."""
    kinds: list[ImageKind]
    """The image kinds in the training data."""
    network: NetworkConfig
    sources: int
    threshold: float
    weights_sha256: str
    envelope: DriftBounds = DriftBounds()
    """The bounds of the training distribution."""
    validation: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """Patient-level metrics for each held-out cohort."""

    # The hashed values after and before migration, if migration changed them.
    _migration: tuple[dict[str, Any], dict[str, Any]] | None = PrivateAttr(default=None)

    @property
    def model_id(self) -> str:
        """A hash of exactly the fields that can change a prediction."""
        return _compute_id(self._dump_hashed_values())

    def get_class_name(self, positive: bool) -> str:
        """Return the name of the positive class if `positive`, or else of the negative class."""
        return self.inputs.positive if positive else self.inputs.negative

    def write(self, directory: StoragePath) -> None:
        """Write `model.json` into `directory`. Migrated metadata keeps its stored format and id."""
        unhashed = self.model_dump(mode="json", include=UNHASHED_FIELDS)
        (directory / METADATA_FILE).write_json(
            {"id": self.model_id, **self._dump_hashed_values(), **unhashed}
        )

    @classmethod
    def read(cls, directory: StoragePath) -> Self:
        """Return the metadata in `directory`, verified against its stored id and then migrated."""
        file = directory / METADATA_FILE
        try:
            values = dict(json.loads(file.read_bytes()))
            if (version := values["format_version"]) > FORMAT_VERSION:
                raise InputError.from_cause(
                    f"This model has format {version}, and this amsf reads up to {FORMAT_VERSION}",
                    "Upgrade amsf.",
                    file,
                )
            stored_id = values.pop("id")
            hashed = {key: value for key, value in values.items() if key not in UNHASHED_FIELDS}
            if (computed_id := _compute_id(hashed)) != stored_id:
                detail = f"its contents hash to {computed_id}, which differs from its `id`"
                raise make_damaged_file_error(file, detail)
            metadata = cls.model_validate(_migrate_metadata(values))
        except OSError:
            raise InputError.from_cause(
                f"There is no {METADATA_FILE} in this directory",
                "Pass the `model` directory of a finished run.",
                directory,
            ) from None
        except (ValidationError, ValueError, TypeError, KeyError):
            detail = "it is not valid JSON, or a field is missing or invalid"
            raise make_damaged_file_error(file, detail) from None
        if metadata.model_id != stored_id:
            metadata._migration = metadata._dump_hashed_values(), hashed
        return metadata

    def _dump_hashed_values(self) -> dict[str, Any]:
        values = self.model_dump(mode="json", exclude=UNHASHED_FIELDS)
        migrated, stored = self._migration or (None, values)
        return stored if values == migrated else values


def _compute_id(hashed_values: dict[str, Any]) -> str:
    return compute_fingerprint(hashed_values)[:16]


def _migrate_metadata(values: dict[str, Any]) -> dict[str, Any]:
    version = values["format_version"]
    target = fill_missing_settings(values["inputs"], "target", version)
    # `inputs` is a subset of a study's `target` settings.
    input_keys = {*values["inputs"], *InputConfig.model_fields}
    return values | {
        "format_version": FORMAT_VERSION,
        "inputs": {key: value for key, value in target.items() if key in input_keys},
        "network": fill_missing_settings(values["network"], "network", version),
    }


def make_damaged_file_error(file: StoragePath, detail: str) -> InputError:
    """Return the error for a model's `file` that failed verification for the reason `detail`."""
    return InputError.from_cause(
        f"This file of the model is damaged or edited: {detail}", RECOPY_REMEDY, file
    )
