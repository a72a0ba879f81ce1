"""The patient flow tables: listed rows, exclusions, cohorts and sources."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from amsf_ray.core.text import format_count
from amsf_ray.evaluation.cohorts import OVERLAP_NOT_CHECKED
from amsf_ray.evaluation.comparison import Comparison
from amsf_ray.evaluation.results import Results
from amsf_ray.reporting.table import Cell, Table
from amsf_ray.study.records import UNLISTED_REASON, get_shareable_reason


def build_flow_tables(results: Results | Comparison) -> dict[str, Table]:
    """Return the non-empty patient flow tables of `results`, by file stem."""
    tables = {
        "flow": _build_target_table(results),
        "cohorts": _build_cohort_table(results),
        "sources": _build_source_table(results.flow.get("sources", {})),
    }
    return {name: table for name, table in tables.items() if table.rows}


def _build_cohort_table(results: Results | Comparison) -> Table:
    header = ["Cohort", "Role", "Patients", results.positive, results.negative]
    rows: list[list[Cell]] = [
        [
            cohort.name,
            cohort.role,
            len(cohort.labels),
            *(int(sum(cohort.labels == label)) for label in (1, 0)),
        ]
        for cohort in results.list_cohorts()
    ]
    if isinstance(results, Results):
        slice_counts = [sum(map(len, cohort.slices)) for cohort in results.list_cohorts()]
        if any(slice_counts):  # a method that scores whole patients has no slices
            header.append("Slices")
            rows = [[*row, count] for row, count in zip(rows, slice_counts, strict=True)]
    return Table(header, rows)


def _build_source_table(sources: Mapping[str, Any]) -> Table:
    return Table(
        [
            "Source",
            "Images available",
            "Rows listed",
            "Excluded",
            "Unusable",
            "Removed as held out",
        ],
        [
            [
                name,
                ", ".join(f"{count:,} {label}" for label, count in source["samples"].items()),
                source["rows"],
                sum(source["exclusions"].values()),
                source["unusable"],
                source["held_out_rows"],
            ]
            for name, source in sources.items()
        ],
        [_describe_overlap(name, source) for name, source in sources.items()],
    )


def _describe_overlap(name: str, source: Mapping[str, Any]) -> str:
    """Return what the flow entry `source` of `name` verifies about held-out patients."""
    removed_count = source["held_out_rows"]
    if removed_count:
        outcome = f"{format_count(removed_count, 'row')} of held-out or excluded patients"
        outcome += f" {'was' if removed_count == 1 else 'were'} removed"
    else:
        outcome = "no row matched a held-out patient, and none was removed"
    rows_with_id = source.get("rows_with_id")
    if rows_with_id is None:
        return (
            f"In {name}, {outcome}. How many of its rows have a patient id was not recorded, so "
            "other images of held-out patients are not ruled out."
        )
    criteria = "identical pixels and any DICOM ids"
    if rows_with_id:
        criteria = f"patient id, {criteria}"
    text = f"The source {name} was compared with the target by {criteria}"
    if source["searched_for_ids"]:
        text += ", and its columns and paths were searched for the target's ids"
    text += f": {outcome}."
    if rows_without_id := source["rows"] - sum(source["exclusions"].values()) - rows_with_id:
        text += (
            f" With no patient id on {format_count(rows_without_id, 'row')}, other images of "
            "held-out patients are not ruled out."
        )
    return text


def _build_target_table(results: Results | Comparison) -> Table:
    header = ["Step", "Rows"]
    if not (target := results.flow.get("target")):
        return Table(header, [])
    # A record of an earlier version contains the manifest's free text, and no `exclusion_reasons`.
    listed_reasons = results.flow.get("exclusion_reasons", ())
    reasons: Counter[str] = Counter()
    for reason, count in target["exclusions"].items():
        reasons[get_shareable_reason(reason, listed_reasons)] += count
    rows: list[list[Cell]] = [["Listed in the manifest", target["rows"]]]
    titles = {UNLISTED_REASON: "Excluded: other reasons" if len(reasons) > 1 else "Excluded"}
    rows += [
        [titles.get(reason, f"Excluded: {reason}"), count]
        for reason, count in reasons.most_common()
    ]
    analysed_title = f"Analysed: {format_count(len(results.patients), 'patient')}"
    if results.is_overlap_unknown:
        analysed_title += f" ({OVERLAP_NOT_CHECKED})"
    rows.append([analysed_title, target["rows"] - reasons.total()])
    footnotes = []
    if reasons:
        footnotes.append(
            f"Exclusions left {format_count(target['excluded_patients'], 'patient')} with no row. "
            "A reason is shown only if the study file lists it in exclusion_reasons."
        )
    return Table(header, rows, footnotes)
