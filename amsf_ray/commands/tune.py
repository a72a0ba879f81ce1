"""`amsf tune`."""

import math
import os
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from amsf_ray.commands.session import ExecutionOptions, open_session
from amsf_ray.core.errors import InputError
from amsf_ray.core.progress import SILENT, Progress
from amsf_ray.core.storage import StoragePath
from amsf_ray.pipelines.campaign import CAMPAIGN_FILES, Campaign, CampaignDirectory
from amsf_ray.pipelines.executor import Executor
from amsf_ray.pipelines.output_directory import restore_stored_defaults
from amsf_ray.study.loader import load_study, override_study
from amsf_ray.study.provenance import flatten_settings
from amsf_ray.tracking.loggers import log_campaign
from amsf_ray.tuning.budget import SearchPlan, make_plan
from amsf_ray.tuning.formatting import describe_plan, format_value
from amsf_ray.tuning.search import Search
from amsf_ray.tuning.search_space import read_space


def tune(
    study: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    space: str | os.PathLike[str] | None = None,
    trials: int | None = None,
    minutes: float | None = None,
    folds: int | None = None,
    overrides: Sequence[str] | Mapping[str, object] = (),
    workers: int | None = None,
    per_gpu: int = 1,
    address: str | None = None,
    cache: str | os.PathLike[str] | None = None,
    executor: Executor | None = None,
    progress: Progress = SILENT,
) -> Campaign:
    """Search settings by cross-validation, then train the winner. A repeated call resumes.

    `study`, `overrides`, `workers`, `address`, `cache`, `executor` and `progress` are as in
    `train`.

    Args:
        out: The campaign's directory.
        space: A search space file, or the name of a built-in space.
        trials: The maximum number of trials; by default the whole grid.
        minutes: The time after which no further fold starts.
        folds: The number of validation folds, in place of `tuning.folds`.
        per_gpu: The number of single-worker networks that may share a GPU.

    Returns:
        The campaign, with its `trials`, its `winner` and the winner's `run`.
    """
    directory = StoragePath.parse(out)
    config = restore_stored_defaults(load_study(study, overrides), directory)
    if folds is not None:
        config = override_study(config, {"tuning.folds": folds})
    if minutes is not None and not minutes > 0:
        raise InputError.from_cause(f"--minutes is {minutes}", "Pass more than 0.")
    plan = make_plan(config, read_space(space, config), trials, has_time_limit=minutes is not None)
    budget = f"{trials} trials" if trials else "time" if minutes else "the default"
    identity = _build_identity(plan, budget)
    options = ExecutionOptions(address, cache, executor, progress, workers, per_gpu)
    with open_session("tune", directory, CAMPAIGN_FILES, options) as session:
        output, campaign_directory = session.output, CampaignDirectory(session.output, plan)
        output.check_identity("settings", identity)
        campaign_directory.require_replaceable()
        if not campaign_directory.is_searched:
            for line in describe_plan(plan, minutes):
                progress.note(line)
        dataset = session.open_dataset(config)
        from amsf_ray.pipelines.candidates import CandidateFactory  # imports scikit-learn
        from amsf_ray.pipelines.tune import run_search

        factory = CandidateFactory(dataset, session.prepare, campaign_directory.stage_directory)
        output.bind_identity(settings=identity, data=dataset.fingerprints)
        if not campaign_directory.is_searched:
            campaign_directory.discard_outdated_trials()
            search = Search(
                plan, campaign_directory.store, timeout_seconds=60 * (minutes or math.inf)
            )
            run_search(search, factory, session.executor, worker_count=workers, progress=progress)
            output.save_state(searched=True)
        train_run = partial(session.train_run, progress=progress)
        campaign = campaign_directory.train_winner(factory.prepare_dataset, train_run, progress)
        log_campaign(dataset, campaign, campaign_directory, progress)
        return campaign


def _build_identity(plan: SearchPlan, budget: str) -> dict[str, Any]:
    """Return the values that must be equal for a campaign to resume."""
    space = {}
    for key, dimension in plan.space.items():
        values = ", ".join(format_value(key, value) for value in dimension.values)
        space[f"space.{key}"] = f"{dimension.kind} [{values}]"
    tuning = {f"tuning.{key}": value for key, value in plan.study.tuning.model_dump().items()}
    return flatten_settings(plan.study) | tuning | space | {"budget": budget}
