"""Trajectories: bands over the data, and the phase portrait."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from .style import COLOURS, GREY, INK, Sheet, Where, colour, dot_size, mark_dates, padded_range, plain

# A band may take this many times the height of the data and the median before it is cut off.
BAND_HEADROOM = 1.5
MOST_RUNS_ACROSS = 4

Points = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Series:
    """One state's panel. The bands have shape (2, time), and points are (times, values). Times rise, and may be dates.

    Without `band`, the rest is the prediction of each measurement from those before it.
    """

    name: str
    t: np.ndarray
    centre: np.ndarray
    band: np.ndarray | None
    noisy_band: np.ndarray | None
    points: Points | None
    held_out: Points | None = None


@dataclass(frozen=True)
class RunPanels:
    """One run's panels, which stand above each other under a title and a warning."""

    series: Sequence[Series]
    title: str = ""
    note: str = ""


def plot_bands(runs: Sequence[RunPanels], time_name: str, prob: float, axes: Where = None) -> Figure:
    """Draw each state's bands over its measurements. Runs stand side by side, and wrap into a grid."""
    states = len(runs[0].series)
    tiers = -(-len(runs) // MOST_RUNS_ACROSS)
    across = -(-len(runs) // tiers)
    if len(runs) == 1:
        sheet = Sheet(axes, states, columns=1 if states <= 4 else 2, sharex=True)
        blocks = [sheet.axes]
    else:
        size = 3.4 if across < MOST_RUNS_ACROSS else 2.7, 2.4 if states * tiers <= 2 else 1.6
        # The last tier may have fewer runs, and leaves gaps.
        cells = [[(k // across * states + i) * across + k % across for i in range(states)] for k in range(len(runs))]
        sheet = Sheet(axes, sorted(np.ravel(cells)), columns=across, size=size)
        blocks = [[sheet.at(cell) for cell in run] for run in cells]
    for place, (run, panels) in enumerate(zip(runs, blocks, strict=True)):
        for index, (ax, one) in enumerate(zip(panels, run.series, strict=True)):
            _draw_series(ax, one, colour(index), prob)
            if axes is not None or place % across == 0:
                ax.set_ylabel(plain(one.name))
        if run.title:
            panels[0].set_title(plain(run.title), loc="left", fontsize=10)
        if run.note and len(runs) == 1:
            panels[0].set_title(plain(run.note), loc="right", fontsize=9, color=COLOURS[1], wrap=True)
        elif run.note:
            panels[0].text(
                0.02,
                0.98,
                plain(run.note.split(",")[0]),
                va="top",
                size=8,
                color=COLOURS[1],
                transform=panels[0].transAxes,
            )
    sheet.label_across(time_name)
    sheet.legend()
    return sheet.figure


def _draw_series(ax: Axes, series: Series, shade: str, prob: float) -> None:
    if not len(t := series.t):
        return
    shown = [series.centre]
    for points, label, face in ((series.points, "data", INK), (series.held_out, "held out", "white")):
        if points is not None and (inside := (points[0] >= t[0]) & (points[0] <= t[-1]) & np.isfinite(points[1])).any():
            times, values = points[0][inside], points[1][inside]
            shown.append(values)
            size = dot_size(max(len(times), 0 if series.points is None else len(series.points[0])))
            edge = 0 if face == INK else 0.2 * np.sqrt(size)
            ax.scatter(times, values, size, face, edgecolors=INK, lw=edge, zorder=3, label=label, rasterized=size < 3)
    bands = [band for band in (series.band, series.noisy_band) if band is not None]
    reach = padded_range(*shown, margin=BAND_HEADROOM)
    low, high = padded_range(*shown, *(np.clip(band, *reach) for band in bands))
    ax.plot(t, series.centre, color=shade, lw=1.6, label="one step ahead" if series.band is None else "median")
    for band, alpha, label in ((series.band, 0.32, "band"), (series.noisy_band, 0.14, "with measurement noise")):
        if band is not None:
            # An unbounded band fills the panel, where leaving it out would look like certainty.
            edges = np.clip(band, low, high)
            ax.fill_between(t, *edges, color=shade, alpha=alpha, lw=0, label=f"{100 * prob:g}% {label}")
    ax.set_ylim(low, high)
    ax.margins(x=0.015)
    mark_dates(ax, t)


def plot_phase(
    paths: Sequence[np.ndarray], points: np.ndarray, names: Sequence[str], axes: Where = None, joined: bool = True
) -> Figure:
    """Draw trajectories, (draw, time, 2) for each run, through the measured pairs (point, 2). A map's are dots."""
    sheet = Sheet(axes, size=(5.4, 4.4))
    (ax,) = sheet.axes
    lines = [path for run in paths for path in run]
    alpha = float(np.clip(10 / len(lines), 0.1, 1))
    if joined:
        ax.add_collection(LineCollection(lines, color=COLOURS[0], lw=0.8, alpha=alpha, rasterized=True))
    else:
        across, up = np.concatenate(lines).T
        ax.scatter(across, up, s=12, color=COLOURS[0], lw=0, alpha=alpha, rasterized=True)
    ax.plot([], [], color=COLOURS[0], lw=1, label="posterior draws")
    if len(points):
        size = dot_size(len(points))
        ax.scatter(points[:, 0], points[:, 1], s=size, c=INK, lw=0, zorder=3, label="data", rasterized=True)
    starts = np.array([np.median(run[:, 0], axis=0) for run in paths])
    ax.scatter(starts[:, 0], starts[:, 1], s=60, c="white", edgecolors=COLOURS[1], lw=1.8, zorder=4, label="start")
    visited = np.concatenate(lines)
    extremes = np.nanquantile(visited, [0.002, 0.998], axis=0)
    across, up = (padded_range(extremes[:, k], points[:, k], starts[:, k]) for k in range(2))
    ax.set(xlim=across, ylim=up, xlabel=plain(names[0]), ylabel=plain(names[1]))
    ax.grid(color=GREY, alpha=0.15)
    sheet.legend()
    return sheet.figure
