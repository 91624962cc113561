"""An input as a function of time: a polynomial in each cell between its samples, given by Bézier control points.

A Bézier curve stays within the range of its control points, so rounding cannot take an input below zero, where its
square root would be undefined.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

# A quintic spline passes a sine with six samples to its period to 1 part in 8000, and a cubic to 1 in 300.
SMOOTH_DEGREE = 5
ROUNDING = 1e-12  # Times or values that differ by less than this share of their size are the same.


def bezier(points: Sequence[Any], share: Any) -> Any:
    """The curve of these control points, a `share` of the way from the first to the last."""
    degree = len(points) - 1
    parts = [math.comb(degree, i) * share**i * (1 - share) ** (degree - i) * points[i] for i in range(degree + 1)]
    return sum(parts[1:], parts[0])


@dataclass(frozen=True, eq=False)
class Signal:
    """One input. It holds its first value before its first time, and its last value from its last time on.

    Attributes:
        times: Distinct and increasing.
        points: (cell, control point), with a constant cell before the first time and one after the last.
    """

    times: np.ndarray
    points: np.ndarray

    @classmethod
    def through(cls, times: Any, values: Any, between: str = "linear") -> "Signal":
        """The signal that follows a rule between samples at sorted times. A repeated time may be a jump."""
        times, values = np.asarray(times, dtype=float), np.asarray(values, dtype=float)
        knots, first = np.unique(times, return_index=True)
        arriving, leaving = values[first], values[np.append(first[1:], len(times)) - 1]
        if between == "smooth" and np.ptp(values) > 0:
            cells = _spline_cells(knots, arriving, leaving)
        else:
            cells = np.column_stack([leaving[:-1], leaving[:-1] if between == "held" else arriving[1:]])
        ones = np.ones(cells.shape[1])
        return cls(knots, np.vstack([values[0] * ones, cells, values[-1] * ones]))

    @property
    def degree(self) -> int:
        return self.points.shape[1] - 1

    @cached_property
    def widths(self) -> np.ndarray:
        """Of each cell."""
        return np.diff(self.times, prepend=-np.inf, append=np.inf)

    @cached_property
    def breaks(self) -> np.ndarray:
        """The times at which one polynomial gives way to another."""
        if self.degree > 1:
            return self.times
        (first, last), widths = self.points.T, self.widths
        slopes, rounding = (last - first) / widths, ROUNDING * np.abs(self.points).max()
        bent = np.abs(np.diff(slopes)) * np.minimum(np.minimum(widths[:-1], widths[1:]), np.ptp(self.times)) > rounding
        return self.times[bent | (np.abs(first[1:] - last[:-1]) > rounding)]

    def __call__(self, t: Any) -> np.ndarray:
        """The value at each time, after any jump there."""
        cell = np.searchsorted(self.times, t, side="right")
        return np.asarray(bezier(np.moveaxis(self.points[cell], -1, 0), self._share(cell, t)))

    def over(self, starts: np.ndarray, ends: np.ndarray, degree: int) -> np.ndarray:
        """The control points (stretch, point) of stretches of time that hold no break."""
        if self.degree == 1:  # A line may run on through several cells. The margin skips a jump that rounding let in.
            margin = 1e-6 * (ends - starts)
            cells = (np.searchsorted(self.times, t, side="right") for t in (starts + margin, ends - margin))
            pairs = zip(cells, (starts, ends), strict=True)
            line = [bezier(self.points[cell].T, self._share(cell, t)) for cell, t in pairs]
            return np.stack([bezier(line, share) for share in np.linspace(0, 1, degree + 1)], axis=-1)
        cell = np.searchsorted(self.times, (starts + ends) / 2, side="right")
        shares, points = [self._share(cell, t)[:, None] for t in (starts, ends)], []
        for i in range(degree + 1):  # De Casteljau's rule, with the end's share in i of its rounds.
            blossom = self.points[cell]
            for turn in range(degree):
                blossom = bezier([blossom[:, :-1], blossom[:, 1:]], shares[turn < i])
            points.append(blossom[:, 0])
        return np.stack(points, axis=-1)

    def then(self, time: float, later: "Signal") -> "Signal":
        """This signal up to a time, and another from there on."""
        early, late = np.append(self.times[self.times < time], time), np.append(time, later.times[later.times > time])
        degree = max(self.degree, later.degree)
        cells = [each.over(times[:-1], times[1:], degree) for each, times in ((self, early), (later, late))]
        first, last = (np.full(degree + 1, value) for value in (self.points[0, 0], later.points[-1, 0]))
        return Signal(np.union1d(early, late), np.vstack([first, *cells, last]))

    def above_zero(self) -> "Signal":
        """The signal without the dips that a spline makes between samples that are not negative."""
        return Signal(self.times, np.maximum(self.points, 0)) if self.points[:, 0].min() >= 0 else self

    def _share(self, cell: np.ndarray, t: Any) -> np.ndarray:
        return np.clip((t - self.times[np.maximum(cell - 1, 0)]) / self.widths[cell], 0, 1)


def control_points(signals: Sequence[Signal], starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """(stretch, point, input) for several signals, all in the degree that the smoothest needs."""
    degree = max((signal.degree for signal in signals), default=1)
    points = [signal.over(starts, ends, degree) for signal in signals]
    return np.stack(points, axis=-1) if points else np.empty((len(starts), degree + 1, 0))


def _spline_cells(knots: np.ndarray, arriving: np.ndarray, leaving: np.ndarray) -> np.ndarray:
    """The control points of an interpolating spline, which starts afresh at each jump."""
    from scipy.interpolate import make_interp_spline

    shares = np.linspace(0, 1, SMOOTH_DEGREE + 1)
    edges = np.unique([0, *np.flatnonzero(arriving != leaving), len(knots) - 1])
    values = [np.empty((0, len(shares)))]
    for first, last in zip(edges, edges[1:], strict=False):
        times = knots[first : last + 1] - knots[first]
        samples = np.append(leaving[first:last], arriving[last])
        spline = make_interp_spline(times, samples, k=min(SMOOTH_DEGREE, len(times) - 1))
        values.append(spline(times[:-1, None] + shares * np.diff(times)[:, None]))
    bernstein = bezier(list(np.eye(len(shares))), shares[:, None])
    # Across a long gap a spline can swing far beyond anything that was recorded. A line stands in there.
    curves, lines = np.vstack(values), bezier([leaving[:-1, None], arriving[1:, None]], shares)
    wild = (np.abs(curves - lines) > np.ptp([arriving, leaving]) / 2).any(axis=1, keepdims=True)
    cells = np.linalg.solve(bernstein, np.where(wild, lines, curves).T).T
    cells[:, 0], cells[:, -1] = leaving[:-1], arriving[1:]
    return cells
