"""The `tune` command."""

from pathlib import Path
from typing import Annotated

import typer

import amsf_ray
from amsf_ray.cli.console import console, show_progress, show_results
from amsf_ray.cli.options import (
    AddressOption,
    CacheOption,
    OutputDirectoryOption,
    OverridesOption,
    PerGpuOption,
    StudyArgument,
    WorkerCountOption,
)

app = typer.Typer()

SPACE_HELP = "A search space file, or a built-in space: default, classifier, schedule, wide."


@app.command()
def tune(
    study: StudyArgument,
    out: OutputDirectoryOption,
    space: Annotated[Path | None, typer.Option(metavar="FILE", help=SPACE_HELP)] = None,
    trials: Annotated[int | None, typer.Option(min=1, help="The maximum number of trials.")] = None,
    minutes: Annotated[float | None, typer.Option(help="The time budget.")] = None,
    folds: Annotated[int | None, typer.Option(help="Validation folds: tuning.folds.")] = None,
    overrides: OverridesOption = None,
    workers: WorkerCountOption = None,
    per_gpu: PerGpuOption = 1,
    cache: CacheOption = None,
    address: AddressOption = None,
) -> None:
    """Search settings by cross-validation, then train the best trial. The same command resumes."""
    with show_progress() as progress:
        result = amsf_ray.tune(
            study,
            out,
            space=space,
            trials=trials,
            minutes=minutes,
            folds=folds,
            overrides=overrides or (),
            workers=workers,
            per_gpu=per_gpu,
            cache=cache,
            address=address,
            progress=progress,
        )
    show_results(result.run.metrics, result.run.directory)
    if score := result.winner.score:
        console.print(
            "Validation AUC: {:.3f} ({:.3f} to {:.3f})".format(score.auc, *score.interval)
        )
    console.print(f"Tuning report: {result.directory}/report.html")
