"""The baseline of `benchmarks.serve`: one FastAPI process that runs a saved model eagerly.

It has the usual optimisations: inference mode, channels-last tensors, every core, a
patient's slices as one batch, and files read in threads concurrently with the network.
"""

import sys
import tempfile
from pathlib import Path

import torch
import uvicorn
from fastapi import FastAPI, UploadFile

from amsf_ray.imaging.codecs import decode_batch
from amsf_ray.imaging.types import ImageSource
from amsf_ray.inference.model import Model


def create_app(model: Model) -> FastAPI:
    api, extractor = FastAPI(), model.extractor

    @api.get("/model")
    def describe_model() -> dict[str, str]:
        return {"id": model.metadata.model_id}

    @api.post("/predict")
    def predict(image: list[UploadFile]) -> dict[str, float]:
        images = []
        with tempfile.TemporaryDirectory() as directory:
            for upload in image:
                (file := Path(directory, "image")).write_bytes(upload.file.read())
                images += [sample.image for sample in model.load_image(ImageSource(file)).samples]
        pixels = decode_batch(images, extractor.image_size)
        with torch.inference_mode():
            means = extractor.reduce_layer_outputs(
                pixels, lambda _, output: output.mean(dim=(2, 3))
            )
        features = torch.cat(means, dim=1).numpy()[:, model.classifier.selected]
        return {"probability": model.predict_from_features(features).probability}

    return api


if __name__ == "__main__":
    directory, port = sys.argv[1:]
    uvicorn.run(create_app(Model.load(directory)), port=int(port), log_level="warning")
