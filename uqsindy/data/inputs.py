"""What a known input does between its samples: it is held, linear or smooth."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..errors import DataError
from .arrays import numbers
from .names import listed, position

BETWEEN = ("held", "linear", "smooth")
FLAT_STEP = 0.02  # of the largest step, so that a recorded switch may carry a little noise
FLAT_SHARE = 1 / 3  # a random binary sequence, the busiest of held signals, repeats half of its samples
CLEARLY = 1.5  # one prediction beats another if its mean error is this many times smaller
NEIGHBOURS = 6  # on each side; enough to follow a signal that fills two thirds of the band below Nyquist's
MAX_PREDICTIONS = 5000  # settle a mean error to a few percent


def stated_between(between: Mapping[str, str] | str | None, names: Sequence[str]) -> dict[str, str]:
    """The rules that the user gave, by input. One word stands for every input."""
    if not isinstance(between, Mapping | None):
        between = dict.fromkeys(names, between)
    for name, rule in (between or {}).items():
        if not isinstance(rule, str) or rule not in BETWEEN:
            raise DataError(f"between is {rule!r} for the input {name!r}. Give one of {listed(BETWEEN)}.")
    return {names[position(name, names, "input")]: rule for name, rule in (between or {}).items()}


def choose_between(times: Sequence[np.ndarray], samples: Sequence[np.ndarray]) -> str:
    """The rule that one input's samples show, in all its runs, by how well it predicts each from the others.

    Held, if the input is often flat and a line does no better than the last value. Smooth, if a polynomial
    through many neighbours does clearly better than a line. Otherwise linear, which assumes the least.
    """
    t, u, stretch = _stretches(times, samples)
    steps = np.where(np.diff(stretch) == 0, np.diff(u), np.nan)
    sizes = np.abs(steps[~np.isnan(steps)])
    if not sizes.any():
        return "linear"
    line_error = np.abs(np.diff(np.nan_to_num(steps), prepend=0, append=0)).sum() / 2
    if np.mean(sizes <= FLAT_STEP * sizes.max()) >= FLAT_SHARE and sizes.sum() < CLEARLY * line_error:
        return "held"
    side = min(NEIGHBOURS, np.bincount(stretch).max() // 4)
    if side < 2:
        return "linear"
    rows = side + np.flatnonzero(stretch[: -2 * side] == stretch[2 * side :])
    rows = rows[:: 1 + len(rows) // MAX_PREDICTIONS]
    line, curve = (_prediction_error(t, u, rows, count) for count in (1, side))
    rounding = np.sqrt(np.finfo(float).eps) * sizes.mean()
    return "smooth" if CLEARLY * curve + rounding < line else "linear"


def _stretches(times: Sequence[np.ndarray], samples: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The given samples in order, and the number of each one's stretch. A run's end or a stated jump ends one."""
    run = np.repeat(np.arange(len(times)), list(map(len, times)))
    t, u = np.concatenate(times), np.concatenate(samples)
    order = np.lexsort((t, run))
    order = order[~np.isnan(u[order])]
    run, t, u = run[order], t[order], u[order]
    starts = (np.diff(run, prepend=-1) != 0) | (np.diff(t, prepend=np.nan) == 0)
    repeats = (np.diff(run, prepend=-1) == 0) & starts & (np.diff(u, prepend=np.nan) == 0)
    return t[~repeats], u[~repeats], np.cumsum(starts[~repeats])


def _prediction_error(t: np.ndarray, u: np.ndarray, rows: np.ndarray, side: int) -> float:
    """The mean miss at `rows` of Lagrange's polynomial through `side` samples before and after each."""
    others = rows[:, None] + np.r_[-side:0, 1 : side + 1]
    offsets = t[others] - t[rows, None]
    itself = np.eye(2 * side, dtype=bool)
    factors = offsets[:, None, :] / np.where(itself, offsets[:, None, :], offsets[:, None, :] - offsets[:, :, None])
    return np.abs((factors.prod(axis=2) * (u[others] - u[rows, None])).sum(axis=1)).mean()


def given_samples(value: Any, t: np.ndarray, what: str) -> np.ndarray:
    """An input at every time, from a constant or from samples, with NaN where it is blank."""
    samples = numbers(value, what)
    if samples.ndim and (samples.size != len(t) or len(samples) != len(t)):
        raise DataError(
            f"{what} has shape {samples.shape} for {len(t)} times. Give one value for each time, or a constant."
        )
    if np.isinf(samples).any() or np.isnan(samples).all():
        raise DataError(f"{what} is {'infinite' if np.isinf(samples).any() else 'blank'}. Give it finite values.")
    return np.broadcast_to(samples.ravel(), t.shape)


def input_samples(value: Any, t: np.ndarray, what: str, between: str = "linear") -> np.ndarray:
    """`given_samples`, with the blanks filled by the rule `between`."""
    samples = given_samples(value, t, what)
    given = ~np.isnan(samples)
    if given.all():
        return samples
    order = np.argsort(t[given], kind="stable")
    known_t, known = t[given][order], samples[given][order]
    if np.ptp(known) > 0 and (known_t[0] > t.min() or (known_t[-1] < t.max() and between != "held")):
        raise DataError(
            f"{what} is given from time {known_t[0]:g} to {known_t[-1]:g}, but is needed from {t.min():g} "
            f"to {t.max():g}. Fill in its first and last values, or remove those rows."
        )
    knots, first = np.unique(known_t, return_index=True)
    if between == "held":
        filled = known[np.maximum(np.searchsorted(known_t, t, side="right") - 1, 0)]
    elif between == "smooth" and len(knots) > 2:
        from scipy.interpolate import CubicSpline

        filled = CubicSpline(knots, known[first])(t)
    else:
        filled = np.interp(t, known_t, known)
    return np.where(given, samples, filled)
