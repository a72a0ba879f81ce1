"""The default recipe against the published one, and against its ablations.

    python -m benchmarks.recipe DATA DIR [--final] [--seeds N] [--per-gpu N] [--only STUDY ...]

DATA holds `office-objects` and `lung-nodules`. DIR keeps every network, so a second call resumes.
The patients of each class of an internal cohort alternate, in the order of their ids, between a
validation split and a test split. An ablation of the network or of a source runs with no
calibration networks, which saves a third of the time, and is compared with the default without
them.
"""

import argparse
import csv
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logit

from amsf_ray.core.storage import StoragePath
from amsf_ray.data.dataset import PreparedPatient, PreparedStudy, prepare_study
from amsf_ray.distributed.cluster import Cluster
from amsf_ray.distributed.executor import RayExecutor
from amsf_ray.evaluation.auc import Z_95, compute_delong_variance, compute_placements
from amsf_ray.evaluation.calibration import fit_calibration_slope
from amsf_ray.pipelines.context import ExecutionContext
from amsf_ray.pipelines.executor import Executor
from amsf_ray.pipelines.fit import fit_model
from amsf_ray.pipelines.networks import store_pretrained_weights
from amsf_ray.study.loader import load_study
from amsf_ray.training.job import WorkerResources

ELM_SEED_COUNT = 10
ELM_SEED_STUDIES = ("office", "lung", "lung-40")
SPLITS = {"validation": slice(0, None, 2), "test": slice(1, None, 2), "whole": slice(None)}
ABLATIONS: dict[str, dict[str, Any]] = {
    "default": {},
    "paper": {"preset": "paper"},
    "nothing frozen": {"training.frozen_stages": 0},
    "every source in each step": {"training.sources_in_turn": False},
    "no cross-entropy on the sources": {"training.source_weight": 0},
    "the target weighted as a source": {"training.target_weight": 3},
    "weaker augmentation": {"training.colour_augmentation": 1},
    "no screening": {"alignment.screen_sources": False},
    "amazon left out": {"sources.amazon": None},
    "one ELM": {"elm.members": 1},
    "weights in ±1": {"elm.scaled_weights": False},
    "β = 0.05": {"elm.beta": 0.05},
    "no calibration networks": {"calibration.folds": 0},
}
UNCALIBRATED = "no calibration networks"
CLASSIFIER_ABLATIONS = ["one ELM", "weights in ±1", "β = 0.05", UNCALIBRATED]
NETWORK_ABLATIONS = list(ABLATIONS)[2:7]
ABLATIONS |= {name: ABLATIONS[name] | ABLATIONS[UNCALIBRATED] for name in NETWORK_ABLATIONS}
SUITE = {
    "office": ["default", "paper", *NETWORK_ABLATIONS, *CLASSIFIER_ABLATIONS],
    "office-shuffled": ["default", "no screening", "amazon left out"],
    "office-swapped": ["default", "no screening"],
    "office-irrelevant": ["default"],
    "lung": ["default", *CLASSIFIER_ABLATIONS],
    "lung-40": ["default", *CLASSIFIER_ABLATIONS],
}


class SplitScores(NamedTuple):
    """DeLong's placements and the calibration slope, as means over seeds."""

    positive_placements: np.ndarray
    negative_placements: np.ndarray
    slope: float


Rows = list[dict[str, str]]
# A study with its held-out probabilities for each seed, by study name and ablation.
Results = dict[tuple[str, str], tuple[PreparedStudy, list[np.ndarray]]]


def build_study(name: str, data_directory: Path, directory: Path) -> tuple[Path, dict[str, Any]]:
    """Return the study file and the overrides of the study `name` in `SUITE`."""
    root = data_directory / ("lung-nodules" if name.startswith("lung") else "office-objects")
    overrides: dict[str, Any] = {**ABLATIONS[UNCALIBRATED]} if name.startswith("office-") else {}
    if name == "office-swapped":
        overrides["sources.amazon"] = {"positive": "monitor", "negative": "laptop_computer"}
    elif name == "office-irrelevant":
        manifest = data_directory / "lung-nodules" / "colon_tiles.csv"
        classes = {"positive": "adenocarcinoma", "negative": "normal"}
        overrides["sources.colon"] = {"manifest": str(manifest), **classes}
    elif name in ("office-shuffled", "lung-40"):
        key, table = ("target", "target") if name == "lung-40" else ("sources.amazon", "amazon")
        with (root / f"{table}.csv").open() as stream:
            rows = list(csv.DictReader(stream))
        rows = _sample_training_patients(rows, 20) if name == "lung-40" else _shuffle_labels(rows)
        with (directory / f"{name}.csv").open("w", newline="") as stream:
            csv.writer(stream).writerows([list(rows[0]), *(row.values() for row in rows)])
        overrides[key] = {"manifest": str(directory / f"{name}.csv"), "root": str(root)}
    return root / "study.yaml", overrides


def _shuffle_labels(rows: Rows) -> Rows:
    labels = np.random.default_rng(0).permutation([row["label"] for row in rows])
    return [row | {"label": label} for row, label in zip(rows, labels, strict=True)]


def _sample_training_patients(rows: Rows, count_per_class: int) -> Rows:
    selected_ids, generator = set(), np.random.default_rng(0)
    for label in ("benign", "malignant"):
        ids = {row["patient"] for row in rows if (row["cohort"], row["label"]) == ("train", label)}
        selected_ids |= set(generator.choice(sorted(ids), count_per_class, replace=False))
    return [row for row in rows if row["cohort"] == "internal" or row["patient"] in selected_ids]


