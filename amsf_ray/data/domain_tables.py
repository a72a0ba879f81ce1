"""The manifests, cohorts and id links of a study, read without opening any image."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from amsf_ray.config.study import DomainConfig, StudyConfig, TargetConfig
from amsf_ray.core.errors import InputError, Problem
from amsf_ray.core.storage import StoragePath
from amsf_ray.data.prepared_domain import ManifestSummary, ParquetIndex, get_fixed_settings
from amsf_ray.study.clinical_codes import check_clinical_codes
from amsf_ray.study.cohorts import assign_cohorts
from amsf_ray.study.id_index import IdIndex
from amsf_ray.study.leakage import find_ambiguous_ids, normalize_patient_id
from amsf_ray.study.manifest import read_manifest
from amsf_ray.study.records import Manifest, ManifestRow, get_shareable_reason
from amsf_ray.study.secondary_ids import find_secondary_ids
from amsf_ray.study.source_ids import link_source_rows

TARGET = "target"


@dataclass
class DomainTable:
    """The manifest rows of a raw domain, or the index of a prepared one."""

    name: str
    config: DomainConfig
    file: str
    summary: ManifestSummary
    rows: list[ManifestRow] = field(default_factory=list)  # empty for a prepared domain
    invalid_rows: list[ManifestRow] = field(default_factory=list)  # decoded only by `check`
    parquet_index: ParquetIndex | None = None
    # Target ids by source id, matched through another spelling, column or path.
    links: dict[str, set[str]] = field(default_factory=dict)

    @property
    def is_target(self) -> bool:
        """Whether this domain is the target."""
        return isinstance(self.config, TargetConfig)

    @property
    def class_names(self) -> tuple[str, str]:
        """The names of labels 0 and 1."""
        return self.config.negative, self.config.positive


@dataclass
class StudyTables:
    """The table of each domain of `study`, and the problems in them."""

    study: StudyConfig
    domains: list[DomainTable]  # the target, then the sources by name
    problems: list[Problem]

    @property
    def cohorts(self) -> dict[str, str]:
        """The cohort of each target patient, by id."""
        return self.domains[0].summary.cohorts


def read_study(study: StudyConfig) -> StudyTables:
    """Return the tables of `study`, with its problems collected instead of raised."""
    tables = StudyTables(study, [], [])
    if TARGET in study.sources:
        tables.problems.append(Problem(f"A source is named `{TARGET}`", "Rename the source."))
    problems = tables.problems
    if study.target.prepared is None:
        manifest = read_manifest(study.target, role="target")
        target = _build_table(TARGET, study.target, manifest, problems)
        secondary_ids = list(find_secondary_ids(manifest))
    else:
        target, secondary_ids = _read_prepared_table(TARGET, study.target, problems), []
    tables.domains.append(target)
    problems += check_clinical_codes(tables.cohorts, target.summary.clinical, target.file)
    index = IdIndex([*tables.cohorts, *target.summary.excluded], secondary_ids)
    labels = _get_labels(target)
    for name, domain in sorted(study.sources.items()):
        if domain.prepared is None:
            manifest = read_manifest(domain, role="source")
            aliases = link_source_rows(manifest, domain, index, labels)
            source = _build_table(name, domain, manifest, problems)
            source.summary.aliases = aliases
            source.summary.rows_with_id = sum(row.patient is not None for row in source.rows)
            source.summary.searched_for_ids = domain.infer_patients
        else:
            source = _read_prepared_table(name, domain, problems)
        tables.domains.append(source)
        first_lines = _get_first_lines(source)
        source.links = _find_links(source, first_lines, index)
        for patient, problem in find_ambiguous_ids(tables.cohorts, first_lines):
            problems.append(problem.with_location(source.file, first_lines[patient]))
    return tables


def _get_labels(target: DomainTable) -> dict[str, int | None]:
    if target.parquet_index is None:
        return {row.patient: row.label for row in target.rows if row.patient}
    return {
        group.patient: group.records[0].label for group in target.parquet_index if group.patient
    }


def _find_links(source: DomainTable, ids: Iterable[str], index: IdIndex) -> dict[str, set[str]]:
    """Map the source's `ids` to the target patients that `normalize_patient_id` does not match."""
    links = {}
    for source_id in ids:
        patient_ids = index.match_id(source_id)
        if not patient_ids and source.config.infer_patients:
            patient_ids = {
                patient for patient, is_certain in index.search_text(source_id) if is_certain
            }
        patient_ids = {
            patient
            for patient in patient_ids
            if normalize_patient_id(patient) != normalize_patient_id(source_id)
        }
        for alias in source.summary.aliases.get(source_id, ()):
            patient_ids |= index.match_id(alias)
        if patient_ids:
            links[source_id] = patient_ids
    return links


