"""`amsf prepare`."""

import os
from collections.abc import Mapping, Sequence

from amsf_ray.commands.session import ExecutionOptions, open_reading_executor
from amsf_ray.core.progress import SILENT, Progress
from amsf_ray.core.storage import StoragePath
from amsf_ray.data.cache import open_cache
from amsf_ray.data.export import export_study, require_replaceable_study
from amsf_ray.data.sharding import shard_study
from amsf_ray.distributed.preflight import PathLike, resolve_cache_location
from amsf_ray.pipelines.executor import Executor
from amsf_ray.study.loader import load_study


def prepare(
    study: str | os.PathLike[str],
    out: PathLike,
    *,
    overrides: Sequence[str] | Mapping[str, object] = (),
    cache: PathLike | None = None,
    address: str | None = None,
    executor: Executor | None = None,
    progress: Progress = SILENT,
) -> StoragePath:
    """Write the study as shards that can be copied to a cluster. A repeated call updates them.

    Args:
        study: The path or `s3://` URI of a study file.
        out: The directory of the prepared study.
        overrides: Settings to change, as `KEY=VALUE` strings or by dotted key.
        cache: The directory for decoded images.
        address: The `HOST:PORT` of a Ray head; by default a private local Ray starts.
        executor: Runs the work in place of Ray, such as `LocalExecutor()`.
        progress: Receives progress and notes.

    Returns:
        The path of the prepared `study.yaml`.
    """
    config, output_directory = load_study(study, overrides), StoragePath.parse(out)
    cache_parent = resolve_cache_location(cache, output_directory, address)
    options = ExecutionOptions(address, cache, executor, progress)
    # Ray's log may contain original paths, so it is written to the cache.
    with open_reading_executor(
        options, cache_parent, open_cache(cache_parent) / "ray.log"
    ) as executor:
        require_replaceable_study(output_directory)
        validation, shard_directories = shard_study(
            config, cache=cache_parent, map_function=executor.map_unordered, progress=progress
        )
        progress.warn(validation.problems)
        study_file = export_study(validation, shard_directories, output_directory, progress)
    # The default cache on a cluster is not part of the prepared study.
    if cache_parent is output_directory:
        open_cache(cache_parent).remove()
    return study_file
