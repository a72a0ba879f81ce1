"""`amsf report`: rebuilds the pages of a run, an evaluation or a comparison without training."""

import os
from contextlib import nullcontext

from amsf_ray.core.locking import lock_directory
from amsf_ray.core.storage import StoragePath
from amsf_ray.evaluation.comparison import ComparisonRecord
from amsf_ray.evaluation.results import RunRecord
from amsf_ray.evaluation.summary import summarize_results
from amsf_ray.pipelines.output_directory import STATE_FILE, open_file_record
from amsf_ray.reporting.comparison.writer import write_comparison_pages
from amsf_ray.reporting.run.writer import write_pages


def report(folder: str | os.PathLike[str]) -> StoragePath:
    """Rewrite the pages, figures and tables in `folder`, and return the path of `report.html`.

    `folder` is the output directory of `train`, `evaluate` or `compare`. Only its `record.json` or
    `comparison.json` is read; `InputError` is raised if neither is valid.
    """
    directory = StoragePath.parse(folder)
    is_comparison = (directory / ComparisonRecord.file_name).exists()
    record = ComparisonRecord.load(directory) if is_comparison else RunRecord.load(directory)
    file_record = open_file_record(directory)
    # A directory with a run.json may be in use by a command that updates the same file record.
    with lock_directory(directory) if (directory / STATE_FILE).exists() else nullcontext():
        if isinstance(record, ComparisonRecord):
            write_comparison_pages(file_record.directory, record)
        else:
            write_pages(file_record.directory, record, summarize_results(record.results))
    return directory / "report.html"
