"""Simulated futures, one for each posterior draw, and the bands that they span."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from numbers import Real
from typing import Self

import numpy as np
import pandas as pd
import xarray as xr

from ...data.arrays import on_calendar
from ...data.runs import Data
from ...dynamics.failures import STEPS_REMEDY, out_of_steps
from ...errors import ModelError
from .region import outside_record

MOST_REPLICATES = 20
MOST_REPLICATE_VALUES = 4_000_000


def check_probability(prob: float) -> None:
    """Refuse an interval's probability that is not between 0 and 1."""
    if not (isinstance(prob, Real) and 0 < prob < 1):
        raise ModelError(f"prob must lie between 0 and 1, but it is {prob!r}. For a 90% interval use 0.9.")


def central_interval(draws: np.ndarray, prob: float) -> np.ndarray:
    """Lower and upper bounds that hold `prob` of *all* draws along axis 0.

    A draw that is not finite counts as lying outside. The bounds therefore widen as draws fail,
    and are infinite where fewer than `prob` of them are left.
    """
    check_probability(prob)
    total = len(draws)
    finite = np.isfinite(draws)
    ordered = np.sort(np.where(finite, draws, np.nan), axis=0)
    left = finite.sum(axis=0)
    tail = np.clip(1 - prob * total / np.maximum(left, 1), 0, None) / 2
    last = np.maximum(left - 1, 0)
    position = np.stack([tail * last, (1 - tail) * last])
    below = np.take_along_axis(ordered, np.floor(position).astype(int), axis=0)
    above = np.take_along_axis(ordered, np.ceil(position).astype(int), axis=0)
    bounds = below + position % 1 * (above - below)
    unbounded = np.array([-np.inf, np.inf]).reshape(2, *[1] * left.ndim)
    return np.where(left >= prob * total, bounds, unbounded)


