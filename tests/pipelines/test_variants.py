from dataclasses import replace

import numpy as np
import pytest

from amsf_ray.baselines.softmax import load_softmax_scorer
from amsf_ray.config.methods import NetworkVariant, NetworkVariantKey
from amsf_ray.core.storage import StoragePath
from amsf_ray.data.dataset import prepare_study
from amsf_ray.data.shards import read_samples
from amsf_ray.data.splits import assign_folds
from amsf_ray.method.calibration import choose_threshold
from amsf_ray.pipelines.context import ExecutionContext
from amsf_ray.pipelines.executor import LocalExecutor
from amsf_ray.pipelines.networks import NetworkSpec, train_networks
from amsf_ray.pipelines.variants import VariantJob, get_variant_stage, run_variant
from amsf_ray.study.loader import load_study
from tests.studies import read_rows, write_table, write_tiny_study

EXECUTOR = LocalExecutor()


def prepare_dataset(study_file):
    return prepare_study(load_study(study_file), cache=None, map_function=map)


def compute_softmax_threshold(dataset, key, directory):
    job = VariantJob(key, 0, get_variant_stage(dataset, key, 0, StoragePath.parse(directory)))
    run_variant(dataset, None, lambda *_: None, job, EXECUTOR, EXECUTOR.allocate_workers(1))
    return job.load_readouts()["softmax"]["threshold"]


@pytest.mark.parametrize(
    ("loss", "settings"), [("resnet", {}), ("amsf", {"preset": "paper"})], ids=["resnet", "paper"]
)
def test_run_variant_takes_the_softmax_threshold_from_fold_networks(tmp_path, loss, settings):
    key = NetworkVariantKey((), NetworkVariant(loss))
    dataset = prepare_dataset(write_tiny_study(tmp_path, patients=20, sources=(), **settings))
    context = ExecutionContext(StoragePath.parse(tmp_path / "expected"), EXECUTOR)
    patients, probabilities, labels = dataset.training_patients, [], []
    folds = assign_folds(patients, 2, seed=0)
    for fold in (0, 1):
        training = [patient for patient in patients if folds[patient.id] != fold]
        spec = NetworkSpec(dataset.study.replace_training(steps=3), training, is_calibration=True)
        (network,) = train_networks(dataset, [spec], key.variant, None, context)
        readout = load_softmax_scorer(key, network.config, network.load_weights(), "cpu")
        for patient in (patient for patient in patients if folds[patient.id] == fold):
            samples = read_samples(dataset.target_directory, patient.positions)
            probabilities.append(readout([sample.image for sample in samples])[1])
            labels.append(patient.label)
    expected = choose_threshold(np.array(probabilities), np.array(labels), "youden")
    assert compute_softmax_threshold(dataset, key, tmp_path) == pytest.approx(expected, abs=1e-6)


def test_run_variant_trains_a_pooled_baseline_when_a_fold_removes_its_only_source(tmp_path):
    study_file = write_tiny_study(tmp_path, patients=20, sources=("phase",))
    write_table(tmp_path / "phase.csv", read_rows(tmp_path / "phase.csv")[:2])
    key = NetworkVariantKey(("phase",), NetworkVariant("dsan"))
    assert 0 < compute_softmax_threshold(prepare_dataset(study_file), key, tmp_path) < 1


def test_get_variant_stage_depends_on_the_training_patients(tmp_path):
    dataset, key = prepare_dataset(write_tiny_study(tmp_path, patients=20)), NetworkVariantKey(())
    subset = replace(dataset, patients=dataset.patients[1:])
    directory = StoragePath.parse(tmp_path)
    assert get_variant_stage(dataset, key, 0, directory) != get_variant_stage(
        subset, key, 0, directory
    )
