"""The study configuration: the type, default, bounds and description of each setting."""

import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from amsf_ray.config.base import BaseConfig
from amsf_ray.config.ct import CtConfig
from amsf_ray.config.slides import SlideConfig
from amsf_ray.config.training import MethodConfig
from amsf_ray.config.tuning import TuningConfig

ColumnName = Literal[
    "image", "label", "patient", "cohort", "mask", "roi", "series", "mpp", "exclude"
]
SingleLineText = Annotated[
    str, Field(min_length=1, max_length=200, pattern=r"^[^\p{Cc}\p{Zl}\p{Zp}]*$")
]
# A string for `StoragePath.parse`: a Path would collapse the two slashes of s3://bucket.
PathOrUri = Annotated[
    Annotated[str, Field(min_length=1)],
    BeforeValidator(lambda value: str(value) if isinstance(value, Path) else value),
]


UID_PATTERN = re.compile(r"\d+(\.\d+){3,}")  # a `series` UID identifies one patient's scan


class InputConfig(BaseConfig):
    """A domain's class labels, headers and preprocessing. A model stores those of its target."""

    positive: SingleLineText
    """The label of the positive class. A source's is paired with the target's."""
    negative: SingleLineText
    """The label of the negative class."""
    series: SingleLineText | None = None
    """The default for the `series` column."""
    columns: dict[ColumnName, SingleLineText] = Field(default_factory=dict)
    """Your header for each standard column, such as `{patient: Case ID}`."""
    ct: CtConfig = CtConfig()
    slides: SlideConfig = SlideConfig()


class DomainConfig(InputConfig):
    """The settings of a source, all of which also apply to the target."""

    manifest: Path | None = None
    """A CSV, Excel or Parquet table with a row for each picture, series or slide."""
    folder: Path | None = None
    """For a source, instead of `manifest`: a directory with one subdirectory per class."""
    prepared: PathOrUri | None = None
    """Instead of `manifest`: the directory or `s3://` URI of shards from `amsf prepare`."""
    root: Path | None = None
    """The base directory of the manifest's relative paths; by default the manifest's directory."""
    sheet: SingleLineText | None = None
    """The sheet of an Excel manifest."""
    unused_columns: list[SingleLineText] = Field(default_factory=list)
    """Columns to ignore, although they look like a split, exclusions or patient ids."""
    exclusion_reasons: list[SingleLineText] = Field(default_factory=list)
    """The texts of the `exclude` column that reports may show. Any other text is only counted."""
    infer_patients: bool = True
    """For a source: whether its other columns and its paths are searched for the target's ids."""


class TargetConfig(DomainConfig):
    """The `target` section: a domain with clinical columns and cohorts."""

    clinical: list[SingleLineText] = Field(default_factory=list)
    """Columns that describe the patient, for subgroups. Identifying ones are refused."""
    cohorts: Path | None = None
    """An earlier run's `cohorts.csv`, to preserve its split as patients are added or removed."""


class StudyConfig(MethodConfig):
    """A complete study file: the `target`, the `sources` and the method's settings."""

    name: SingleLineText = "study"
    """The title of the report, and the MLflow experiment."""
    target: TargetConfig
    sources: dict[str, DomainConfig] = Field(default_factory=dict)
    """Zero or more external image sets, each under a name of letters, digits, `_` and `-`."""
    tuning: TuningConfig = TuningConfig()
