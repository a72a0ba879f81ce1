"""Reading of a domain's manifest or class directories into a `Manifest`."""

from itertools import compress, count
from typing import get_args

from amsf_ray.config.study import ColumnName, DomainConfig
from amsf_ray.core.errors import InputError
from amsf_ray.core.text import normalize_text
from amsf_ray.study.class_directories import read_class_directories
from amsf_ray.study.headers import match_columns
from amsf_ray.study.manifest_rows import CLINICAL_PREFIX, RowParser
from amsf_ray.study.manifest_validation import reconcile_rows
from amsf_ray.study.records import ExtraColumn, Manifest, Role
from amsf_ray.study.row_ids import disambiguate_row_ids
from amsf_ray.study.table_reader import Table, read_table
from amsf_ray.study.unmapped_columns import check_unmapped_columns

_REQUIRED_COLUMNS: dict[Role, tuple[str, ...]] = {
    "target": ("image", "label", "patient"),
    "source": ("image", "label"),
    "predict": ("image",),
    "evaluate": ("image", "label", "patient"),
}


def read_manifest(domain: DomainConfig, *, role: Role) -> Manifest:
    """Return the rows of `domain.manifest` or `domain.folder`, validated for `role`.

    Invalid input is not raised: every error and warning is collected in the result's `problems`.
    """
    if domain.folder is not None:
        return read_class_directories(domain.folder, domain)
    assert domain.manifest is not None, "a prepared domain has no manifest"
    manifest = Manifest(str(domain.manifest))
    clinical_columns = getattr(domain, "clinical", [])
    headers: dict[str, str] = {key: domain.columns.get(key, key) for key in get_args(ColumnName)}
    if role == "source":
        del headers["cohort"]
    expected_headers = [*headers, *headers.values(), *clinical_columns]
    try:
        table = read_table(domain.manifest, expected_headers=expected_headers, sheet=domain.sheet)
    except InputError as error:
        manifest.problems += error.problems
        return manifest

    required_columns = list(_REQUIRED_COLUMNS[role])
    if role in ("target", "source"):
        required_columns += [
            key for key in domain.columns if key in headers and key not in required_columns
        ]
        required_columns += [CLINICAL_PREFIX + name for name in clinical_columns]
    else:  # another hospital's table may use the standard headers instead of the mapped ones
        actual_headers = set(map(normalize_text, table.header))
        headers |= {
            key: key
            for key, header in headers.items()
            if normalize_text(header) not in actual_headers and key in actual_headers
        }
        clinical_columns = [
            name for name in clinical_columns if normalize_text(name) in actual_headers
        ]
    headers |= {CLINICAL_PREFIX + name: name for name in clinical_columns}
    column_indices, manifest.problems, misspelled_headers = match_columns(
        table, manifest.file, headers, required_columns, unused_headers=domain.unused_columns
    )
    if column_indices.keys() >= set(_REQUIRED_COLUMNS[role]):
        root = (domain.root or domain.manifest.parent).absolute()
        RowParser(manifest, domain, role, root, column_indices).parse_table(table)
        if role == "predict" and "patient" not in column_indices:
            manifest.rows = disambiguate_row_ids(manifest.rows, root)
        reconcile_rows(manifest, is_source=role == "source")
        manifest.extra_columns = _read_extra_columns(table, column_indices, domain)
        manifest.problems += check_unmapped_columns(
            manifest, headers, role=role, misspelled_headers=misspelled_headers
        )
    manifest.problems.sort(key=lambda problem: problem.row or 0)
    return manifest


def _read_extra_columns(
    table: Table, column_indices: dict[str, int], domain: DomainConfig
) -> list[ExtraColumn]:
    """Return the non-empty columns that are in neither `column_indices` nor `unused_columns`."""
    unused_headers = set(map(normalize_text, domain.unused_columns))
    columns = {
        index: ExtraColumn(name, {})
        for index, header in enumerate(table.header)
        if index not in column_indices.values()
        and normalize_text(name := header or f"column {index + 1}") not in unused_headers
    }
    for line, row in zip(table.lines, table.rows, strict=True) if columns else ():
        for index in compress(count(), row):  # indices of the non-empty cells
            if index in columns:
                columns[index].cells[line] = row[index]
    return [column for column in columns.values() if column.cells]
