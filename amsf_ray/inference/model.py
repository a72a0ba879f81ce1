"""The saved model, and the one path from a patient's files to a probability."""

import hashlib
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import safetensors.numpy

from amsf_ray.config.study import UID_PATTERN, InputConfig, StudyConfig
from amsf_ray.config.training import NetworkConfig
from amsf_ray.core.errors import InputError
from amsf_ray.core.storage import StoragePath
from amsf_ray.imaging.detection import detect_kind
from amsf_ray.imaging.registry import load_image
from amsf_ray.imaging.types import ImageKind, ImageSource, LoadedImage
from amsf_ray.inference.drift import DriftBounds
from amsf_ray.inference.metadata import (
    METADATA_FILE,
    RECOPY_REMEDY,
    ModelMetadata,
    make_damaged_file_error,
)
from amsf_ray.method.classifier import Classifier
from amsf_ray.method.pooling import pool_slice_features

if TYPE_CHECKING:
    from amsf_ray.models.feature_extractor import ExtractFunction, FeatureExtractor

WEIGHTS_FILE = "weights.safetensors"
KIND_NAMES = {"picture": "pictures", "ct": "CT volumes", "slide": "slides"}


@dataclass(frozen=True, eq=False)
class Prediction:
    """A model's result for one patient."""

    probability: float  # of the positive class
    positive: bool  # whether the probability is at least the threshold
    slice_scores: np.ndarray  # the classifier's output for each slice; calibrated only for patients
    features: np.ndarray  # the patient's selected features


