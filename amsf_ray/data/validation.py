"""Decoding of a study's images, and the checks that depend on their content."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

from amsf_ray.core.errors import Problem, raise_on_errors
from amsf_ray.core.parallel import MapFunction
from amsf_ray.core.progress import Progress
from amsf_ray.core.storage import StoragePath
from amsf_ray.data.cohort_links import check_cohort_links
from amsf_ray.data.domain_tables import DomainTable, StudyTables
from amsf_ray.data.index import DomainIndex, ImageRecord, InMemoryIndex, RecordGroup
from amsf_ray.data.ingest import IngestTask, ingest_images, locate_files
from amsf_ray.data.overlap import PatientOverlap, build_class_ranges, find_overlaps, select_withheld
from amsf_ray.data.sample_cache import CachedImage
from amsf_ray.study.confounding import ImageAcquisition, find_confounders
from amsf_ray.study.leakage import find_duplicate_patients, make_patient_id_conflict_problem
from amsf_ray.study.records import TRAIN_COHORT, ManifestRow

MAX_UNUSABLE_PERCENT = 5


@dataclass
class ValidatedDomain:
    """A domain with its index, and its samples that belong to target patients."""

    table: DomainTable
    index: DomainIndex
    loaded_images: list[tuple[ManifestRow, CachedImage]]  # empty for a prepared domain
    overlaps: list[PatientOverlap] = field(default_factory=list)

    def list_withheld(self, patient_ids: Collection[str]) -> list[PatientOverlap]:
        """Return the overlaps that a fit on `patient_ids` may not use."""
        return select_withheld(self.overlaps, patient_ids)

    def count_remaining_samples(self, patient_ids: Collection[str]) -> list[int]:
        """Return the negative and positive sample counts that a fit on `patient_ids` may use."""
        class_ranges = build_class_ranges(self.index.contents, self.list_withheld(patient_ids))
        return [class_range.count for class_range in class_ranges]


@dataclass
class StudyValidation:
    """The indexed domains of a study, and all its problems."""

    tables: StudyTables
    domains: list[ValidatedDomain]  # the target, then the sources by name
    patients: dict[str, RecordGroup]  # of the target, sorted by id
    problems: list[Problem]

    @property
    def training_ids(self) -> set[str]:
        """The ids of the training cohort."""
        return {
            patient for patient, cohort in self.tables.cohorts.items() if cohort == TRAIN_COHORT
        }


def validate_study(
    tables: StudyTables,
    *,
    cache: StoragePath,
    map_function: MapFunction,
    progress: Progress,
    exhaustive: bool,
) -> StudyValidation:
    """Decode the images of `tables` into `cache` with `map_function`, and return the validation.

    With `exhaustive`, source rows that failed in an earlier command are retried. Without it,
    errors that are known before decoding raise `InputError` at that point.
    """
    problems = list(tables.problems)
    if not exhaustive:
        raise_on_errors(problems)
    tasks = [
        [
            IngestTask(row.source, table.config, retry=exhaustive or table.is_target)
            for row in table.rows + table.invalid_rows
        ]
        for table in tables.domains
    ]
    all_tasks = [task for domain_tasks in tasks for task in domain_tasks]
    locate_files(all_tasks, progress)
    for table, domain_tasks in zip(tables.domains[1:], tasks[1:], strict=True):
        problems += _check_series_have_patients(table, domain_tasks)
    if not exhaustive:
        raise_on_errors(problems)
    ingest_images(all_tasks, cache, map_function, progress)

    domains = [
        _build_validated_domain(*pair, problems) for pair in zip(tables.domains, tasks, strict=True)
    ]
    target, *sources = domains
    patients = {group.patient or "": group for group in target.index}
    target.overlaps = [
        PatientOverlap.from_group(group, [patient]) for patient, group in patients.items()
    ]
    # Patients with no decoded image are still matched by id.
    known_ids = [*tables.cohorts, *target.table.summary.excluded]
    target_groups = {patient: RecordGroup(patient, []) for patient in known_ids} | patients
    links = [link for source in sources for link in source.table.links.items()]
    overlaps_by_source = find_overlaps(target_groups, [source.index for source in sources], links)
    validation = StudyValidation(tables, domains, patients, problems)
    for source, overlaps in zip(sources, overlaps_by_source, strict=True):
        source.overlaps = overlaps
        problems += check_cohort_links(patients, tables.cohorts, source.index, source.table.file)
        problems += _check_both_classes(source, validation.training_ids)

    rows = [
        (patient, tables.cohorts[patient], record)
        for patient, group in patients.items()
        for record in group.records
        if patient in tables.cohorts
    ]
    target_problems = find_duplicate_patients(
        (patient, cohort, record.identity) for patient, cohort, record in rows
    )
    target_problems += _check_single_persons(patients)
    target_problems += _check_single_kind(target) + find_confounders(
        [_build_acquisition(*row) for row in rows]
    )
    problems += [problem.with_location(target.table.file) for problem in target_problems]
    return validation


def _check_single_persons(patients: dict[str, RecordGroup]) -> list[Problem]:
    return [
        make_patient_id_conflict_problem(patient_id)
        for patient_id, group in patients.items()
        if len({record.identity.get("patient") for record in group.records} - {None}) > 1
    ]


def _build_acquisition(patient: str, cohort: str, record: ImageRecord) -> ImageAcquisition:
    thickness = record.metadata.get("thickness_mm")
    attributes = {
        "scanner": record.metadata.get("scanner"),
        "slice thickness": None if thickness is None else round(float(thickness), 1),
        "site": record.identity.get("site"),
        "kind of image": record.kind,
    }
    return ImageAcquisition(patient, cohort, record.label, attributes)


def _check_series_have_patients(source: DomainTable, tasks: list[IngestTask]) -> list[Problem]:
    pairs = zip(source.rows, tasks, strict=False)  # the invalid rows come last
    lines = [row.line for row, task in pairs if task.kind == "ct" and row.patient is None]
    if not lines:
        return []
    cause = (
        f"This source has CT series with no `patient` ({len(lines):,}, from this row on), so "
        "held-out patients cannot be removed from it"
    )
    remedy = "List them in a manifest with a `patient` column, with ids as the target writes them."
    return [Problem(cause, remedy, source.file, lines[0])]


def _build_validated_domain(
    table: DomainTable, tasks: list[IngestTask], problems: list[Problem]
) -> ValidatedDomain:
    if table.parquet_index is not None:
        return ValidatedDomain(table, table.parquet_index, [])
    loaded_images, row_problems = [], []
    for row, task in zip(table.rows + table.invalid_rows, tasks, strict=True):
        if isinstance(task.result, CachedImage):
            loaded_images.append((row, task.result))
            for message in task.result.warnings:
                warning = Problem(message, "Check that this is as you expect.", severity="warning")
                problems.append(_locate_problem(warning, table, row))
        else:
            row_problems += [_locate_problem(problem, table, row) for problem in task.result or []]

    unusable_count = table.summary.unusable = len(tasks) - len(loaded_images)
    if table.is_target:
        problems += row_problems
    elif 100 * unusable_count > MAX_UNUSABLE_PERCENT * len(tasks):
        cause = (
            f"{unusable_count:,} of this source's {len(tasks):,} rows are unusable, which is "
            f"more than {MAX_UNUSABLE_PERCENT}%"
        )
        remedy = "Correct these rows, or exclude them with the `exclude` column."
        problems += [Problem(cause, remedy, table.file), *row_problems]
    else:
        problems += [
            replace(problem, cause=f"Left out: {problem.cause}", severity="warning")
            for problem in row_problems
        ]
    invalid_lines = {row.line for row in table.invalid_rows}
    index = InMemoryIndex(pair for pair in loaded_images if pair[0].line not in invalid_lines)
    return ValidatedDomain(table, index, loaded_images)


def _locate_problem(problem: Problem, table: DomainTable, row: ManifestRow) -> Problem:
    located = replace(problem, file=problem.file or str(row.source.image)).with_location(
        table.file, row.line
    )
    if row.patient is None:
        return located
    return replace(located, cause=f"Patient `{row.patient}`: {located.cause}")


def _check_both_classes(source: ValidatedDomain, training_ids: set[str]) -> list[Problem]:
    table, problems = source.table, []
    if not table.rows and table.parquet_index is None:
        return []  # its manifest already has an error
    counts = zip(
        table.class_names,
        source.index.contents.counts,
        source.count_remaining_samples(training_ids),
        strict=True,
    )
    for name, total_count, remaining_count in counts:
        if not remaining_count:
            condition = (
                "once patients outside `train` are removed" if total_count else "that can be used"
            )
            remedy = "Add other patients' images of that class, or remove the source."
            if total_count:
                remedy += (
                    " If its ids only happen to equal the target's, give them a prefix and set "
                    "`infer_patients: false`."
                )
            cause = f"Source `{table.name}` has no `{name}` sample {condition}"
            problems.append(Problem(cause, remedy, table.file))
    return problems


def _check_single_kind(target: ValidatedDomain) -> list[Problem]:
    kinds = target.index.contents.kinds
    if len(kinds) < 2:
        return []
    cause = (
        f"The target mixes kinds of image ({', '.join(kinds)}). They are cropped and scaled in "
        "different ways, and a patient's features are averaged over all of them"
    )
    return [
        Problem(
            cause,
            "Keep one kind in the target, and move the others to sources.",
            severity="warning",
        )
    ]