def _build_table(
    name: str, domain: DomainConfig, manifest: Manifest, problems: list[Problem]
) -> DomainTable:
    problems += manifest.problems
    reasons = Counter(exclusion.reason for exclusion in manifest.exclusions)
    summary = ManifestSummary(
        len(manifest.rows) + len(manifest.exclusions), dict(sorted(reasons.items()))
    )
    if isinstance(domain, TargetConfig):
        _add_patient_fields(summary, manifest, domain, problems)
    return DomainTable(name, domain, manifest.file, summary, manifest.rows, manifest.invalid_rows)


def _add_patient_fields(
    summary: ManifestSummary, manifest: Manifest, target: TargetConfig, problems: list[Problem]
) -> None:
    cohorts, cohort_problems = assign_cohorts(manifest, target.cohorts)
    problems += cohort_problems
    summary.cohorts = dict(sorted(cohorts.items()))
    summary.clinical = dict(
        sorted({row.patient or "": row.clinical for row in manifest.rows}.items())
    )
    excluded = {exclusion.patient for exclusion in manifest.exclusions if exclusion.patient}
    summary.excluded = sorted(excluded - summary.clinical.keys())


def _read_prepared_table(name: str, domain: DomainConfig, problems: list[Problem]) -> DomainTable:
    table = DomainTable(name, domain, str(domain.prepared), ManifestSummary(0, {}))
    try:
        parquet_index = ParquetIndex(StoragePath.parse(table.file))
    except InputError as error:
        problems += error.problems
        return table
    key = TARGET if table.is_target else f"sources.{name}"
    causes = [
        f"`{key}.{setting}` is {current!r}, but the samples were prepared with {stored!r}"
        for setting, stored, current in _find_differences(
            parquet_index.settings, get_fixed_settings(domain)
        )
    ]
    summary = parquet_index.summary
    reasons: Counter[str] = Counter()
    for text, count in summary.exclusions.items():  # version 0.1.0 stored the cell text
        reasons[get_shareable_reason(text, domain.exclusion_reasons)] += count
    summary.exclusions = dict(sorted(reasons.items()))
    if isinstance(domain, TargetConfig):
        columns = {column for values in summary.clinical.values() for column in values}
        if not summary.cohorts:
            problems.append(
                Problem(
                    "`target.prepared` names a domain that was prepared as a source",
                    "Prepare it as a target.",
                    table.file,
                )
            )
            return table
        causes += [
            f"The clinical column `{column}` was not prepared"
            for column in {*domain.clinical} - columns
        ]
        if domain.cohorts is not None:
            causes.append(
                "`target.cohorts` is set, but the cohorts were fixed when it was prepared"
            )
        for patient, values in summary.clinical.items():
            summary.clinical[patient] = {name: values.get(name, "") for name in domain.clinical}
    remedy = "Undo the change, or make it in the original study and run `amsf prepare` again."
    problems += [Problem(cause, remedy, table.file) for cause in sorted(causes)]
    table.summary, table.parquet_index = summary, parquet_index
    return table


def _find_differences(
    stored: dict, current: dict, prefix: str = ""
) -> list[tuple[str, object, object]]:
    """Return (dotted key, value in `stored`, value in `current`) wherever they differ."""
    differences = []
    for key, value in stored.items():
        if isinstance(value, dict) and isinstance(current.get(key), dict):
            differences += _find_differences(value, current[key], f"{prefix}{key}.")
        elif current.get(key) != value:
            differences.append((prefix + key, value, current.get(key)))
    return differences


def _get_first_lines(source: DomainTable) -> dict[str, int | None]:
    """Return the first line of each patient id; None for a prepared source, which has no lines."""
    if source.parquet_index is None:
        return {row.patient: row.line for row in reversed(source.rows) if row.patient}
    return dict.fromkeys(source.parquet_index.read_patient_ids())
