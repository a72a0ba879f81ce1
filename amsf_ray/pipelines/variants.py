"""One network of a comparison, fitted and scored with each readout that a method needs."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from amsf_ray.config.methods import NetworkVariantKey
from amsf_ray.config.training import MethodConfig
from amsf_ray.core.errors import DivergenceError, InputError, RunError
from amsf_ray.core.stages import Stage
from amsf_ray.core.storage import StoragePath
from amsf_ray.data.dataset import PreparedStudy
from amsf_ray.pipelines.context import ExecutionContext
from amsf_ray.pipelines.executor import Executor
from amsf_ray.pipelines.fit import MIN_FOLD_COUNT, ModelFit, fit_model
from amsf_ray.pipelines.inference import map_patients
from amsf_ray.pipelines.networks import FittedNetwork
from amsf_ray.training.job import TrainingStatus, WorkerResources

if TYPE_CHECKING:
    from amsf_ray.baselines.softmax import PatientScorer

READOUTS_FILE = "readouts.json"
# `probabilities`, `threshold`, `embedding` and `screened`; or only `failure`, an error message.
ReadoutResult = dict[str, Any]


@dataclass(frozen=True)
class VariantJob:
    """One network at one seed. Its readouts are cached in `stage`."""

    key: NetworkVariantKey
    seed: int
    stage: Stage
    # If set, the network's own stages are kept here for `train` to reuse; otherwise deleted.
    run_stage_directory: StoragePath | None = None

    def load_readouts(self) -> dict[str, ReadoutResult]:
        """Return the results by readout name: `elm`, `plain-elm` or `softmax`."""
        return (self.stage.directory / READOUTS_FILE).read_json()


def get_variant_stage(
    dataset: PreparedStudy, key: NetworkVariantKey, seed: int, stage_directory: StoragePath
) -> Stage:
    """Return the stage of the network `key` at `seed`, fitted on `dataset`'s training patients."""
    settings = dataset.study.model_dump(mode="json", include=set(MethodConfig.model_fields))
    del settings["network"]["weights"]  # a path may move; the output directory fixes the content
    train_ids = [patient.id for patient in dataset.training_patients]
    inputs = [asdict(key), seed, settings, dataset.fingerprints, train_ids]
    return Stage.from_inputs(stage_directory, "variant", inputs)


def run_variant(
    dataset: PreparedStudy,
    pretrained: StoragePath | None,
    report_status: Callable[[str, TrainingStatus], None],
    job: VariantJob,
    executor: Executor,
    resources: WorkerResources,
) -> str:
    """Complete `job.stage`, and return its fingerprint, which `report_status` also receives."""
    context = ExecutionContext(
        job.run_stage_directory or job.stage.directory / "work",
        executor,
        resources,
        on_training_status=partial(report_status, job.stage.fingerprint),
    )

    def write_stage(directory: StoragePath) -> None:
        (directory / READOUTS_FILE).write_json(_fit_readouts(dataset, pretrained, job, context))

    job.stage.run(write_stage)
    if job.run_stage_directory is None:
        context.stage_directory.remove()
    return job.stage.fingerprint


def _fit_readouts(
    dataset: PreparedStudy,
    pretrained: StoragePath | None,
    job: VariantJob,
    context: ExecutionContext,
) -> dict[str, ReadoutResult]:
    study, (target, *sources) = dataset.study, dataset.domains
    is_full_method = job.key == NetworkVariantKey(tuple(sorted(study.sources)))
    has_elm = job.key.variant.has_kernel_classifier
    has_softmax = is_full_method or not has_elm
    try:
        fit = fit_model(
            replace(dataset, domains=[target, *(s for s in sources if s.name in job.key.sources)]),
            study.replace_training(seed=job.seed),
            {patient.id for patient in dataset.training_patients},
            context,
            pretrained=pretrained,
            variant=job.key.variant,
            # A softmax has no classifier to refit, so its threshold needs fold networks.
            min_fold_count=MIN_FOLD_COUNT if has_softmax else 0,
        )
    except DivergenceError as error:
        return {name: {"failure": str(error)} for name in ("elm", "plain-elm", "softmax")}

    readouts = {}
    if has_softmax:
        readouts["softmax"] = _score_softmax(fit)
    if has_elm:
        readouts["elm"] = _score_elm(fit, fit.config)
    if is_full_method:
        unpenalized = study.elm.model_copy(update={"penalty": "none"})
        readouts["plain-elm"] = _score_elm(fit, fit.config.model_copy(update={"elm": unpenalized}))
    return readouts


def _score_elm(fit: ModelFit, config: MethodConfig) -> ReadoutResult:
    features = fit.extract_features(fit.dataset.patients)
    try:
        classifier = fit.fit_classifier(config)
    except (InputError, RunError) as error:
        return {"failure": str(error)}
    selected = features[:, classifier.selected]
    probabilities = classifier.predict_probability(selected)
    return _build_result(fit, probabilities, classifier.threshold, selected)


def _score_softmax(fit: ModelFit) -> ReadoutResult:
    if not fit.fold_networks:
        return {"failure": "A class has fewer than two training patients."}
    load = partial(_load_softmax, fit.network)
    outputs = map_patients(fit.context, "Scoring patients", load, fit.dataset, fit.dataset.patients)
    features, probabilities = map(np.array, zip(*outputs, strict=True))
    return _build_result(fit, probabilities, _choose_softmax_threshold(fit), features)


def _choose_softmax_threshold(fit: ModelFit) -> float:
    """Return the threshold from each training patient's out-of-fold softmax probability."""
    from amsf_ray.method.calibration import choose_threshold

    probabilities, labels = [], []
    for network in fit.fold_networks:
        train_ids = {patient.id for patient in network.spec.patients}
        validation = [patient for patient in fit.patients if patient.id not in train_ids]
        load = partial(_load_softmax, network)
        outputs = map_patients(fit.context, "Scoring patients", load, fit.dataset, validation)
        probabilities += [probability for _, probability in outputs]
        labels += [patient.label for patient in validation]
    return choose_threshold(np.array(probabilities), np.array(labels), fit.config.threshold)


def _build_result(
    fit: ModelFit, probabilities: np.ndarray, threshold: float, features: np.ndarray
) -> ReadoutResult:
    from amsf_ray.evaluation.embedding import embed_features

    patient_ids = [patient.id for patient in fit.dataset.patients]
    is_first_seed = fit.config.training.seed == fit.dataset.study.training.seed
    features_by_id = dict(zip(patient_ids, features, strict=True))
    return {
        "probabilities": probabilities.tolist(),
        "threshold": threshold,
        "embedding": embed_features(features_by_id) if is_first_seed else {},
        "screened": fit.network.describe_screening(),
    }


def _load_softmax(network: FittedNetwork, device: str) -> "PatientScorer":
    from amsf_ray.baselines.softmax import load_softmax_scorer

    key = NetworkVariantKey(tuple(network.sources), network.variant)
    return load_softmax_scorer(key, network.config, network.load_weights(), device)
