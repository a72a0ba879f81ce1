"""One worker's part in a sequence of training jobs: steps, checkpoints and result files."""

import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from functools import partial

import torch

from amsf_ray.config.training import MethodConfig
from amsf_ray.core.errors import DivergenceError
from amsf_ray.data.batches import Batch, Stream
from amsf_ray.models.adaptation_baselines import build_network
from amsf_ray.models.collectives import get_local_batch_indices
from amsf_ray.models.devices import configure_training
from amsf_ray.training.job import (
    CHECKPOINT_FILE,
    DENSITIES_FILE,
    FAILURE_FILE,
    HISTORY_FILE,
    OUT_OF_MEMORY_MESSAGE,
    WEIGHTS_FILE,
    StatusCallback,
    TrainingJob,
    TrainingStatus,
    WorkerResources,
)
from amsf_ray.training.trainer import Trainer

STATUS_INTERVAL_SECONDS = 0.5
# A checkpoint is written at every tenth of the steps, unless that takes more than this fraction
# of the time; and in any case at the maximum interval.
MAX_CHECKPOINT_TIME_FRACTION = 0.01
MAX_CHECKPOINT_INTERVAL_SECONDS = 300

# (streams, config, steps, batch_indices) to one batch for each step.
BatchLoader = Callable[[Sequence[Stream], MethodConfig, range, range], Generator[Batch]]


def run_jobs(
    jobs: Sequence[TrainingJob],
    resources: WorkerResources,
    device: torch.device,
    load_batches: BatchLoader,
    report_status: StatusCallback,
) -> None:
    """Train each unfinished job of `jobs` on `device`, from its checkpoint if it has one.

    Divergence and out-of-memory errors would recur after a restart, so they are written to
    `FAILURE_FILE` for the driver to raise. Only rank 0 calls `report_status`.
    """
    step_counts = [job.config.training.steps for job in jobs]

    def report_step(job_index: int, step: int, loss: float) -> None:
        total_step = sum(step_counts[:job_index]) + step
        report_status(TrainingStatus(total_step, sum(step_counts), loss, job_index > 0))

    for job_index, job in enumerate(jobs):
        if (job.directory / FAILURE_FILE).exists():
            return  # Ray restarted the workers after this failure
        if (job.directory / HISTORY_FILE).exists():
            continue
        try:
            with configure_training(device, max(resources.cpus, 1)):
                _run_job(job, device, load_batches, partial(report_step, job_index))
        except (DivergenceError, torch.OutOfMemoryError) as error:
            diverged = isinstance(error, DivergenceError)
            message = str(error) if diverged else OUT_OF_MEMORY_MESSAGE
            (job.directory / FAILURE_FILE).write_json({"diverged": diverged, "message": message})
            if resources.count > 1 and not diverged:
                raise  # the other ranks may have enough memory, and would block on this one
            return


def _run_job(
    job: TrainingJob,
    device: torch.device,
    load_batches: BatchLoader,
    report_step: Callable[[int, float], None],
) -> None:
    if device.type == "cuda":
        torch.cuda.set_device(device)
    target, *sources = job.domains
    source_names = [source.name for source in sources]
    trainer = Trainer(
        job.config,
        source_names,
        pretrained=job.pretrained.read_bytes() if job.pretrained else None,
        device=device,
        build=partial(build_network, job.variant, job.config.network, source_names),
    )
    if (job.directory / CHECKPOINT_FILE).exists():
        trainer.load_checkpoint((job.directory / CHECKPOINT_FILE).read_bytes())
    streams = [[target], sources] if job.variant.pools_sources else [[d] for d in job.domains]
    steps = range(trainer.step, job.config.training.steps)
    batch_indices = get_local_batch_indices(job.config.training.batch_size)
    with closing(load_batches(streams, job.config, steps, batch_indices)) as batches:
        if batch_indices.start == 0:
            _train_and_save(job, trainer, batches, report_step)
        else:
            for _ in trainer.train(batches):
                pass


def _train_and_save(
    job: TrainingJob,
    trainer: Trainer,
    batches: Iterator[Batch],
    report_step: Callable[[int, float], None],
) -> None:
    step_count = job.config.training.steps
    checkpoint_interval = max(step_count // 10, 10)
    checkpoint_step, checkpoint_time, write_seconds = trainer.step, time.monotonic(), 0.0
    report_time = 0.0
    for step in trainer.train(batches):
        now = time.monotonic()
        elapsed_seconds = now - checkpoint_time
        is_due = elapsed_seconds > MAX_CHECKPOINT_INTERVAL_SECONDS or (
            step - checkpoint_step >= checkpoint_interval
            and write_seconds <= MAX_CHECKPOINT_TIME_FRACTION * elapsed_seconds
        )
        if is_due and step < step_count:
            (job.directory / CHECKPOINT_FILE).write_bytes(trainer.serialize_checkpoint())
            checkpoint_step, checkpoint_time, write_seconds = step, now, time.monotonic() - now
        if now - report_time > STATUS_INTERVAL_SECONDS or step == step_count:
            report_step(step, trainer.history["loss"][-1])
            report_time = now
    (job.directory / WEIGHTS_FILE).write_bytes(trainer.serialize_weights())
    (job.directory / DENSITIES_FILE).write_json(trainer.compute_densities())
    (job.directory / HISTORY_FILE).write_json(trainer.history)  # last: it marks the job finished
