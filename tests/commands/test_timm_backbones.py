"""`train`, `predict`, HTTP and `compare` with tiny random timm backbones."""

import pytest

import amsf_ray
from amsf_ray.core.storage import StoragePath
from amsf_ray.inference.model import Model
from tests.models.timm_files import save_published_weights
from tests.serving.servers import build_picture_parts, post_prediction, run_service
from tests.studies import SETTINGS, read_probabilities, read_rows, write_tiny_study


def write_timm_study(directory, backbone):
    file, _ = save_published_weights(directory, backbone)
    network = SETTINGS["network"] | {"backbone": backbone, "weights": file}
    return write_tiny_study(directory, network=network)


@pytest.mark.parametrize(
    ("backbone", "expected_part"), [("test_vit", "block 1"), ("test_efficientnet", "level 1")]
)
def test_train_saves_a_model_that_predicts_and_serves_alone(tmp_path, backbone, expected_part):
    study = write_timm_study(tmp_path, backbone)
    amsf_ray.train(study, tmp_path / "run", executor=amsf_ray.LocalExecutor())
    assert read_rows(tmp_path / "run/tables/layers.csv")[0]["Part"] == expected_part
    assert "blocks or resolution levels" in (tmp_path / "run/report.html").read_text()
    (tmp_path / f"{backbone}.safetensors").unlink()

    rows = read_rows(tmp_path / "run/predictions.csv")
    expected = {r["patient"]: float(r["probability"]) for r in rows if r["cohort"] == "internal"}
    amsf_ray.predict(tmp_path / "run/model", tmp_path / "target.csv", tmp_path / "predictions.csv")
    actual = read_probabilities(tmp_path / "predictions.csv")
    assert len(set(expected.values())) > 10
    assert {patient: actual[patient] for patient in expected} == pytest.approx(expected, abs=1e-4)

    (tmp_path / "uploads").mkdir()
    model = Model.load(StoragePath.parse(tmp_path / "run/model"))
    with run_service(model, tmp_path / "uploads") as server:
        parts = build_picture_parts([(tmp_path / "target/39-0.png").read_bytes()])
        prediction = post_prediction(server, parts)
    assert prediction["probability"] == pytest.approx(expected["case-039"], abs=1e-4)


def test_compare_scores_the_network_baselines_with_a_transformer(tmp_path):
    study, methods = write_timm_study(tmp_path, "test_vit"), ["resnet", "daan", "frozen"]
    amsf_ray.compare(
        study,
        tmp_path / "out",
        methods=",".join(methods),
        seeds=1,
        executor=amsf_ray.LocalExecutor(),
    )
    for method in methods:
        probabilities = read_probabilities(tmp_path / f"out/predictions/{method}-seed0.csv")
        assert len(probabilities) == 40 and len(set(probabilities.values())) > 10
