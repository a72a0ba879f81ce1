"""Patient-level classifiers from small CT studies and large outside image sets.

Each command of `amsf` is the function of the same name here:

    import amsf_ray

    amsf_ray.train("study.yaml", "runs/first")
    amsf_ray.predict("runs/first/model", "new-patients.csv", "predictions.csv")
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from amsf_ray.core.errors import InputError, Problem, RunError
from amsf_ray.core.progress import InputWarning, Progress
from amsf_ray.core.version import __version__

if TYPE_CHECKING:
    from amsf_ray.cli.console import RichProgress
    from amsf_ray.commands.check import check
    from amsf_ray.commands.compare import compare
    from amsf_ray.commands.demo import demo
    from amsf_ray.commands.evaluate import evaluate
    from amsf_ray.commands.init import init
    from amsf_ray.commands.jobs import jobs
    from amsf_ray.commands.predict import predict
    from amsf_ray.commands.prepare import prepare
    from amsf_ray.commands.report import report
    from amsf_ray.commands.serve import serve
    from amsf_ray.commands.submit import submit
    from amsf_ray.commands.train import train
    from amsf_ray.commands.tune import tune
    from amsf_ray.commands.weights import weights
    from amsf_ray.pipelines.executor import LocalExecutor


__all__ = [
    "InputError",
    "InputWarning",
    "LocalExecutor",
    "Problem",
    "Progress",
    "RichProgress",
    "RunError",
    "__version__",
    "check",
    "compare",
    "demo",
    "evaluate",
    "init",
    "jobs",
    "predict",
    "prepare",
    "report",
    "serve",
    "submit",
    "train",
    "tune",
    "weights",
]

_CLASS_MODULES = {
    "LocalExecutor": "amsf_ray.pipelines.executor",
    "RichProgress": "amsf_ray.cli.console",
}

# Patient data is on this machine. The libraries read these when they are imported.
os.environ.update(
    RAY_USAGE_STATS_ENABLED="0",
    RAY_USAGE_STATS_REPORT_URL="",
    RAY_ENABLE_UV_RUN_RUNTIME_ENV="0",  # it would upload the working directory to the cluster
    MLFLOW_DISABLE_TELEMETRY="true",
    MLFLOW_UV_AUTO_DETECT="false",  # it would log the working directory's project files
    HF_HUB_DISABLE_TELEMETRY="1",
)


def __getattr__(name: str) -> Any:
    """Import the public function or class `name` on first use, since most need torch or Ray."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_CLASS_MODULES.get(name, f"amsf_ray.commands.{name}")), name)


def __dir__() -> list[str]:
    return list(__all__)
