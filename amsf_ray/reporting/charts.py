"""A labelled SVG chart in the report's style, drawn without pyplot."""

import io
import warnings
from collections.abc import Sequence
from itertools import cycle, product
from typing import Any

import matplotlib
from matplotlib.figure import Figure

# Okabe and Ito's palette for colour-blind readers, without its low-contrast yellow.
COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
GRAY = "#7a8594"
REFERENCE_LINE_STYLE = {"color": GRAY, "linewidth": 0.8, "linestyle": ":"}

WIDTH_INCHES = 4.2
HEIGHT_INCHES = 3.6  # of the axes and their labels, without the legend
LEGEND_ROW_INCHES = 0.2
MAX_LABEL_LENGTH = 48


def format_label(label: str, max_length: int = MAX_LABEL_LENGTH) -> str:
    """Return `label` cut to `max_length`, with non-printable characters replaced."""
    label = "".join(character if character.isprintable() else " " for character in label)
    if len(label) > max_length:
        return f"{label[: max_length // 2]}…{label[1 - max_length // 2 :]}"
    return label


def get_line_styles(count: int, colors: Sequence[str] = COLORS) -> list[dict[str, Any]]:
    """Return `count` Matplotlib line styles, cycling through `colors` and then dash patterns."""
    styles = cycle(product(["-", "--", "-."], colors))
    return [dict(zip(("linestyle", "color"), next(styles), strict=True)) for _ in range(count)]


class Chart:
    """One set of axes, labelled `x_label` and `y_label`, with a legend below it.

    `note` is the first row of the legend, and `axes_options` are passed to `Figure.add_subplot`.
    """

    def __init__(self, x_label: str, y_label: str, *, note: str = "", **axes_options: Any) -> None:
        self._figure = Figure(layout="constrained")
        self.axes = self._figure.add_subplot(xlabel=x_label, ylabel=y_label, **axes_options)
        self.axes.spines[["top", "right"]].set_visible(False)
        self._legend_entries: list[tuple[Any, str]] = []
        if note:
            self.draw_line([], [], note, linestyle="")

    def add_legend_entry(self, artist: Any, label: str) -> None:
        """Append `artist` to the legend as `label`."""
        self._legend_entries.append((artist, format_label(label)))

    def draw_line(self, x: Any, y: Any, label: str, **style: Any) -> None:
        """Plot `y` against `x` with the Matplotlib `style`, and append `label` to the legend."""
        self.add_legend_entry(self.axes.plot(x, y, **style)[0], label)

    def render_svg(self, *, width: float = WIDTH_INCHES, height: float = HEIGHT_INCHES) -> bytes:
        """Return the chart as SVG, `width` by `height` inches plus the height of the legend."""
        self._figure.set_size_inches(width, height + LEGEND_ROW_INCHES * len(self._legend_entries))
        if self._legend_entries:
            artists, labels = zip(*self._legend_entries, strict=True)
            legend = self._figure.legend(
                artists, labels, loc="outside lower left", frameon=False, fontsize=9
            )
            for text in legend.get_texts():
                text.set_parse_math(False)  # a `$` in a user's name is not TeX
        stream = io.BytesIO()
        # Text is not converted to paths, so the viewer's fonts render any script.
        rc_params: Any = {"svg.fonttype": "none", "svg.hashsalt": "amsf"}
        with matplotlib.rc_context(rc_params), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from|.* does not support")
            metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
            self._figure.savefig(stream, format="svg", metadata=metadata)
        return stream.getvalue()
