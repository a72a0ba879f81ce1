"""The compared methods that train no network, with their features cached as stages."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from amsf_ray.config.training import NetworkConfig
from amsf_ray.core.stages import Stage
from amsf_ray.core.storage import StoragePath
from amsf_ray.data.dataset import PreparedStudy
from amsf_ray.data.shards import read_samples
from amsf_ray.pipelines.context import ExecutionContext
from amsf_ray.pipelines.features import read_arrays, write_arrays
from amsf_ray.pipelines.inference import collect_results, map_patients
from amsf_ray.pipelines.networks import remove_pretrained_weights, store_pretrained_weights

if TYPE_CHECKING:
    from amsf_ray.baselines.softmax import PatientScorer
    from amsf_ray.baselines.tabular import BaselineScores

RADIOMICS_PATIENTS_PER_TASK = 8


def score_tabular_baseline(
    name: str, dataset: PreparedStudy, seeds: Sequence[int], context: ExecutionContext
) -> "list[BaselineScores]":
    """Return the scores of the method `name` for each of `seeds`.

    Raises `NotApplicableError` if the study has no input for that method.
    """
    from amsf_ray.baselines import tabular  # imports scikit-learn

    patients, rule, linked_ids = dataset.patients, dataset.study.threshold, dataset.linked_ids
    if name in ("clinical", "lesion-size"):
        fit = tabular.fit_clinical_baseline if name == "clinical" else tabular.fit_size_baseline
        return [fit(patients, rule, seed, linked_ids=linked_ids) for seed in seeds]

    is_radiomics = name == "radiomics"
    extract = _extract_radiomics if is_radiomics else _extract_frozen_features
    network = dataset.study.network.redact_weights_path().model_dump()
    inputs = [network, dataset.fingerprints["target"], [patient.id for patient in patients]]
    stage = Stage.from_inputs(context.stage_directory, name, inputs)
    stage.run(lambda directory: write_arrays(directory, [np.stack(extract(dataset, context))]))
    (features,) = read_arrays(stage)
    return [
        tabular.fit_regression_baseline(
            features,
            patients,
            rule,
            seed,
            penalty="l1" if is_radiomics else "l2",
            linked_ids=linked_ids,
        )
        for seed in seeds
    ]


def _extract_frozen_features(dataset: PreparedStudy, context: ExecutionContext) -> list[np.ndarray]:
    from amsf_ray.baselines.tabular import NotApplicableError

    pretrained = store_pretrained_weights(dataset.study.network, context.stage_directory)
    if pretrained is None:
        raise NotApplicableError("network.weights is `random`, so nothing is pretrained.")
    load = partial(_load_frozen_backbone, dataset.study.network, pretrained)
    outputs = map_patients(context, "Frozen features", load, dataset, dataset.patients)
    remove_pretrained_weights(context.stage_directory)
    return [features for features, _ in outputs]


def _load_frozen_backbone(
    config: NetworkConfig, pretrained: StoragePath, device: str
) -> "PatientScorer":
    from amsf_ray.baselines.softmax import load_frozen_scorer

    return load_frozen_scorer(config, pretrained.read_bytes(), device)


def _extract_radiomics(dataset: PreparedStudy, context: ExecutionContext) -> list[np.ndarray]:
    from amsf_ray.baselines.radiomics import require_radiomics

    require_radiomics()
    positions = list(enumerate(patient.positions for patient in dataset.patients))
    size = RADIOMICS_PATIENTS_PER_TASK
    chunks = [positions[start : start + size] for start in range(0, len(positions), size)]
    task = partial(_run_radiomics_task, dataset.target_directory)
    results = (pair for pairs in context.executor.map_unordered(task, chunks) for pair in pairs)
    return collect_results("Radiomics", results, len(positions), context.progress)


def _run_radiomics_task(
    directory: StoragePath, chunk: list[tuple[int, tuple[int, ...]]]
) -> list[tuple[int, np.ndarray]]:
    from amsf_ray.baselines.radiomics import compute_radiomics_features

    return [
        (index, compute_radiomics_features(read_samples(directory, positions)))
        for index, positions in chunk
    ]
