"""Bounds on the training distribution, and warnings for an input that is outside them."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple, Self

import numpy as np
from pydantic import Field

from amsf_ray.config.base import BaseConfig
from amsf_ray.method.fitted_elm import FittedElm

ImageMetadata = Mapping[str, float | int | str]


class MonitoredField(NamedTuple):
    """A numeric field of the image metadata that is checked for drift."""

    title: str
    unit: str
    min_margin: float | None = None  # None for a length, whose margin is `LENGTH_MARGIN_RATIO`
    valid_range: tuple[float, float] = (-np.inf, np.inf)


MONITORED_FIELDS = {
    "spacing_mm": MonitoredField("pixel spacing", "mm"),
    "thickness_mm": MonitoredField("slice thickness", "mm"),
    "mpp": MonitoredField("resolution", "µm a pixel"),
    "lesion_mean_hu": MonitoredField("lesion's mean intensity", "HU", 20),
    "mean_intensity": MonitoredField("mean intensity", "of 255", 10, (0, 255)),
}
LENGTH_MARGIN_RATIO = 1.3  # after training on 1 mm, 1.25 mm is accepted and 1.5 mm is not
MIN_DISTANCE_RATIO = 1.5  # of the limit to the median distance; applies to homogeneous patients


class DriftBounds(BaseConfig):
    """Percentiles with a margin, rounded so that no bound equals one patient's value."""

    ranges: dict[str, tuple[float, float]] = Field(default_factory=dict)
    """For each of `MONITORED_FIELDS`, the central 95% of training values, plus a margin."""
    feature_distance: float | None = None
    """The largest `compute_feature_distance` that gives no warning."""

    @classmethod
    def fit(cls, metadata: Iterable[ImageMetadata], features: np.ndarray, elm: FittedElm) -> Self:
        """Return bounds for the training images' `metadata` and the training `features` of `elm`.

        `features` is [patient, selected feature].
        """
        rows = list(metadata)
        ranges = {
            name: _compute_tolerance(values, field)
            for name, field in MONITORED_FIELDS.items()
            if (values := [float(row[name]) for row in rows if name in row])
        }
        # A training patient contributes to the mean and scale, which biases their distance low.
        # The leave-one-out distance, from the other n − 1, is comparable to a new patient's.
        n, in_sample_squared = len(features), compute_feature_distance(features, elm) ** 2
        leave_one_out = np.sqrt(n * in_sample_squared / np.maximum(n - 1 - in_sample_squared, 1e-9))
        q1, median, q3 = np.percentile(leave_one_out, [25, 50, 75])
        limit = max(q3 + 3 * (q3 - q1), MIN_DISTANCE_RATIO * median)  # Tukey's outer fence
        return cls(ranges=ranges, feature_distance=_round_significant(limit))

    def check_metadata(self, metadata: ImageMetadata) -> Iterator[str]:
        """Yield a warning for each value of one image's `metadata` that is outside `ranges`."""
        for name, (low, high) in self.ranges.items():
            if name not in metadata or name not in MONITORED_FIELDS:
                continue
            if not low <= (value := float(metadata[name])) <= high:
                title, unit, *_ = MONITORED_FIELDS[name]
                yield (
                    f"The {title} is {_round_significant(value):g} {unit}, outside the model's "
                    f"tolerance of {low:g} to {high:g} (typical training values, plus a margin)."
                )

    def check_features(self, features: np.ndarray, elm: FittedElm) -> Iterator[str]:
        """Yield a warning if one patient's `features` are too far from `elm`'s training mean."""
        distance = float(compute_feature_distance(features, elm))
        if self.feature_distance is not None and distance > self.feature_distance:
            yield (
                f"The images are unlike those that the model was trained on (feature distance "
                f"{distance:.2f}; the tolerance is {self.feature_distance:g})."
            )


def compute_feature_distance(features: np.ndarray, elm: FittedElm) -> np.ndarray:
    """Return the median absolute z-score of `features` [..., feature] under `elm`'s scaling.

    The median is robust to a feature with almost no variance in training.
    """
    return np.median(np.abs(features - elm.mean) / elm.scale, axis=-1)


def _compute_tolerance(values: list[float], field: MonitoredField) -> tuple[float, float]:
    low, high = np.percentile(values, [2.5, 97.5])
    if field.min_margin is None:
        low, high = low / LENGTH_MARGIN_RATIO, high * LENGTH_MARGIN_RATIO
        return _round_significant(low), _round_significant(high)
    margin = max((high - low) / 4, field.min_margin)
    minimum, maximum = field.valid_range
    return round(max(low - margin, minimum)), round(min(high + margin, maximum))


def _round_significant(value: float) -> float:
    return float(f"{value:.3g}")
