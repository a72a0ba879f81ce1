"""The calibrated classifier of a saved model. Prediction requires only NumPy."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from amsf_ray.method.fitted_elm import FittedElm, sigmoid


@dataclass(frozen=True, eq=False)
class Classifier(FittedElm):
    """A `FittedElm` with its feature selection, calibration and threshold.

    The parameter `x` of every method is `features[:, selected]`. Field names are stored as tensor
    names in a saved model.
    """

    selected: np.ndarray  # feature indices, in mRMR order
    slope: float
    offset: float
    threshold: float  # a patient is positive if probability >= threshold
    beta: float = 0

    @property
    def active_unit_count(self) -> int:
        """The number of hidden units with a nonzero output weight."""
        return len(self.output)

    def predict_probability(self, x: np.ndarray) -> np.ndarray:
        """Return the probability of the positive class for each row of `x`."""
        return sigmoid(self.slope * self.compute_scores(x) + self.offset)

    def to_tensors(self) -> dict[str, np.ndarray]:
        """Return every field as a contiguous array, by field name."""
        return {name: np.array(value, order="C") for name, value in vars(self).items()}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, np.ndarray]) -> Self:
        """Return the classifier whose `to_tensors` gave `tensors`."""
        arrays = {field.name: np.asarray(tensors[field.name]) for field in fields(cls)}
        values: dict[str, Any] = {name: a if a.ndim else a.item() for name, a in arrays.items()}
        return cls(**values)
