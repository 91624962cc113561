"""The look that all plots share. It is set on each figure, never on Matplotlib's global settings."""

from collections.abc import Sequence
from typing import Any, cast

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure, FigureBase

# Okabe and Ito's colours, which stay distinct under colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
INK = "#222222"
GREY = "#8a8a8a"

# Where a plot goes: None for a new figure, a figure or subfigure to lay out, or an Axes for each panel.
Where = Any


def colour(index: int) -> str:
    """The colour of the state, chain or series at this position."""
    return COLOURS[index % len(COLOURS)]


def dot_size(count: int) -> float:
    """The area of a scatter plot's dots, which shrink as they grow in number."""
    return float(np.clip(1200 / count, 2, 16))


def plain(text: Any) -> str:
    """A user's text, escaped so that Matplotlib does not read it as mathematics."""
    return str(text).replace("$", r"\$")


class Sheet:
    """The panels of one plot, row by row: how many, or their places in the grid.

    In a new figure each takes `size` inches. On the user's own axes nothing is restyled, and the figure around
    them gets no legend, title or caption.
    """

    def __init__(
        self,
        where: Where,
        panels: int | Sequence[int] = 1,
        *,
        columns: int = 1,
        size: tuple[float, float] = (7.5, 2.4),
        **shared: Any,
    ) -> None:
        self._cells = list(range(panels) if isinstance(panels, int) else panels)
        self._columns, count = min(columns, len(self._cells)), len(self._cells)
        rows = self._cells[-1] // self._columns + 1
        if where is None:
            where = plt.figure(figsize=(size[0] * self._columns, size[1] * rows + 0.6), layout="constrained")
        self._canvas = where if isinstance(where, FigureBase) else None
        if self._canvas is None:
            given = list(np.ravel(where))
            if len(given) < count or not all(isinstance(ax, Axes) for ax in given):
                raise ValueError(f"This plot has {count} panels. As axes, give an Axes for each, or a (sub)figure.")
        else:
            given = list(self._canvas.subplots(rows, self._columns, squeeze=False, **shared).flat)
            for cell, ax in enumerate(given):
                _restyle(ax) if cell in self._cells else ax.remove()
        self.axes: list[Axes] = [given[cell] for cell in self._cells] if len(given) > self._cells[-1] else given[:count]

    def at(self, cell: int) -> Axes:
        return self.axes[self._cells.index(cell)]

    @property
    def figure(self) -> Figure:
        return cast(Figure, self.axes[0].figure.figure)  # The second step leads out of a subfigure.

    def label_across(self, label: str) -> None:
        """Name the horizontal axis at the foot of each column, wherever the panels stand."""
        for ax in self.axes:
            left, bottom = ax.get_position(original=True).min
            below = (other.get_position(original=True) for other in self.axes)
            if not any(np.isclose(box.x0, left) and box.y0 < bottom for box in below):
                ax.set_xlabel(plain(label))
                ax.xaxis.set_tick_params(labelbottom=True)

    def legend(self) -> None:
        """One legend under all panels, with each label once."""
        entries: dict[str, Any] = {}
        for ax in self.axes:
            for handle, label in zip(*ax.get_legend_handles_labels(), strict=True):
                entries.setdefault(label, handle)
        if self._canvas is not None:
            across = max(int(self._canvas.get_window_extent().width / self.figure.dpi / 1.5), 1)
            self._canvas.legend(
                entries.values(), entries, loc="outside lower center", ncols=across, frameon=False, fontsize=9
            )

    def title(self, text: str) -> None:
        if self._canvas is not None and text:
            self._canvas.suptitle(text, fontsize=10)

    def caption(self, text: str) -> None:
        if self._canvas is not None:
            self._canvas.supxlabel(text, fontsize=9)


def _restyle(ax: Axes) -> None:
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(GREY)
    ax.tick_params(color=GREY, labelsize=9)
    ax.locator_params(steps=[1, 2, 5, 10])  # no year 1902.5


def mark_dates(ax: Axes, t: np.ndarray) -> None:
    """If the horizontal values are dates, label as many as the panel has room for."""
    if t.dtype.kind == "M":
        locator = AutoDateLocator(minticks=3, maxticks=max(int(1.6 * ax.bbox.width / ax.figure.dpi), 7))
        ax.xaxis.set_major_locator(locator)
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))


def padded_range(*arrays: np.ndarray, margin: float = 0.06) -> tuple[float, float]:
    """Axis limits that hold all finite values of the arrays."""
    values = np.concatenate([np.ravel(array) for array in arrays])
    values = values[np.isfinite(values)]
    if not values.size:
        return -1.0, 1.0
    low, high = float(values.min()), float(values.max())
    pad = margin * (high - low or abs(high) or 1.0)
    return low - pad, high + pad
