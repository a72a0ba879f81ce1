"""Decoding of a study's images into the cache, each at most once."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path

from amsf_ray.config.study import InputConfig
from amsf_ray.core.errors import InputError, Problem
from amsf_ray.core.parallel import MapFunction, run_tasks, split_into_batches
from amsf_ray.core.progress import Progress
from amsf_ray.core.storage import StoragePath, compute_fingerprint
from amsf_ray.data.cache import require_disk_space
from amsf_ray.data.catalog import read_entries, write_entries
from amsf_ray.data.file_digests import FileStat, compute_file_digests, require_files_exist
from amsf_ray.data.sample_cache import (
    CachedImage,
    read_cached_images,
    read_cached_samples,
    write_pack,
)
from amsf_ray.imaging import registry as reader
from amsf_ray.imaging.types import ImageKind, ImageSource, LoadedImage

IngestResult = CachedImage | list[Problem]

MAX_PICTURES_PER_BATCH = 1024
MAX_BYTES_PER_BATCH = 64 << 20


@dataclass(slots=True)
class IngestTask:
    """One image to decode. `locate_files` and `ingest_images` fill the fields after `retry`."""

    source: ImageSource
    inputs: InputConfig
    retry: bool  # whether to ignore a failure cached by an earlier command
    kind: ImageKind | None = None
    file_stats: list[FileStat] = field(default_factory=list)
    key: str = ""
    result: IngestResult | None = None

    @property
    def failure_key(self) -> str:
        """The cache key of a failure. It includes the paths, because the message names them."""
        return compute_fingerprint([self.key, str(self.source.image), str(self.source.mask)])


def locate_files(tasks: Sequence[IngestTask], progress: Progress) -> None:
    """Set the `kind` and `file_stats` of each of `tasks`, or its `result` if that fails."""
    for done_count, task in enumerate(tasks, 1):
        try:
            task.kind = reader.detect_kind(task.source)
            task.file_stats = [
                FileStat.from_path(file) for file in reader.list_source_files(task.source)
            ]
        except (InputError, OSError) as error:
            task.result = _convert_to_problems(error)
        if done_count % 256 == 0 or done_count == len(tasks):
            progress.advance("Finding files", done_count, len(tasks))


def ingest_images(
    tasks: Sequence[IngestTask], cache: StoragePath, map_function: MapFunction, progress: Progress
) -> None:
    """Set the `result` of each of `tasks`, decoding with `map_function` what `cache` lacks."""
    file_stats = (file_stat for task in tasks for file_stat in task.file_stats)
    digests = compute_file_digests(file_stats, cache, map_function, progress)
    for task in _select_pending(tasks):
        _assign_cache_key(task, digests)
    _assign_cached_results(_select_pending(tasks), cache)
    non_retried = [task for task in _select_pending(tasks) if not task.retry]
    cached_failures = dict(
        read_entries(cache / "failures", {task.failure_key for task in non_retried})
    )
    for task in non_retried:
        if failure := cached_failures.get(task.failure_key):
            task.result = [Problem(**problem) for problem in json.loads(failure)]

    pending = _select_pending(tasks)
    distinct_tasks = list({task.failure_key: task for task in pending}.values())
    failures = _decode_images(distinct_tasks, cache, map_function, progress)
    _assign_cached_results(pending, cache)
    cacheable_failures = {}
    for task in _select_pending(pending):
        if task.failure_key not in failures:
            raise _make_unshared_cache_error(cache)
        task.result = failures[task.failure_key]
        if all(map(FileStat.is_current, task.file_stats)):
            cacheable_failures[task.failure_key] = json.dumps(
                [asdict(problem) for problem in task.result]
            )
    write_entries(cache / "failures", cacheable_failures)


def _make_unshared_cache_error(cache: StoragePath) -> InputError:
    return InputError.from_cause(
        "Files that one node wrote to the cache are not visible on another node",
        "Pass --cache a directory that every node shares, or an object storage URI.",
        cache.parent,
    )


def _select_pending(tasks: Sequence[IngestTask]) -> list[IngestTask]:
    return [task for task in tasks if task.result is None]


def _assign_cached_results(tasks: Sequence[IngestTask], cache: StoragePath) -> None:
    images = read_cached_images(cache, {task.key for task in tasks})
    for task in tasks:
        task.result = images.get(task.key)


def _assign_cache_key(task: IngestTask, digests: dict[FileStat, str | OSError]) -> None:
    """Set `task.key` from its settings and each file's digest and role, but not its path."""
    source, files = task.source, []
    for file_stat in task.file_stats:
        if isinstance(digest := digests[file_stat], OSError):
            task.result = _convert_to_problems(digest)
            return
        roles = [_classify_path(file_stat.path, path) for path in (source.image, source.mask)]
        files.append([*roles, digest])
    config = {"ct": task.inputs.ct, "slide": task.inputs.slides}.get(task.kind or "")
    options = [source.roi, source.series, source.mpp, config and config.model_dump_json()]
    task.key = compute_fingerprint([reader.READER_VERSION, task.kind, sorted(files), options])


def _classify_path(file: str, configured_path: Path | None) -> str:
    """Return "is" if `file` is `configured_path`, "in" if it is under it, and "" otherwise."""
    if configured_path is None:
        return ""
    if file == str(configured_path):
        return "is"
    return "in" if Path(file).is_relative_to(configured_path) else ""


def _convert_to_problems(error: InputError | OSError) -> list[Problem]:
    if isinstance(error, InputError):
        return error.problems
    cause = f"The file cannot be read ({error.strerror or error})"
    file = error.filename and str(error.filename)
    return [Problem(cause, "Check that the file exists and that you have read permission.", file)]


