"""The settings of `amsf tune`. No other command reads them."""

from pydantic import Field

from amsf_ray.config.base import BaseConfig


class TuningConfig(BaseConfig):
    """The `tuning` section: cross-validation, pruning and concurrency of the search."""

    folds: int = Field(default=3, ge=2, le=20)
    """Validation folds of the training patients. Each network is trained once per fold."""
    stop_early: bool = True
    """Prune a network whose AUC on its first folds is clearly below the best."""
    lookahead: int = Field(default=4, ge=1, le=1000)
    """The maximum number of sampled networks in progress. Optuna samples each from the results of
    those at least this many positions earlier, so the samples do not depend on the hardware."""
