"""A campaign of 4 schedules × 4 hidden sizes × 4 β, against training each trial separately.

The study is the demo's, in two folds. Some trials are timed separately, and scaled up to 64.
Both use the same folds, prepared data, running Ray, workers and number of concurrent networks.
Pruning is off, and neither trains a winner. The campaign runs first, on cold workers.
"""

import math
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from amsf_ray.core.progress import SILENT
from amsf_ray.core.storage import StoragePath
from amsf_ray.data.dataset import prepare_study
from amsf_ray.distributed.cluster import Cluster
from amsf_ray.distributed.executor import RayExecutor
from amsf_ray.pipelines.candidates import CandidateFactory
from amsf_ray.pipelines.trial import TrialRunner
from amsf_ray.pipelines.tune import run_search
from amsf_ray.study.loader import load_study
from amsf_ray.synthetic.study import write_study
from amsf_ray.training.job import WorkerResources
from amsf_ray.tuning.budget import make_plan
from amsf_ray.tuning.search import Search, load_trials
from amsf_ray.tuning.search_space import Dimension
from amsf_ray.tuning.trial_store import TrialStore
from amsf_ray.tuning.trials import Trial
from benchmarks.timing import Result

MIN_SEPARATE_TRIALS = 2
SPACE = {
    "alignment.schedule": Dimension("grid", ["ramp", "linear", "cosine", "constant"]),
    "elm.hidden_size": Dimension("grid", [250, 500, 1000, 2000]),
    "elm.beta": Dimension("grid", [0.01, 0.025, 0.05, 0.1]),
}


def time_campaign(factory: CandidateFactory, executor: RayExecutor) -> tuple[list[Trial], float]:
    """Return the trials of `SPACE`, and the seconds that the search took."""
    start = time.perf_counter()
    plan = make_plan(factory.dataset.study, SPACE, None)
    store = TrialStore(factory.stage_directory / "trials")
    run_search(Search(plan, store), factory, executor, worker_count=None, progress=SILENT)
    return load_trials(plan, store), time.perf_counter() - start


def score_separately(
    factory: CandidateFactory, executor: RayExecutor, resources: WorkerResources, trial: Trial
) -> float:
    """Return the AUC of `trial` from networks that are trained for it alone."""
    directory = factory.stage_directory / f"separate-{trial.number}"
    candidate = replace(factory.create_candidate(1, trial.values), stage_directory=directory)
    plan, store = make_plan(candidate.dataset.study, {}, None), TrialStore(directory / "trials")
    *_, report = TrialRunner(plan, store, resources, lambda *_: None)(candidate, executor)
    return store.read_trials(1, report["fold_count"])[0].auc


def run_benchmark(directory: Path) -> Iterator[Result]:
    study = load_study(write_study(directory), {"tuning.stop_early": False, "tuning.folds": 2})
    root = StoragePath.parse(directory)
    with Cluster() as cluster:
        executor = RayExecutor(cluster)
        prepare = partial(prepare_study, cache=root, map_function=executor.map_unordered)
        factory = CandidateFactory(prepare(study), prepare, root / "stages")
        network_count = len(SPACE["alignment.schedule"].values)
        resources, max_concurrent = executor.allocate_concurrent_workers(network_count, None)
        trials, campaign_seconds = time_campaign(factory, executor)
        assert all(trial.score for trial in trials), "a trial failed, so nothing is compared"
        # A multiple of `max_concurrent`, so that no worker of the baseline is idle.
        count = math.ceil(MIN_SEPARATE_TRIALS / max_concurrent) * max_concurrent
        sampled = [trials[index] for index in np.linspace(0, len(trials) - 1, count, dtype=int)]
        start = time.perf_counter()
        with ThreadPoolExecutor(max_concurrent) as pool:
            aucs = list(pool.map(partial(score_separately, factory, executor, resources), sampled))
        separate_seconds = time.perf_counter() - start
    if not resources.gpu:  # training on a GPU is not bit for bit repeatable
        np.testing.assert_allclose([trial.auc for trial in sampled], aucs)
    yield Result("tune", campaign_seconds, separate_seconds * len(trials) / count, "seconds")
