"""Validation of a study, followed by writing the shards that the cache lacks."""

import hashlib
from functools import partial

from amsf_ray.config.study import StudyConfig
from amsf_ray.core.errors import raise_on_errors
from amsf_ray.core.parallel import MapFunction, run_tasks
from amsf_ray.core.progress import Progress
from amsf_ray.core.stages import Stage
from amsf_ray.core.storage import StoragePath
from amsf_ray.data.cache import open_cache, require_disk_space
from amsf_ray.data.domain_tables import read_study
from amsf_ray.data.index import InMemoryIndex
from amsf_ray.data.prepared_domain import PREPARED_FORMAT
from amsf_ray.data.sample_cache import CachedSample, get_file_sizes, read_cached_samples
from amsf_ray.data.shards import SHARD_SIZE, format_shard_name, write_shard
from amsf_ray.data.validation import StudyValidation, ValidatedDomain, validate_study

ShardTask = tuple[StoragePath, list[CachedSample]]  # a shard's file and its samples


def shard_study(
    study: StudyConfig, *, cache: StoragePath | None, map_function: MapFunction, progress: Progress
) -> tuple[StudyValidation, list[StoragePath]]:
    """Return the validation of `study` and each domain's shard directory, or raise `InputError`.

    `map_function` runs the tasks that decode images and write shards into `cache`.
    """
    tables = read_study(study)
    raise_on_errors(tables.problems)
    cache = open_cache(cache)
    validation = validate_study(
        tables, cache=cache, map_function=map_function, progress=progress, exhaustive=False
    )
    raise_on_errors(validation.problems)

    directories = []
    missing_shards: dict[StoragePath, list[CachedSample]] = {}  # equal domains share their shards
    for domain in validation.domains:
        directory, domain_tasks = _plan_shards(domain, cache)
        directories.append(directory)
        missing_shards.update(domain_tasks)
    tasks = list(missing_shards.items())
    require_disk_space(cache, sum(sample.size for _, samples in tasks for sample in samples))
    run_tasks("Writing shards", partial(_run_shard_task, cache), tasks, map_function, progress)
    return validation, directories


def _plan_shards(
    domain: ValidatedDomain, cache: StoragePath
) -> tuple[StoragePath, list[ShardTask]]:
    """Return the shard directory of `domain`, and a task for each missing shard.

    A shard is written atomically, so it needs no completion marker.
    """
    if not isinstance(domain.index, InMemoryIndex):
        return StoragePath.parse(domain.table.file), []
    samples, hasher = domain.index.samples, hashlib.sha256()
    for sample in samples:
        hasher.update(f"{sample.digest}{sample.area};".encode())
    inputs = [PREPARED_FORMAT, hasher.hexdigest()]
    directory = Stage.from_inputs(cache / "shards", "samples", inputs).directory
    file_sizes = get_file_sizes(directory)
    return directory, [
        (directory / name, samples[start : start + SHARD_SIZE])
        for start in range(0, len(samples), SHARD_SIZE)
        if not file_sizes.get(name := format_shard_name(start // SHARD_SIZE))
    ]


def _run_shard_task(cache: StoragePath, task: ShardTask) -> None:
    file, samples = task
    write_shard(file, read_cached_samples(cache, samples))