def _in_blocks(summary: Callable[[np.ndarray], np.ndarray], draws: np.ndarray) -> np.ndarray:
    """A summary (bound, ...) of draws (draw, ...), some columns at a time, since sorting copies them several times."""
    flat = draws.reshape(len(draws), -1)
    blocks = np.array_split(flat, min(1 + flat.size // MOST_REPLICATE_VALUES, flat.shape[1]), axis=1)
    return np.concatenate(list(map(summary, blocks)), axis=1).reshape(-1, *draws.shape[1:])


class Bands:
    """The numbers of a `Forecast`, from which its plot is made."""

    def __init__(
        self,
        draws: xr.DataArray,
        measure: Callable[[], xr.DataArray],
        observed: xr.DataArray | None = None,
        time_name: str = "t",
    ) -> None:
        self.draws = draws
        self.observed = observed
        self.time_name = time_name
        self.run: str | None = None
        self.time_origin: str | None = None
        self.filtered: Bands | None = None
        self._measure = measure
        self._data: Data | None = None

    def belongs_to(self, data: Data, run: str, filtered: xr.DataTree | None = None) -> Self:
        """Tie the forecast to a run: its dates and, if it follows the record, the fit's group `filtered`."""
        self._data, self.run, self.time_origin = data, run, data.time_origin
        if data.time_origin is not None:
            self.draws = self.draws.assign_coords(
                date=("time", on_calendar(self.draws["time"].values, data.time_origin))
            )
        if filtered is not None and self.observed is not None:
            past = filtered.to_dataset().isel(node=filtered["node_run"].values == run)
            past = past.rename(node_time="time").swap_dims(node="time").rename(replicate="draw")
            self.filtered = type(self)(past["value"].assign_attrs(filtered.attrs), lambda: past["measurement"])
        return self

    @cached_property
    def measurements(self) -> xr.DataArray:
        """The draws with measurement noise added. A state that is never measured gets none."""
        return self._measure().assign_coords(self.draws.coords)

    @cached_property
    def _replicates(self) -> np.ndarray:
        """Several measurements of each draw where that is cheap, since one each leaves a ragged band."""
        repeats = min(MOST_REPLICATE_VALUES // self.draws.size, MOST_REPLICATES)
        if repeats < 2:
            return self.measurements.values
        return np.concatenate([self.measurements.values, *(self._measure().values for _ in range(repeats - 1))])

    @property
    def failed(self) -> float:
        """The share of draws that blew up, or ran out of solver steps, before the last time."""
        return float(self._blown_up.any(axis=1).mean())

    @cached_property
    def _blown_up(self) -> np.ndarray:
        values = self.draws.values
        return ~np.isfinite(values).all(axis=tuple(range(2, values.ndim)))

    @cached_property
    def leaves_data_at(self) -> float | None:
        """The first time at which most draws are outside the region that the data visited, or None.

        Nothing has tested the equations there, so the bands hold only if the library contains the true terms.
        """
        t = self.draws["time"].values
        outside = (self._share_outside() > 0.5) & (self._blown_up.mean(axis=0) < 0.5)
        if self.observed is not None:  # The record itself is what was visited, between its readings too.
            outside &= t > self.observed["time"].values.max()
        return float(t[outside].min()) if outside.any() else None

    def _share_outside(self) -> np.ndarray:
        return np.zeros(self.draws.sizes["time"]) if self._data is None else outside_record(self._data, self.draws)

    @cached_property
    def median(self) -> xr.DataArray:
        """The median of the surviving draws; NaN where most have blown up."""
        alive = self._blown_up.mean(axis=0) < 0.5
        median = self.draws.isel(draw=0, drop=True).copy()
        median[~alive] = np.nan
        if alive.any():
            median[alive] = _in_blocks(lambda part: np.nanmedian(part, axis=0)[None], self.draws.values[:, alive])[0]
        return median

    def band(self, prob: float = 0.9, noise: bool = False) -> xr.DataArray:
        """The central band that holds `prob` of the draws: `lower, upper = forecast.band(0.9)`.

        With `noise=True` it is the band for a new measurement, otherwise for the true state.
        Draws that blew up count as outside the band, so it widens with them, and it is infinite
        where more than `1 - prob` of the draws have.
        """
        bounds = _in_blocks(lambda part: central_interval(part, prob), self._replicates if noise else self.draws.values)
        coords = {"bound": ["lower", "upper"], **self.draws.isel(draw=0, drop=True).coords}
        return xr.DataArray(bounds, coords, ("bound", *self.draws.dims[1:]))

    def to_frame(self, prob: float = 0.9) -> pd.DataFrame:
        """The median, both bands and the share of draws that have blown up, by time and state; and any dates."""
        lower, upper = self.band(prob).drop_vars("bound")
        noisy_lower, noisy_upper = self.band(prob, noise=True).drop_vars("bound")
        columns = {
            "median": self.median,
            "lower": lower,
            "upper": upper,
            "measured_lower": noisy_lower,
            "measured_upper": noisy_upper,
            "failed": ("time", self._blown_up.mean(axis=0)),
        }
        dated = ["date"] * ("date" in self.draws.coords)
        return xr.Dataset(columns).to_dataframe(dim_order=self.draws.dims[1:])[[*columns, *dated]]

    def _caveats(self) -> str:
        return "; ".join(filter(None, [self._failure_note(self._filtered_until()), self._region_note()]))

    def _region_note(self) -> str:
        if (time := self.leaves_data_at) is None:
            return ""
        return f"leaves the region that the data visited at {self.time_name} = {self._shown(time)}"

    def _filtered_until(self) -> float:
        """The record's end if the forecast spans it, so that its plot shows the filter up to there."""
        t, end = self.draws["time"].values, -np.inf if self.filtered is None else self.filtered.draws["time"].values[-1]
        return end if t.min() < end <= t.max() else -np.inf

    def _failure_note(self, since: float = -np.inf) -> str:
        if not self.failed:
            return ""
        exhausted = np.asarray(out_of_steps(self.draws.values).reshape(len(self.draws), -1).any(axis=1))
        failed = self._blown_up & (self.draws["time"].values >= since)
        notes = []
        for chosen, what, remedy in ((~exhausted, "blow up", ""), (exhausted, "run out of steps", f". {STEPS_REMEDY}")):
            if (lost := failed & chosen[:, None]).any():
                share, first = 100 * lost.any(axis=1).mean(), self.draws["time"].values[lost.any(axis=0)].min()
                notes.append(
                    f"{share:.3g}% of the draws {what}, the first by {self.time_name} = {self._shown(first)}{remedy}"
                )
        return "; ".join(notes)

    def _shown(self, time: float) -> str:
        if self.time_origin is None:
            return f"{time:g}"
        return (
            str(on_calendar(time, self.time_origin).astype("datetime64[s]")).removesuffix("T00:00:00").replace("T", " ")
        )

    def __repr__(self) -> str:
        t = self.draws["time"].values
        states = ", ".join(map(str, self.draws["state"].values))
        return (
            f"Forecast of {states} at {len(t)} times from {self._shown(t.min())} to {self._shown(t.max())}, "
            f"with {self.draws.sizes['draw']} draws; {self._failure_note() or 'none blows up'}."
            + (f" It {note}." if (note := self._region_note()) else "")
        )
