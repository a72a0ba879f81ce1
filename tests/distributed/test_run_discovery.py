import pytest

from amsf_ray.pipelines.runs import find_run, load_training_patients
from tests.serving.models import create_tiny_model


@pytest.mark.slow
def test_find_run_locates_the_run_of_a_model_in_a_bucket(bucket):
    model, run = create_tiny_model(), bucket / "discovery/run"
    model.save(run / "model")
    model.save(bucket / "copied-model")
    (run / "trained-on.json").write_json({"A": [{"pixels": "0"}]})

    assert find_run(f"{run}/model/", model.metadata) == run
    assert load_training_patients(run, model.metadata) == {"A": [{"pixels": "0"}]}
    assert find_run(str(bucket / "copied-model"), model.metadata) is None
