"""Candidates, trials and the search, without Ray."""

from functools import partial

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score

from amsf_ray.core.progress import SILENT
from amsf_ray.core.storage import StoragePath
from amsf_ray.data.dataset import prepare_study
from amsf_ray.distributed.executor import RayExecutor
from amsf_ray.method.fit import ClassifierFitter
from amsf_ray.pipelines.candidates import CandidateFactory
from amsf_ray.pipelines.context import ExecutionContext
from amsf_ray.pipelines.executor import LocalExecutor
from amsf_ray.pipelines.features import read_arrays, write_arrays
from amsf_ray.pipelines.fit import TrainingFeatures, fit_model
from amsf_ray.pipelines.trial import disable_calibration, get_fold_stage
from amsf_ray.pipelines.tune import run_search
from amsf_ray.study.loader import load_study
from amsf_ray.synthetic.study import write_study
from amsf_ray.tuning.budget import make_plan
from amsf_ray.tuning.classifier_search import ValidationFold, search_classifiers
from amsf_ray.tuning.search import Search
from amsf_ray.tuning.search_space import Dimension
from amsf_ray.tuning.trial_store import TrialStore
from amsf_ray.tuning.trials import TrialOutcome, TrialReason
from tests.studies import read_rows, relabel_patients, write_tiny_study
from tests.tuning.simulation import generate_features

OVERFITTING_OVERRIDES = {
    "tuning.folds": 2,
    "training": {"steps": 150, "batch_size": 16, "backbone_rate": 0.05, "branch_rate": 0.05},
    "network.branch_channels": 16,
    "alignment.weight": 0,
}
prepare_locally = partial(prepare_study, cache=None, map_function=map)


def create_factory(study_file, **overrides):
    dataset = prepare_locally(load_study(study_file, overrides))
    return CandidateFactory(
        dataset, prepare_locally, StoragePath.parse(study_file.parent / "stages")
    )


def run_space(factory, space, executor=None):
    store = TrialStore(factory.stage_directory.parent / "trials")
    search = Search(make_plan(factory.dataset.study, space, None), store)
    run_search(search, factory, executor or LocalExecutor(), worker_count=None, progress=SILENT)
    return search


def add_patient_patterns(directory):
    """Give every picture of a patient one random pattern, which a network can memorise."""
    for manifest in directory.glob("*.csv"):
        for row in read_rows(manifest):
            pattern = np.random.default_rng(int(row["patient"][-3:])).uniform(0, 200, (4, 4))
            noise = np.asarray(Image.open(directory / row["image"])) / 5
            pixels = np.kron(pattern, np.ones((8, 8))) + noise
            Image.fromarray(pixels.astype(np.uint8)).save(directory / row["image"])


def test_create_candidate_omits_held_out_patients(tmp_path):
    candidate = create_factory(write_tiny_study(tmp_path)).create_candidate(1, {})
    assert {patient.cohort for patient in candidate.dataset.patients} == {"train"}
    assert sorted(candidate.folds) == [f"case-{index:03d}" for index in range(24)]


def test_create_candidate_prepares_again_for_image_settings(tmp_path):
    factory = create_factory(write_study(tmp_path, patients=20), **{"tuning.folds": 2})
    same, other = (factory.create_candidate(1, {"target.ct.window": [n, 400]}) for n in (40, 90))
    directory = factory.dataset.target_directory
    assert same.dataset.target_directory == directory != other.dataset.target_directory
    assert same.identity != other.identity and same.folds == other.folds


@pytest.mark.parametrize("beta", [None, 0.01])
def test_run_search_scores_the_model_that_fit_model_fits(tmp_path, beta):
    study_file = write_tiny_study(tmp_path, patients=60, sources=(), signal=6)
    factory = create_factory(study_file, **{"tuning.folds": 2, "elm.beta": beta})
    (trial,) = run_space(factory, {}).store.read_trials(1, 2)
    dataset, aucs, unit_counts = factory.dataset, [], []
    context = ExecutionContext(StoragePath.parse(tmp_path / "expected"), LocalExecutor())
    for fold in (0, 1):
        train_ids = {patient_id for patient_id, index in factory.folds.items() if index != fold}
        validation = [p for p in dataset.training_patients if p.id not in train_ids]
        fit = fit_model(dataset, dataset.study, train_ids, context, pretrained=None)
        classifier = fit.fit_classifier()
        scores = classifier.compute_scores(fit.extract_features(validation)[:, classifier.selected])
        aucs.append(roc_auc_score([patient.label for patient in validation], scores))
        unit_counts.append(classifier.active_unit_count)
    assert trial.score.fold_aucs == pytest.approx(aucs)
    assert trial.units == np.mean(unit_counts)


