"""A fitted extreme learning machine. It requires only NumPy."""

from dataclasses import dataclass

import numpy as np

MIN_RELATIVE_RANGE = 1e-6  # features come from a float32 network, so less is rounding error


def find_varying_columns(features: np.ndarray) -> np.ndarray:
    """Return a mask of the columns of `features` whose range exceeds rounding error."""
    low, high = features.min(axis=0), features.max(axis=0)
    return high - low > MIN_RELATIVE_RANGE * np.maximum(np.abs(low), np.abs(high))


def sigmoid(x: np.ndarray) -> np.ndarray:
    """Return 1 / (1 + exp(−`x`)), without overflow."""
    return np.exp(-np.logaddexp(0, -x))


@dataclass(frozen=True, eq=False)
class FittedElm:
    """score = sigmoid((x − mean) / scale · weights + biases) · output + intercept."""

    mean: np.ndarray  # [input]
    scale: np.ndarray  # [input]
    weights: np.ndarray  # [input, unit]
    biases: np.ndarray  # [unit]
    output: np.ndarray  # [unit]
    intercept: float

    def compute_hidden(self, x: np.ndarray) -> np.ndarray:
        """Return the hidden activations [row, unit] for `x` [row, input]."""
        return sigmoid((x - self.mean) / self.scale @ self.weights + self.biases)

    def compute_scores(self, x: np.ndarray) -> np.ndarray:
        """Return the uncalibrated score of each row of `x`."""
        return self.compute_hidden(x) @ self.output + self.intercept

    def compute_gradient(self, x: np.ndarray) -> np.ndarray:
        """Return d score / d `x`, in the shape of `x`."""
        hidden = self.compute_hidden(x)
        return (hidden * (1 - hidden) * self.output) @ self.weights.T / self.scale
