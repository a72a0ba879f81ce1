"""Detection of acquisition attributes, such as the scanner model, that predict the label."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from amsf_ray.core.errors import Problem
from amsf_ray.study.records import TRAIN_COHORT

PERMUTATION_COUNT = 9999
SIGNIFICANCE_LEVEL = 0.005  # per test, for up to eight tests
# A small study cannot reach SIGNIFICANCE_LEVEL, even if the attribute separates the classes.
PERFECT_SEPARATION_SIGNIFICANCE_LEVEL = 0.05
MIN_GAIN = 0.3  # a balanced accuracy of 0.65, corrected for chance
_TOLERANCE = 1e-9


class ImageAcquisition(NamedTuple):
    """The acquisition `attributes` of one target image, by name. An unknown value is None."""

    patient: str
    cohort: str
    label: int
    attributes: Mapping[str, Hashable]


class Association(NamedTuple):
    """The strength and significance of the association between an attribute and the label."""

    balanced_accuracy: float  # of the best mapping from value to class
    gain: float  # Youden's J, rescaled so that chance is 0 and perfect separation is 1
    p_value: float


def measure_association(values: Sequence[Hashable], labels: Sequence[int]) -> Association | None:
    """Return the association of `values` with `labels`, or None if either is constant.

    The p-value is from a permutation test of Youden's J. Unlike χ², it is valid for rare values.
    """
    pair_counts = Counter(zip(values, labels, strict=True))
    counts = np.array(  # [distinct values, 2]
        [[pair_counts[value, 0], pair_counts[value, 1]] for value in sorted({*values}, key=repr)]
    )
    if len(counts) < 2 or not counts.sum(axis=0).all():
        return None
    value_counts, (negative_total, positive_total) = counts.sum(axis=1), counts.sum(axis=0)

    def compute_youden_j(positive_counts: np.ndarray) -> np.ndarray:
        negative_counts = value_counts - positive_counts
        differences = positive_counts / positive_total - negative_counts / negative_total
        return np.abs(differences).sum(axis=-1) / 2

    observed_j = float(compute_youden_j(counts[:, 1]))
    rng = np.random.default_rng(0)
    permuted_j = compute_youden_j(
        rng.multivariate_hypergeometric(value_counts, positive_total, size=PERMUTATION_COUNT)
    )
    chance_j = float(permuted_j.mean())
    gain = (observed_j - chance_j) / max(1 - chance_j, _TOLERANCE)
    p_value = (1 + int((permuted_j >= observed_j - _TOLERANCE).sum())) / (1 + PERMUTATION_COUNT)
    return Association((1 + observed_j) / 2, gain, p_value)


def find_confounders(acquisitions: Sequence[ImageAcquisition]) -> list[Problem]:
    """Return a warning for each attribute of `acquisitions` that predicts the patients' labels.

    An attribute is tested on the training cohort, then on all patients.
    """
    populations = {
        "training patients": [image for image in acquisitions if image.cohort == TRAIN_COHORT],
        "patients": acquisitions,
    }
    problems = []
    for attribute in dict.fromkeys(name for image in acquisitions for name in image.attributes):
        for population, images in populations.items():
            values_by_patient, labels = defaultdict(set), {}
            for image in images:
                values_by_patient[image.patient].add(repr(image.attributes.get(attribute)))
                labels[image.patient] = image.label
            association = measure_association(
                [tuple(sorted(values)) for values in values_by_patient.values()],
                list(labels.values()),
            )
            if association and _is_significant(association):
                cause = (
                    f"The {attribute} alone predicts the label of the {len(labels):,} "
                    f"{population}, with a balanced accuracy of "
                    f"{association.balanced_accuracy:.2f} (p = {association.p_value:.2g})"
                )
                remedy = (
                    f"A model may learn the {attribute} and not the disease. Add patients so that "
                    f"each {attribute} has both classes, or validate on a cohort where it does."
                )
                problems.append(Problem(cause, remedy, severity="warning"))
                break
    return problems


def _is_significant(association: Association) -> bool:
    is_perfect = association.balanced_accuracy > 1 - _TOLERANCE
    level = PERFECT_SEPARATION_SIGNIFICANCE_LEVEL if is_perfect else SIGNIFICANCE_LEVEL
    return association.gain >= MIN_GAIN and association.p_value <= level
