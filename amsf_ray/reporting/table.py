"""Tables for both HTML pages and CSV files, and number formatting."""

from collections.abc import Sequence
from dataclasses import dataclass

from amsf_ray.study.table_reader import format_csv


def format_number(value: float, digits: int = 2) -> str:
    """Return `value` with `digits` decimals and a typographic minus sign."""
    return f"{value:z.{digits}f}".replace("-", "−")


def format_interval(interval: Sequence[float], digits: int = 2) -> str:
    """Return `interval` as "low to high", with `digits` decimals."""
    return " to ".join(format_number(bound, digits) for bound in interval)


def format_p_value(p: float) -> str:
    """Return `p` as "p = 0.012", or as "p < 0.001"."""
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}"


@dataclass(frozen=True)
class Estimate:
    """A value with its interval: one rounded cell in HTML, and three unrounded columns in CSV."""

    value: float | None
    interval: Sequence[float] | None

    @property
    def text(self) -> str:
        """The rounded value, or a dash if it is undefined."""
        return "–" if self.value is None else format_number(self.value, 3)

    @property
    def interval_text(self) -> str:
        """The rounded interval, or an empty string if it is undefined."""
        return format_interval(self.interval, 3) if self.interval else ""


Cell = str | int | Estimate


@dataclass(frozen=True)
class Table:
    """A header and rows. All cells of a column have the same type."""

    header: list[str]
    rows: list[list[Cell]]
    footnotes: Sequence[str] = ()

    def to_csv(self) -> str:
        """Return the header and the rows as CSV text, without the footnotes."""
        header = []
        for name, cell in zip(self.header, self.rows[0], strict=True):
            header += [name, f"{name} low", f"{name} high"] if type(cell) is Estimate else [name]
        return format_csv(
            header,
            [[value for cell in row for value in _get_csv_values(cell)] for row in self.rows],
        )


def _get_csv_values(cell: Cell) -> list[str | float]:
    if not isinstance(cell, Estimate):
        return [cell]
    return ["" if cell.value is None else cell.value, *(cell.interval or ("", ""))]
