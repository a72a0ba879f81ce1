"""The loader module of `mlflow.pyfunc.load_model`. Every logged model stores its import path."""

import tempfile
from pathlib import Path
from typing import Any

import pandas as pd

from amsf_ray.inference.model import Model
from amsf_ray.pipelines.predict import score_manifest
from amsf_ray.reporting.run.predictions import WARNING_SEPARATOR


class ManifestModel:
    """Adapts `model` to MLflow's pyfunc interface."""

    def __init__(self, model: Model) -> None:
        self.model = model

    def predict(self, manifest: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        """Return one row per patient in `manifest`. MLflow passes `params`, which is unused.

        Relative paths in `manifest` are resolved against the working directory.
        """
        with tempfile.TemporaryDirectory() as directory:
            file = Path(directory, "manifest.csv")
            pd.DataFrame(manifest).to_csv(file, index=False)
            scored = score_manifest(self.model, file, role="predict", root=Path.cwd())
        rows = [
            (
                patient.id,
                prediction.probability,
                self.model.metadata.get_class_name(prediction.positive),
                WARNING_SEPARATOR.join(patient.warnings),
            )
            for patient, prediction in zip(scored.patients, scored.predictions, strict=True)
        ]
        return pd.DataFrame(rows, columns=["patient", "probability", "predicted", "warnings"])


def _load_pyfunc(data_path: str) -> ManifestModel:  # the name that MLflow calls
    return ManifestModel(Model.load(data_path))