class Model:
    """A network and its classifier, with the settings that preprocess a patient's files.

    `metadata` and `weights` are the contents of `model.json` and `weights.safetensors`. The
    network runs on the torch `device`.

    >>> model = Model.load("runs/first/model")  # doctest: +SKIP
    >>> image = model.load_image(ImageSource(series_path, mask=mask_path))  # doctest: +SKIP
    >>> model.predict([sample.image for sample in image.samples]).probability  # doctest: +SKIP
    """

    def __init__(self, metadata: ModelMetadata, weights: bytes, device: str = "cpu") -> None:
        self.metadata, self.weights, self.device = metadata, weights, device
        self.classifier = Classifier.from_tensors(self._load_tensors("classifier/"))

    @classmethod
    def assemble(
        cls,
        study: StudyConfig,
        network_config: NetworkConfig,
        source_count: int,
        kinds: Collection[ImageKind],
        network_tensors: Mapping[str, np.ndarray],
        classifier: Classifier,
        drift_bounds: DriftBounds | None = None,
    ) -> Self:
        """Return a model from the results of a fit.

        Args:
            study: Provides the name, the class names and the preprocessing settings.
            network_config: The settings of the trained network.
            source_count: The number of sources that it was trained with.
            kinds: The image kinds of the training patients.
            network_tensors: The network's state dict.
            classifier: The classifier on the network's features.
            drift_bounds: The bounds of the training distribution; by default there are none.
        """
        groups = {"network": network_tensors, "classifier": classifier.to_tensors()}
        weights = safetensors.numpy.save(
            {f"{prefix}/{k}": v for prefix, tensors in groups.items() for k, v in tensors.items()}
        )
        metadata = ModelMetadata(
            **cls.describe_inputs(study),
            kinds=sorted(kinds),
            network=network_config.redact_weights_path(),
            sources=source_count,
            threshold=classifier.threshold,
            weights_sha256=hashlib.sha256(weights).hexdigest(),
            envelope=drift_bounds or DriftBounds(),
        )
        return cls(metadata, weights)

    @staticmethod
    def describe_inputs(study: StudyConfig) -> dict[str, Any]:
        """Return the `ModelMetadata` fields that come from `study`, without any series UID."""
        inputs = study.target.model_dump(mode="json", include=set(InputConfig.model_fields))
        if UID_PATTERN.search(inputs["series"] or ""):
            inputs["series"] = None
        return {"name": study.name, "inputs": inputs, "clinical": study.target.clinical}

    @classmethod
    def load(cls, directory: str | os.PathLike[str] | StoragePath, device: str = "cpu") -> Self:
        """Return the model in `directory`, a local path or an `s3://` URI, on `device`.

        Raises `InputError` if a file is missing or does not match its stored hash.
        """
        path = StoragePath.parse(directory)
        metadata, file = ModelMetadata.read(path), path / WEIGHTS_FILE
        if not file.exists():
            raise InputError.from_cause("This file of the model is missing", RECOPY_REMEDY, file)
        weights = file.read_bytes()
        if (digest := hashlib.sha256(weights).hexdigest()) != metadata.weights_sha256:
            detail = (
                f"its SHA-256 is {digest[:8]}…, and {METADATA_FILE} expects "
                f"{metadata.weights_sha256[:8]}…"
            )
            raise make_damaged_file_error(file, detail)
        return cls(metadata, weights, device)

    def save(self, directory: StoragePath) -> None:
        """Write the weights and the metadata into `directory`."""
        (directory / WEIGHTS_FILE).write_bytes(self.weights)
        self.metadata.write(directory)

    @cached_property
    def extractor(self) -> "FeatureExtractor":
        """The network's feature extractor. torch is imported only when it is first used."""
        from amsf_ray.models.feature_extractor import FeatureExtractor

        tensors = self._load_tensors("network/")
        return FeatureExtractor(self.metadata.network, self.metadata.sources, tensors, self.device)

    @cached_property
    def _subset_extractor(self) -> "ExtractFunction":
        return self.extractor.build_subset_extractor(self.classifier.selected)

    def load_image(self, source: ImageSource) -> LoadedImage:
        """Return `load_model_input` of `source` for this model."""
        return load_model_input(self.metadata, source)

    def predict(self, images: Sequence[bytes]) -> Prediction:
        """Return the prediction for one patient from the encoded `images` of all their samples."""
        return self.predict_from_features(self.extract_slice_features(images))

    def extract_slice_features(self, images: Sequence[bytes]) -> np.ndarray:
        """Return [image, selected feature] for encoded `images` of any number of patients."""
        return self._subset_extractor(images)

    def predict_from_features(self, slice_features: np.ndarray) -> Prediction:
        """Return the prediction for one patient's `slice_features` [image, selected feature]."""
        features = pool_slice_features(slice_features)
        probability = float(self.classifier.predict_probability(features[None])[0])
        positive = probability >= self.metadata.threshold
        slice_scores = self.classifier.predict_probability(slice_features)
        return Prediction(probability, positive, slice_scores, features)

    def check_drift(self, prediction: Prediction) -> list[str]:
        """Return the drift warnings for `prediction`'s features; `load_image` checks metadata."""
        return list(self.metadata.envelope.check_features(prediction.features, self.classifier))

    def _load_tensors(self, prefix: str) -> dict[str, np.ndarray]:
        tensors = safetensors.numpy.load(self.weights)
        return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}


def load_model_input(metadata: ModelMetadata, source: ImageSource) -> LoadedImage:
    """Return `source`, preprocessed with the settings in `metadata`, with any drift warnings.

    It requires no weights. Raises `InputError` if the model was not trained on this image kind.
    """
    if (kind := detect_kind(source)) not in metadata.kinds:
        expected = " or ".join(KIND_NAMES[trained_kind] for trained_kind in metadata.kinds)
        raise InputError.from_cause(
            f"This model was trained on {expected}, and cannot score {KIND_NAMES[kind]}",
            f"Give it {expected} made as those of its study were.",
            source.image,
        )
    image = load_image(source, ct=metadata.inputs.ct, slides=metadata.inputs.slides)
    drift_warnings = metadata.envelope.check_metadata(image.metadata)
    return replace(image, warnings=[*image.warnings, *drift_warnings])
