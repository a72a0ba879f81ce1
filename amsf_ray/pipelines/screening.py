"""The samples on which sources are screened, selected from the training data of one network."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from amsf_ray.config.training import SCREENING_SAMPLE_COUNT, SourceUse
from amsf_ray.data.dataset import PreparedPatient
from amsf_ray.data.shards import DomainSamples, read_samples

if TYPE_CHECKING:
    from amsf_ray.training.source_screening import SourceScreener


class SampleSelection(NamedTuple):
    """The samples of `domain` that screening reads. The lists are parallel."""

    domain: DomainSamples
    positions: list[int]
    labels: list[int]
    groups: list[int]


def select_target_samples(
    target: DomainSamples, patients: Sequence[PreparedPatient], groups: np.ndarray
) -> SampleSelection:
    """Select the middle slice of each of `patients`, whose person indices are `groups`."""
    middles = [patient.positions[len(patient.positions) // 2] for patient in patients]
    by_class = [
        sorted(middle for middle, p in zip(middles, patients, strict=True) if p.label == label)
        for label in (0, 1)
    ]
    leading = [positions[:SCREENING_SAMPLE_COUNT] for positions in by_class]
    return _build_selection(target, leading, dict(zip(middles, groups.tolist(), strict=True)))


def select_source_samples(source: DomainSamples) -> SampleSelection:
    """Select the first samples of each class of `source`, which the shuffle makes random."""
    by_class = [r.get_first_positions(SCREENING_SAMPLE_COUNT) for r in source.class_ranges]
    return _build_selection(source, by_class, source.screening_subjects)


def screen_sources(
    screener: "SourceScreener", selections: Sequence[SampleSelection]
) -> dict[str, SourceUse]:
    """Return the use of each source by name. The first of `selections` is the target's."""
    from amsf_ray.training.source_screening import DomainFeatures, screen_source

    def extract_features(selection: SampleSelection) -> DomainFeatures:
        samples = read_samples(selection.domain.directory, selection.positions)
        images = [sample.image for sample in samples]
        return screener.extract_features(
            images, np.array(selection.labels), np.array(selection.groups)
        )

    target = extract_features(selections[0])
    return {s.domain.name: screen_source(target, extract_features(s)) for s in selections[1:]}


def _build_selection(
    domain: DomainSamples, positions_by_class: Sequence[list[int]], groups: Mapping[int, int]
) -> SampleSelection:
    positions = [*positions_by_class[0], *positions_by_class[1]]
    labels = [label for label in (0, 1) for _ in positions_by_class[label]]
    # Renumbered, since the values of `groups` depend on held-out patients.
    keys = [groups.get(position, -1 - position) for position in positions]
    return SampleSelection(domain, positions, labels, [keys.index(key) for key in keys])
