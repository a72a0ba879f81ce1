import pytest

from amsf_ray.core.errors import InputError
from amsf_ray.data.domain_tables import read_study
from amsf_ray.study.loader import load_study


def test_prepare_study_refuses_a_cohort_with_other_clinical_codes(builder):
    for patient in ("t4", "t5", "t6", "t7", "h2", "h3"):
        builder.add_patient(patient, builder.write_picture(patient))
    for row in builder.tables["target"]:
        codes = ("M", "F") if row["cohort"] == "train" else ("male", "female")
        row["sex"] = codes[int(row["patient"][-1]) % 2]
    with pytest.raises(InputError, match="`test` codes `sex` differently"):
        builder.prepare("target.clinical=[sex]")


@pytest.mark.parametrize(
    ("name", "expected_columns"),
    [("mixed-codes", ["sex", "t_stage", "n_stage"]), ("death", []), ("metastasis", [])],
)
def test_read_study_refuses_only_the_recoded_head_neck_columns(real_data, name, expected_columns):
    tables = read_study(load_study(real_data / "head-neck" / f"{name}.yaml"))
    causes = [problem.cause for problem in tables.problems if problem.severity == "error"]
    assert [cause.partition(" differently")[0] for cause in causes] == [
        f"The cohort `external` codes `{column}`" for column in expected_columns
    ]
