"""Detection of held-out cohorts that code a clinical column differently from the training cohort.

A model fitted on `T2` and `M` gets no information from `2` and `male`, so the clinical baseline
would be understated in such a cohort.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import median

from amsf_ray.core.errors import Problem
from amsf_ray.core.text import (
    format_list,
    is_missing_value,
    normalize_text,
    parse_number,
    quote_text,
)
from amsf_ray.study.records import TRAIN_COHORT

MAX_NUMERIC_LEVELS = 5  # numbers with more distinct values are measurements, not categories
_MAX_MEDIAN_CODE = 10  # larger numbers are measurements even with few values: years, kVp, doses
_MIN_PATIENT_COUNT = 3  # a smaller count is not significant, and their value is not quoted
_MAX_LISTED_CODES = 8
_RARITY_RATIO = 25  # a cohort lacks a code that is this many times more frequent in the other
_SIGNIFICANCE_LEVEL = 0.01
_MIN_UNIT_RATIO = 7  # of two medians; below the 10 of mm to cm, to allow for sampling
_MIN_MEASUREMENT_COUNT = 10  # the median and range of fewer values are unreliable
_MEASUREMENT_CODE = ""  # the one code shared by all numbers that are measurements


def check_clinical_codes(
    cohorts: Mapping[str, str], clinical: Mapping[str, Mapping[str, str]], file: str
) -> list[Problem]:
    """Find held-out cohorts whose codes the training patients largely lack.

    Args:
        cohorts: Cohort name by patient id.
        clinical: Cell text by patient id and column. Missing values are ignored.
        file: The manifest or prepared study that the problems refer to.

    Returns:
        One error for each affected column and cohort; none if no training patient has a value.
    """
    cells: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for patient, cohort in cohorts.items():
        for column, text in clinical.get(patient, {}).items():
            if not is_missing_value(text):
                cells[column][cohort].append(text)
    problems = []
    for column, cells_by_cohort in cells.items():
        training_cells = cells_by_cohort.pop(TRAIN_COHORT, [])
        for cohort, cohort_cells in sorted(cells_by_cohort.items()) if training_cells else ():
            if mismatch := (
                _describe_mismatch(training_cells, cohort_cells)
                or _describe_unit_mismatch(training_cells, cohort_cells)
            ):
                cause = f"The cohort `{cohort}` codes `{column}` differently: {mismatch}"
                remedy = (
                    f"Use the same codes and units in every cohort, or remove `{column}` from "
                    "`target.clinical`."
                )
                problems.append(Problem(cause, remedy, file))
    return problems


def _describe_mismatch(training_cells: Sequence[str], cohort_cells: Sequence[str]) -> str | None:
    """Return the codes that differ, or None if case mix or sampling explains the difference."""
    training, cohort = _count_codes(training_cells, cohort_cells)
    unseen = _select_missing_codes(cohort, training)
    absent = _select_missing_codes(training, cohort)
    unseen_fraction = unseen.total() / cohort.total()
    absent_fraction = absent.total() / training.total()
    # With 0/1 against 1/2 few patients may have the new code, but an old code is also absent.
    is_replaced = min(unseen_fraction, absent_fraction) >= 0.1 or absent_fraction > 0.5
    if unseen.total() < _MIN_PATIENT_COUNT or not (unseen_fraction > 1 / 3 or is_replaced):
        return None

    from scipy.stats import fisher_exact

    # Good-Turing: codes that occur once estimate how often a new patient has an unseen code.
    singleton_count = sum(count == 1 for count in training.values())
    contingency_table = [
        [unseen.total(), cohort.total() - unseen.total()],
        [singleton_count, training.total() - singleton_count],
    ]
    if fisher_exact(contingency_table, alternative="greater").pvalue > _SIGNIFICANCE_LEVEL:
        return None
    spellings = {_normalize_code(text): text for text in [*training_cells, *cohort_cells]}
    return (
        f"{unseen.total():,} of its {cohort.total():,} patients with a value have "
        f"{_format_codes(unseen, spellings)}, but the training patients have "
        f"{_format_codes(training, spellings)}"
    )


def _describe_unit_mismatch(
    training_cells: Sequence[str], cohort_cells: Sequence[str]
) -> str | None:
    """Return the ratio of the medians if it suggests two units (mL and mm3), or else None."""
    training, cohort = _parse_numbers(training_cells), _parse_numbers(cohort_cells)
    if min(len(training), len(cohort)) < _MIN_MEASUREMENT_COUNT:
        return None
    smaller, larger = sorted((training, cohort), key=median)
    # A skewed measurement, such as PSA, can differ in its median but not also in its range.
    if (
        median(larger) >= _MIN_UNIT_RATIO * median(smaller) > 0
        and median(larger) > max(smaller)
        and median(smaller) < min(larger)
    ):
        ratio = median(larger) / median(smaller)
        direction = "larger" if larger is cohort else "smaller"
        return f"its values are about {ratio:,.0f} times {direction} than the training patients'"
    return None


def _parse_numbers(cells: Sequence[str]) -> list[float]:
    return [value for value in map(parse_number, cells) if value is not None]


def _count_codes(
    training_cells: Sequence[str], cohort_cells: Sequence[str]
) -> tuple[Counter[str], Counter[str]]:
    """Return the patient count of each code, for the training cohort and the held-out cohort."""
    training_numbers, cohort_numbers = _parse_numbers(training_cells), _parse_numbers(cohort_cells)
    training_has_codes, cohort_has_codes = _are_codes(training_numbers), _are_codes(cohort_numbers)
    minimum, maximum = min(training_numbers, default=1), max(training_numbers, default=0)
    # A count, such as of positive nodes, may have a longer tail in one cohort.
    if (
        len(set(cohort_numbers)) > MAX_NUMERIC_LEVELS
        and minimum <= median(cohort_numbers) <= maximum
    ):
        training_has_codes = False

    def encode_cell(text: str) -> str:
        value = parse_number(text)
        if value is None or training_has_codes:
            return _normalize_code(text)
        # For example, age as a group number where the training patients have years.
        is_outside_range = cohort_has_codes and not minimum <= value <= maximum
        return _normalize_code(text) if is_outside_range else _MEASUREMENT_CODE

    return Counter(map(encode_cell, training_cells)), Counter(map(encode_cell, cohort_cells))


def _are_codes(numbers: Sequence[float]) -> bool:
    """Return whether `numbers` are a few small, repeated integers, as in a stage or a sex."""
    levels = set(numbers)
    return (
        0 < len(levels) <= min(MAX_NUMERIC_LEVELS, len(numbers) / 2)
        and all(level.is_integer() for level in levels)
        and median(map(abs, numbers)) <= _MAX_MEDIAN_CODE
    )


def _normalize_code(text: str) -> str:
    value = parse_number(text)
    return normalize_text(text) if value is None else repr(value)


def _select_missing_codes(counts: Counter[str], reference: Counter[str]) -> Counter[str]:
    """Return the entries of `counts` whose codes are absent from `reference`, or nearly so."""
    scale = _RARITY_RATIO * counts.total() / reference.total()
    return Counter(
        {code: count for code, count in counts.items() if count > scale * reference[code]}
    )


def _format_codes(counts: Counter[str], spellings: Mapping[str, str]) -> str:
    names = [
        "numbers" if code == _MEASUREMENT_CODE else quote_text(spellings[code])
        for code, count in sorted(counts.items())
        if count >= _MIN_PATIENT_COUNT
    ]
    return format_list(names, _MAX_LISTED_CODES) or "other values"
