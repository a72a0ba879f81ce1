"""The interface from the HTTP application to the model, and construction of its response."""

import base64
from collections.abc import Mapping
from typing import Protocol

import numpy as np

from amsf_ray.core.errors import RunError
from amsf_ray.imaging.codecs import encode_png
from amsf_ray.inference.metadata import ModelMetadata
from amsf_ray.inference.model import Model
from amsf_ray.serving.request_parsing import PredictRequest
from amsf_ray.serving.schemas import PredictResponse, SliceOverlay, SliceScore


class Predictor(Protocol):
    """Scores patients with the current model. Raises `HttpError` while no model is ready."""

    async def get_metadata(self) -> ModelMetadata:
        """Return the metadata of the current model."""

    async def score(
        self, requests_by_model: Mapping[str, PredictRequest]
    ) -> PredictResponse | ModelMetadata:
        """Score the entry of `requests_by_model` whose key is the current model's id.

        During a model update there may be no such entry. The model's metadata is then returned, so
        that the caller can read the files again: crops made for another model would give a wrong
        result.
        """


def build_response(model: Model, request: PredictRequest, features: np.ndarray) -> PredictResponse:
    """Return the response of `model` to `request`, given its `features` [slice, feature]."""
    from amsf_ray.inference.overlays import render_overlays  # ingress must not import torch

    metadata, prediction = model.metadata, model.predict_from_features(features)
    overlay_count, masks = request.overlays, request.masks
    overlays = (
        render_overlays(model, request.images, prediction, count=overlay_count, masks=masks)
        if overlay_count
        else []
    )
    return PredictResponse(
        probability=prediction.probability,
        predicted=metadata.get_class_name(prediction.positive),
        threshold=metadata.threshold,
        positive=metadata.inputs.positive,
        series=request.series,
        segments=request.segments,
        slices=[
            SliceScore(index=index, score=score)
            for index, score in enumerate(prediction.slice_scores.tolist())
        ],
        overlays=[
            SliceOverlay(index=overlay.slice_index, png=base64.b64encode(overlay.png).decode())
            for overlay in overlays
        ],
        warnings=request.warnings + model.check_drift(prediction),
        model=metadata.model_id,
    )


def warm_up_model(model: Model) -> None:
    """Score a synthetic patient with `model`, so that the first request is not slower.

    Raises `RunError` if the probability is invalid.
    """
    gradient_png = encode_png(np.add.outer(np.arange(64), np.arange(64)).astype(np.uint8))
    request = PredictRequest([gradient_png] * min(model.extractor.batch_size, 8), [], overlays=1)
    features = model.extract_slice_features(request.images)
    if not 0 <= build_response(model, request, features).probability <= 1:
        raise RunError("The model's probability for a test image is not finite. Train it again.")
