"""`amsf compare`."""

import os
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING

from amsf_ray.commands.session import ExecutionOptions, Session, open_session
from amsf_ray.config.methods import FULL_METHOD, ComparedMethod, select_methods
from amsf_ray.core.errors import InputError
from amsf_ray.core.progress import SILENT, Progress
from amsf_ray.core.storage import StoragePath
from amsf_ray.data.dataset import PreparedStudy
from amsf_ray.evaluation.comparison import ComparisonRecord
from amsf_ray.pipelines.compare import compare_methods
from amsf_ray.pipelines.executor import Executor
from amsf_ray.pipelines.output_directory import (
    OutputDirectory,
    open_output_directory,
    restore_stored_defaults,
)
from amsf_ray.pipelines.runs import RUN_FILES
from amsf_ray.study.loader import load_study
from amsf_ray.study.provenance import flatten_settings
from amsf_ray.tracking.loggers import log_comparison

if TYPE_CHECKING:
    from amsf_ray.reporting.comparison.writer import ComparisonSummary

MAX_SEED_COUNT = 100
RUN_DIRECTORY = "run"  # of the full method at the first seed


def compare(
    study: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    methods: Sequence[str] | str | None = None,
    seeds: int = 3,
    overrides: Sequence[str] | Mapping[str, object] = (),
    workers: int | None = None,
    per_gpu: int = 1,
    address: str | None = None,
    cache: str | os.PathLike[str] | None = None,
    executor: Executor | None = None,
    progress: Progress = SILENT,
) -> "ComparisonSummary":
    """Evaluate baselines, ablations and source subsets on the same patients as the method.

    A later call may name other methods or more seeds, and trains only the new networks. `study`,
    `overrides`, `workers`, `address`, `cache`, `executor` and `progress` are as in `train`.

    Args:
        out: The comparison's directory.
        methods: Method names, as a sequence or separated by commas; `all` selects every one.
        seeds: The number of seeds, counting up from `training.seed`.
        per_gpu: The number of single-worker networks that may share a GPU.

    Returns:
        The `rows` of `summary.csv`, and the `verdicts` as sentences.
    """
    directory = StoragePath.parse(out)
    config = restore_stored_defaults(load_study(study, overrides), directory)
    selected_methods = select_methods(methods, list(config.sources))
    if not 1 <= seeds <= MAX_SEED_COUNT:
        remedy = f"Pass a number from 1 to {MAX_SEED_COUNT}."
        raise InputError.from_cause(f"--seeds is {seeds}", remedy)
    seed_values = [(config.training.seed + offset) % 2**32 for offset in range(seeds)]
    from amsf_ray.reporting.comparison import writer  # imports Matplotlib

    options = ExecutionOptions(address, cache, executor, progress, workers, per_gpu)
    with open_session("compare", directory, writer.COMPARISON_FILES, options) as session:
        output, settings = session.output, flatten_settings(config)
        output.check_identity("settings", settings)
        outdated_record = _load_outdated_record(output, selected_methods, seed_values)
        if outdated_record is None:
            output.require_replaceable(writer.list_comparison_files(selected_methods, seed_values))
            if FULL_METHOD in selected_methods:
                run_output = OutputDirectory(output.root / RUN_DIRECTORY, "train", RUN_FILES)
                run_output.check_identity("settings", settings)
                run_output.require_replaceable()
        dataset = session.open_dataset(config)
        output.bind_identity(settings=settings, data=dataset.fingerprints)
        if outdated_record is not None:
            return _summarize_finished_comparison(dataset, outdated_record, output, progress)
        return _run_comparison(session, dataset, selected_methods, seed_values)


def _run_comparison(
    session: Session,
    dataset: PreparedStudy,
    methods: Mapping[str, ComparedMethod],
    seeds: Sequence[int],
) -> "ComparisonSummary":
    from amsf_ray.reporting.comparison.writer import write_comparison

    output, progress = session.output, session.options.progress
    output.record_algorithms()
    run_directory = output.root / RUN_DIRECTORY
    comparison = compare_methods(
        dataset,
        methods,
        seeds,
        session.create_context(output, progress),
        worker_count=session.options.worker_count,
        run_stage_directory=run_directory / "stages",
    )
    if full_results := comparison.group_by_method().get(FULL_METHOD):
        with open_output_directory(run_directory, "train", RUN_FILES) as run_output:
            session.train_run(dataset, run_output, SILENT)
        for sentence in full_results[-1].screened:
            progress.note(sentence)
    summary = write_comparison(output.directory, comparison)
    for name, reason in comparison.skipped.items():
        progress.note(f"{name} has no result. {reason}")
    if not log_comparison(dataset, summary.rows, output, progress):
        progress.note("This comparison is finished.")
    return summary


def _load_outdated_record(
    output: OutputDirectory, methods: Collection[str], seeds: Collection[int]
) -> ComparisonRecord | None:
    """Return the finished comparison in `output` if earlier algorithms computed it.

    Its results can be neither mixed with new ones nor computed again, so other `methods` or
    `seeds` than it has are refused.
    """
    if output.has_current_algorithms or not (output.root / ComparisonRecord.file_name).exists():
        return None
    record = ComparisonRecord.load(output.root)
    stored_methods, stored_seeds = record.comparison.methods, record.comparison.seeds
    if set(methods) != set(stored_methods) or (stored_seeds and sorted(seeds) != stored_seeds):
        cause = (
            "An earlier version of amsf's algorithms computed this comparison, with --methods "
            f"{','.join(stored_methods)} --seeds {len(stored_seeds)}, so it cannot be changed"
        )
        raise InputError.from_cause(cause, "Pass another --out.", output.root)
    return record


def _summarize_finished_comparison(
    dataset: PreparedStudy, record: ComparisonRecord, output: OutputDirectory, progress: Progress
) -> "ComparisonSummary":
    from amsf_ray.reporting.comparison.writer import summarize_comparison, write_comparison_pages

    if (output.root / "report.html").exists():  # written last
        summary = summarize_comparison(record.comparison)
    else:
        summary = write_comparison_pages(output.directory, record)
    progress.note("This comparison is finished.")
    if "tracked" not in output.state:
        log_comparison(dataset, summary.rows, output, progress)
    return summary
