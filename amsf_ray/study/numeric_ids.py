"""Statistical tests of whether a source's numbers are the target's patient ids.

Row numbers, ages and file counters often equal small ids by chance. The null model is the same
numbers shifted by a few units, which preserves their range and any periodic label order.
"""

from collections.abc import Mapping, Sequence

SHIFTS = (1, 2, 3, 4)
MIN_LONG_NUMBER = 10_000  # ages, slice indices and typical counters are smaller
MIN_MATCH_FRACTION = 0.9
MIN_COVERAGE = 0.8
MAX_P_VALUE = 0.001

Observation = tuple[int, int | None]  # a row's number and label


def compute_long_id_p_value(numbers: set[int], ids: Mapping[int, object]) -> float:
    """Return the probability that at least as many long `numbers` are in `ids` by chance."""
    long_numbers = {number for number in numbers if number >= MIN_LONG_NUMBER}
    if not (matches := long_numbers & ids.keys()):
        return 1.0
    rate = len(ids) / (9 * 10 ** (len(str(min(matches))) - 1))
    return _compute_binomial_tail(len(matches), len(long_numbers), rate)


def is_correlated_with_target(
    rows: Sequence[Observation], labels: Mapping[int, int | None]
) -> bool:
    """Return whether `rows` reproduce the gaps in the target's ids, or its `labels` by id."""
    numbers = {number for number, _ in rows}
    shifted_match_count = sum(
        number + sign * shift in labels
        for number in numbers
        for shift in SHIFTS
        for sign in (1, -1)
    )
    # Half of a shifted range may fall outside the ids, so a short range is not significant.
    rate = (shifted_match_count + 2 * sum(SHIFTS)) / (2 * len(SHIFTS) * len(numbers))
    if _compute_binomial_tail(len(numbers & labels.keys()), len(numbers), rate) < MAX_P_VALUE:
        return True

    pairs = set(rows)

    def compare_labels(*shifts: int) -> list[bool]:
        return [
            label == expected_label
            for number, label in pairs
            for shift in shifts
            if (expected_label := labels.get(number + shift)) is not None
        ]

    agreement = compare_labels(0)
    if not agreement or sum(agreement) < MIN_MATCH_FRACTION * len(agreement):
        return False
    shifted_agreements = (compare_labels(shift, -shift) for shift in SHIFTS)
    rate = max([0.5, *(sum(flags) / len(flags) for flags in shifted_agreements if flags)])
    return _compute_binomial_tail(sum(agreement), len(agreement), rate) < MAX_P_VALUE


def covers_target(rows: Sequence[Observation], ids: Mapping[int, object]) -> bool:
    """Return whether `rows` have nearly the same set of numbers as `ids`, several rows each."""
    numbers = {number for number, _ in rows}
    match_count = len(numbers & ids.keys())
    required_count = max(MIN_MATCH_FRACTION * len(numbers), MIN_COVERAGE * len(ids))
    return match_count >= required_count and not is_counter(rows)


def is_counter(rows: Sequence[Observation]) -> bool:
    """Return whether no number in `rows` occurs twice in one class, as with numbered files."""
    return len(set(rows)) == len(rows)


def _compute_binomial_tail(success_count: int, trial_count: int, rate: float) -> float:
    """Return P(X >= success_count) for X ~ Binomial(trial_count, rate)."""
    from scipy.special import bdtrc  # slow to import, and most commands never need it

    return float(bdtrc(success_count - 1, trial_count, min(rate, 1.0)))
