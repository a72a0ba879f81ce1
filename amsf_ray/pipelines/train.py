"""The run of a prepared study: its model fitted, every patient scored, and the results written."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import safetensors.numpy

from amsf_ray.core.errors import InputError, Problem, RunError
from amsf_ray.core.stages import Stage
from amsf_ray.core.storage import StoragePath
from amsf_ray.data.dataset import PreparedPatient, PreparedStudy
from amsf_ray.data.shards import read_samples
from amsf_ray.evaluation.results import TrainingSummary
from amsf_ray.inference.model import Model, Prediction
from amsf_ray.pipelines.context import ExecutionContext
from amsf_ray.pipelines.fit import fit_model
from amsf_ray.pipelines.inference import map_patients
from amsf_ray.pipelines.networks import (
    FittedNetwork,
    remove_pretrained_weights,
    store_pretrained_weights,
)
from amsf_ray.pipelines.output_directory import OutputDirectory
from amsf_ray.pipelines.results import build_patient_result, write_model_results
from amsf_ray.pipelines.runs import TRAINED_ON_FILE, Run
from amsf_ray.study.loader import dump_study
from amsf_ray.study.provenance import collect_provenance, flatten_settings, get_shareable_config
from amsf_ray.study.records import TRAIN_COHORT
from amsf_ray.study.table_reader import format_csv

SCORES_FILE = "scores.safetensors"


def train_prepared_study(
    dataset: PreparedStudy, output: OutputDirectory, context: ExecutionContext
) -> Run:
    """Write the run of `dataset` into `output`, unless it is finished, and return it."""
    output.bind_identity(settings=flatten_settings(dataset.study), data=dataset.fingerprints)
    if output.is_finished:
        context.progress.note("This run is finished.")
        return Run.load(output.root)
    try:
        _fit_and_evaluate(dataset, output.directory, context)
    except (InputError, RunError):
        if not output.state.get("finished"):
            output.release_identity()
        raise
    output.save_state(finished=True)
    return Run.load(output.root)


def _fit_and_evaluate(
    dataset: PreparedStudy, directory: StoragePath, context: ExecutionContext
) -> None:
    _write_study_files(directory, dataset)
    pretrained = store_pretrained_weights(dataset.study.network, context.stage_directory)
    train_ids = {patient.id for patient in dataset.training_patients}
    fit = fit_model(dataset, dataset.study, train_ids, context, pretrained=pretrained)
    model_stage = fit.save_model()
    for sentence in fit.network.describe_screening():
        context.progress.note(sentence)
    predictions = _predict_patients(dataset, model_stage, context)
    context.progress.advance("Writing the report", 0, 1)
    model = Model.load(model_stage.directory)
    _write_run_results(directory, dataset, model, predictions, fit.network, context)
    context.progress.advance("Writing the report", 1, 1)
    remove_pretrained_weights(context.stage_directory)


def _write_study_files(directory: StoragePath, dataset: PreparedStudy) -> None:
    """Write what is fixed before training: the settings and the cohorts."""
    (directory / "study.yaml").write_text(dump_study(dataset.study))
    cohorts = [(patient.id, patient.cohort) for patient in dataset.patients]
    (directory / "cohorts.csv").write_text(format_csv(["patient", "cohort"], cohorts))
    identities = {patient.id: patient.identities for patient in dataset.training_patients}
    (directory / TRAINED_ON_FILE).write_json(identities)


def _predict_patients(
    dataset: PreparedStudy, model_stage: Stage, context: ExecutionContext
) -> list[Prediction]:
    """Return `Model.predict` for each of `dataset.patients`, cached as a stage."""

    def write_stage(directory: StoragePath) -> None:
        load = partial(_load_predictor, model_stage.directory)
        predictions = map_patients(context, "Scoring patients", load, dataset, dataset.patients)
        tensors = {
            "probability": np.array([prediction.probability for prediction in predictions]),
            "positive": np.array([prediction.positive for prediction in predictions]),
            "slices": np.concatenate([prediction.slice_scores for prediction in predictions]),
            "features": np.stack([prediction.features for prediction in predictions]),
        }
        (directory / SCORES_FILE).write_bytes(safetensors.numpy.save(tensors))

    patient_ids = [patient.id for patient in dataset.patients]
    inputs = [model_stage.fingerprint, dataset.fingerprints["target"], patient_ids]
    stage = Stage.from_inputs(context.stage_directory, "evaluation", inputs).run(write_stage)
    tensors = safetensors.numpy.load((stage.directory / SCORES_FILE).read_bytes())
    slice_offsets = np.cumsum([len(patient.positions) for patient in dataset.patients])
    slices = np.split(tensors["slices"], slice_offsets[:-1])
    probabilities, positives = tensors["probability"].tolist(), tensors["positive"].tolist()
    return list(map(Prediction, probabilities, positives, slices, tensors["features"]))


def _load_predictor(directory: StoragePath, device: str) -> Callable[[list[bytes]], Prediction]:
    return Model.load(directory, device).predict


def _write_run_results(
    directory: StoragePath,
    dataset: PreparedStudy,
    model: Model,
    predictions: Sequence[Prediction],
    network: FittedNetwork,
    context: ExecutionContext,
) -> None:
    """Write the results, then the model with its validation metrics."""
    patients = [
        build_patient_result(patient, prediction, _check_drift(model, patient, prediction))
        for patient, prediction in zip(dataset.patients, predictions, strict=True)
    ]
    positions = {patient.id: patient.positions for patient in dataset.patients}
    metrics = write_model_results(
        directory,
        model,
        patients,
        predictions,
        lambda patient_id: read_samples(dataset.target_directory, positions[patient_id]),
        flow=dataset.flow,
        excluded=dataset.excluded,
        training=_summarize_training(dataset, model, network),
        provenance=collect_provenance(dataset.fingerprints),
    )
    cohorts = metrics["cohorts"].items()
    validation = {name: values["patient"] for name, values in cohorts if name != TRAIN_COHORT}
    metadata = model.metadata.model_copy(update={"validation": validation})
    Model(metadata, model.weights).save(directory / "model")
    if warned_count := sum(bool(patient.warnings) for patient in patients):
        cause = f"{warned_count} of {len(patients)} patients have input warnings"
        file = str(directory / "predictions.csv")
        context.progress.warn([Problem(cause, "See the `warnings` column.", file, None, "warning")])


def _check_drift(model: Model, patient: PreparedPatient, prediction: Prediction) -> list[str]:
    bounds = model.metadata.envelope
    messages = [message for values in patient.metadata for message in bounds.check_metadata(values)]
    return [*patient.warnings, *messages, *model.check_drift(prediction)]


def _summarize_training(
    dataset: PreparedStudy, model: Model, network: FittedNetwork
) -> TrainingSummary:
    layers, classifier = model.extractor.feature_layer_names, model.classifier
    return TrainingSummary(
        recipe=get_shareable_config(dataset.study),
        sources=network.sources,
        screened=network.describe_screening(),
        history=network.load_history(),
        densities=network.load_densities(),
        beta=classifier.beta,
        selected_layers=[layers[index] for index in classifier.selected],
        active_units=classifier.active_unit_count,
    )
