"""What a field's data say about where to simulate: its boundaries, and its state without the noise."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from scipy import fft

from ...data.arrays import numbers
from ...data.field import Field
from ...errors import DataError, ModelError
from ...numerics.smoothing import spline_degree, survey
from ...numerics.splines import spline_fit
from ...numerics.stencils import along, is_even

BOUNDARIES = ("auto", "periodic", "data", "fixed")
_EDGE_SAMPLES = 4  # Boundary values are tabulated this many times per measured step.


class Domain:
    """A field's grid, with the boundary of each space axis settled.

    Attributes:
        periods: For each space axis, the number of points in one period, or `None` if it has ends. It is one
            less than the grid's length where the last point repeats the first.
    """

    def __init__(self, field: Field, boundary: str = "auto") -> None:
        if boundary not in BOUNDARIES:
            raise ModelError(f"boundary must be one of {BOUNDARIES}, not {boundary!r}.")
        field = field.completed
        self.field, self.fixed = field, boundary == "fixed"
        self.grids = [field.grids[axis] for axis in field.space]
        self.survey = survey(field.values, [field.t, *self.grids], precision=1e-4)
        self.periods: list[int | None] = [None] * len(self.grids)
        self._harmonics = [0] * len(self.grids)
        for axis, grid in enumerate(self.grids if boundary in ("auto", "periodic") else ()):
            if not is_even(grid):
                if boundary == "periodic":
                    raise ModelError('A periodic boundary needs even steps in space. Use boundary="data".')
                continue
            lines = self.survey.lines[axis + 1]
            plain, closed = (_fourier_fit(lines, period) for period in (len(grid), len(grid) - 1))
            # Most periodic grids leave out the repeated end, so the data must clearly show one that does not.
            risk, harmonics, period = closed if closed[0] < plain[0] - 8 * np.sqrt(lines.shape[1]) else plain
            if boundary == "periodic" or (risk < 1.1 * self.survey.risks[axis + 1] and _joins_up(lines[:period])):
                self.periods[axis], self._harmonics[axis] = period, harmonics

    def smooth(self, values: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Values (field, t, x[, y]) on the data's grid, without their noise and at other times."""
        return self._smooth_space(along(self._time_weights(times), values, 1))

    def _time_weights(self, times: np.ndarray) -> np.ndarray:
        t = self.field.t
        fit = spline_fit(t, min(int(1.3 * self.survey.sizes[0]), len(t)), 5)
        return fit.derivatives(times, 0)[0] @ fit.projector

    def _smooth_space(self, values: np.ndarray) -> np.ndarray:
        for axis, (grid, period) in enumerate(zip(self.grids, self.periods, strict=True), start=2):
            if period:
                spectrum = fft.rfft(values.take(range(period), axis), axis=axis)
                kept = spectrum.take(range(min(self._harmonics[axis - 2] + 1, spectrum.shape[axis])), axis)
                values = fft.irfft(kept, period, axis=axis).take(range(len(grid)), axis, mode="wrap")
            else:
                fit = spline_fit(grid, self.survey.sizes[axis - 1], spline_degree(0))
                values = along(fit.basis, fit.fit_along(values, axis), axis)
        return values

    def measured_start(self, time: float) -> tuple[float, np.ndarray]:
        """The last measured time that is not after `time`, and the smoothed fields then."""
        t = self.field.t
        index = np.searchsorted(t, time + 1e-9 * (t[1] - t[0]), side="right") - 1
        if index < 0:
            raise DataError(f"t starts at {time:g}, before the data do at {t[0]:g}. Start later, or give x0.")
        start = min(t[index], time)
        return start, self.smooth(self.field.values, np.array([start]))[:, 0]

    def start_errors(self, time: float, sigma: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """For each row of `sigma` (draw, field), what such noise leaves in a smoothed start."""
        spread = np.linalg.norm(self._time_weights(np.array([time]))) * sigma
        noise = rng.standard_normal((*sigma.shape, *map(len, self.grids)))
        noise *= self._inflation[:, np.abs(self.field.t - time).argmin()] if self.field.excess else 1.0
        return self._smooth_space(noise) * spread.reshape(*sigma.shape, *[1] * len(self.grids))

    def edge_values(self, pinned: np.ndarray, start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Times, and values (time, field, point) at the points of the mask `pinned`."""
        if self.fixed or not pinned.any():
            return self.field.t[[0, -1]], np.array([start[:, pinned]] * 2)
        return self._edge_times, self._smooth_edges(self.field.values, pinned)

    def edge_errors(self, pinned: np.ndarray, sigma: np.ndarray, rng: np.random.Generator) -> Any:
        """What noise of size `sigma` (field) leaves in the boundary values that come from the data."""
        if self.fixed or not pinned.any():
            return 0.0
        noise = rng.standard_normal(self.field.values.shape) * (self._inflation if self.field.excess else 1.0)
        return sigma[:, None] * self._smooth_edges(noise, pinned)

    @cached_property
    def _inflation(self) -> np.ndarray:
        """The factor (field, t, x[, y]) by which blank cells magnify the noise."""
        inflation = np.ones(self.field.values.shape)
        for k, name in enumerate(self.field.names):
            inflation[k] = np.sqrt(1 + self.field.excess.get(name, 0.0) / self.survey.sigma[k] ** 2)
        return inflation

    @property
    def _edge_times(self) -> np.ndarray:
        t = self.field.t
        return np.interp(np.arange(_EDGE_SAMPLES * (len(t) - 1) + 1) / _EDGE_SAMPLES, np.arange(len(t)), t)

    def _smooth_edges(self, values: np.ndarray, pinned: np.ndarray) -> np.ndarray:
        edges = self._smooth_space(values)[:, :, pinned]
        return along(self._time_weights(self._edge_times), edges, 1).swapaxes(0, 1)

    def given_start(self, x0: Any) -> tuple[np.ndarray, bool]:
        """A user's start as (field, x[, y]), and whether it came without the axis of fields."""
        names, shape = self.field.names, tuple(map(len, self.grids))
        if isinstance(x0, Mapping):
            if set(x0) != set(names):
                raise DataError(f"x0 names {list(x0)}, but needs each of {list(names)}.")
            x0 = [x0[name] for name in names]
        if np.iscomplexobj(x0):
            x0 = np.array([np.real(x0), np.imag(x0)]) if len(names) == 2 and np.shape(x0) == shape else np.real(x0)
        start = numbers(x0, "x0")
        bare = len(names) == 1 and start.shape == shape
        if not (bare or start.shape == (len(names), *shape)) or not np.isfinite(start).all():
            raise DataError(
                f"x0 has shape {start.shape}, but needs a finite value at every point of the data's grid: "
                f"(field, {', '.join(self.field.space)}) is {(len(names), *shape)}."
            )
        return start.reshape(len(names), *shape), bare


def _fourier_fit(lines: np.ndarray, period: int) -> tuple[float, int, int]:
    """Mallows' Cp of the best Fourier series for lines with unit noise, its harmonics, and `period`."""
    power = (np.abs(fft.rfft(lines[:period], axis=0, norm="ortho")) ** 2).sum(axis=1)
    power[-1] /= 2 - period % 2  # An even period's shortest wave has a cosine but no sine.
    left = 2 * np.append(np.cumsum(power[:0:-1])[::-1], 0.0)
    risks = left + 2 * lines.shape[1] * (2 * np.arange(len(power)) + 1)
    repeat = np.sum((lines[period:] - lines[0]) ** 2) / 2
    return float(risks.min() + repeat), int(risks.argmin()), period


def _joins_up(lines: np.ndarray) -> bool:
    """Whether the lines are no rougher across their ends than somewhere inside."""
    roughness = (np.diff(np.concatenate([lines, lines[:4]]), 4, axis=0) ** 2).sum(axis=1)
    return bool(roughness[-4:].max() <= 3 * roughness[:-4].max())
