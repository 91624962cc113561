"""Drift and diffusion as functions of the states."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from .style import GREY, Sheet, Where, colour, plain


class Law(NamedTuple):
    """One state's drift and g² along `x`, each as (lower or median or upper, point)."""

    state: str
    x: np.ndarray
    drift: np.ndarray
    variance: np.ndarray


def plot_laws(laws: Sequence[Law], drift_name: str, prob: float, note: str, axes: Where = None) -> Figure:
    """A row for each state, with its drift on the left and its g² on the right."""
    sheet = Sheet(axes, 2 * len(laws), columns=2, size=(3.9, 2.7))
    for row, law in enumerate(laws):
        curves = {f"{drift_name} of": law.drift, "g² of": law.variance}
        for ax, (label, (lower, median, upper)) in zip(sheet.axes[2 * row :], curves.items(), strict=False):
            ax.axhline(0, color=GREY, lw=0.6)
            ax.plot(law.x, median, color=colour(0), lw=1.6, label="median")
            ax.fill_between(law.x, lower, upper, color=colour(0), alpha=0.3, lw=0, label=f"{100 * prob:g}% band")
            ax.set(xlabel=plain(law.state), ylabel=f"{label} {plain(law.state)}")
    sheet.title(note)
    sheet.legend()
    return sheet.figure
