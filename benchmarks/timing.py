"""Interleaved timing, and a row of `results.json`."""

import time
from collections.abc import Callable
from statistics import median
from typing import Any, NamedTuple


class Result(NamedTuple):
    """`unit` is `seconds`, or a rate. With no `baseline`, `ours` is reported alone."""

    name: str
    ours: float
    baseline: float | None
    unit: str

    def to_json(self) -> dict[str, Any]:
        exponent = -1 if self.unit == "seconds" else 1
        ratio = self.baseline and (self.ours / self.baseline) ** exponent
        values = self._asdict() | {"ratio": ratio}
        return {k: float(f"{v:.3g}") if isinstance(v, float) else v for k, v in values.items()}


def time_interleaved_calls(
    *functions: Callable[[], Any], rounds: int = 3
) -> tuple[list[float], list[Any]]:
    """Return the median seconds and the last output of each of `functions`, over `rounds`."""
    seconds: list[list[float]] = [[] for _ in functions]
    for _ in range(rounds):
        outputs = []
        for function, samples in zip(functions, seconds, strict=True):
            start = time.perf_counter()
            outputs.append(function())
            samples.append(time.perf_counter() - start)
    return list(map(median, seconds)), outputs
