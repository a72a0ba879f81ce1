"""Any use of Ray during its shutdown aborts or hangs the process."""

import sys
import threading
import time

import psutil
import pytest

import amsf_ray
from amsf_ray.distributed.cluster import Cluster
from amsf_ray.distributed.executor import RayExecutor
from amsf_ray.training.trainer import Trainer
from tests.processes import run_command, wait_until
from tests.studies import write_tiny_study

CONCURRENT_GC_SCRIPT = """
import threading, time
from amsf_ray.distributed.cluster import Cluster
import ray

def create_garbage():
    while references:
        cycle = [references.pop()]
        cycle.append(cycle)
        del cycle
        [[] for _ in range(800)]  # exceeds the collector's allocation threshold
        time.sleep(0.0005)

with Cluster() as cluster:
    cluster.start()
    references = [ray.put(number) for number in range(5000)]
    threading.Thread(target=create_garbage, daemon=True).start()
print("finished")
"""


def count_running_tasks():
    descendants = {process.pid for process in psutil.Process().children(recursive=True)}
    return sum(
        process.pid in descendants and "ray::_run_task" in " ".join(process.info["cmdline"] or [])
        for process in psutil.process_iter(["cmdline"])
    )


def test_cluster_exit_cancels_tasks_whose_results_are_unread(cluster):
    with Cluster() as nested_cluster:
        results = RayExecutor(nested_cluster).map_unordered(time.sleep, [0, 600])
        next(results)
        wait_until(count_running_tasks)
    wait_until(lambda: count_running_tasks() == 0, 60)


def test_train_leaves_no_thread_after_an_interrupt(cluster, tmp_path, monkeypatch):
    def interrupt_after_first_batch(_, batches):
        next(iter(batches))
        raise KeyboardInterrupt

    monkeypatch.setattr(Trainer, "train", interrupt_after_first_batch)
    study = write_tiny_study(tmp_path, training={"steps": 100, "batch_size": 4})
    previous_threads = set(threading.enumerate())
    with pytest.raises(KeyboardInterrupt) as exception_info:  # its traceback keeps frames alive
        amsf_ray.train(study, tmp_path / "run", workers=1)
    names = {thread.name for thread in set(threading.enumerate()) - previous_threads}
    # Python keeps a dummy entry forever for each native thread that has called it.
    assert not {name for name in names if "Dummy" not in name}, exception_info


@pytest.mark.slow
def test_shutdown_ray_survives_garbage_collection_in_another_thread():
    status, output = run_command("-c", CONCURRENT_GC_SCRIPT, command=[sys.executable])
    assert (status, output.splitlines()[-1]) == (0, "finished")
