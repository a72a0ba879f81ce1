import pytest

from amsf_ray.evaluation.redaction import Redactor
from amsf_ray.evaluation.subgroups import find_subgroups

REDACTOR = Redactor(["7"])


def count_groups(values):
    return {name: mask.sum() for name, mask in find_subgroups(values, REDACTOR).items()}


@pytest.mark.parametrize("template", ["{}.921875", "{}", "{},5", "{:,}.25", "{:e}"])
@pytest.mark.parametrize("median", [120_000, 2_000_000])
def test_find_subgroups_splits_large_numbers_at_their_median(template, median):
    values = [template.format(median + 2001 * offset) for offset in range(-20, 20)]
    assert count_groups(values) == {f"below {median}": 20, f"{median} or more": 20}


@pytest.mark.parametrize(
    "values",
    [
        [f"{year}0312" for year in range(1970, 2010)],
        [f"{year}0312.0" for year in range(1970, 2010)],
        [f"12.03.{year}" for year in range(1970, 2010)],
        [str(11_412_907 + 2_000_003 * index) for index in range(40)],
        [f"{217 * index:06}" for index in range(40)],
        ["190312", "200415"] * 20,
    ],
)
def test_find_subgroups_omits_dates_and_identifiers(values):
    assert count_groups(values) == {}


def test_find_subgroups_splits_numbers_near_their_median():
    ages = [f"{age},5" for age in range(40, 80)] + ["", "NA"]
    assert count_groups(ages) == {"below 60": 20, "60 or more": 20}


def test_find_subgroups_pools_rare_categories_and_ignores_case():
    values = ["Male"] * 9 + ["male"] * 3 + ["Female"] * 10 + ["rare"] * 9 + [""]
    assert count_groups(values) == {"Female": 10, "Male": 12, "other or missing": 10}
    assert count_groups(["7"] * 10 + ["2"] * 10 + ["3"]) == {"2": 10, "7": 10}


@pytest.mark.parametrize(
    "values",
    [
        [f"note {letter}" for letter in "abcdefghijklmnopqrstuvwxyz"],
        ["2020-01-02", "20200103"] * 15,
        [str(19500101 + day) for day in range(30)],
        ["M"] * 30,
        [str(age) for age in range(50, 62)],
    ],
)
def test_find_subgroups_omits_free_text_dates_and_small_groups(values):
    assert count_groups(values) == {}
