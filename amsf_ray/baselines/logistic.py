"""Logistic regression whose penalty is chosen by cross-validation."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

# Values of scikit-learn's C, the strongest penalty first. For `l1` they are multiples of the C at
# which the first coefficient becomes nonzero, so the selected model is never empty.
C_GRIDS = {"l1": np.geomspace(1.3, 100, 10), "l2": np.geomspace(1e-4, 100, 10)}


@dataclass(frozen=True, eq=False)
class LogisticFit:
    """The result of `fit_logistic_regression`."""

    compute_logits: Callable[[np.ndarray], np.ndarray]  # from [row, feature]
    out_of_fold_logits: np.ndarray  # of each training row, at the selected penalty


class _MeanLossRegression(LogisticRegression):
    """`C` multiplies the mean loss, not the sum, so a fold has the same penalty as the refit."""

    def fit(self, x: np.ndarray, y: np.ndarray) -> Self:
        return super().fit(x, y, sample_weight=np.full(len(y), 1 / len(y)))


def fit_logistic_regression(
    x: np.ndarray,
    labels: np.ndarray,
    train_masks: Sequence[np.ndarray],
    *,
    penalty: Literal["l1", "l2"],
) -> LogisticFit | None:
    """Return the regression of `labels` on `x`, or None if no feature's class means differ.

    The strength of `penalty` minimises the log loss on the folds of `train_masks`. NaN is imputed
    with the median; imputation and scaling are refitted in each fold.
    """
    imputer = SimpleImputer(strategy="median", keep_empty_features=True)
    scaling = make_pipeline(imputer, StandardScaler())
    empty_model_gradient = np.abs((labels - labels.mean()) @ scaling.fit_transform(x)).max()
    if empty_model_gradient < 1e-9:
        return None
    c_values = C_GRIDS[penalty] * len(labels)
    if penalty == "l1":
        c_values /= empty_model_gradient
        # liblinear penalises the intercept too, which `intercept_scaling` makes negligible.
        model = _MeanLossRegression(
            l1_ratio=1, solver="liblinear", intercept_scaling=10, tol=1e-3, random_state=0
        )
    else:
        model = _MeanLossRegression(max_iter=300)
    folds = [(np.flatnonzero(mask), np.flatnonzero(~mask)) for mask in train_masks]
    pipeline = Pipeline([("scaling", scaling), ("model", model)])
    search = GridSearchCV(
        pipeline, {"model__C": c_values}, scoring="neg_log_loss", cv=folds, error_score="raise"
    )
    # These problems are too small to benefit from threads, which contend on a loaded machine.
    with threadpool_limits(1), warnings.catch_warnings():
        # With a weak penalty and separable classes, the solver reaches its iteration limit.
        # Cross-validation scores that iterate like any other.
        warnings.simplefilter("ignore", ConvergenceWarning)
        estimator = search.fit(x, labels).best_estimator_
        logits = cross_val_predict(estimator, x, labels, cv=folds, method="decision_function")
    return LogisticFit(estimator.decision_function, logits)
