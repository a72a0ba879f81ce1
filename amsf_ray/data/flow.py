"""Anonymous counts of a study's rows, exclusions, patients and samples."""

from typing import Any

from amsf_ray.data.validation import StudyValidation, ValidatedDomain
from amsf_ray.study.records import TRAIN_COHORT


def count_patient_flow(validation: StudyValidation) -> dict[str, Any]:
    """Return the counts of `validation`, as the `flow` of `check.json`."""
    target, *sources = validation.domains
    summary, class_names = target.table.summary, target.table.class_names
    cohort_names = sorted(
        set(summary.cohorts.values()), key=lambda cohort: (cohort != TRAIN_COHORT, cohort)
    )
    cohorts = {cohort: dict.fromkeys(class_names, 0) for cohort in cohort_names}
    for patient_id, group in validation.patients.items():
        if patient_id in summary.cohorts:
            cohorts[summary.cohorts[patient_id]][class_names[group.records[0].label]] += 1
    training_ids = validation.training_ids
    return {
        "exclusion_reasons": list(target.table.config.exclusion_reasons),
        "target": {
            **_count_rows(target),
            "excluded_patients": len(summary.excluded),
            "patients": cohorts,
            "samples": dict(zip(class_names, target.index.contents.counts, strict=True)),
        },
        "sources": {
            source.table.name: {
                **_count_rows(source),
                "held_out_rows": sum(
                    overlap.row_count for overlap in source.list_withheld(training_ids)
                ),
                "rows_with_id": source.table.summary.rows_with_id,
                "searched_for_ids": source.table.summary.searched_for_ids,
                "samples": dict(
                    zip(
                        source.table.class_names,
                        source.count_remaining_samples(training_ids),
                        strict=True,
                    )
                ),
            }
            for source in sources
        },
    }


def _count_rows(domain: ValidatedDomain) -> dict[str, Any]:
    summary = domain.table.summary
    return {"rows": summary.rows, "exclusions": summary.exclusions, "unusable": summary.unusable}
