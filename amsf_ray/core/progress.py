"""The callback interface through which a long-running command reports progress."""

from collections.abc import Sequence
from warnings import warn as issue_warning

from amsf_ray.core.errors import Problem

MAX_WARNINGS_SHOWN = 10


class InputWarning(UserWarning):
    """The `warnings` category for an input that was used, but is unusual."""


class Progress:
    """Progress callbacks that print nothing. Subclass it to monitor a command."""

    def note(self, text: str) -> None:
        """Report the status message `text`."""

    def advance(self, task: str, done: int, total: int, detail: str = "") -> None:
        """Report that `task` has completed `done` of `total` steps, with an optional `detail`."""

    def warn(self, warnings: Sequence[Problem]) -> None:
        """Pass the first `MAX_WARNINGS_SHOWN` of `warnings`, and a count of the rest, to `note`.

        Each is also issued as a Python warning of the category `InputWarning`.
        """
        for warning in warnings[:MAX_WARNINGS_SHOWN]:
            message = str(warning).strip()
            self.note(f"Warning: {message}")
            issue_warning(message, InputWarning, stacklevel=2)
        if len(warnings) > MAX_WARNINGS_SHOWN:
            message = f"And {len(warnings) - MAX_WARNINGS_SHOWN} more warnings."
            self.note(message)
            issue_warning(message, InputWarning, stacklevel=2)


SILENT = Progress()
