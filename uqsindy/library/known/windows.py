"""Columns that measure an integral over a window of time, and the hidden states that accumulate it."""

from collections.abc import Mapping, Sequence

import numpy as np

from ...errors import ModelError
from ..basis import Window
from ..expressions import Expression, Operation, Symbol, evaluate, name_of, operations_in, substitute, symbols_in

MOST_OPEN = 20
_ROUNDING = 1e-6  # Of a window's width. One that opens this near to a measurement opens at it.


def accumulate(
    observed: Mapping[str, Expression], times: Mapping[str, Sequence[np.ndarray]]
) -> tuple[dict[str, Expression], tuple[Window, ...], dict[str, Expression]]:
    """The observations with a state in place of each integral, their windows, and those states' equations.

    `times` holds, for each column and run, the distinct times at which the column was measured.
    """
    plain, windows, equations = dict[str, Expression](), list[Window](), dict[str, Expression]()
    for column, expression in observed.items():
        replacements: dict[Expression, Expression] = {}
        for integral in operations_in([expression], "integral"):
            width = _width(integral, column, times[column])
            count = max(len(run) and int(_open_windows(run, width).max()) for run in times[column])
            if count > MOST_OPEN:
                raise ModelError(
                    f"{count} windows of {column!r} overlap, and the limit is {MOST_OPEN}. Keep fewer of its rows."
                )
            taken = len([state for window in windows if window.column == column for state in window.states])
            states = tuple(f"{column}_integral{i + 1 if i else ''}" for i in range(taken, taken + max(count, 1)))
            windows.append(Window(column, width, states))
            equations |= dict.fromkeys(states, integral.arguments[0])
            replacements[integral] = Symbol(states[0])
        plain[column] = substitute(expression, replacements)
    return plain, tuple(windows), equations


def snapped(times: np.ndarray, nodes: np.ndarray, tolerance: float) -> np.ndarray:
    """The times, with any that lie within rounding of one of the sorted nodes moved onto it."""
    if not len(times):
        return times
    nearest = nodes[np.rint(np.interp(times, nodes, np.arange(len(nodes)))).astype(int)]
    return np.where(np.abs(times - nearest) <= tolerance, nearest, times)


def openings(closings: np.ndarray, width: float, rows: np.ndarray) -> np.ndarray:
    """When the windows open that close at these times, in a run whose rows lie at the times `rows`."""
    return snapped(closings - width, rows, _ROUNDING * width)


def _open_windows(closings: np.ndarray, width: float) -> np.ndarray:
    """How many windows are open just before each one closes."""
    return np.searchsorted(openings(closings, width, closings), closings) - np.arange(len(closings))


def _width(integral: Operation, column: str, times: Sequence[np.ndarray]) -> float:
    match integral.arguments:
        case (_,):
            if not len(gaps := np.concatenate([np.diff(run) for run in times])):
                raise ModelError(f"{column!r} has no usual spacing. Give the window's width, as in integral(f, 7).")
            return float(np.quantile(gaps, 0.5, method="lower"))
        case (_, width) if set(symbols_in(width)) <= {"pi"} and (value := float(evaluate(width, np, {}))) > 0:
            return value
    raise ModelError(f"The width in {name_of(integral)!r} must be one positive number, as in integral(f, 7).")
