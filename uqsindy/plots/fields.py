"""Maps of a field's data, fit and residual, and its band along one line."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .style import COLOURS, INK, Sheet, Where, padded_range, plain


class FieldPanels(NamedTuple):
    """One field. `data` (NaN where unmeasured) and `fit` are (time, x[, y]); bands are (bound, x[, y])."""

    name: str
    data: np.ndarray
    fit: np.ndarray
    band: np.ndarray
    noisy_band: np.ndarray


def plot_fields(
    fields: list[FieldPanels],
    t: np.ndarray,
    grids: dict[str, np.ndarray],
    index: int,
    prob: float,
    note: str = "",
    axes: Where = None,
) -> Figure:
    """A row of four panels for each field. The band, and any maps of a plane, are at `t[index]`."""
    sheet = Sheet(axes, 4 * len(fields), columns=4, size=(3.3, 2.6))
    rows = [sheet.axes[first : first + 4] for first in range(0, len(sheet.axes), 4)]
    flat = len(grids) == 1
    when = f"t = {t[index]:g}"
    for field, row in zip(fields, rows, strict=True):
        data, fit = (values if flat else values[index].T for values in (field.data, field.fit))
        vertical = ("t", t) if flat else ("y", grids["y"])
        limits, reach = padded_range(fit, margin=0), np.abs(padded_range(data - fit, margin=0)).max()
        maps = {"data": data, "fit": fit, "residual": data - fit}
        for ax, (title, values) in zip(row, maps.items(), strict=False):
            colours = ("RdBu_r", -reach, reach) if title == "residual" else ("viridis", *limits)
            _draw_map(ax, grids["x"], vertical, values, colours)
            ax.set_title(f"{plain(field.name)}: {title}" + ("" if flat else f" at {when}"), fontsize=10)
        line: tuple[Any, ...] = (...,) if flat else (..., len(grids["y"]) // 2)
        _draw_band(row[3], grids["x"], field, index, line, prob)
        where = "" if flat else f", y = {grids['y'][line[1]]:g}"
        row[3].set_title(f"{plain(field.name)} at {when}{where}", fontsize=10)
    sheet.legend()
    sheet.title(note)
    return sheet.figure


def _draw_map(
    ax: Axes, x: np.ndarray, vertical: tuple[str, np.ndarray], values: np.ndarray, colours: tuple[str, float, float]
) -> None:
    if not np.isfinite(values).any():
        ax.text(0.5, 0.5, "no values here", ha="center", va="center", transform=ax.transAxes)
        ax.set(xticks=[], yticks=[])
        return
    mesh = ax.pcolormesh(x, vertical[1], values, cmap=colours[0], vmin=colours[1], vmax=colours[2], rasterized=True)
    ax.figure.colorbar(mesh, ax=ax).ax.tick_params(labelsize=8)
    ax.set(xlabel="x", ylabel=vertical[0])


def _draw_band(ax: Axes, x: np.ndarray, field: FieldPanels, index: int, line: tuple[Any, ...], prob: float) -> None:
    for band, alpha, label in ((field.noisy_band, 0.15, "measurement"), (field.band, 0.45, "field")):
        ax.fill_between(
            x, *band[line], color=COLOURS[0], alpha=alpha, linewidth=0, label=f"{prob:.0%} band of the {label}"
        )
    ax.plot(x, field.fit[index][line], color=COLOURS[0], linewidth=1.2, label="median")
    if np.isfinite(field.data[index]).any():
        ax.plot(x, field.data[index][line], ".", color=INK, markersize=2, label="data")
    ax.set_xlabel("x")
