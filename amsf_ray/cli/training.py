"""The `demo`, `train`, `predict`, `evaluate` and `report` commands."""

from typing import Annotated

import typer

import amsf_ray
from amsf_ray.cli.console import console, show_progress, show_results
from amsf_ray.cli.options import (
    AddressOption,
    CacheOption,
    ManifestArgument,
    ModelArgument,
    OutputDirectoryOption,
    OutputFileOption,
    OverridesOption,
    RootOption,
    SheetOption,
    StudyArgument,
    WorkerCountOption,
)

app = typer.Typer()


@app.command()
def demo(
    out: OutputDirectoryOption,
    overrides: OverridesOption = None,
    workers: WorkerCountOption = None,
    cache: CacheOption = None,
    address: AddressOption = None,
) -> None:
    """Generate a small synthetic study, and train on it."""
    with show_progress() as progress:
        run = amsf_ray.demo(
            out,
            overrides=overrides or (),
            workers=workers,
            cache=cache,
            address=address,
            progress=progress,
        )
    show_results(run.metrics, run.directory)
    console.print("The data is synthetic: these metrics do not apply to real patients.")


@app.command()
def train(
    study: StudyArgument,
    out: OutputDirectoryOption,
    overrides: OverridesOption = None,
    workers: WorkerCountOption = None,
    cache: CacheOption = None,
    address: AddressOption = None,
) -> None:
    """Prepare, train, select, fit and evaluate. The same command resumes."""
    with show_progress() as progress:
        run = amsf_ray.train(
            study,
            out,
            overrides=overrides or (),
            workers=workers,
            cache=cache,
            address=address,
            progress=progress,
        )
    show_results(run.metrics, run.directory)


@app.command()
def predict(
    model: ModelArgument,
    manifest: ManifestArgument,
    out: OutputFileOption,
    root: RootOption = None,
    sheet: SheetOption = None,
) -> None:
    """Score new patients. Needs no labels, GPU or network."""
    with show_progress() as progress:
        predictions = amsf_ray.predict(
            model, manifest, out, root=root, sheet=sheet, progress=progress
        )
    console.print(f"Predictions for {len(predictions)} patient(s): {out}")


@app.command()
def evaluate(
    model: ModelArgument,
    manifest: ManifestArgument,
    out: OutputDirectoryOption,
    run: Annotated[
        str | None,
        typer.Option(help="The run whose training patients are refused; by default MODEL's run."),
    ] = None,
    root: RootOption = None,
    sheet: SheetOption = None,
) -> None:
    """Validate a frozen model on a new labelled cohort."""
    with show_progress() as progress:
        result = amsf_ray.evaluate(
            model, manifest, out, run=run, root=root, sheet=sheet, progress=progress
        )
    show_results(result.metrics, result.directory)
    if not result.metrics["overlap_checked"]:
        console.print(
            "Overlap with the training patients was not checked, so these metrics may be "
            "optimistic. Pass the model's run as --run to check it."
        )


@app.command()
def report(
    directory: Annotated[
        str, typer.Argument(metavar="DIR", help="The --out of a finished command.")
    ],
) -> None:
    """Rebuild the report, its figures and its tables, without training."""
    console.print(f"Report: {amsf_ray.report(directory)}")
