"""The MLflow runs of `train`, `tune` and `compare`. Each is logged once, after its results."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from typing import TYPE_CHECKING

from amsf_ray.core.progress import Progress
from amsf_ray.core.storage import compute_fingerprint
from amsf_ray.data.dataset import PreparedStudy
from amsf_ray.evaluation.results import RunRecord
from amsf_ray.pipelines.output_directory import OutputDirectory
from amsf_ray.pipelines.runs import Run
from amsf_ray.study.provenance import collect_provenance, flatten_settings
from amsf_ray.tracking.mlflow_logger import MlflowLogger, open_logger, tolerate_tracking_failure

if TYPE_CHECKING:
    from amsf_ray.pipelines.campaign import Campaign, CampaignDirectory
    from amsf_ray.reporting.comparison.tables import SummaryRow
    from amsf_ray.tuning.trials import Trial

PARENT_TAG = "mlflow.parentRunId"
RUN_STATUSES = {"complete": "FINISHED", "stopped": "KILLED", "failed": "FAILED"}


def log_training_run(
    dataset: PreparedStudy, run: Run, output: OutputDirectory, progress: Progress
) -> None:
    """Log the settings, curves, metrics, report and model of `run`, unless `output` has done so."""
    if output.state.get("mlflow_run"):
        return
    directory, settings = run.directory, flatten_settings(dataset.study)
    with tolerate_tracking_failure(progress):
        with _start_top_run(dataset, dataset.study.name, settings) as (logger, run_id):
            training = RunRecord.load(directory).results.training
            logger.log_metric_series(run_id, training.history if training else {})
            files = [directory / "report.html", directory / "metrics.json"]
            logger.log_results(run_id, run.metrics, files)
            logger.log_model(run_id, directory / "model")
        output.save_state(mlflow_run=run_id)
        progress.note(f"MLflow has the model as runs:/{run_id}/model")


def log_campaign(
    dataset: PreparedStudy, campaign: "Campaign", directory: "CampaignDirectory", progress: Progress
) -> None:
    """Log `campaign` as a parent run with a nested run for each trial, unless it is logged.

    `trials.csv` is not copied, since its `cause` column may name a file.
    """
    output = directory.output
    if output.state.get("mlflow_run"):
        return
    name, settings = f"{dataset.study.name} campaign", output.identity["settings"]
    winner_run = directory.load_run_output().state.get("mlflow_run", "")
    with tolerate_tracking_failure(progress):
        with _start_top_run(dataset, name, settings, winner_run=winner_run) as (logger, parent_id):
            for trial in campaign.trials:
                _log_trial(logger, parent_id, trial, is_winner=trial is campaign.winner)
            logger.log_metric_series(parent_id, _get_trial_metrics(campaign.winner))
            logger.log_files(parent_id, [output.root / "report.html"])
        output.save_state(mlflow_run=parent_id)


def log_comparison(
    dataset: PreparedStudy,
    rows: Sequence["SummaryRow"],
    output: OutputDirectory,
    progress: Progress,
) -> bool:
    """Log a parent run with a nested run for each method in `rows`.

    Returns False, and logs nothing, if `output` has already logged these `rows`.
    """
    fingerprint = compute_fingerprint([asdict(row) for row in rows])
    if output.state.get("tracked") == fingerprint:
        return False
    settings = flatten_settings(dataset.study)
    with tolerate_tracking_failure(progress):
        with _start_top_run(dataset, "comparison", settings) as (logger, parent_id):
            files = [output.root / "report.html", output.root / "comparison.csv"]
            logger.log_files(parent_id, files)
            for method in dict.fromkeys(row.method for row in rows):
                metrics = {
                    f"{row.cohort}/patient/{key}": [value]
                    for row in rows
                    for key, value in asdict(row).items()
                    if row.method == method and isinstance(value, int | float)
                }
                tags = {PARENT_TAG: parent_id}
                with logger.start_run(method, settings={"method": method}, tags=tags) as run_id:
                    logger.log_metric_series(run_id, metrics)
        output.save_state(tracked=fingerprint)
    return True


@contextmanager
def _start_top_run(
    dataset: PreparedStudy, name: str, settings: dict, **tags: str
) -> Iterator[tuple[MlflowLogger, str]]:
    tags |= collect_provenance(dataset.fingerprints)
    with (
        open_logger(dataset.study.name) as logger,
        logger.start_run(name, settings=settings, tags=tags) as run_id,
    ):
        yield logger, run_id


def _log_trial(logger: MlflowLogger, parent_id: str, trial: "Trial", *, is_winner: bool) -> None:
    from amsf_ray.tuning.formatting import format_value

    tags = {
        PARENT_TAG: parent_id,
        "status": trial.outcome.status,
        "reason": trial.outcome.reason,
        "winner": str(is_winner).lower(),
    }
    settings = {key: format_value(key, value) for key, value in trial.values.items()}
    with logger.start_run(f"trial {trial.number}", settings=settings, tags=tags) as run_id:
        logger.log_metric_series(run_id, _get_trial_metrics(trial))
    if trial.outcome.status != "complete":
        logger.client.set_terminated(run_id, RUN_STATUSES[trial.outcome.status])


def _get_trial_metrics(trial: "Trial") -> dict[str, list[float]]:
    if trial.score is None:
        return {}
    low, high = trial.score.interval
    return {
        "validation_auc": [trial.auc],
        "validation_auc_low": [low],
        "validation_auc_high": [high],
        "fold_auc": trial.score.fold_aucs,
        "active_units": [trial.units],
    }
