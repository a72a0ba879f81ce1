"""Cached pipeline stages, keyed by the fingerprint of their inputs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from amsf_ray.core.storage import StoragePath, compute_fingerprint

MARKER_FILE = "complete.json"

# Increment a stage's version when equal inputs give a different result. Unlisted stages are at 1.
ALGORITHM_VERSIONS = {"network": 2, "calibration": 2, "classifier": 2, "fold": 2, "variant": 2}
# Stages that run others internally, whose fingerprints are therefore not among their inputs.
NESTED_STAGES = {
    "fold": ("network", "calibration", "features"),
    "variant": ("network", "calibration", "features", "classifier"),
}


@dataclass(frozen=True)
class Stage:
    """A `directory` of results, which is reused once it contains `MARKER_FILE`."""

    directory: StoragePath
    fingerprint: str

    @classmethod
    def from_inputs(cls, root: StoragePath, name: str, inputs: Any) -> Self:
        """Return the stage `name` under `root` for `inputs`.

        `inputs` holds everything that the result depends on, including earlier stages'
        fingerprints.
        """
        names = (name, *NESTED_STAGES.get(name, ()))
        versions = [[key, ALGORITHM_VERSIONS[key]] for key in names if key in ALGORITHM_VERSIONS]
        digest = compute_fingerprint([name, inputs, *versions])
        return cls(root / f"{name}-{digest[:16]}", digest)

    @property
    def is_complete(self) -> bool:
        return (self.directory / MARKER_FILE).exists()

    def run(self, write_result: Callable[[StoragePath], object]) -> Self:
        """Call `write_result(directory)` unless the stage is complete, and return the stage.

        The directory may contain the files of an interrupted attempt.
        """
        if not self.is_complete:
            write_result(self.directory)
            self.mark_complete()
        return self

    def mark_complete(self) -> None:
        """Write `MARKER_FILE`, so that later runs reuse `directory`."""
        (self.directory / MARKER_FILE).write_json({"fingerprint": self.fingerprint})