def predict_held_out(
    pretrained: StoragePath | None,
    stage_directory: StoragePath,
    item: tuple[PreparedStudy, int],
    executor: Executor,
    resources: WorkerResources,
    elm_seed: int | None = None,
) -> np.ndarray:
    """Return the held-out patients' probabilities for `item`, a study and a seed."""
    (dataset, seed), context = item, ExecutionContext(stage_directory, executor, resources)
    config = dataset.study.replace_training(seed=seed)
    train_ids = {patient.id for patient in dataset.training_patients}
    fit = fit_model(dataset, config, train_ids, context, pretrained=pretrained)
    fitter = fit.training_features.create_fitter(seed if elm_seed is None else elm_seed)
    classifier = fitter.fit(config)
    features = fit.extract_features(_list_held_out(dataset))
    return classifier.predict_probability(features[:, classifier.selected])


def _list_held_out(dataset: PreparedStudy) -> list[PreparedPatient]:
    return [patient for patient in dataset.patients if patient.cohort != "train"]


def score_split(dataset: PreparedStudy, runs: list[np.ndarray], split: str) -> SplitScores:
    """Return the scores of the probabilities in `runs` on one `split` of the internal cohort."""
    labels = np.array([patient.label for patient in _list_held_out(dataset)])
    internal = np.array([patient.cohort == "internal" for patient in _list_held_out(dataset)])
    rows = np.concatenate([np.flatnonzero(internal & (labels == c))[SPLITS[split]] for c in (0, 1)])
    by_class = zip(*(compute_placements(run[rows], labels[rows]) for run in runs), strict=True)
    slope = np.mean([fit_calibration_slope(logit(run[rows]), labels[rows])[0] for run in runs])
    return SplitScores(*(np.mean(placements, axis=0) for placements in by_class), float(slope))


def _format_difference(scores: SplitScores, baseline: SplitScores) -> str:
    positive = scores.positive_placements - baseline.positive_placements
    negative = scores.negative_placements - baseline.negative_placements
    mean, half_width = positive.mean(), Z_95 * compute_delong_variance(positive, negative) ** 0.5
    return f"{mean:+.3f} ({mean - half_width:+.3f} to {mean + half_width:+.3f})"


def print_table(results: Results, splits: list[str]) -> None:
    """Print the AUC of each of `results` on `splits`, and its difference on the last split."""
    print("| study | recipe |", *(f"{split} |" for split in splits), "difference | slope |")
    for (name, ablation), result in results.items():
        scores, difference = [score_split(*result, split) for split in splits], ""
        baseline = (name, UNCALIBRATED if ablation in NETWORK_ABLATIONS else "default")
        baseline = ("office", UNCALIBRATED) if name == "office-irrelevant" else baseline
        if baseline != (name, ablation) and baseline in results:
            difference = _format_difference(scores[-1], score_split(*results[baseline], splits[-1]))
        aucs = (f"{score.positive_placements.mean():.3f} |" for score in scores)
        print(f"| {name} | {ablation} |", *aucs, f"{difference} | {scores[-1].slope:.2f} |")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--final", action="store_true", help="score the test split too")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--per-gpu", type=int, default=1, help="networks that share a GPU")
    parser.add_argument("--only", nargs="+", default=[], help="studies or ablations, by name")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    (directory := arguments.directory.absolute()).mkdir(parents=True, exist_ok=True)
    root, requested = StoragePath.parse(directory), set(arguments.only)
    splits, seeds = list(SPLITS) if arguments.final else ["validation"], range(arguments.seeds)
    with Cluster(networks_per_gpu=arguments.per_gpu) as cluster:
        executor, datasets = RayExecutor(cluster), {}
        for name in [name for name in SUITE if name in requested] or SUITE:
            file, overrides = build_study(name, arguments.data_directory.absolute(), directory)
            for ablation in SUITE[name]:
                if ablation in requested or not requested & ABLATIONS.keys():
                    study = load_study(file, overrides | ABLATIONS[ablation])
                    datasets[name, ablation] = prepare_study(
                        study, cache=None, map_function=executor.map_unordered
                    )
        fit = partial(
            predict_held_out, store_pretrained_weights(study.network, root), root / "networks"
        )
        # The classifier ablations reuse these networks from the stage cache.
        trained = [d for (_, name), d in datasets.items() if name not in CLASSIFIER_ABLATIONS]
        items = list(product(trained, seeds))
        allocation = executor.allocate_concurrent_workers(max(len(items), 1), 1)
        list(executor.map_fits(fit, items, *allocation))

        predict = partial(fit, executor=executor, resources=executor.allocate_workers(1))
        results = {key: (d, [predict((d, seed)) for seed in seeds]) for key, d in datasets.items()}
        print_table(results, splits)
        for name in [name for name in ELM_SEED_STUDIES if (name, "default") in datasets]:
            dataset = datasets[name, "default"]
            runs = [predict((dataset, 0), elm_seed=seed) for seed in range(ELM_SEED_COUNT)]
            scores = [score_split(dataset, [run], splits[-1]) for run in runs]
            deviation = np.std([score.positive_placements.mean() for score in scores], ddof=1)
            print(f"{name}: the AUC's deviation over ELM seeds is {deviation:.4f}")


if __name__ == "__main__":
    main()