@dataclass
class _TaskReport:
    """The result of a worker, by `failure_key`. The decoded images are in the cache."""

    failures: dict[str, list[Problem]] = field(default_factory=dict)
    regions_by_key: dict[str, list[reader.ReadTask]] = field(default_factory=dict)


def _decode_images(
    tasks: list[IngestTask], cache: StoragePath, map_function: MapFunction, progress: Progress
) -> dict[str, list[Problem]]:
    """Decode `tasks` into `cache`, and return the problems of those that fail, by `failure_key`."""
    failures, sizes = {}, {}
    for task in tasks:
        try:
            sizes[task.failure_key] = reader.estimate_bytes(task.source, task.inputs.slides)
        except (InputError, OSError) as error:
            failures[task.failure_key] = _convert_to_problems(error)
    if not sizes:
        return failures
    required_bytes = 2 * sum(sizes.values())  # once in packs, and once in shards
    require_disk_space(cache, required_bytes)
    progress.note(
        f"Reading {len(sizes):,} images, for about {required_bytes / 1e6:,.0f} MB of cache"
    )

    tasks_by_key = {task.failure_key: task for task in tasks if task.failure_key in sizes}
    batches = [[task] for task in tasks_by_key.values() if task.kind != "picture"]
    batches += split_into_batches(
        (task for task in tasks_by_key.values() if task.kind == "picture"),
        lambda task: sum(file_stat.size for file_stat in task.file_stats),
        max_items=MAX_PICTURES_PER_BATCH,
        max_bytes=MAX_BYTES_PER_BATCH,
    )
    regions_by_key: dict[str, list[reader.ReadTask]] = {}
    decode = partial(_decode_batch, cache)
    for report in run_tasks("Reading", decode, batches, map_function, progress):
        failures |= report.failures
        regions_by_key |= report.regions_by_key

    return failures | _decode_by_region(tasks_by_key, regions_by_key, cache, map_function, progress)


def _decode_by_region(
    tasks_by_key: dict[str, IngestTask],
    regions_by_key: dict[str, list[reader.ReadTask]],
    cache: StoragePath,
    map_function: MapFunction,
    progress: Progress,
) -> dict[str, list[Problem]]:
    """Decode and merge the regions of large images. Return the problems by `failure_key`."""
    regions = {
        _format_region_key(tasks_by_key[key], region_index): (tasks_by_key[key], region)
        for key, image_regions in regions_by_key.items()
        for region_index, region in enumerate(image_regions)
    }
    cached = read_cached_images(cache, regions.keys())
    uncached_regions = [(key, *region) for key, region in regions.items() if key not in cached]
    decode, merge = partial(_decode_region, cache), partial(_merge_regions, cache)
    failures: dict[str, list[Problem]] = {}
    for report in run_tasks("Tiling", decode, uncached_regions, map_function, progress):
        failures |= report.failures
    complete_keys = [key for key in regions_by_key if key not in failures]
    merges = [(tasks_by_key[key], len(regions_by_key[key])) for key in complete_keys]
    for report in run_tasks("Joining", merge, merges, map_function, progress):
        failures |= report.failures
    return failures


def _format_region_key(task: IngestTask, region_index: int) -> str:
    return f"{task.key}/{region_index}"


def _decode_batch(cache: StoragePath, tasks: list[IngestTask]) -> _TaskReport:
    report = _TaskReport()

    def decode_tasks() -> Iterator[tuple[str, LoadedImage]]:
        for task in tasks:
            try:
                regions = reader.plan_read_tasks(
                    task.source, ct=task.inputs.ct, slides=task.inputs.slides
                )
                if len(regions) > 1:
                    report.regions_by_key[task.failure_key] = regions
                else:
                    yield task.key, reader.merge_loaded_images([_run_read_task(task, regions[0])])
            except (InputError, OSError) as error:
                require_files_exist(task.file_stats)
                report.failures[task.failure_key] = _convert_to_problems(error)

    write_pack(cache, decode_tasks())
    return report


def _decode_region(
    cache: StoragePath, item: tuple[str, IngestTask, reader.ReadTask]
) -> _TaskReport:
    key, task, region = item
    try:
        image = _run_read_task(task, region)
    except (InputError, OSError) as error:
        require_files_exist(task.file_stats)
        return _TaskReport({task.failure_key: _convert_to_problems(error)})
    write_pack(cache, [(key, image)])
    return _TaskReport()


def _run_read_task(task: IngestTask, region: reader.ReadTask) -> LoadedImage:
    image = reader.run_read_task(region)
    for file_stat in task.file_stats:
        if not file_stat.is_current():  # new pixels must not be cached under the old key
            remedy = "Wait until it is copied or saved, and run the command again."
            raise InputError.from_cause(
                "The file changed while it was being read", remedy, file_stat.path
            )
    return image


def _merge_regions(cache: StoragePath, item: tuple[IngestTask, int]) -> _TaskReport:
    task, region_count = item
    keys = [_format_region_key(task, index) for index in range(region_count)]
    regions = read_cached_images(cache, keys).values()
    if len(regions) < region_count:
        raise _make_unshared_cache_error(cache)
    try:
        merged = reader.merge_loaded_images(
            [_load_cached_image(cache, region) for region in regions]
        )
    except InputError as error:
        return _TaskReport({task.failure_key: error.problems})
    write_pack(cache, [(task.key, merged)])
    return _TaskReport()


def _load_cached_image(cache: StoragePath, region: CachedImage) -> LoadedImage:
    samples = list(read_cached_samples(cache, region.samples))
    overview = region.overview and next(read_cached_samples(cache, [region.overview])).image
    return LoadedImage(
        region.kind, samples, region.metadata, region.warnings, region.identity, overview
    )
