"""The specification of one network's training, shared by the driver and its workers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from amsf_ray.config.methods import NetworkVariant
from amsf_ray.config.training import MethodConfig
from amsf_ray.core.storage import StoragePath
from amsf_ray.data.shards import DomainSamples

# Files in `TrainingJob.directory`.
WEIGHTS_FILE = "network.safetensors"
HISTORY_FILE = "history.json"
DENSITIES_FILE = "densities.json"
CHECKPOINT_FILE = "checkpoint.safetensors"
FAILURE_FILE = "failure.json"

OUT_OF_MEMORY_MESSAGE = (
    "Training ran out of memory. Reduce training.batch_size or network.image_size, choose a "
    "smaller network.backbone, or split the batch over more GPUs with --workers."
)


@dataclass(frozen=True)
class TrainingJob:
    """The complete input of a worker. It refers to no file that only the driver can read."""

    config: MethodConfig
    domains: list[DomainSamples]  # the target first
    pretrained: StoragePath | None
    directory: StoragePath
    variant: NetworkVariant


@dataclass(frozen=True)
class WorkerResources:
    """The workers that train one network."""

    count: int
    cpus: int  # reserved for each worker; 0 if the workers have GPUs, or outnumber the CPUs
    gpu: float  # for each worker: 1, a fraction, or 0
    in_process: bool = False  # the calling process is the only worker

    @property
    def device_type(self) -> str:
        return "cuda" if self.gpu else "cpu"


class TrainingStatus(NamedTuple):
    """The progress of a sequence of `TrainingJob`s."""

    step: int  # completed, summed over the jobs
    step_count: int
    loss: float | None = None  # None before the first step
    is_calibration: bool = False  # whether the current job follows the first

    def describe(self) -> str:
        """Return the detail text for a progress bar."""
        if self.loss is None:
            return "starting"
        return "calibration, " * self.is_calibration + f"loss {self.loss:.3f}"


StatusCallback = Callable[[TrainingStatus], None]
