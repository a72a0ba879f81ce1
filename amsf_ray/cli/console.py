"""Terminal output: progress bars and result tables."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import rich.progress
from rich.console import Console
from rich.table import Table

from amsf_ray.core.progress import Progress

LOG_INTERVAL_SECONDS = 15  # between a task's progress lines, if stdout is not a terminal

# Names and paths are neither parsed as markup nor wrapped, so that they can be copied.
console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
error_console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


class RichProgress(Progress):
    """Progress bars on a terminal, or periodic progress lines if stdout is redirected."""

    def __init__(self) -> None:
        self.bars = rich.progress.Progress(
            rich.progress.TextColumn("{task.description}", markup=False),
            rich.progress.BarColumn(),
            rich.progress.MofNCompleteColumn(),
            rich.progress.TimeRemainingColumn(elapsed_when_finished=True),
            rich.progress.TextColumn("{task.fields[detail]}", markup=False),
            console=console,
            disable=not console.is_terminal,
            speed_estimate_period=300,
        )
        self.tasks: dict[str, rich.progress.Task] = {}
        self.last_logged: dict[str, tuple[int, float]] = {}  # (done, monotonic time) by task

    def note(self, text: str) -> None:
        """Print `text`."""
        console.print(text)

    def advance(self, task: str, done: int, total: int, detail: str = "") -> None:
        """Update the bar of `task` to `done` of `total`, followed by `detail`."""
        if task not in self.tasks:
            self.bars.add_task(task, completed=done, total=total, detail=detail)
            self.tasks[task] = self.bars.tasks[-1]
        self.bars.update(self.tasks[task].id, completed=done, total=total, detail=detail)
        logged_done, logged_time = self.last_logged.get(task, (-1, -LOG_INTERVAL_SECONDS))
        is_due = done == total or time.monotonic() - logged_time >= LOG_INTERVAL_SECONDS
        if self.bars.disable and is_due and done != logged_done:
            remaining_seconds = self.tasks[task].time_remaining
            parts = [f"{done}/{total}", detail]
            if remaining_seconds:
                parts.append(f"{remaining_seconds:.0f} s left")
            self.note(f"{task}: {', '.join(filter(None, parts))}")
            self.last_logged[task] = done, time.monotonic()


@contextmanager
def show_progress() -> Iterator[Progress]:
    """Yield a `RichProgress` whose bars are displayed until the block exits."""
    progress = RichProgress()
    with progress.bars:
        yield progress


def show_results(metrics: Mapping[str, Any], output_directory: object) -> None:
    """Print each cohort's patient-level `metrics`, and the report's path in `output_directory`."""
    table = Table("cohort", "n", "AUC (95% interval)", "sensitivity", "specificity", box=None)
    for name, cohort in metrics["cohorts"].items():
        patient_metrics = cohort["patient"]
        title = f"{name} (optimistic)" if cohort["optimistic"] else name
        cells = (
            format_metric(patient_metrics["auc"], patient_metrics["auc_ci"]),
            format_metric(patient_metrics["sensitivity"]),
            format_metric(patient_metrics["specificity"]),
        )
        table.add_row(title, str(patient_metrics["n"]), *cells)
    console.print(table)
    console.print(f"Report: {output_directory}/report.html")


def format_metric(value: float | None, interval: Sequence[float | None] | None = None) -> str:
    """Return `value` and its optional `interval` with three decimals, or `undefined` for None."""
    if value is None:
        return "undefined"
    return f"{value:.3f}" + (
        " ({} to {})".format(*map(format_metric, interval)) if interval else ""
    )
