"""The `compare` command."""

from typing import Annotated

import typer
from rich.table import Table

import amsf_ray
from amsf_ray.cli.console import console, format_metric, show_progress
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


@app.command()
def compare(
    study: StudyArgument,
    out: OutputDirectoryOption,
    methods: Annotated[
        str | None, typer.Option(metavar="A,B", help="Methods by name, or `all`.")
    ] = None,
    seeds: Annotated[int, typer.Option(help="The number of seeds per network.")] = 3,
    overrides: OverridesOption = None,
    workers: WorkerCountOption = None,
    per_gpu: PerGpuOption = 1,
    cache: CacheOption = None,
    address: AddressOption = None,
) -> None:
    """Run baselines, ablations and source subsets, and report whether the sources helped."""
    with show_progress() as progress:
        summary = amsf_ray.compare(
            study,
            out,
            methods=methods,
            seeds=seeds,
            overrides=overrides or (),
            workers=workers,
            per_gpu=per_gpu,
            cache=cache,
            address=address,
            progress=progress,
        )
    table = Table("cohort", "method", "AUC (95% interval)", box=None)
    for row in summary.rows:
        table.add_row(row.cohort, row.method, format_metric(row.auc, (row.auc_low, row.auc_high)))
    console.print(table)
    for verdict in summary.verdicts:
        console.print(verdict)
    console.print(f"Report: {out}/report.html")
