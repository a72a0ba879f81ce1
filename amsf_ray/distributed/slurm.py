"""The resources that Slurm has allocated to this process. Ray would use the whole machine's."""

import os
from collections.abc import Mapping

OBJECT_STORE_FRACTION = 0.3  # Ray's default
MIN_OBJECT_STORE_BYTES = 80 * 2**20  # Ray rejects less than 75 MiB
MAX_OBJECT_STORE_BYTES = 8 * 10**9  # above 10 GB, Ray requires as much free space in /dev/shm


def get_slurm_resources(variables: Mapping[str, str] = os.environ) -> dict[str, int]:
    """Return the `init_local_ray` options for the allocation in the environment `variables`.

    The result is empty outside Slurm. Ray itself applies `CUDA_VISIBLE_DEVICES` if that is set.
    """
    if "SLURM_CPUS_ON_NODE" not in variables:
        return {}

    def get_integer(name: str) -> int:
        return int(variables.get(name, 0))

    cpu_count = get_integer("SLURM_CPUS_ON_NODE")
    options = {"num_cpus": min(cpu_count, len(os.sched_getaffinity(0)))}
    if "CUDA_VISIBLE_DEVICES" not in variables:
        options["num_gpus"] = 0  # the node's GPUs belong to other jobs
    memory_bytes = 2**20 * (
        get_integer("SLURM_MEM_PER_NODE")
        or get_integer("SLURM_MEM_PER_CPU") * cpu_count
        or get_integer("SLURM_MEM_PER_GPU") * get_integer("SLURM_GPUS_ON_NODE")
    )
    if memory_bytes:  # 0 allocates all of the node's memory
        store_bytes = int(OBJECT_STORE_FRACTION * memory_bytes)
        store_bytes = min(max(store_bytes, MIN_OBJECT_STORE_BYTES), MAX_OBJECT_STORE_BYTES)
        options |= {"object_store_memory": store_bytes, "memory": memory_bytes - store_bytes}
    return options
