"""mRMR, the ELM, its calibration and its threshold, fitted on the training patients' features."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from amsf_ray.config.training import ElmConfig, MethodConfig
from amsf_ray.core.errors import InputError, RunError
from amsf_ray.method.calibration import choose_threshold, fit_platt, select_by_one_standard_error
from amsf_ray.method.classifier import Classifier
from amsf_ray.method.elm import BETA_FRACTIONS, ElmPath
from amsf_ray.method.fitted_elm import FittedElm, sigmoid
from amsf_ray.method.selection import compute_mrmr_order, count_selected_features
from amsf_ray.method.splits import build_train_masks, count_minority_groups


class CalibrationFold(NamedTuple):
    """All training patients' features, from a network trained on the rows in `train_mask`."""

    features: np.ndarray
    train_mask: np.ndarray


class ClassifierFitter:
    """Fits classifiers on one set of features, reusing the mRMR order and the hidden layers.

    Args:
        features: [patient, feature], of the training patients.
        labels: 0 or 1 for each patient.
        folds: The source of the out-of-fold scores that select β, the calibration and the
            threshold. If empty, only mRMR, the scaling and the ELM are refitted in each fold.
        groups: A person index for each patient; by default each patient is one person.
        seed: Fixes the hidden layers and the folds.
        max_fraction: The largest `selection.fraction` that will be requested, if known.
    """

    def __init__(
        self,
        features: np.ndarray,
        labels: np.ndarray,
        folds: Sequence[CalibrationFold] = (),
        *,
        groups: np.ndarray | None = None,
        seed: int = 0,
        max_fraction: float = 0,
    ) -> None:
        self._labels = np.asarray(labels, dtype=int)
        groups = np.arange(len(labels)) if groups is None else groups
        if (minority_count := count_minority_groups(self._labels, groups)) < 2:
            cause = f"One class has {minority_count} training patient(s), counting linked ids once"
            raise InputError.from_cause(cause, "Give each class at least 2.")
        for matrix in (features, *(fold.features for fold in folds)):
            require_finite(matrix)
        self._folds = folds or [
            CalibrationFold(features, mask)
            for mask in build_train_masks(self._labels, groups, seed)
        ]
        self._seed, self._max_fraction = seed, max_fraction
        self._solver = _ElmSolver(features, self._labels, seed, max_fraction)

    def fit(self, config: MethodConfig) -> Classifier:
        """Return the classifier for the `selection`, `elm` and `threshold` of `config`."""
        fraction, elm_config = config.selection.fraction, config.elm
        self._require_features(fraction, elm_config)
        beta_index, scores = self._select_beta(fraction, elm_config)
        selected, elm, beta = self._solve(fraction, elm_config, beta_index)
        slope, offset = fit_platt(scores, self._labels)
        probabilities = sigmoid(slope * scores + offset)
        return Classifier(
            **vars(elm),
            selected=selected,
            slope=slope,
            offset=offset,
            threshold=choose_threshold(probabilities, self._labels, config.threshold),
            beta=beta,
        )

    def fit_uncalibrated(self, fraction: float, config: ElmConfig) -> tuple[np.ndarray, FittedElm]:
        """Return the selected feature indices and the ELM that `fit` would.

        Calibration is monotonic and changes no AUC, so the folds are used only to select β.
        """
        self._require_features(fraction, config)
        beta_index = self._select_beta(fraction, config)[0] if config.selects_beta else 0
        return self._solve(fraction, config, beta_index)[:2]

    def clear_cache(self) -> None:
        """Release the hidden layers, which can take hundreds of megabytes."""
        self._solver.clear_cache()

    @cached_property
    def _fold_solvers(self) -> list["_ElmSolver"]:
        return [
            _ElmSolver(features[mask], self._labels[mask], self._seed, self._max_fraction)
            for features, mask in self._folds
        ]

    def _require_features(self, fraction: float, config: ElmConfig) -> None:
        if len(self._solver.get_path(fraction, config)[0]) == 0:
            raise InputError.from_cause(
                "No feature differs between the two classes of training patients",
                "Inspect their images with `amsf check`: they may be blank or identical.",
            )

    def _select_beta(self, fraction: float, config: ElmConfig) -> tuple[int, np.ndarray]:
        """Return the index of the best β in `_list_betas`, and its out-of-fold scores."""
        scores = np.empty((len(BETA_FRACTIONS) if config.selects_beta else 1, len(self._labels)))
        for solver, (features, train_mask) in zip(self._fold_solvers, self._folds, strict=True):
            selected, path = solver.get_path(fraction, config)
            validation_features = features[np.ix_(~train_mask, selected)]
            scores[:, ~train_mask] = [
                path.solve(beta, config.penalty).compute_scores(validation_features)
                for beta in _list_betas(path, config)
            ]
            solver.clear_cache()
        beta_index = select_by_one_standard_error(scores, self._labels)
        return beta_index, scores[beta_index]

    def _solve(
        self, fraction: float, config: ElmConfig, beta_index: int
    ) -> tuple[np.ndarray, FittedElm, float]:
        selected, path = self._solver.get_path(fraction, config)
        beta = _list_betas(path, config)[beta_index]
        return selected, path.solve_nonempty(beta, config.penalty), beta


class _ElmSolver:
    """mRMR and the ELM on fixed rows. It caches the mRMR order and the latest `ElmPath`."""

    def __init__(
        self, features: np.ndarray, labels: np.ndarray, seed: int, max_fraction: float
    ) -> None:
        self._features, self._labels, self._seed = features, labels, seed
        self._max_fraction = max_fraction
        self._order: np.ndarray | None = None
        self._paths: dict[tuple[int, ElmConfig], ElmPath] = {}

    def get_path(self, fraction: float, config: ElmConfig) -> tuple[np.ndarray, ElmPath]:
        """Return the feature indices that `fraction` selects, and the ELM path on them."""
        feature_count = self._features.shape[1]
        if self._order is None or fraction > self._max_fraction:
            self._max_fraction = max(fraction, self._max_fraction)
            count = count_selected_features(self._max_fraction, feature_count)
            self._order = compute_mrmr_order(self._features, self._labels, count)
        selected = self._order[: count_selected_features(fraction, feature_count)]
        key = len(selected), config.model_copy(update={"beta": None})
        if key not in self._paths:
            self.clear_cache()
            inputs = self._features[:, selected]
            self._paths[key] = ElmPath(inputs, self._labels, config, seed=self._seed)
        return selected, self._paths[key]

    def clear_cache(self) -> None:
        self._paths.clear()


def require_finite(features: np.ndarray) -> None:
    """Raise `RunError` if `features` [patient, feature] contains NaN or infinity."""
    if invalid_count := np.count_nonzero(~np.isfinite(features).all(axis=1)):
        raise RunError(
            f"The extracted features are not finite for {invalid_count} of {len(features)} "
            "patients. Reduce training.backbone_rate or training.branch_rate."
        )


def _list_betas(path: ElmPath, config: ElmConfig) -> list[float]:
    if config.selects_beta:
        return [fraction * path.max_beta for fraction in BETA_FRACTIONS]
    return [config.beta or 0]
