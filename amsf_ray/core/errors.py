"""Exception types, and the `Problem` record that describes an invalid input."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal, Self


@dataclass(frozen=True)
class Problem:
    """One input error or warning: its `cause`, its `remedy`, and the `file` and `row` if known.

    `cause` and `remedy` never include a DICOM tag that identifies a person.
    """

    cause: str
    remedy: str
    file: str | None = None
    row: int | None = None  # 1-based, as in a spreadsheet or a text editor
    severity: Literal["error", "warning"] = "error"

    def with_location(self, file: object, row: int | None = None) -> Self:
        """Return a copy located at `file` and `row`. Any other file is moved into `cause`."""
        cause = self.cause if self.file in (None, str(file)) else f"{self.file}: {self.cause}"
        return replace(self, cause=cause, file=str(file), row=row)

    def __str__(self) -> str:
        location = ", ".join(filter(None, [self.file, f"row {self.row}" if self.row else None]))
        text = f"{self.cause.rstrip('.')}. {self.remedy}"
        return f"{location}: {text}" if location else text


class InputError(Exception):
    """Invalid input, listed in `problems`: exit status 2 on the command line, 422 over HTTP."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = list(problems)
        super().__init__(self.problems)

    @classmethod
    def from_cause(cls, cause: str, remedy: str, file: object = None) -> Self:
        """Return an error with one `Problem`, built from `cause`, `remedy` and `file`."""
        return cls([Problem(cause, remedy, None if file is None else str(file))])

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


class LimitError(InputError):
    """The input exceeds a documented size limit: 413 over HTTP."""


class RunError(Exception):
    """A run failed for a known cause: exit status 1, with no traceback."""


class DivergenceError(RunError):
    """Training produced NaN or infinity. A retry with the same settings would fail again."""


def raise_on_errors(problems: Iterable[Problem]) -> None:
    """Raise one `InputError` with all `problems` whose severity is `error`, if there are any."""
    if errors := [problem for problem in problems if problem.severity == "error"]:
        raise InputError(errors)
