"""Patient ids for a manifest that has no `patient` column, where each row is one patient."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from amsf_ray.study.records import ManifestRow

# The fields of `ImageSource` that select data within an image.
_SELECTOR_FIELDS = ("mask", "roi", "series", "mpp")


def disambiguate_row_ids(rows: list[ManifestRow], root: Path) -> list[ManifestRow]:
    """Return `rows`, whose ids are their `image` cells, with one id for each distinct `source`.

    Rows that share an image get the selectors that differ among them, as in `export [roi=liver]`.
    A mask's path is written relative to `root`. Every other row keeps its id.
    """
    values: dict[tuple[str | None, str], set[object]] = defaultdict(set)
    for row in rows:
        for name in _SELECTOR_FIELDS:
            values[row.patient, name].add(getattr(row.source, name))

    def format_selector(row: ManifestRow, name: str) -> str:
        value = getattr(row.source, name)
        if isinstance(value, Path) and value.is_relative_to(root):
            value = value.relative_to(root)
        return f" [{name}={'' if value is None else value}]"

    def format_id(row: ManifestRow) -> str:
        distinct_selectors = [
            name for name in _SELECTOR_FIELDS if len(values[row.patient, name]) > 1
        ]
        return f"{row.patient}" + "".join(format_selector(row, name) for name in distinct_selectors)

    return [replace(row, patient=format_id(row)) for row in rows]
