"""`fit_model`: the one composition of the method, used by `train`, `tune` and `compare`."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from amsf_ray.config.methods import AMSF_VARIANT, NetworkVariant
from amsf_ray.config.training import MethodConfig
from amsf_ray.core.stages import Stage
from amsf_ray.core.storage import StoragePath
from amsf_ray.data.dataset import PreparedPatient, PreparedStudy
from amsf_ray.inference.drift import DriftBounds
from amsf_ray.inference.model import Model
from amsf_ray.method.classifier import Classifier
from amsf_ray.pipelines.context import ExecutionContext
from amsf_ray.pipelines.features import extract_features, read_arrays
from amsf_ray.pipelines.networks import FittedNetwork, NetworkSpec, train_networks

if TYPE_CHECKING:
    from amsf_ray.method.fit import ClassifierFitter

MIN_FOLD_COUNT = 2


@dataclass(frozen=True, eq=False)
class TrainingFeatures:
    """The input of the classifier. Every array has one row for each training patient."""

    labels: np.ndarray
    groups: np.ndarray  # person indices
    features: np.ndarray  # from the model's network
    fold_features: Sequence[np.ndarray] = ()  # from each calibration network
    fold_masks: Sequence[np.ndarray] = ()  # the rows that it was trained on

    def create_fitter(self, seed: int, max_fraction: float = 0) -> "ClassifierFitter":
        """Return a `ClassifierFitter` for these features with `seed` and `max_fraction`."""
        from amsf_ray.method.fit import CalibrationFold, ClassifierFitter  # imports scikit-learn

        folds = list(map(CalibrationFold, self.fold_features, self.fold_masks))
        return ClassifierFitter(
            self.features,
            self.labels,
            folds,
            groups=self.groups,
            seed=seed,
            max_fraction=max_fraction,
        )

    def to_arrays(self) -> list[np.ndarray]:
        return [self.labels, self.groups, self.features, *self.fold_features, *self.fold_masks]

    @classmethod
    def from_arrays(cls, arrays: Sequence[np.ndarray]) -> Self:
        labels, groups, features, *fold_arrays = arrays
        fold_count = len(fold_arrays) // 2
        return cls(labels, groups, features, fold_arrays[:fold_count], fold_arrays[fold_count:])


@dataclass(frozen=True)
class ModelFit:
    """The result of `fit_model`. Features and classifiers are computed when first requested."""

    dataset: PreparedStudy
    context: ExecutionContext
    network: FittedNetwork
    fold_networks: list[FittedNetwork]  # each trained without one fold of the patients

    @property
    def config(self) -> MethodConfig:
        return self.network.spec.config

    @property
    def patients(self) -> Sequence[PreparedPatient]:
        return self.network.spec.patients

    @cached_property
    def training_features(self) -> TrainingFeatures:
        features, *fold_features = read_arrays(self._feature_stage)
        ids = [patient.id for patient in self.patients]
        fold_masks = [
            np.isin(ids, [patient.id for patient in network.spec.patients])
            for network in self._calibration_networks
        ]
        return TrainingFeatures(self._labels, self._groups, features, fold_features, fold_masks)

    def fit_classifier(self, config: MethodConfig | None = None) -> Classifier:
        """Return the classifier of this fit, or one with the classifier settings of `config`."""
        fitter = self.training_features.create_fitter(self.config.training.seed)
        return fitter.fit(config or self.config)

    def extract_features(self, patients: Sequence[PreparedPatient]) -> np.ndarray:
        """Return the network's features [patient, feature] of any `patients` of the dataset."""
        training_ids = [patient.id for patient in self.patients]
        rows = dict(zip(training_ids, self.training_features.features, strict=True))
        if non_training_patients := [patient for patient in patients if patient.id not in rows]:
            stage = extract_features(
                self.dataset, [self.network], non_training_patients, self.context
            )
            rows.update(
                zip(
                    (patient.id for patient in non_training_patients),
                    read_arrays(stage)[0],
                    strict=True,
                )
            )
        return np.stack([rows[patient.id] for patient in patients])

    def save_model(self) -> Stage:
        """Return a complete stage whose directory is the saved `Model`."""
        inputs = [
            self._feature_stage.fingerprint,
            self._labels.tolist(),
            self._groups.tolist(),
            self.config.model_dump(include={"selection", "elm", "threshold"}),
            Model.describe_inputs(self.dataset.study),
        ]
        stage = Stage.from_inputs(self.context.stage_directory, "classifier", inputs)
        return stage.run(self._write_model)

    def _write_model(self, directory: StoragePath) -> None:
        self.context.progress.advance("Fitting the classifier", 0, 1)
        classifier = self.fit_classifier()
        metadata = [values for patient in self.patients for values in patient.metadata]
        selected_features = self.training_features.features[:, classifier.selected]
        Model.assemble(
            self.dataset.study,
            self.config.network,
            len(self.network.sources),
            self.dataset.kinds,
            self.network.load_weights(),
            classifier,
            DriftBounds.fit(metadata, selected_features, classifier),
        ).save(directory)
        self.context.progress.advance("Fitting the classifier", 1, 1)

    @property
    def _calibration_networks(self) -> list[FittedNetwork]:
        return self.fold_networks if self.config.calibration.folds >= MIN_FOLD_COUNT else []

    @cached_property
    def _feature_stage(self) -> Stage:
        networks = [self.network, *self._calibration_networks]
        return extract_features(self.dataset, networks, self.patients, self.context)

    @property
    def _labels(self) -> np.ndarray:
        return np.array([patient.label for patient in self.patients])

    @property
    def _groups(self) -> np.ndarray:
        from amsf_ray.data.splits import group_by_person  # imports scikit-learn

        return group_by_person(self.patients, self.dataset.linked_ids)


