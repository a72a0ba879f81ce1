import json
import sys
from pathlib import Path

import pytest

from amsf_ray.distributed.slurm import get_slurm_resources
from tests.distributed.nodes import REPOSITORY_ROOT
from tests.processes import run_command

PRINT_RESOURCES_SCRIPT = """
import json
from amsf_ray.distributed.cluster import Cluster
with Cluster() as cluster:
    print(json.dumps(cluster.get_resources()))
"""


def test_get_slurm_resources_is_empty_outside_slurm():
    assert get_slurm_resources({}) == {}


def test_get_slurm_resources_multiplies_memory_per_cpu_and_hides_unallocated_gpus():
    options = get_slurm_resources({"SLURM_CPUS_ON_NODE": "4", "SLURM_MEM_PER_CPU": "500"})
    assert options["memory"] + options["object_store_memory"] == 2000 * 2**20
    assert options["num_gpus"] == 0


def test_get_slurm_resources_treats_zero_memory_as_unlimited():
    variables = {"SLURM_CPUS_ON_NODE": "1", "SLURM_MEM_PER_NODE": "0", "CUDA_VISIBLE_DEVICES": "3"}
    assert get_slurm_resources(variables) == {"num_cpus": 1}


@pytest.mark.slow
def test_local_ray_uses_only_the_slurm_allocation():
    variables = {"SLURM_CPUS_ON_NODE": 1, "SLURM_MEM_PER_NODE": 1024, "CUDA_VISIBLE_DEVICES": ""}
    status, output = run_command(
        "-c", PRINT_RESOURCES_SCRIPT, command=[sys.executable], **variables
    )
    assert status == 0, output
    resources = json.loads(output.splitlines()[-1])
    assert (resources["CPU"], resources.get("GPU", 0)) == (1, 0)
    assert resources["memory"] + resources["object_store_memory"] == 2**30


def test_slurm_script_passes_its_arguments_to_amsf_on_one_node(tmp_path):
    status, output = run_command(
        *("train", tmp_path / "a b.yaml", "--out", tmp_path),
        command=["bash", REPOSITORY_ROOT / "jobs" / "slurm.sh"],
        SLURM_JOB_NUM_NODES=1,
        PATH=f"{Path(sys.executable).parent}:/usr/bin:/bin",
    )
    assert (status, "a b.yaml: Cannot open" in output) == (2, True), output
