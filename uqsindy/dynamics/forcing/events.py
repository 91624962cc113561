"""The times that a run needs beyond its measurements, and how its states jump at them."""

import numpy as np

from ...data.runs import Run
from ...errors import DataError
from ...library.basis import Basis
from ...library.known.windows import openings, snapped
from ..arguments import dose_table
from ..ode.spans import Jump
from .signals import ROUNDING


def event_times(run: Run, basis: Basis) -> np.ndarray:
    """When a dose is given or a window opens, up to the run's last row."""
    times = _doses(run, basis)[0]
    for opens, _ in _windows(run, basis):
        times = np.union1d(times, opens)
    return times[times < run.t[-1]]


def jumps(run: Run, basis: Basis, t: np.ndarray) -> Jump:
    """The jump (node, state) on leaving each of a run's nodes, which lie at the times `t`."""
    lost, shifted, added = np.zeros((3, len(t), len(basis.states)))
    times, amounts = _doses(run, basis)
    given = times < t[-1]
    added[np.searchsorted(t, times[given], side="right") - 1] = amounts[given]
    leaves = np.append(np.diff(t) > 0, False)[:, None]  # Rows at one time all come before the jump.
    for window, (opens, closes) in zip(basis.windows, _windows(run, basis), strict=True):
        states = [basis.states.index(name) for name in window.states]
        lasting = np.searchsorted(opens, t) - np.searchsorted(closes, t, side="right")
        if lasting[t < t[-1]].max(initial=0) >= len(states):
            raise DataError(
                f"More windows of {window.column!r} overlap than this model has room for. Build a new Model."
            )
        in_use, closed = np.arange(len(states)) < lasting[:, None], np.isin(t, closes)[:, None]
        lost[:, states], shifted[:, states] = leaves & (closed | ~in_use), leaves & closed & in_use
    return Jump(lost, shifted, added)


def _doses(run: Run, basis: Basis) -> tuple[np.ndarray, np.ndarray]:
    times, amounts = dose_table(basis, run.doses)
    return snapped(times, run.t, ROUNDING * np.abs(run.t).max()), amounts


def _windows(run: Run, basis: Basis) -> list[tuple[np.ndarray, np.ndarray]]:
    """When each integral's windows open and close."""
    closings = [np.unique(run.t[~np.isnan(run.x[:, basis.columns.index(window.column)])]) for window in basis.windows]
    return [(openings(t, window.width, run.t), t) for window, t in zip(basis.windows, closings, strict=True)]
