"""Detection of target patients in different cohorts that match one patient of a source."""

from collections import defaultdict
from collections.abc import Mapping

from amsf_ray.core.errors import Problem
from amsf_ray.core.text import format_list
from amsf_ray.data.index import DomainIndex, RecordGroup

# Not the DICOM PatientID, which two hospitals may issue to two people.
CONCLUSIVE_KEY_PREFIXES = ("id:", "pixels:", "study:")


def check_cohort_links(
    target: Mapping[str, RecordGroup], cohorts: Mapping[str, str], source: DomainIndex, file: str
) -> list[Problem]:
    """Return an error for each patient of `source` who matches `target` patients of two `cohorts`.

    Removing that patient from the source would still leave one person in both cohorts.
    `file` is the source's manifest.
    """
    ids_by_key = defaultdict(set)
    for patient_id in target.keys() & cohorts.keys():
        for key in target[patient_id].identity_keys:
            if key.startswith(CONCLUSIVE_KEY_PREFIXES):
                ids_by_key[key].add(patient_id)
    problems = []
    for _, group in sorted(source.find_groups(ids_by_key.keys()).items()):
        matches = sorted(set().union(*(ids_by_key.get(key, ()) for key in group.identity_keys)))
        if group.patient is not None and len({cohorts[match] for match in matches}) > 1:
            listed = format_list(f"`{match}` ({cohorts[match]})" for match in matches)
            cause = (
                f"This source's patient `{group.patient}` has the id, pixels or DICOM study of the "
                f"target's {listed}, so one person is in several cohorts"
            )
            remedy = "Give one person one id and one cohort, or correct the source's ids."
            problems.append(Problem(cause, remedy, file))
    return problems
