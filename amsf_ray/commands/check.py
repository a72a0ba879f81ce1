"""`amsf check`."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from amsf_ray.commands.session import ExecutionOptions, open_reading_executor
from amsf_ray.core.errors import InputError, Problem, raise_on_errors
from amsf_ray.core.ownership import FileRecord
from amsf_ray.core.parallel import MapFunction
from amsf_ray.core.progress import SILENT, Progress
from amsf_ray.core.storage import StoragePath
from amsf_ray.data.cache import open_cache
from amsf_ray.data.domain_tables import read_study
from amsf_ray.data.flow import count_patient_flow
from amsf_ray.data.inventory import list_inventory
from amsf_ray.data.validation import validate_study
from amsf_ray.distributed.preflight import resolve_cache_location
from amsf_ray.pipelines.executor import Executor
from amsf_ray.reporting.check import build_galleries, render_check_page
from amsf_ray.study.loader import load_study


@dataclass(frozen=True)
class Check:
    """The result of checking a study that has no errors."""

    page: StoragePath
    warnings: list[Problem]
    images: list[dict[str, Any]]  # this and `flow` are as in `check.json`
    flow: dict[str, Any]


def check(
    study: str | os.PathLike[str],
    out: str | os.PathLike[str] | StoragePath,
    *,
    overrides: Sequence[str] | Mapping[str, object] = (),
    cache: str | os.PathLike[str] | StoragePath | None = None,
    address: str | None = None,
    executor: Executor | None = None,
    progress: Progress = SILENT,
) -> Check:
    """Decode every input of the study and report every problem, without training.

    Args:
        study: The path or `s3://` URI of a study file.
        out: The directory for `check.json` and `check.html`.
        overrides: Settings to change, as `KEY=VALUE` strings or by dotted key.
        cache: The directory for prepared data.
        address: The `HOST:PORT` of a Ray head; by default a private local Ray starts.
        executor: Runs the work in place of Ray, such as `LocalExecutor()`.
        progress: Receives progress and notes.

    Returns:
        The path of `check.html`, and the warnings, images and flow of `check.json`.

    Raises:
        InputError: The study has errors. Both files are written first.
    """
    output_directory = StoragePath.parse(out)
    cache_parent = resolve_cache_location(cache, output_directory, address)
    options = ExecutionOptions(address, cache, executor, progress)
    with open_reading_executor(options, cache_parent, output_directory / "ray.log") as executor:
        return _check_study(
            study, overrides, output_directory, cache_parent, executor.map_unordered, progress
        )


def _check_study(
    study: str | os.PathLike[str],
    overrides: Sequence[str] | Mapping[str, object],
    output_directory: StoragePath,
    cache: StoragePath | None,
    map_function: MapFunction,
    progress: Progress,
) -> Check:
    _create_output_directory(output_directory)
    file_record = FileRecord(output_directory, is_legacy=_has_check_report(output_directory))
    file_record.require_replaceable(["check.json", "check.html"])
    name, problems, items, flow, galleries = "", [], [], {}, []
    try:
        tables = read_study(load_study(study, overrides))
        name, problems = tables.study.name, tables.problems
        cache = open_cache(cache)
        validation = validate_study(
            tables, cache=cache, map_function=map_function, progress=progress, exhaustive=True
        )
        problems, flow = validation.problems, count_patient_flow(validation)
        items = list_inventory(validation, cache)
        galleries = build_galleries(items, progress)
    except InputError as error:
        problems = [*problems, *error.problems]

    problems.sort(key=lambda problem: problem.severity != "error")
    images = [item.to_json() for item in items]
    problem_records = [asdict(problem) for problem in problems]
    directory = file_record.directory
    (directory / "check.json").write_json(
        {"problems": problem_records, "flow": flow, "images": images}
    )
    (directory / "check.html").write_text(render_check_page(name, problems, flow, galleries))
    progress.note(f"Open {output_directory / 'check.html'}")
    raise_on_errors(problems)
    return Check(output_directory / "check.html", problems, images, flow)


def _has_check_report(output_directory: StoragePath) -> bool:
    """Recognize a report of format 1 by the keys of its `check.json`; it has no `run.json`."""
    with suppress(OSError, ValueError, TypeError):
        return set((output_directory / "check.json").read_json()) == {"problems", "flow", "images"}
    return False


def _create_output_directory(output_directory: StoragePath) -> None:
    """Create the directory with mode 0700, because the page shows patients' images."""
    try:
        if output_directory.is_local:
            Path(output_directory.path).mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        cause = f"Cannot create this directory ({error.strerror})"
        raise InputError.from_cause(cause, "Pass another --out.", output_directory) from error
