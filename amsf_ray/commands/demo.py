"""`amsf demo`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from amsf_ray.commands.train import train
from amsf_ray.core.progress import SILENT, Progress
from amsf_ray.pipelines.executor import Executor
from amsf_ray.pipelines.runs import Run
from amsf_ray.synthetic.study import write_study


def demo(
    out: str | os.PathLike[str],
    *,
    overrides: Sequence[str] | Mapping[str, object] = (),
    workers: int | None = None,
    address: str | None = None,
    cache: str | os.PathLike[str] | None = None,
    executor: Executor | None = None,
    progress: Progress = SILENT,
) -> Run:
    """Generate a small synthetic study in `out`, and train on it into `out/run`.

    The other arguments and the result are those of `train`.
    """
    directory = Path(out).expanduser().resolve()
    progress.advance("Generating a synthetic study", 0, 1)
    study = write_study(directory)
    progress.advance("Generating a synthetic study", 1, 1)
    return train(
        study,
        directory / "run",
        overrides=overrides,
        workers=workers,
        address=address,
        cache=cache,
        executor=executor,
        progress=progress,
    )
