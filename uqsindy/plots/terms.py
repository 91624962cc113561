"""The terms of the equations: how probable each is, and how large."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from .style import COLOURS, GREY, INK, Sheet, Where, padded_range, plain


def plot_inclusion(
    probability: np.ndarray, best: np.ndarray, terms: Sequence[str], equations: Sequence[str], axes: Where = None
) -> Figure:
    """Map probabilities of shape (term, equation), NaN where ruled out, and frame the `best` model's."""
    longest = max(map(len, terms))
    width = max(1.8 + 0.08 * longest + 0.8 * len(equations), 4.2)
    sheet = Sheet(axes, size=(width, 0.7 + 0.32 * len(terms)))
    (ax,) = sheet.axes
    image = ax.imshow(probability, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    for (row, column), value in np.ndenumerate(probability):
        text = "-" if np.isnan(value) else f"{value:.2f}"
        ink = "white" if value > 0.55 else INK if value >= 0.005 else GREY
        ax.text(column, row, text, ha="center", va="center", color=ink, fontsize=9)
    for row, column in np.argwhere(best):
        ax.add_patch(Rectangle((column - 0.47, row - 0.44), 0.94, 0.88, fill=False, ec=COLOURS[4], lw=2))
    ax.set_xticks(range(len(equations)), map(plain, equations))
    ax.set_yticks(range(len(terms)), map(plain, terms))
    ax.xaxis.tick_top()
    ax.tick_params(length=0, labelsize=10)
    ax.spines[:].set_visible(False)
    bar = ax.figure.colorbar(image, ax=ax, label="probability of the term", aspect=25)
    bar.ax.spines[:].set_visible(False)
    sheet.caption("Framed: the most probable model")
    return sheet.figure


def plot_distributions(panels: Sequence[tuple[str, float | None, np.ndarray]], axes: Where = None) -> Figure:
    """Histogram each (label, probability of being present, values when present); None is always present."""
    if not panels:
        sheet = Sheet(axes, size=(5.0, 0.3))
        (ax,) = sheet.axes
        ax.text(0.5, 0.5, "No inferred term is probable enough to draw.", ha="center", va="center")
        ax.set_axis_off()
        return sheet.figure
    sheet = Sheet(axes, len(panels), columns=4 if len(panels) > 6 else 3, size=(2.7, 1.7))
    for ax, (label, probability, values) in zip(sheet.axes, panels, strict=True):
        low, high = padded_range(np.quantile(values, [0.002, 0.998]))
        bins = int(np.clip(np.sqrt(len(values)), 8, 40))
        ax.hist(values, bins, range=(low, high), color=COLOURS[0], alpha=0.3 + 0.6 * (probability or 1), lw=0)
        if low < 0 < high:
            ax.axvline(0, color=INK, lw=0.8, ls=":")
        chance = "inner parameter" if probability is None else f"probability {probability:.2f}"
        ax.set_title(f"{plain(label)}\n{chance}", fontsize=9, loc="left")
        ax.set_yticks([])
        ax.spines["left"].set_visible(False)
        ax.locator_params(axis="x", nbins=3)
        ax.ticklabel_format(axis="x", scilimits=(-3, 4))
    sheet.caption("Each coefficient, given that its term is present")
    return sheet.figure
