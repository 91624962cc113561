"""A forecast as the curves and points of its plot."""

from __future__ import annotations

import numpy as np
import pandas as pd
import xarray as xr
from scipy.interpolate import PchipInterpolator
from scipy.signal import savgol_filter
from scipy.stats import norm

from ...data.arrays import elapsed, on_calendar
from ...data.names import listed
from ...data.runs import Data, Run
from ...errors import DataError
from ...plots.series import Points, Series
from .bands import Bands

_WIDEST_WINDOW, _SHORT_WINDOW = 31, 9
_MOST_ERRORS = 3  # Smoothing moves an edge by at most this many of its Monte Carlo errors.
_LONG_GAP = 4  # No curve is drawn across an interval that is this many times as long as those beside it.


def series_of(forecast: Bands, prob: float, held_out: Data | None) -> list[Series]:
    """A panel for each state."""
    t, curves = _curves(forecast, prob)
    if (past := forecast.filtered) is not None and np.isfinite(forecast._filtered_until()):
        _follow_the_record(t, curves, forecast.draws.indexes["state"], past, prob)
    unseen = None if held_out is None else _unseen(forecast, held_out)

    def points(table: xr.DataArray | None, name: str) -> Points | None:
        if table is None or name not in table["state"]:
            return None
        return on_calendar(table["time"].values, forecast.time_origin), table.sel(state=name).values

    dates = on_calendar(t, forecast.time_origin)
    return [
        Series(name, dates, own[0], own[1:3], own[3:], points(forecast.observed, name), points(unseen, name))
        for name, own in zip(map(str, forecast.draws["state"].values), np.moveaxis(curves, -1, 0), strict=True)
    ]


def _unseen(forecast: Bands, held_out: Data) -> xr.DataArray:
    """The held-out values (time, state) of the forecast's run, without any rows that were fitted."""
    if (run := held_out_run(held_out, forecast.run, forecast.time_origin)) is None:
        labels = listed([each.label for each in held_out.runs])
        raise DataError(
            f"held_out has the runs {labels}, and none is the forecast's. Choose one with select(runs=...)."
        )
    if not (names := forecast.draws.indexes["state"]).isin(held_out.names).any():
        raise DataError(
            f"held_out has the columns {listed(held_out.names)}. Name them as the fit does: {listed(names)}."
        )
    if forecast.observed is not None:
        run = run.take(~np.isin(run.t, forecast.observed["time"].values))
    return xr.DataArray(run.x, {"time": run.t, "state": list(held_out.names)})


def held_out_run(held_out: Data, label: str | None, origin: str | None, alone: bool = True) -> Run | None:
    """The run of that label, on the fit's clock. If `alone`, a single run needs no matching label."""
    if not isinstance(held_out, Data):
        raise DataError(f"held_out must be Data, not a {type(held_out).__name__}. Wrap it first, as for fit.")
    offset = elapsed(held_out.time_origin, origin, "held_out")[0] if held_out.time_origin else 0.0
    runs = [run for run in held_out.runs if run.label == label or (alone and len(held_out.runs) == 1)]
    return runs[0].shifted(offset) if runs else None


def _curves(forecast: Bands, prob: float) -> tuple[np.ndarray, np.ndarray]:
    """Rising times, and (curve, time, state): the median, the band's edges, and those with measurement noise."""
    t, order = np.unique(forecast.draws["time"].values, return_index=True)
    median = forecast.median.values[order]
    edges = np.concatenate([forecast.band(prob, noise).values[:, order] for noise in (False, True)])
    return t, np.concatenate([median[None], smoothed(edges, median, prob, len(forecast.draws))])


def smoothed(edges: np.ndarray, centre: np.ndarray, prob: float, draws: int) -> np.ndarray:
    """Edges (edge, time, ...) without their Monte Carlo jitter. What stands out from it, as a dose does, stays."""
    if (window := min(len(centre) // 8, _WIDEST_WINDOW) | 1) < 5:
        return edges
    tail = (1 - prob) / 2
    relative_error = np.sqrt(tail * (1 - tail) / draws) / norm.pdf(norm.isf(tail)) / norm.isf(tail)
    with np.errstate(invalid="ignore"):
        reach = edges - centre
        slack = _MOST_ERRORS * relative_error * np.abs(reach)
        change = np.clip(savgol_filter(reach, window, 2, axis=1, mode="nearest") - reach, -slack, slack)
        # Under process noise the centre has jitter of its own, which a shorter window takes from the edges.
        further = savgol_filter(edges + change, min(window, _SHORT_WINDOW), 2, axis=1, mode="nearest") - edges
        change = np.where(np.abs(further) < slack, further, change)
    return edges + np.where(np.isfinite(change), change, 0)


def _follow_the_record(t: np.ndarray, curves: np.ndarray, names: pd.Index, past: Bands, prob: float) -> None:
    """Within the record, put in the filter's curves, from which the forecast carries on without a jump."""
    nodes, theirs = _curves(past, prob)
    inside = (t >= nodes[0]) & (t < nodes[-1])
    spacing = np.pad(np.diff(nodes), 1, mode="reflect")
    long = spacing[1:-1] > _LONG_GAP * np.maximum(spacing[:-2], spacing[2:])
    unknown = long[np.searchsorted(nodes, t[inside], side="right") - 1] & ~np.isin(t[inside], nodes)
    joined = np.where(unknown[:, None], np.nan, PchipInterpolator(nodes, theirs, axis=1)(t[inside]))
    for k, name in enumerate(past.draws["state"].values):
        if name not in names:
            continue
        own = curves[:, :, names.get_loc(name)]
        if past.draws.attrs["process_noise"]:
            own[:, inside] = joined[..., k]
        else:  # The states need no filter, and their curves hold between the rows too.
            own[3:, inside] = own[0, inside] + joined[3:, :, k] - joined[0, :, k]
