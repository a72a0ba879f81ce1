"""Arguments and options that several commands have in common."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

StudyArgument = Annotated[str, Argument(metavar="STUDY", help="The study file, or its s3:// URI.")]
ModelArgument = Annotated[str, Argument(metavar="MODEL", help="A run's `model` directory.")]
ManifestArgument = Annotated[
    Path, Argument(metavar="MANIFEST", help="A CSV, Excel or Parquet table.")
]
OutputDirectoryOption = Annotated[str, Option("--out", metavar="DIR", help="The output directory.")]
OutputFileOption = Annotated[str, Option("--out", metavar="FILE", help="The output file.")]
OverridesOption = Annotated[
    list[str] | None,
    Option(
        "--set", metavar="KEY=VALUE", help="Override a setting: training.steps=500. Repeatable."
    ),
]
WorkerCountOption = Annotated[
    int | None, Option("--workers", min=1, help="Training processes; by default one per GPU, or 1.")
]
PerGpuOption = Annotated[int, Option(min=1, max=16, help="Single-worker networks per GPU.")]
AddressOption = Annotated[
    str | None,
    Option(help="A Ray head's HOST:PORT, or `auto`; by default a new local Ray instance."),
]
CacheOption = Annotated[
    str | None, Option(metavar="DIR", help="The cache directory for prepared data.")
]
RootOption = Annotated[
    Path | None, Option(help="The base directory of the manifest's relative paths.")
]
SheetOption = Annotated[str | None, Option(help="The sheet of an Excel manifest.")]
