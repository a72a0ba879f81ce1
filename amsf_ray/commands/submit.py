"""`amsf submit`."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from amsf_ray.commands.jobs import jobs
from amsf_ray.core.errors import InputError
from amsf_ray.core.progress import SILENT, Progress
from amsf_ray.core.storage import get_s3_settings
from amsf_ray.distributed.jobs.package import build_package, require_submittable
from amsf_ray.distributed.node_checks import GPU_COUNT_VARIABLE

if TYPE_CHECKING:
    from amsf_ray.distributed.jobs.client import Job


def submit(
    command: str,
    study: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    address: str,
    overrides: Sequence[str] | Mapping[str, object] = (),
    gpus: int | None = None,
    env: Sequence[str] = (),
    detach: bool = False,
    progress: Progress = SILENT,
    **options: object,
) -> "Job":
    """Run a command as a Ray job. Uploads the code and the study file, but no data.

    Args:
        command: `train`, `tune`, `compare` or `prepare`.
        study: The path or `s3://` URI of a study file.
        out: The command's output directory, which every node must be able to write to.
        address: The URL of the head's dashboard, such as `http://127.0.0.1:8265`.
        overrides: Settings to change, as `KEY=VALUE` strings or by dotted key.
        gpus: The number of GPUs to wait for and use; by default all that the cluster has.
        env: The job's environment variables, as `NAME=VALUE`, or `NAME` for the local value.
        detach: Whether to return without waiting for the job.
        progress: Receives the job's output.
        **options: Further parameters of `command`, such as `workers`.

    Returns:
        The job's final state, or with `detach` its state just after submission.
    """
    require_submittable(command)
    variables = get_s3_settings() | dict(map(_parse_variable, env))
    if gpus is not None:
        variables[GPU_COUNT_VARIABLE] = str(gpus)
    with tempfile.TemporaryDirectory(prefix="amsf-job-") as directory:
        entrypoint = build_package(
            Path(directory), command, os.fspath(study), overrides, {"out": out, **options}
        )
        client = jobs(address)
        job = client.start(command, entrypoint, Path(directory), variables)
    progress.note(f"Submitted {job.id}. {client.format_follow_hint(job.id)}")
    return job if detach else client.follow(job.id, progress)


def _parse_variable(text: str) -> tuple[str, str]:
    name, separator, value = text.partition("=")
    if not name or not (separator or name in os.environ):
        raise InputError.from_cause(
            f"`{name}` is not set on this machine", "Set it, or pass NAME=VALUE.", "--env"
        )
    return name, value if separator else os.environ[name]
