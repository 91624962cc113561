"""The classical strong form for ordinary differential equations (Brunton, Proctor and Kutz, 2016)."""

import numpy as np

from ...data.runs import Data
from ...library.basis import Basis
from ...numerics.stencils import differentiate
from ..derivatives import Derivative, LocalPolynomial
from ..system import System
from .rows import windows_for
from .series import checked_series, finite_design

_TOLERANCE = 1e-4
_ENOUGH_TO_SPARE = 50  # Times. A shorter record needs all of its rows.


def strong_system(data: Data, basis: Basis, derivative: Derivative | None = None) -> System:
    """Derivatives of the states against the library at the smoothed states, one row for each time.

    With no `derivative`, local polynomials are used, and rows where they cannot follow the data count less.
    """
    runs, states, rates, misses, rows = checked_series(data, basis), [], [], [], 0.0
    windows = windows_for(runs, derivative or LocalPolynomial(), basis.time_order)
    for run, (width, degree) in zip(runs, windows, strict=True):
        x = run.filled()
        jets = [
            x if order == 0 and width == degree + 1 else differentiate(run.t, x, order, width, degree)
            for order in range(basis.time_order + 1)
        ]
        states.append(np.hstack(jets[:-1]))
        rates.append(np.hstack(jets[1:]))
        misses.append(x - jets[0])
        rows += len(x) * (degree + 1) / width
    inputs, t = np.concatenate([run.inputs for run in runs]), np.concatenate([run.t for run in runs])
    x, targets = np.concatenate(states), np.concatenate(rates).T
    design = finite_design(basis, x, inputs, t)
    if derivative is None and len(x) >= _ENOUGH_TO_SPARE:
        weights = _trust(np.concatenate(misses), x)
        design *= weights[:, None]
        targets *= weights
    return System(basis, design, targets, _TOLERANCE, rows)


def _trust(misses: np.ndarray, x: np.ndarray) -> np.ndarray:
    """A weight up to 1 for each time, which falls where the smoothed states miss by more than noise."""
    sizes, some = np.abs(misses.T, order="C"), slice(None, None, 1 + len(x) // 2000)
    usual = 5 * np.median(sizes[:, some], axis=1) + 1e-6 * x[some, : len(sizes)].std(axis=0) + 1e-300
    excess = np.maximum((sizes / usual[:, None]).max(axis=0), 1.0)
    return 1 / (1 + np.convolve(excess - 1, np.ones(7))[3:-3])
