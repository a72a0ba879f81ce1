"""An extreme learning machine (ELM): a random sigmoid layer, and output weights fitted to ±1."""

from dataclasses import replace
from decimal import ROUND_FLOOR, Context
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from amsf_ray.config.training import ElmConfig, Penalty
from amsf_ray.core.errors import InputError
from amsf_ray.method.fitted_elm import FittedElm, find_varying_columns
from amsf_ray.method.lasso import compute_max_beta, solve_lasso

# The candidates for β, as fractions of `ElmPath.max_beta`. The first is the default.
BETA_FRACTIONS = (0.3, 0.1, 0.03)


class ElmPath:
    """The regularisation path of an ELM ensemble: fixed hidden layers, solved for any β.

    Each member is an independent ELM, and their mean is one wider ELM. Each Lasso is warm-started
    from the previous solution, so decreasing β is the fastest order.

    Args:
        features: [patient, feature].
        labels: 0 or 1 for each patient.
        config: The hidden layers' settings. Its `beta` and `penalty` are ignored.
        seed: Fixes the hidden weights.

    >>> path = ElmPath(features, labels, ElmConfig(), seed=0)  # doctest: +SKIP
    >>> scores = [path.solve(beta).score(test_features) for beta in (0.2, 0.05)]  # doctest: +SKIP
    """

    def __init__(
        self, features: np.ndarray, labels: np.ndarray, config: ElmConfig, *, seed: int | None
    ) -> None:
        features = np.asarray(features, dtype=np.float64)
        input_count, unit_count = features.shape[1], config.members * config.hidden_size
        parameters = np.random.default_rng(seed).uniform(-1, 1, (1 + input_count, unit_count))
        biases, weights = parameters[0], parameters[1:]
        if config.scaled_weights:
            weights *= np.sqrt(3 / max(input_count, 1))  # otherwise most units saturate
        targets = 2.0 * np.asarray(labels) - 1
        self._unfitted_elm = FittedElm(
            mean=features.mean(axis=0),
            # An infinite scale maps a constant feature to 0.
            scale=np.where(find_varying_columns(features), features.std(axis=0), np.inf),
            weights=weights,
            biases=biases,
            output=np.zeros(unit_count),
            intercept=float(targets.mean()),
        )
        hidden = self._unfitted_elm.compute_hidden(features)
        # Centring the design and the targets excludes the intercept from the penalty.
        self._hidden_mean = hidden.mean(axis=0)
        self._designs = np.hsplit(hidden - self._hidden_mean, config.members)
        self._targets = targets - targets.mean()
        self._warm_starts = np.split(self._unfitted_elm.output, config.members)
        self.max_beta = max(compute_max_beta(design, self._targets) for design in self._designs)

    def solve(self, beta: float, penalty: Penalty = "l1") -> FittedElm:
        """Return the ELM for `beta` and `penalty`, without the units whose output weight is 0.

        With `l1` and `beta >= max_beta`, no unit remains.
        """
        solutions = [
            _solve_output_weights(design, self._targets, beta, penalty, warm_start)
            for design, warm_start in zip(self._designs, self._warm_starts, strict=True)
        ]
        if penalty == "l1":
            self._warm_starts = solutions
        output = np.concatenate(solutions) / len(solutions)
        is_active = output != 0
        return replace(
            self._unfitted_elm,
            weights=np.ascontiguousarray(self._unfitted_elm.weights[:, is_active]),
            biases=self._unfitted_elm.biases[is_active],
            output=output[is_active],
            intercept=float(self._unfitted_elm.intercept - self._hidden_mean @ output),
        )

    def solve_nonempty(self, beta: float | None, penalty: Penalty = "l1") -> FittedElm:
        """Return `solve(beta, penalty)`, or raise `InputError` if no unit remains.

        A `beta` of None is the first of `BETA_FRACTIONS` times `max_beta`.
        """
        beta = BETA_FRACTIONS[0] * self.max_beta if beta is None else beta
        elm = self.solve(beta, penalty)
        if len(elm.output) == 0:
            max_usable_beta = Context(2, ROUND_FLOOR).create_decimal(self.max_beta * 0.999)
            raise InputError.from_cause(
                f"elm.beta = {beta:g} leaves the classifier no weight, so every patient would "
                "get the same score",
                f"Set elm.beta to {max_usable_beta:f} or less.",
            )
        return elm


def _solve_output_weights(
    design: np.ndarray, targets: np.ndarray, beta: float, penalty: Penalty, warm_start: np.ndarray
) -> np.ndarray:
    if penalty == "l1":
        return solve_lasso(design, targets, beta, warm_start)
    if penalty == "ridge":
        u, singular_values, vh = np.linalg.svd(design, full_matrices=False)
        return targets @ u * singular_values / (singular_values**2 + len(u) * beta) @ vh
    return np.linalg.lstsq(design, targets)[0]


class ELMClassifier(ClassifierMixin, BaseEstimator):
    """A binary scikit-learn classifier: an ELM on standardised inputs.

    The parameters are a study's `elm` settings, with the paper's values as defaults. After `fit`,
    `scorer_` is the `FittedElm`.

    Args:
        hidden_size: The number of hidden units in each member.
        beta: The weight β of the penalty, which is added to the mean squared error.
        penalty: `l1` for β·‖φ‖₁, `ridge` for β·‖φ‖², or `none`.
        members: The number of ELMs that are averaged.
        scaled_weights: Whether hidden weights have variance 1 / feature count, or range ±1.
        random_state: The seed of the hidden weights.
    """

    def __init__(
        self,
        hidden_size: int = 1000,
        beta: float = 0.05,
        penalty: Penalty = "l1",
        members: int = 1,
        scaled_weights: bool = False,
        random_state: int | None = 0,
    ) -> None:
        self.hidden_size = hidden_size
        self.beta = beta
        self.penalty = penalty
        self.members = members
        self.scaled_weights = scaled_weights
        self.random_state = random_state

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        """Fit on `X` [sample, feature] and the two classes of `y`, and return the estimator."""
        config = ElmConfig(**{name: getattr(self, name) for name in ElmConfig.model_fields})
        X, y = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        if (class_count := len(self.classes_)) != 2:
            raise ValueError(
                f"Only binary classification is supported; y has {class_count} class(es)."
            )
        path = ElmPath(X, labels, config, seed=self.random_state)
        self.scorer_ = path.solve_nonempty(config.beta, config.penalty)
        return self

    def decision_function(self, X: np.ndarray) -> np.ndarray:
        """Return the score of each row of `X`. A positive score predicts `classes_[1]`."""
        check_is_fitted(self)
        return self.scorer_.compute_scores(validate_data(self, X, dtype=np.float64, reset=False))

    def predict(self, X: np.ndarray) -> np.ndarray:
        """Return the predicted class of each row of `X`."""
        is_positive = self.decision_function(X) > 0
        return self.classes_[is_positive.astype(int)]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags
