import numpy as np
import pytest

import amsf_ray
from tests.distributed.serve_process import start_server
from tests.gpu.markers import require_gpus
from tests.serving.servers import build_picture_parts
from tests.studies import read_history, read_rows, write_tiny_study


@require_gpus(1)
def test_train_and_serve_on_a_gpu_match_predict_on_a_cpu(cluster, tmp_path):
    amsf_ray.train(write_tiny_study(tmp_path), tmp_path / "run", workers=1)
    on_cpu = amsf_ray.predict(tmp_path / "run/model", tmp_path / "target.csv", tmp_path / "p.csv")
    on_gpu = [float(row["probability"]) for row in read_rows(tmp_path / "run/predictions.csv")]
    assert [patient.probability for patient in on_cpu] == pytest.approx(on_gpu, abs=1e-4)

    with start_server(str(tmp_path / "run/model"), tmp_path / "log") as server:
        files = build_picture_parts([(tmp_path / "target/0-0.png").read_bytes()])
        response = server.client.post("/predict", files=files, data={"overlays": 1}).json()
    assert response["probability"] == pytest.approx(on_cpu[0].probability, abs=1e-4)
    assert len(response["overlays"]) == 1


@require_gpus(1)
def test_train_names_the_batch_size_when_out_of_memory(cluster, tmp_path):
    overrides = {
        "network.backbone": "resnet152",
        "network.image_size": 512,
        "training.batch_size": 1024,
    }
    with pytest.raises(amsf_ray.RunError, match=r"training\.batch_size"):
        amsf_ray.train(write_tiny_study(tmp_path), tmp_path / "run", workers=1, overrides=overrides)


@require_gpus(2)
def test_train_on_two_gpus_has_the_losses_of_one(cluster, tmp_path):
    study, losses = write_tiny_study(tmp_path), []
    for workers in (1, 2):
        amsf_ray.train(study, tmp_path / str(workers), workers=workers)
        losses.append(read_history(tmp_path / str(workers))["loss"])
    np.testing.assert_allclose(*losses, rtol=0.03)  # bfloat16 keeps three digits
