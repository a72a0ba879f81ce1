"""Patient-level features of trained networks, cached as a stage."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import safetensors.numpy

from amsf_ray.core.stages import Stage
from amsf_ray.core.storage import StoragePath
from amsf_ray.data.dataset import PreparedPatient, PreparedStudy
from amsf_ray.method.pooling import pool_slice_features
from amsf_ray.pipelines.context import ExecutionContext
from amsf_ray.pipelines.inference import map_patients
from amsf_ray.pipelines.networks import FittedNetwork

FEATURES_FILE = "features.safetensors"


def extract_features(
    dataset: PreparedStudy,
    networks: Sequence[FittedNetwork],
    patients: Sequence[PreparedPatient],
    context: ExecutionContext,
) -> Stage:
    """Return a complete stage with one [patient, feature] matrix for each of `networks`."""

    def write_stage(directory: StoragePath) -> None:
        load = partial(_load_extractor, networks)
        rows = map_patients(context, "Extracting features", load, dataset, patients)
        write_arrays(directory, [np.stack(matrix) for matrix in zip(*rows, strict=True)])

    fingerprints = [network.stage.fingerprint for network in networks]
    inputs = [fingerprints, dataset.fingerprints["target"], [patient.id for patient in patients]]
    return Stage.from_inputs(context.stage_directory, "features", inputs).run(write_stage)


def write_arrays(directory: StoragePath, arrays: Sequence[np.ndarray]) -> None:
    """Write `arrays` to `FEATURES_FILE` in a stage's `directory`."""
    tensors = {str(index): np.ascontiguousarray(array) for index, array in enumerate(arrays)}
    (directory / FEATURES_FILE).write_bytes(safetensors.numpy.save(tensors))


def read_arrays(stage: Stage) -> list[np.ndarray]:
    """Return the arrays that `write_arrays` wrote into `stage`."""
    tensors = safetensors.numpy.load((stage.directory / FEATURES_FILE).read_bytes())
    return [tensors[str(index)] for index in range(len(tensors))]


def _load_extractor(
    networks: Sequence[FittedNetwork], device: str
) -> Callable[[list[bytes]], list[np.ndarray]]:
    from amsf_ray.models.feature_extractor import FeatureExtractor  # imports torch

    first, *others = (
        FeatureExtractor(network.config, len(network.sources), network.load_weights(), device)
        for network in networks
    )
    extract = first.build_joint_extractor(*others)
    return lambda images: [pool_slice_features(slices) for slices in extract(images)]
