"""Detection limits and saturation: values that say only on which side of a limit they lie."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..errors import DataError
from .arrays import is_sequence, numbers
from .names import position

Limits = dict[str, tuple[float | None, float | None]]
EXAMPLE = 'as in limits={"conc": (0.5, None)}'


def stated_limits(limits: Any, names: Sequence[str]) -> Limits:
    """The user's limits by state, checked, with None for no limit."""
    if not isinstance(limits, Mapping | None):
        raise DataError(f"limits must map each column to its low and high limit, {EXAMPLE}.")
    checked: Limits = {}
    for name, pair in (limits or {}).items():
        if not is_sequence(pair) or np.shape(pair) != (2,):
            raise DataError(f"The limits of {name!r} are {pair!r}. Give a low and a high one, {EXAMPLE}.")
        low, high = numbers(pair, f"The limits of {name!r}").tolist()
        if low >= high or low == np.inf or high == -np.inf:
            raise DataError(f"The limits of {name!r} are {pair!r}. Give the low one first, {EXAMPLE}.")
        checked[names[position(name, names, "state")]] = (_finite(low), _finite(high))
    return checked


def censor(x: np.ndarray, marks: Any, limits: Limits, names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """One run's values cut off at the limits, and for each cell -1 (at or below), 0 or +1 (at or above).

    `marks` says the same of cells that hold a limit of their own, which they keep.
    """
    sides = np.zeros(x.shape) if marks is None else numbers(marks, "censored")
    sides = sides[:, None] if sides.ndim == 1 else sides
    if sides.shape != x.shape or not np.isin(sides, (-1, 0, 1)).all():
        raise DataError(f"censored must hold -1, 0 or 1 for each of the {x.shape} values of its run.")
    low, high = np.array([limits.get(name, (None, None)) for name in names], dtype=float).T
    below, above = (x <= low) & (sides <= 0), (x >= high) & (sides >= 0)
    sides = np.select([below, above, np.isnan(x)], [-1, 1, 0], sides)
    return np.select([below, above], [low, high], x), sides.astype(np.int8)


def with_shown_limits(limits: Limits, x: np.ndarray, sides: np.ndarray, names: Sequence[str]) -> Limits:
    """The stated limits, and those that all the marked cells of a column share and no value passes."""
    found: Limits = {}
    for name, values, marks in zip(names, x.T, sides.T, strict=True):
        low, high = limits.get(name, (None, None))
        if marks.any() and marks[~np.isnan(values)].all():
            raise DataError(f"Every value of {name!r} is at or beyond a limit. Check its limits, or leave it out.")
        if (marks < 0).any() and values[marks < 0].max() == np.nanmin(values):
            low = float(np.nanmin(values)) if low is None else low
        if (marks > 0).any() and values[marks > 0].min() == np.nanmax(values):
            high = float(np.nanmax(values)) if high is None else high
        if (low, high) != (None, None):
            found[name] = (low, high)
    return found


def _finite(limit: float) -> float | None:
    return limit if np.isfinite(limit) else None
