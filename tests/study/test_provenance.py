from amsf_ray.study.provenance import flatten_settings
from tests.study.study_text import TARGET, load_study_text


def test_flatten_settings_redacts_a_series_uid(tmp_path):
    study = load_study_text(tmp_path, TARGET)
    target = study.target.model_copy(update={"series": "1.2.840.113619.2.55"})
    assert "113619" not in str(flatten_settings(study.model_copy(update={"target": target})))