@pytest.mark.slow
def test_run_search_scores_shuffled_labels_at_chance_though_the_network_overfits(tmp_path):
    def shuffle_training_labels(patients):
        ids = [patient_id for patient_id, (_, cohort) in patients.items() if cohort == "train"]
        labels = np.random.default_rng(0).permutation([patients[each][0] for each in ids])
        return dict(zip(ids, labels, strict=True))

    study_file = write_tiny_study(tmp_path, patients=160, sources=("phase",))
    add_patient_patterns(tmp_path)
    relabel_patients(tmp_path, shuffle_training_labels)
    factory = create_factory(study_file, **OVERFITTING_OVERRIDES)
    space = {
        "elm.hidden_size": Dimension("grid", [50, 200]),
        "elm.beta": Dimension("grid", [0.01, 0.03, 0.1]),
    }
    search = run_space(factory, space)
    aucs = [trial.auc for trial in search.store.read_trials(1, 2)]

    # The control leaks: it validates on the features of a network that saw the patients.
    candidate, leaking_folds = disable_calibration(factory.create_candidate(1, {})), []
    for fold in (0, 1):
        training = TrainingFeatures.from_arrays(read_arrays(get_fold_stage(candidate, fold))[2:])
        for index in range(3):
            mask = np.arange(len(training.labels)) % 3 != index
            fitter = ClassifierFitter(training.features[mask], training.labels[mask])
            leaking_folds.append(
                ValidationFold(fitter, training.features[~mask], training.labels[~mask])
            )
    leaking_trials = search_classifiers(leaking_folds, search.plan.classifiers, 6, 0)
    assert np.mean([trial.auc for trial in leaking_trials]) > 0.9
    assert np.mean(aucs) == pytest.approx(0.5, abs=0.12)  # twice its standard error


@pytest.mark.parametrize("uses_ray", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_run_search_prunes_a_poor_network_and_trains_none_that_is_cached(
    tmp_path, request, uses_ray
):
    executor = RayExecutor(request.getfixturevalue("cluster")) if uses_ray else None
    factory = create_factory(write_tiny_study(tmp_path, patients=120, sources=("tiles",)))
    space = {
        "alignment.weight": Dimension("grid", [1.0, 0.01]),
        "target.ct.margin_mm": Dimension("grid", [10.0, 20.0]),  # no effect on pictures
    }
    for weight, fold_count in ((1.0, 3), (0.01, 1)):
        candidate = disable_calibration(factory.create_candidate(0, {"alignment.weight": weight}))
        patients = candidate.dataset.patients
        labels = np.array([patient.label for patient in patients])
        rows = generate_features(2 * weight, labels=labels)
        for fold in range(fold_count):
            mask = np.array([candidate.folds[patient.id] != fold for patient in patients])
            training = TrainingFeatures(labels[mask], np.arange(mask.sum()), rows[mask])
            arrays = [rows[~mask], labels[~mask], *training.to_arrays()]
            get_fold_stage(candidate, fold).run(partial(write_arrays, arrays=arrays))
    search = run_space(factory, space, executor)
    repeated = 0, TrialOutcome("stopped", TrialReason.REPEATED)
    assert [(result.folds, result.outcome) for _, result in sorted(search.results.items())] == [
        (3, TrialOutcome()),
        repeated,
        (1, TrialOutcome("stopped", TrialReason.PRUNED)),
        repeated,
    ]
    assert len(list((tmp_path / "stages").iterdir())) == 4
    assert run_space(factory, space, executor).results == search.results  # nothing left to run
