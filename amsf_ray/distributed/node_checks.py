"""Checks of the versions, storage and resources of a cluster's nodes, made before a long run."""

import os
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

from amsf_ray.core.errors import InputError, Problem, raise_on_errors
from amsf_ray.core.progress import Progress
from amsf_ray.core.storage import S3_REMEDY, StoragePath, make_access_error
from amsf_ray.core.version import __version__
from amsf_ray.distributed import ray_compat

GPU_COUNT_VARIABLE = "AMSF_GPUS"
# Nodes with different versions of these cannot exchange blocks or gradients.
MATCHING_LIBRARIES = ("torch", "numpy", "pyarrow")
NODE_PROBE_TIMEOUT_SECONDS = 120
AUTOSCALER_TIMEOUT_SECONDS = 30  # the autoscaler polls the demand every 5 s
MAX_HOSTS_LISTED = 3

# Either {"missing_module": name}, or {"versions": {library: version}, "errors": {path: cause}}.
ProbeResult = dict[str, Any]


def get_planned_gpu_count() -> int | None:
    """Return the GPU count that `AMSF_GPUS` requests, or None if the variable is not set."""
    if not (text := os.getenv(GPU_COUNT_VARIABLE)):
        return None
    if not text.isdecimal():
        raise InputError.from_cause(
            f"{GPU_COUNT_VARIABLE} is `{text}`, which is not a non-negative integer",
            "Set it to a number of GPUs.",
        )
    return int(text)


def require_shared_storage(
    writable: Sequence[StoragePath], readable: Sequence[StoragePath]
) -> None:
    """Raise `InputError` unless every node has the driver's versions and shares its directories.

    Every node must be able to write in `writable`, and must find `readable`.
    """
    probe_name = f".probe-{uuid.uuid4().hex}"
    hosts_by_problem: dict[Problem, list[str]] = {}
    with ExitStack() as stack:
        for directory in writable:
            try:
                (directory / probe_name / "driver").write_bytes(b"")
            except OSError as error:
                raise make_access_error(directory, error) from None
            stack.callback((directory / probe_name).remove)
        probe = _create_probe(probe_name, list(map(str, writable)), list(map(str, readable)))
        driver_result = probe()
        for host, node_result in _run_on_every_node(probe):
            for problem in _compare_probe_results(node_result, driver_result):
                hosts_by_problem.setdefault(problem, []).append(host)
    raise_on_errors(
        Problem(f"{problem.cause} ({_format_hosts(hosts)})", problem.remedy, problem.file)
        for problem, hosts in hosts_by_problem.items()
    )


def require_resources(resource: str, count: int, progress: Progress) -> None:
    """Raise `InputError` unless the cluster has `count` of `resource`, or is adding nodes.

    In the latter case `progress` receives a note.
    """
    import ray

    if (total_count := int(ray.cluster_resources().get(resource, 0))) >= count:
        return
    # Other jobs will release their resources, so request only the free ones and the shortfall.
    bundle_count = int(ray.available_resources().get(resource, 0)) + count - total_count
    group = ray.util.placement_group([{resource: 1}] * bundle_count)
    cause = f"The command needs {count} {resource}(s), and the cluster has {total_count}"
    try:
        deadline = time.monotonic() + AUTOSCALER_TIMEOUT_SECONDS
        # `group.wait(timeout)` alone returns False both for an infeasible request and for a node
        # that takes minutes to start. Only the autoscaler's status distinguishes the two.
        while not group.wait(1):
            status = ray_compat.get_autoscaler_status(group.id.hex())
            if status.is_infeasible or (not status.is_adding_nodes and time.monotonic() > deadline):
                remedy = "Request fewer, add nodes, or raise the autoscaler's limit."
                raise InputError.from_cause(f"{cause} and is not adding the rest", remedy)
            if status.is_adding_nodes:
                progress.note(f"{cause}. Waiting for the autoscaler to add nodes.")
                return
    finally:
        ray.util.remove_placement_group(group)


def _create_probe(
    probe_name: str, writable: list[str], readable: list[str]
) -> Callable[[], ProbeResult]:
    """Return a closure, which is pickled by value and so also runs on a node without amsf."""

    def probe_node() -> ProbeResult:
        from importlib.metadata import version

        try:
            from amsf_ray import __version__ as amsf_version
            from amsf_ray.core.storage import StoragePath

            versions = {"amsf": amsf_version} | {name: version(name) for name in MATCHING_LIBRARIES}
        except ImportError as error:
            return {"missing_module": error.name}
        errors = {}
        for path in [*writable, *readable]:
            directory = StoragePath(path) / probe_name if path in writable else StoragePath(path)
            try:
                if not directory.exists():
                    errors[path] = "This directory is not shared with every node"
                elif path in writable:
                    (directory / uuid.uuid4().hex).write_bytes(b"")
            except OSError:
                errors[path] = "Not every node has access to this directory"
        return {"versions": versions, "errors": errors}

    return probe_node


def _run_on_every_node(probe: Callable[[], ProbeResult]) -> list[tuple[str, ProbeResult]]:
    """Return the host name and result of each node, omitting a node that fails or times out."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    task = ray.remote(probe)
    hosts_by_reference = {}
    for node in ray.nodes():
        if node["Alive"]:
            strategy = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
            node_task = task.options(num_cpus=0, max_retries=0, scheduling_strategy=strategy)
            hosts_by_reference[node_task.remote()] = node["NodeManagerHostname"]
    references = list(hosts_by_reference)
    finished, _ = ray.wait(
        references, num_returns=len(references), timeout=NODE_PROBE_TIMEOUT_SECONDS
    )
    results = []
    for reference in finished:
        try:
            results.append((hosts_by_reference[reference], ray.get(reference)))
        except ray.exceptions.RayTaskError:
            raise
        except ray.exceptions.RayError:
            continue
    return results


def _compare_probe_results(node: ProbeResult, driver: ProbeResult) -> list[Problem]:
    remedy = f"Install amsf {__version__} and the same libraries on every node."
    if "missing_module" in node:
        return [Problem(f"{node['missing_module']} is not installed on every node", remedy)]
    problems = []
    for name, driver_version in driver["versions"].items():
        node_version = node["versions"][name]
        if node_version.partition("+")[0] != driver_version.partition("+")[0]:  # ignores `+cpu`
            cause = f"{name} is {driver_version} on this machine, but {node_version} on other nodes"
            problems.append(Problem(cause, remedy))
    return problems + [
        Problem(cause, _get_storage_remedy(StoragePath(path)), path)
        for path, cause in node["errors"].items()
        if path not in driver["errors"]  # an error in the study, which is reported when it is read
    ]


def _get_storage_remedy(directory: StoragePath) -> str:
    if directory.is_local:
        return "Use a directory that every node mounts at this path, or an s3:// URI."
    return f"{S3_REMEDY} Every node needs them."


def _format_hosts(hosts: list[str]) -> str:
    names = sorted(set(hosts))
    suffix = ", ..." if len(names) > MAX_HOSTS_LISTED else ""
    return f"{len(hosts)} node(s): {', '.join(names[:MAX_HOSTS_LISTED])}{suffix}"
