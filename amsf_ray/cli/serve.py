"""The `serve` command."""

from typing import Annotated

import typer

import amsf_ray
from amsf_ray.cli.console import RichProgress
from amsf_ray.cli.options import AddressOption

app = typer.Typer()


@app.command()
def serve(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A run's `model` directory, or an MLflow URI.")
    ],
    host: Annotated[
        str, typer.Option(help="A non-loopback host requires AMSF_TOKEN.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535)] = 8000,
    max_replicas: Annotated[
        int | None, typer.Option(min=1, help="By default one per GPU, or one per 8 cores.")
    ] = None,
    address: AddressOption = None,
) -> None:
    """Score patients over HTTP. SIGHUP reloads the model; SIGTERM shuts down gracefully."""
    amsf_ray.serve(
        model,
        host=host,
        port=port,
        max_replicas=max_replicas,
        address=address,
        progress=RichProgress(),
    )
