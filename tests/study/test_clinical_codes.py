import numpy as np
import pytest

from amsf_ray.study.clinical_codes import check_clinical_codes


def check_column(training_cells, external_cells):
    cohort_names = ["train"] * len(training_cells) + ["external"] * len(external_cells)
    cohorts = {f"P{index}": name for index, name in enumerate(cohort_names)}
    cells = [*training_cells, *external_cells]
    clinical = {patient: {"x": str(cell)} for patient, cell in zip(cohorts, cells, strict=True)}
    return check_clinical_codes(cohorts, clinical, "manifest.csv")


SEX = ["M"] * 80 + ["F"] * 20
STAGES = ["T1", "T2", "T3", "T4"] * 25
AGES = [*range(40, 90)] * 2

DIFFERENT_CODINGS = {
    "synonyms": (SEX, ["male"] * 40 + ["female"] * 10),
    "one synonym": (SEX, ["M"] * 40 + ["W"] * 10),
    "numbers for words": (STAGES, [1, 2, 3, 4] * 10),
    "words for numbers": ([1, 2, 3, 4] * 10, STAGES),
    "shifted binary": ([0] * 80 + [1] * 20, [1] * 40 + [2] * 10),
    "shifted binary with one rare class": ([0] * 93 + [1] * 7, [1] * 93 + [2] * 7),
    "rare class recoded": ([1] * 80 + [0] * 20, [1] * 40 + [2] * 10),
    "shifted ordinal": ([0, 1, 2, 3] * 25, [1, 2, 3, 4] * 10),
    "stray codes in training": ([*SEX, "male", "female"], ["male"] * 30 + ["female"] * 20),
    "one of two hospitals": (SEX, ["M", "M", "F", "male", "female"] * 10),
    "mostly missing": (SEX, ["male"] * 6 + [""] * 44),
    "units in the cell": (AGES, [f"{age} y" for age in AGES]),
    "group numbers for measurements": (AGES, [1, 2, 3] * 10),
    "measurements for group numbers": ([1, 2, 3] * 10, AGES),
    "measurements for words": (["young", "old"] * 20, AGES),
    "months for years": (AGES, [12 * age for age in AGES]),
    "year of birth for age": (AGES, [2020 - age for age in AGES]),
    "millilitres for cubic millimetres": ([age**3 for age in AGES], [a**3 / 1000 for a in AGES]),
    "small study": (["M", "F"] * 4, ["male", "female"] * 2),
}
EQUIVALENT_CODINGS = {
    "letter case": (SEX, ["m", "f"] * 20),
    "number format": ([0, 1] * 20, ["0.0", "1,0"] * 20),
    "rare level": (STAGES, STAGES[:40] + ["T4b"] * 5 + ["Tx"] * 5),
    "subset of levels": (STAGES, ["T3", "T4"] * 20),
    "subset and a rare level": (STAGES, ["T2", "T3", "T4"] * 20 + ["Tx"] * 4),
    "reversed case mix": (SEX, ["F"] * 45 + ["M"] * 5),
    "disjoint measurements": (AGES, range(18, 40)),
    "few training measurements": ([51, 62, 47, 70], AGES),
    "later years": ([2016, 2017, 2018] * 20, [2019, 2020] * 20),
    "other slice thickness": ([1.25, 2.5] * 20, [3] * 20 + [0.625] * 20),
    "censored measurements": (AGES, AGES[:40] + [">89"] * 5),
    "longer tail of a count": ([0] * 12 + [1, 2, 3, 4] * 2, [0] * 20 + [1, *range(5, 12)]),
    "skewed measurements": ([2, 3.5, 4, 5, 90] * 10, [3, 40, 60, 200, 900] * 10),
    "two patients": (STAGES, ["Tx", "Tis"]),
    "missing in the cohort": (SEX, ["", "NA"] * 20),
    "missing in training": ([""] * 40, SEX),
}


@pytest.mark.parametrize("name", DIFFERENT_CODINGS)
def test_check_clinical_codes_refuses_a_different_coding(name):
    (problem,) = check_column(*DIFFERENT_CODINGS[name])
    assert problem.severity == "error"
    assert "`external` codes `x`" in problem.cause


@pytest.mark.parametrize("name", EQUIVALENT_CODINGS)
def test_check_clinical_codes_accepts_the_same_coding(name):
    assert check_column(*EQUIVALENT_CODINGS[name]) == []


def test_check_clinical_codes_quotes_only_codes_that_several_patients_share():
    (problem,) = check_column(SEX, ["male"] * 40 + ["female"] * 9 + ["see Zhang San"])
    assert "50 of its 50 patients with a value have `female`, `male`, but" in problem.cause
    assert problem.cause.endswith("the training patients have `F`, `M`")
    assert "Zhang" not in str(problem)


def test_check_clinical_codes_accepts_random_splits_of_one_population():
    rng = np.random.default_rng(0)
    for _ in range(300):
        levels = np.arange(rng.integers(2, 13))
        probabilities = rng.dirichlet(np.ones(len(levels)))
        prefix = rng.choice(["", "T"])
        training_cells, external_cells = (
            [f"{prefix}{level}" for level in rng.choice(levels, size, p=probabilities)]
            for size in (rng.integers(20, 200), rng.integers(5, 150))
        )
        assert check_column(training_cells, external_cells) == []
