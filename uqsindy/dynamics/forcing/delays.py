"""Delayed inputs. Over each step, one is replaced by the line with the same mean and first moment.

Those come from the input's first two integrals, so a solution is smooth in the delay even if the input jumps.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .signals import Signal, bezier


class History(NamedTuple):
    """One input's cells, for several runs end to end.

    Attributes:
        starts: When each cell begins. A run's first cell reaches back without end.
        integral: (power, cell), the input's second integral as a polynomial in the time since the cell began.
        bounds: No line goes beyond these two values.
    """

    starts: Any
    integral: Any
    bounds: Any

    @classmethod
    def of(cls, signals: Sequence[Signal]) -> tuple["History", np.ndarray]:
        """The history of one signal for each run, and the first and last cell (run, 2) of each."""
        degree = max(signal.degree for signal in signals)
        starts, integrals = zip(*(_integrated(signal, degree) for signal in signals), strict=True)
        low, high = min(signal.points.min() for signal in signals), max(signal.points.max() for signal in signals)
        edges = np.cumsum([0, *map(len, starts)], dtype=np.int32)
        # A step's line overshoots a jump within it by at most a third of the jump.
        bounds = np.array([low, high]) + np.array([-1, 1]) * (high - low) / 3
        return cls(np.concatenate(starts), np.hstack(integrals), bounds), np.column_stack([edges[:-1], edges[1:] - 1])

    def line(self, xp: Any, cells: Any, start: Any, length: Any) -> Any:
        """The two ends of the line that stands for the input from `start` on, in the run with these `cells`."""
        (twice_before, once_before, _), (twice, once, _) = (self.at(xp, cells, t) for t in (start, start + length))
        length = xp.where(length > 0, length, 1.0)
        mean = (once - once_before) / length
        rise = 3 * (once + once_before - 2 * (twice - twice_before) / length) / length
        return xp.clip(xp.stack([mean - rise, mean + rise]), self.bounds[0], self.bounds[1])

    def at(self, xp: Any, cells: Any, t: Any) -> tuple[Any, Any, Any]:
        """The input's second integral, its first, and its value."""
        cell = cells[0] + xp.zeros(xp.shape(t), np.int32)
        for level in reversed(range(len(self.starts).bit_length())):  # Bisection, unrolled for fused loops.
            later = xp.minimum(cell + 2**level, cells[1])
            cell = xp.where(self.starts[later] <= t, later, cell)
        elapsed, twice, once, value = t - self.starts[cell], 0.0, 0.0, 0.0
        for coefficient in self.integral[:, cell][::-1]:
            twice, once, value = twice * elapsed + coefficient, once * elapsed + twice, value * elapsed + 2 * once
        return twice, once, value


def _integrated(signal: Signal, degree: int) -> tuple[np.ndarray, np.ndarray]:
    """The starts and the polynomials of one run's cells, merged where the signal does not break."""
    knots = np.union1d(signal.breaks, signal.times[[0, -1]])
    widths, shares = np.diff(knots), np.linspace(0, 1, degree + 1)
    values = bezier(list(signal.over(knots[:-1], knots[1:], degree).T), shares[:, None])
    powers = np.arange(degree + 1)[:, None]
    inner = np.linalg.solve(shares[:, None] ** powers.T, values) / widths**powers
    outer = (powers == 0) * signal.points[[0, -1], 0]
    terms, widths = np.hstack([outer[:, :1], inner, outer[:, 1:]]), np.pad(widths, 1)
    for _ in range(2):
        terms = terms / np.arange(1, len(terms) + 1)[:, None]
        gains = (terms * widths ** np.arange(1, len(terms) + 1)[:, None]).sum(axis=0)
        terms = np.vstack([np.cumsum(gains) - gains, terms])
    return np.append(knots[0], knots), terms
