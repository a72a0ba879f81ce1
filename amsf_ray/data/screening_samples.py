"""The subject (patient or slide) of each source sample that screening may read."""

from collections.abc import Sequence

import pyarrow.parquet as pq

from amsf_ray.config.training import SCREENING_SAMPLE_COUNT
from amsf_ray.data.index import DomainIndex
from amsf_ray.data.overlap import PatientOverlap
from amsf_ray.data.prepared_domain import GROUPS_FILE, ParquetIndex


def index_screening_subjects(
    index: DomainIndex, overlaps: Sequence[PatientOverlap]
) -> dict[int, int]:
    """Return a subject number by shard position, for the leading samples of each class.

    Screening reads the first `SCREENING_SAMPLE_COUNT` samples of a class that remain after a fit
    removes any of `overlaps`. `index` is streamed once, and the result does not grow with it.
    A position that is absent is the only sample of its subject.
    """
    if isinstance(index, ParquetIndex):  # avoid the scan where every subject has one sample
        with (index.directory / GROUPS_FILE).open_reader() as stream:
            if pq.read_metadata(stream).num_rows == sum(index.contents.counts):
                return {}
    leading_count = SCREENING_SAMPLE_COUNT + sum(len(overlap.positions) for overlap in overlaps)
    class_starts = 0, index.contents.counts[0]
    return {
        position: subject_number
        for subject_number, group in enumerate(index)
        for record in group.records
        for position in record.positions
        if position - class_starts[record.label] < leading_count
    }