def fit_model(
    dataset: PreparedStudy,
    config: MethodConfig,
    train_ids: Collection[str],
    context: ExecutionContext,
    *,
    pretrained: StoragePath | None,
    variant: NetworkVariant = AMSF_VARIANT,
    min_fold_count: int = 0,
) -> ModelFit:
    """Fit the method on the target patients in `train_ids`.

    No other target patient is read, and none remains in any source.

    Args:
        dataset: The prepared target and sources.
        config: The settings of the network, its training and the classifier.
        train_ids: The ids of the patients to fit on.
        context: Where the work runs and its stages are cached.
        pretrained: The initial backbone weights, from `store_pretrained_weights`.
        variant: The baseline or ablation to train in place of the method's own network.
        min_fold_count: Train this many fold networks even if `calibration.folds` is less.
    """
    patients = [patient for patient in dataset.patients if patient.id in train_ids]
    fold_count = max(config.calibration.folds, min_fold_count)
    specs = [NetworkSpec(config, patients), *_plan_folds(dataset, config, patients, fold_count)]
    network, *fold_networks = train_networks(dataset, specs, variant, pretrained, context)
    return ModelFit(dataset, context, network, fold_networks)


def _plan_folds(
    dataset: PreparedStudy,
    config: MethodConfig,
    patients: Sequence[PreparedPatient],
    max_fold_count: int,
) -> list[NetworkSpec]:
    """Return a short network for each fold of `patients`, to be trained on the other folds.

    There are `max_fold_count` folds, or fewer if a class has fewer people; none if that is under 2.
    """
    from amsf_ray.data.splits import assign_folds, group_by_person  # imports scikit-learn
    from amsf_ray.method.splits import count_minority_groups

    labels = np.array([patient.label for patient in patients])
    minority_count = count_minority_groups(labels, group_by_person(patients, dataset.linked_ids))
    if (fold_count := min(max_fold_count, minority_count)) < MIN_FOLD_COUNT:
        return []
    seed = config.training.seed
    folds = assign_folds(
        patients, fold_count, seed=seed, linked_ids=dataset.linked_ids, min_class_count=1
    )
    steps = math.ceil(config.training.steps * config.calibration.step_share)
    fold_config = config.replace_training(steps=steps)
    return [
        NetworkSpec(fold_config, [p for p in patients if folds[p.id] != fold], is_calibration=True)
        for fold in range(fold_count)
    ]
