import hashlib

import numpy as np
import pytest

from amsf_ray.core.errors import InputError
from amsf_ray.core.storage import StoragePath
from amsf_ray.imaging.codecs import encode_png
from amsf_ray.inference.model import WEIGHTS_FILE, Model
from amsf_ray.tracking.mlflow_logger import get_tracking_uri, open_logger
from amsf_ray.tracking.model_registry import load_model
from tests.serving.models import create_tiny_model, generate_pictures


def test_check_drift_rarely_warns_for_patients_from_the_training_distribution(model):
    warnings = [model.check_drift(model.predict(generate_pictures(seed))) for seed in range(60)]
    assert sum(map(bool, warnings)) <= 3


def test_check_drift_warns_for_a_blank_image(model):
    prediction = model.predict([encode_png(np.full((64, 64), 255, np.uint8))])
    (warning,) = model.check_drift(prediction)
    assert "feature distance" in warning


def test_assemble_stores_no_series_uid():
    assert create_tiny_model(series="1.2.840.113619.2.55").metadata.inputs.series is None


def test_load_distinguishes_changed_weights_from_missing_weights(model, tmp_path):
    model.save(StoragePath.parse(tmp_path))
    (tmp_path / WEIGHTS_FILE).write_bytes(b"changed")
    actual, expected = (hashlib.sha256(b).hexdigest()[:8] for b in (b"changed", model.weights))
    with pytest.raises(InputError, match=f"is {actual}.*expects {expected}"):
        Model.load(tmp_path)
    (tmp_path / WEIGHTS_FILE).unlink()
    with pytest.raises(InputError, match="is missing"):
        Model.load(tmp_path)


@pytest.mark.slow
def test_load_model_resolves_mlflow_uris(model, tmp_path):
    from mlflow import MlflowClient

    model.save(StoragePath.parse(tmp_path))
    with open_logger("served") as logger, logger.start_run("a", settings={}, tags={}) as run_id:
        logger.log_model(run_id, StoragePath.parse(tmp_path))
    client = MlflowClient(get_tracking_uri(), get_tracking_uri())
    client.create_registered_model("discs")
    client.create_model_version("discs", f"runs:/{run_id}/model", run_id)
    client.set_registered_model_alias("discs", "live", "1")
    for uri in (f"runs:/{run_id}/model", "models:/discs/1", "models:/discs@live"):
        assert load_model(uri).metadata == model.metadata
    with pytest.raises(InputError, match="MLflow cannot download"):
        load_model("runs:/0123/model")
