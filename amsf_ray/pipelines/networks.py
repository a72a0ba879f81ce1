"""Networks trained on given patients, each cached as a stage."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import safetensors.numpy

from amsf_ray.config.backbones import RESNET_NAMES
from amsf_ray.config.methods import NetworkVariant
from amsf_ray.config.training import SCREENING_MESSAGES, MethodConfig, NetworkConfig, SourceUse
from amsf_ray.core.errors import DivergenceError, InputError, RunError
from amsf_ray.core.stages import Stage
from amsf_ray.core.storage import StoragePath
from amsf_ray.data.dataset import PreparedPatient, PreparedStudy
from amsf_ray.pipelines.context import ExecutionContext
from amsf_ray.pipelines.screening import (
    screen_sources,
    select_source_samples,
    select_target_samples,
)
from amsf_ray.training.job import (
    CHECKPOINT_FILE,
    DENSITIES_FILE,
    FAILURE_FILE,
    HISTORY_FILE,
    WEIGHTS_FILE,
    TrainingJob,
    TrainingStatus,
)

if TYPE_CHECKING:
    from amsf_ray.training.source_screening import SourceScreener

SOURCE_USES_FILE = "sources.json"
PRETRAINED_DIRECTORY = "pretrained"


class NetworkSpec(NamedTuple):
    """A network to train on no target patient other than `patients`, in any domain."""

    config: MethodConfig
    patients: Sequence[PreparedPatient]
    is_calibration: bool = False  # if so, a source that lacks a class is dropped, not an error


@dataclass(frozen=True)
class FittedNetwork:
    """A trained network, whose files are in `stage`."""

    stage: Stage
    spec: NetworkSpec
    source_uses: dict[str, SourceUse]
    variant: NetworkVariant

    @property
    def config(self) -> NetworkConfig:
        return self.spec.config.network

    @property
    def sources(self) -> list[str]:
        """The names of the sources that have a branch."""
        return [name for name, use in self.source_uses.items() if use != SourceUse.DROPPED]

    def describe_screening(self) -> list[str]:
        """Return a sentence for each source that was dropped or whose classes were swapped."""
        return [
            f"The source {name} {SCREENING_MESSAGES[use]}."
            for name, use in self.source_uses.items()
            if use in SCREENING_MESSAGES
        ]

    def load_weights(self) -> dict[str, np.ndarray]:
        return safetensors.numpy.load((self.stage.directory / WEIGHTS_FILE).read_bytes())

    def load_history(self) -> dict[str, list[float]]:
        return (self.stage.directory / HISTORY_FILE).read_json()

    def load_densities(self) -> dict[str, dict[str, dict[str, list[float]]]]:
        return (self.stage.directory / DENSITIES_FILE).read_json()


def store_pretrained_weights(
    config: NetworkConfig, stage_directory: StoragePath
) -> StoragePath | None:
    """Copy the initial weights of `config` to a content-addressed file that workers can read.

    Returns the file, or None if `config.weights` is `random`.
    """
    if config.weights == "random" and config.backbone in RESNET_NAMES:
        return None
    from amsf_ray.models.weights import load_pretrained_weights  # imports torch

    if (weights := load_pretrained_weights(config)) is None:
        return None
    name = f"{hashlib.sha256(weights).hexdigest()[:32]}.safetensors"
    file = stage_directory / PRETRAINED_DIRECTORY / name
    if not file.exists():
        file.write_bytes(weights)
    return file


def remove_pretrained_weights(stage_directory: StoragePath) -> None:
    """Delete the files that `store_pretrained_weights` wrote into `stage_directory`."""
    (stage_directory / PRETRAINED_DIRECTORY).remove()


def train_networks(
    dataset: PreparedStudy,
    specs: Sequence[NetworkSpec],
    variant: NetworkVariant,
    pretrained: StoragePath | None,
    context: ExecutionContext,
) -> list[FittedNetwork]:
    """Return a network for each of `specs`, training those whose stage is incomplete.

    They run consecutively on the same workers, whose start-up costs more than a short training.
    """

    @cache
    def load_screener(config: NetworkConfig) -> "SourceScreener":
        from amsf_ray.training.source_screening import SourceScreener  # imports torch

        assert pretrained
        return SourceScreener(config, pretrained.read_bytes())

    plans = [
        _plan_network(dataset, spec, variant, pretrained, context.stage_directory, load_screener)
        for spec in specs
    ]
    if jobs := [job for network, job in plans if not network.stage.is_complete]:
        _run_jobs(jobs, context)
        for network, _ in plans:
            network.stage.mark_complete()
    return [network for network, _ in plans]


def _plan_network(
    dataset: PreparedStudy,
    spec: NetworkSpec,
    variant: NetworkVariant,
    pretrained: StoragePath | None,
    stage_directory: StoragePath,
    load_screener: Callable[[NetworkConfig], "SourceScreener"],
) -> tuple[FittedNetwork, TrainingJob]:
    from amsf_ray.data.splits import group_by_person  # imports scikit-learn

    config, patient_ids = spec.config, {patient.id for patient in spec.patients}
    domains = dataset.select_training_domains(patient_ids, require_all=not spec.is_calibration)
    target, *sources = domains
    selections = []
    if sources and pretrained and config.alignment.screen_sources and not variant.pools_sources:
        groups = group_by_person(spec.patients, dataset.linked_ids)
        selections.append(select_target_samples(target, spec.patients, groups))
        selections += map(select_source_samples, sources)

    settings = config.model_dump(include={"network", "training", "alignment"})
    settings["network"]["weights"] = pretrained and pretrained.name
    # A domain's fingerprint covers the samples of `spec.patients`, but not their grouping.
    domain_fingerprints = [(domain.name, domain.fingerprint) for domain in domains]
    groupings = [selection.groups for selection in selections]
    inputs = [settings, asdict(variant), sorted(patient_ids), domain_fingerprints, groupings]
    stage_name = "calibration" if spec.is_calibration else "network"
    stage = Stage.from_inputs(stage_directory, stage_name, inputs)

    uses: dict[str, SourceUse] = {source.name: SourceUse.AS_STATED for source in sources}
    if selections:
        uses_file = stage.directory / SOURCE_USES_FILE
        if not uses_file.exists():
            uses_file.write_json(screen_sources(load_screener(config.network), selections))
        uses |= {name: SourceUse(use) for name, use in uses_file.read_json().items()}
    used_sources = [
        replace(source, class_ranges=(source.class_ranges[1], source.class_ranges[0]))
        if uses[source.name] == SourceUse.SWAPPED
        else source
        for source in sources
        if uses[source.name] != SourceUse.DROPPED
    ]
    # A calibration fold can remove every source, and a pooled loss is undefined without one.
    if variant.pools_sources and not used_sources:
        variant = NetworkVariant("resnet")
    job = TrainingJob(config, [target, *used_sources], pretrained, stage.directory, variant)
    return FittedNetwork(stage, spec, uses, variant), job


def _run_jobs(jobs: Sequence[TrainingJob], context: ExecutionContext) -> None:
    context.report_training(TrainingStatus(0, sum(job.config.training.steps for job in jobs)))
    resources = context.resources
    if resources.count > (batch_size := min(job.config.training.batch_size for job in jobs)):
        raise InputError.from_cause(
            f"--workers is {resources.count}, more than training.batch_size ({batch_size})",
            "Pass fewer --workers, or increase training.batch_size.",
        )
    for job in jobs:
        (job.directory / FAILURE_FILE).remove()
    context.executor.train_networks(jobs, resources, context.report_training)
    for job in jobs:
        if (job.directory / FAILURE_FILE).exists():
            failure = (job.directory / FAILURE_FILE).read_json()
            raise (DivergenceError if failure["diverged"] else RunError)(failure["message"])
    for job in jobs:
        (job.directory / CHECKPOINT_FILE).remove()
