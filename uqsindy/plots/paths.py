"""How a sparse solver's answer changes along its path."""

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from .style import GREY, INK, Sheet, Where, colour, plain


class PathPanel(NamedTuple):
    """One equation's path: `shares` is (step, term), and `scores` is each step's negative log evidence."""

    equation: str
    terms: list[str]
    knob: str
    values: np.ndarray
    shares: np.ndarray
    scores: np.ndarray
    chosen: int


def plot_paths(panels: list[PathPanel], axes: Where = None) -> Figure:
    """For each equation, the terms' shares and the evidence. The chosen step is dashed."""
    sheet = Sheet(axes, 2 * len(panels), columns=2, size=(4.6, 2.6))
    for panel, left, right in zip(panels, sheet.axes[::2], sheet.axes[1::2], strict=True):
        _draw_shares(left, panel)
        right.plot(panel.values, panel.scores - panel.scores.min(), ".-", color=INK, linewidth=1)
        right.set_yscale("symlog", linthresh=10)
        right.set_ylim(bottom=-1)
        right.set_ylabel("log evidence below the best")
        for ax in (left, right):
            ax.axvline(panel.values[panel.chosen], color=GREY, linestyle="--", linewidth=1)
            ax.set_xlabel(panel.knob)
            if panel.values.dtype.kind == "i":
                ax.xaxis.set_major_locator(MaxNLocator(integer=True))
            elif panel.values.min() > 0:
                ax.set_xscale("log")
    return sheet.figure


def _draw_shares(ax: Axes, panel: PathPanel) -> None:
    kept = np.flatnonzero(panel.shares[panel.chosen])
    others = np.delete(panel.shares, kept, axis=1)
    if others.size:
        ax.plot(panel.values, others, color=GREY, linewidth=0.6, alpha=0.6)
    for index, term in enumerate(kept):
        ax.plot(panel.values, panel.shares[:, term], ".-", color=colour(index), label=plain(panel.terms[term]))
    reach = 2 * np.abs(panel.shares[panel.chosen]).max(initial=0) or 1.0
    ax.set(ylim=(-reach, reach), ylabel="share of the time derivative")
    ax.set_title(f"Equation for {plain(panel.equation)}", fontsize=10)
    if kept.size:
        ax.legend(frameon=False, fontsize=8, ncols=1 + len(kept) // 5)
