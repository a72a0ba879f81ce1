"""The settings of the method. Importing this does not import torch."""

from enum import StrEnum
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from amsf_ray.config.base import BaseConfig

Schedule = Literal["ramp", "linear", "cosine", "constant"]
Penalty = Literal["l1", "ridge", "none"]


class SourceUse(StrEnum):
    """The result of screening a source. The values are stored."""

    AS_STATED = "as stated"
    SWAPPED = "swapped"
    DROPPED = "left out"


SCREENING_MESSAGES: dict[SourceUse, str] = {
    SourceUse.SWAPPED: (
        "had its classes swapped, since they match the target's clearly better in that order"
    ),
    SourceUse.DROPPED: (
        "was left out, since the pretrained backbone could not separate its classes better than "
        "with labels shuffled among its patients, slides or images"
    ),
}
SCREENING_SAMPLE_COUNT = 64  # images per class

NAMED_WEIGHTS = ("imagenet", "random")


class NetworkConfig(BaseConfig):
    """The `network` section: architecture, input size and initial weights."""

    backbone: str = Field(default="resnet50", min_length=1, max_length=200)
    """The shared network: `resnet18`, `resnet34`, `resnet50`, `resnet101`, `resnet152`, another
    timm model's name, or `hf-hub:ORGANISATION/NAME`. `tiny` is a two-block ResNet for tests."""
    image_size: int = Field(default=224, ge=32, le=512)
    """The width and height, in pixels, to which every image is resized."""
    weights: str = "imagenet"
    """`imagenet` (the backbone's published weights), `random`, or a file from `amsf weights`."""
    branch_channels: int = Field(default=256, ge=4, le=2048)
    """The number of output channels of each convolution in a source's branch."""

    def redact_weights_path(self) -> Self:
        """Return this section with a weights path replaced by `file`, for a model or a report."""
        if self.weights in NAMED_WEIGHTS:
            return self
        return self.model_copy(update={"weights": "file"})


class TrainingConfig(BaseConfig):
    """The `training` section: optimiser, batches, loss weights and augmentation."""

    steps: int = Field(default=2000, ge=1, le=1_000_000)
    """Optimiser steps."""
    batch_size: int = Field(default=32, ge=4, le=4096)
    """Images from each domain per step, summed over all workers."""
    seed: int = Field(default=0, ge=0, lt=2**32)
    """The random seed of the initial weights, the batches, their augmentation and the ELM."""
    backbone_rate: float = Field(default=0.001, ge=0)
    """The backbone's initial learning rate."""
    branch_rate: float = Field(default=0.01, gt=0)
    """The initial learning rate of the branches and heads."""
    momentum: float = Field(default=0.9, ge=0, lt=1)
    """SGD's momentum."""
    weight_decay: float = Field(default=1e-4, ge=0)
    """SGD's weight decay."""
    frozen_stages: int = Field(default=3, ge=0, le=4)
    """The number of the backbone's four stages, or quarters of a transformer's blocks, that are
    frozen. A value above 0 also freezes the stem and all of the backbone's BatchNorm statistics.
    Random weights are never frozen."""
    sources_in_turn: bool = True
    """Each step uses one source, in round-robin order, instead of all sources."""
    target_weight: float = Field(default=0.3, ge=0)
    """The weight of the cross-entropy on the target's labels."""
    source_weight: float = Field(default=3.0, ge=0)
    """The weight of each head's cross-entropy on its source's labels."""
    colour_augmentation: float = Field(default=2.0, ge=0, le=4)
    """The strength of random cropping and colour jitter for colour images."""


class AlignmentConfig(BaseConfig):
    """The `alignment` section: the weight of the alignment loss, and source screening."""

    schedule: Schedule = "ramp"
    """How α, the weight of the alignment loss, grows over training."""
    theta: float = Field(default=10, gt=0, le=1000)
    """The steepness of `ramp`."""
    weight: float = Field(default=1.0, ge=0)
    """The factor by which the schedule is multiplied to give α; 0 disables alignment."""
    screen_sources: bool = True
    """Drop a source whose labels are indistinguishable from shuffled ones, and swap the classes of
    one that clearly matches the target better when swapped. Requires pretrained weights."""


class SelectionConfig(BaseConfig):
    """The `selection` section: mRMR feature selection."""

    fraction: float = Field(default=0.1, gt=0, le=1)
    """The fraction of kernel features that mRMR selects."""


class ElmConfig(BaseConfig):
    """The `elm` section: the ensemble of extreme learning machines."""

    hidden_size: int = Field(default=1000, ge=1, le=20_000)
    """Random hidden units in each ELM."""
    members: int = Field(default=8, ge=1, le=32)
    """The number of ELMs whose scores are averaged."""
    scaled_weights: bool = True
    """Hidden weights have the variance 1 / inputs. Otherwise they lie in ±1."""
    beta: float | None = Field(default=None, gt=0)
    """The weight of the penalty relative to the mean squared error. By default it is selected on
    the calibration folds."""
    penalty: Penalty = "l1"
    """`l1` is the Lasso, `ridge` its squared form, `none` the pseudo-inverse."""

    @property
    def selects_beta(self) -> bool:
        """Whether β is selected on the calibration folds."""
        return self.beta is None and self.penalty != "none"


class CalibrationConfig(BaseConfig):
    """The `calibration` section: cross-validation on the training patients."""

    folds: int = Field(default=2, ge=0, le=10)
    """β, the probability and the threshold come from this many folds of the training patients, each
    scored by a network not trained on it. With 0 or 1, only mRMR and the ELM are refitted."""
    step_share: float = Field(default=0.25, gt=0, le=1)
    """The fraction of `training.steps` for which each calibration network is trained."""


class SensitivityThreshold(BaseConfig):
    """A decision threshold selected to reach a minimum `sensitivity`."""

    sensitivity: float = Field(gt=0, le=1)
    """The minimum sensitivity on the training patients."""


Threshold = Literal["youden"] | SensitivityThreshold


# The published settings that differ from the defaults.
PAPER_PRESET: dict[str, dict[str, Any]] = {
    "training": {
        "frozen_stages": 0,
        "sources_in_turn": False,
        "target_weight": 1.0,
        "source_weight": 0.0,
        "colour_augmentation": 1.0,
    },
    "alignment": {"screen_sources": False},
    "elm": {"members": 1, "scaled_weights": False, "beta": 0.05},
    "calibration": {"folds": 0},
}


class MethodConfig(BaseConfig):
    """The settings that determine how a model is fitted, independent of the data."""

    preset: Literal["paper"] | None = None
    """Use the published settings instead of the defaults. Other keys override them."""
    network: NetworkConfig = NetworkConfig()
    training: TrainingConfig = TrainingConfig()
    alignment: AlignmentConfig = AlignmentConfig()
    selection: SelectionConfig = SelectionConfig()
    elm: ElmConfig = ElmConfig()
    calibration: CalibrationConfig = CalibrationConfig()
    threshold: Threshold = "youden"
    """`youden`, or `{sensitivity: 0.9}`. It is fixed on training patients."""

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, values: Any) -> Any:
        if not isinstance(values, dict) or values.get("preset") != "paper":
            return values
        return values | {
            name: preset_values | user_values
            for name, preset_values in PAPER_PRESET.items()
            if isinstance(user_values := values.get(name, {}), dict)
        }

    def replace_training(self, **changes: Any) -> Self:
        """Return a copy with the `training` fields in `changes` replaced, without validation."""
        return self.model_copy(update={"training": self.training.model_copy(update=changes)})
