"""Simulated futures, one for each posterior draw, and the bands that they span."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from ...dynamics.failures import STEPS_REMEDY, out_of_steps
from ...errors import ModelError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_REPLICATES = 20
MOST_REPLICATE_VALUES = 4_000_000


def check_probability(prob: float) -> None:
    """Refuse an interval's probability that is not between 0 and 1."""
    if not 0 < prob < 1:
        raise ModelError(f"prob must lie between 0 and 1, but it is {prob}. For a 90% interval use 0.9.")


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


class Forecast:
    """What the posterior predicts. `Posterior.predict` makes one.

    Attributes:
        draws: The states without measurement noise, with dims (draw, time, state), then x and y for
            a field. A draw is NaN from the time at which it blows up.
        observed: The measurements of the run that is forecast, or None after a new start.
    """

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
        self._measure = measure

    @cached_property
    def measurements(self) -> xr.DataArray:
        """The draws with measurement noise added. A state that is never measured gets none."""
        return self._measure()

    @cached_property
    def _replicates(self) -> np.ndarray:
        """Several measurements of each draw where that is cheap, since one each leaves a ragged band."""
        repeats = min(MOST_REPLICATE_VALUES // self.draws.size, MOST_REPLICATES)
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
    def median(self) -> xr.DataArray:
        """The median of the surviving draws; NaN where most have blown up."""
        alive = self._blown_up.mean(axis=0) < 0.5
        median = self.draws.isel(draw=0, drop=True).copy()
        median[~alive] = np.nan
        median[alive] = np.nanmedian(self.draws.values[:, alive], axis=0)
        return median

    def band(self, prob: float = 0.9, noise: bool = False) -> xr.DataArray:
        """The central band that holds `prob` of the draws: `lower, upper = forecast.band(0.9)`.

        With `noise=True` it is the band for a new measurement, otherwise for the true state.
        Draws that blew up count as outside the band, so it widens with them, and it is infinite
        where more than `1 - prob` of the draws have.
        """
        bounds = central_interval(self._replicates if noise else self.draws.values, prob)
        coords = {"bound": ["lower", "upper"], **self.draws.isel(draw=0, drop=True).coords}
        return xr.DataArray(bounds, coords, ("bound", *self.draws.dims[1:]))

    def to_frame(self, prob: float = 0.9) -> pd.DataFrame:
        """The median, both bands and the share of draws that have blown up, by time and state."""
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
        return xr.Dataset(columns).to_dataframe(dim_order=self.draws.dims[1:])[list(columns)]

    def plot(self, prob: float = 0.9, *, axes: Any = None) -> Figure:
        """Draw the median and both bands over the data, one panel (one of `axes`) for each state."""
        from ...plots.series import Series, plot_bands

        band, noisy = self.band(prob).values, self.band(prob, noise=True).values
        series = []
        for k, name in enumerate(self.draws["state"].values):
            points = None
            if self.observed is not None and name in self.observed["state"]:
                points = self.observed["time"].values, self.observed.sel(state=name).values
            t, median = self.draws["time"].values, self.median.values[:, k]
            series.append(Series(str(name), t, median, band[..., k], noisy[..., k], points))
        return plot_bands(series, self.time_name, prob, self._failure_note(), axes)

    def _failure_note(self) -> str:
        if not self.failed:
            return ""
        exhausted = out_of_steps(self.draws.values).reshape(len(self.draws), -1).any(axis=1)
        notes = []
        for chosen, what, remedy in ((~exhausted, "blow up", ""), (exhausted, "run out of steps", f". {STEPS_REMEDY}")):
            if (lost := self._blown_up & chosen[:, None]).any():
                share, first = 100 * lost.any(axis=1).mean(), self.draws["time"].values[lost.any(axis=0)].min()
                notes.append(f"{share:.3g}% of the draws {what}, the first by {self.time_name} = {first:g}{remedy}")
        return "; ".join(notes)

    def __repr__(self) -> str:
        t = self.draws["time"].values
        states = ", ".join(map(str, self.draws["state"].values))
        return (
            f"Forecast of {states} at {len(t)} times from {t.min():g} to {t.max():g}, "
            f"with {self.draws.sizes['draw']} draws; {self._failure_note() or 'none blows up'}."
        )
