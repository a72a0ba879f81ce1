"""The Ray Train adapter: DDP workers that read their batches from Ray Data."""

import os
from collections.abc import Sequence
from functools import partial

from amsf_ray.core.errors import RunError
from amsf_ray.distributed.signals import restore_signal_handlers
from amsf_ray.training.job import (
    OUT_OF_MEMORY_MESSAGE,
    StatusCallback,
    TrainingJob,
    WorkerResources,
)

RUN_NAME = "ray-train"  # also the directory of Ray Train's pickled state
MAX_RESTARTS = 3  # after the loss of a worker or its node
RAY_TRAIN_VARIABLES = {
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",  # the delay until the end of training is detected
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # an extra process whose events are not used
}


def run_worker(
    jobs: Sequence[TrainingJob], resources: WorkerResources, report_status: StatusCallback
) -> None:
    """Train `jobs` in this process, as the only worker or as one of Ray Train's."""
    import torch  # not imported by a driver that only waits for its workers

    from amsf_ray.distributed.data import stream_batches
    from amsf_ray.training.worker import run_jobs

    if resources.gpu and not resources.in_process:
        from ray.train.torch import get_device  # the workers of a node see each other's GPUs

        device = get_device()
    else:
        device = torch.device("cuda:0" if resources.gpu else "cpu")
    run_jobs(jobs, resources, device, partial(stream_batches, gpu=resources.gpu), report_status)


def train_distributed(
    jobs: Sequence[TrainingJob], resources: WorkerResources, report_status: StatusCallback
) -> None:
    """Call `run_worker` on `resources.count` Ray Train workers. `report_status` is pickled."""
    import ray.train
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    from amsf_ray.distributed.process_group import ProcessGroupConfig

    for name, value in RAY_TRAIN_VARIABLES.items():
        os.environ.setdefault(name, value)
    directory, use_gpu = jobs[0].directory, resources.gpu > 0
    (directory / RUN_NAME).remove()  # Ray would load an earlier attempt's state from it
    per_worker = {"GPU": resources.gpu} if use_gpu else {"CPU": resources.cpus or 0.01}
    trainer = DataParallelTrainer(
        partial(run_worker, jobs, resources, report_status),
        backend_config=ProcessGroupConfig(gpu=use_gpu),
        scaling_config=ray.train.ScalingConfig(
            num_workers=resources.count, use_gpu=use_gpu, resources_per_worker=per_worker
        ),
        run_config=ray.train.RunConfig(
            name=RUN_NAME,
            storage_path=directory.path,
            storage_filesystem=directory.filesystem,
            failure_config=ray.train.FailureConfig(max_failures=MAX_RESTARTS),
        ),
    )
    with restore_signal_handlers():
        try:
            trainer.fit()
        except SystemExit as error:
            # On Ctrl-C Ray Train exits with status 0, which `ray.get` converts to 1.
            if error.code == 0 or getattr(error, "ray_terminate_msg", "").endswith("code: 0."):
                raise KeyboardInterrupt from None
            raise
        except ray.train.TrainingFailedError as error:
            if "low on memory" in str(error):  # Ray's memory monitor killed the worker
                raise RunError(OUT_OF_MEMORY_MESSAGE) from error
            last_line = str(error).strip().splitlines()[-1]
            raise RunError(f"Training failed: {last_line} The same command resumes it.") from error
    (directory / RUN_NAME).remove()
