"""The cache location of a command, and the checks of its cluster before any image is read."""

import os

from amsf_ray.config.study import StudyConfig
from amsf_ray.core.progress import Progress
from amsf_ray.core.storage import StoragePath
from amsf_ray.data.cache import open_cache
from amsf_ray.distributed.cluster import Cluster, resolve_address
from amsf_ray.distributed.node_checks import (
    get_planned_gpu_count,
    require_resources,
    require_shared_storage,
)

PathLike = str | os.PathLike[str] | StoragePath


def resolve_cache_location(
    cache: PathLike | None, output_directory: StoragePath, address: str | None
) -> StoragePath | None:
    """Return `cache` or `AMSF_CACHE` if either is set. None selects the user's cache directory.

    On the cluster at `address` the default is `output_directory`, because nodes seldom share the
    user's cache directory.
    """
    if location := cache or os.getenv("AMSF_CACHE"):
        return StoragePath.parse(location)
    return output_directory if resolve_address(address) else None


def check_cluster_for_reading(
    cluster: Cluster, cache: StoragePath | None, progress: Progress
) -> None:
    """Raise `InputError` if the nodes of `cluster` cannot read images into `cache`."""
    if cluster.address:
        cluster.start()
        require_shared_storage([open_cache(cache).parent], [])
        require_resources("CPU", 1, progress)


def check_cluster_for_training(
    cluster: Cluster,
    study: StudyConfig,
    output_directory: StoragePath,
    cache: StoragePath | None,
    worker_count: int | None,
    progress: Progress,
) -> None:
    """Raise `InputError` if `cluster` cannot train `study` with `worker_count` workers.

    Every node must share `output_directory`, the prepared domains, and `cache` if any domain is
    not prepared.
    """
    gpu_count = get_planned_gpu_count()
    if cluster.address:
        cluster.start()
        domains = [study.target, *study.sources.values()]
        prepared = [StoragePath.parse(domain.prepared) for domain in domains if domain.prepared]
        caches = [open_cache(cache).parent] if len(prepared) < len(domains) else []
        require_shared_storage(list(dict.fromkeys([output_directory, *caches])), prepared)
        require_resources("CPU", 1, progress)
        cluster.allocate_workers(1, worker_count)
    if gpu_count:
        cluster.start()
        require_resources("GPU", gpu_count, progress)
