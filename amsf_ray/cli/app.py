"""The `amsf` entry point."""

import atexit
import errno
import gc
import sys
import warnings
from typing import Annotated

import typer

from amsf_ray.cli import compare, data, jobs, serve, training, tune
from amsf_ray.cli.console import console, error_console
from amsf_ray.core.errors import InputError, RunError
from amsf_ray.core.progress import InputWarning
from amsf_ray.core.version import __version__
from amsf_ray.distributed.signals import exit_on_sigterm

# Typer's own tracebacks show local variables, which here may be patient data.
app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.add_typer(data.app)
app.add_typer(training.app)
app.add_typer(serve.app)
app.add_typer(tune.app)
app.add_typer(compare.app)
app.add_typer(jobs.app)

INVALID_PATH_ERRNOS = {errno.EACCES, errno.EROFS, errno.ENOTDIR, errno.EISDIR, errno.EEXIST}


def _show_version(is_requested: bool) -> None:
    if is_requested:
        console.print(__version__)
        raise typer.Exit


@app.callback()
def parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Patient-level classifiers from small CT studies and large outside image sets.

    Start with `amsf demo --out demo`. For research only.
    """


def main() -> None:
    # With the default threshold, the garbage collector rescans the libraries' objects many times
    # during import, and again at exit. Importing torch and the pipelines, then exiting, takes 4.9 s
    # of CPU time without these two lines and 3.9 s with them (median of three runs).
    """Run the command in `sys.argv`, and exit.

    The exit status is 0 on success, 2 for invalid input, 130 after Ctrl-C, 143 after SIGTERM, and
    otherwise 1.
    """
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    warnings.simplefilter("ignore", InputWarning)  # `Progress.note` has printed each already
    try:
        with exit_on_sigterm():
            app(prog_name="amsf")
    except (InputError, RunError, OSError) as error:
        error_console.print(str(error))
        is_invalid_path = getattr(error, "errno", None) in INVALID_PATH_ERRNOS
        sys.exit(2 if isinstance(error, InputError) or is_invalid_path else 1)
