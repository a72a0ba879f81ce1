"""The commands that precede training: `init`, `check`, `prepare` and `weights`."""

from pathlib import Path
from typing import Annotated

import typer

import amsf_ray
from amsf_ray.cli.console import console, show_progress
from amsf_ray.cli.options import (
    AddressOption,
    CacheOption,
    OutputDirectoryOption,
    OutputFileOption,
    OverridesOption,
    StudyArgument,
)

app = typer.Typer()


@app.command()
def init(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="The output directory.")],
    scan: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Draft a row for each series in DIR.")
    ] = None,
) -> None:
    """Write a study file and manifests to fill in."""
    study_file = amsf_ray.init(directory, scan=scan)
    console.print(
        f"Fill in {study_file} and the manifests in its directory, then run `amsf check` on it."
    )


@app.command()
def check(
    study: StudyArgument,
    out: OutputDirectoryOption,
    overrides: OverridesOption = None,
    cache: CacheOption = None,
    address: AddressOption = None,
) -> None:
    """Read every input, without training, and list every problem."""
    with show_progress() as progress:
        amsf_ray.check(
            study, out, overrides=overrides or (), cache=cache, address=address, progress=progress
        )


@app.command()
def prepare(
    study: StudyArgument,
    out: OutputDirectoryOption,
    overrides: OverridesOption = None,
    cache: CacheOption = None,
    address: AddressOption = None,
) -> None:
    """Extract lesion crops and slide tiles into Parquet shards."""
    with show_progress() as progress:
        prepared_study = amsf_ray.prepare(
            study, out, overrides=overrides or (), cache=cache, address=address, progress=progress
        )
    console.print(f"Prepared study: {prepared_study}")


@app.command()
def weights(
    out: OutputFileOption,
    backbone: Annotated[str, typer.Option(help="A value of network.backbone.")] = "resnet50",
) -> None:
    """Save a backbone's published weights, for use on an offline machine."""
    weights_file = amsf_ray.weights(out, backbone=backbone)
    console.print(f"Use them with: network: {{backbone: {backbone}, weights: {weights_file}}}")
