"""A learned force against the variables that it depends on."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from ..plots.style import COLOURS, GREY, Sheet, Where, plain


class Panel(NamedTuple):
    """A force at the points `x`, with its band (2, point). If `joined`, the points lie along one curve."""

    title: str
    x_label: str
    y_label: str
    x: np.ndarray
    centre: np.ndarray
    band: np.ndarray
    joined: bool


def plot_panels(panels: Sequence[Panel], prob: float, axes: Where = None) -> Figure:
    """Draw each panel's median and band."""
    sheet = Sheet(axes, len(panels), columns=3 if len(panels) != 4 else 2, size=(4.4, 3.0))
    shade, label = COLOURS[0], f"{100 * prob:g}% band"
    for ax, panel in zip(sheet.axes, panels, strict=True):
        ax.axhline(0, color=GREY, lw=0.6)
        if panel.joined:
            ax.plot(panel.x, panel.centre, color=shade, lw=1.2, label="median")
            ax.fill_between(panel.x, *panel.band, color=shade, alpha=0.32, lw=0, label=label)
        else:
            ax.plot(panel.x, panel.centre, ".", color=shade, ms=3, label="median")
            ax.vlines(panel.x, *panel.band, color=shade, alpha=0.32, label=label)
        ax.set(xlabel=plain(panel.x_label), ylabel=plain(panel.y_label))
        ax.set_title(plain(panel.title), loc="right", fontsize=9)
    sheet.legend()
    return sheet.figure
