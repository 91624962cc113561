"""Runs made ready for regression: distinct times, and linear maps from the measurements to the states."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from ...data.runs import Data, Run
from ...errors import DataError, ModelError
from ...library.basis import Basis
from ...numerics.noise import noise_level, roughness
from ...numerics.stencils import interpolation_matrix
from .gaps import first_of_each_reading, stretches

# Memory grows as rows x (terms + 40) x (states + 6), by up to 13 bytes for each: the stencils weigh as much as 40
# terms, and the copies of the design that all equations share as much as 6 states.
MAX_SIZE, _STENCIL_TERMS, _SHARED_STATES = 400_000_000, 40, 6
MIN_POINTS = 5  # The fewest that leave a coefficient, a noise level and a check on both.
_MIN_POINTS_IN_RUN = 3


@dataclass(frozen=True)
class Series:
    """One run at distinct times. `variance` (time, state) is relative to one reading's, and 0 at a blank.

    `inputs` is (time, side, input). There are two sides, before and after each time, if an input is held.
    """

    t: np.ndarray
    x: np.ndarray
    inputs: np.ndarray
    variance: np.ndarray

    def filler(self, state: int, rough: bool = False) -> sparse.csr_array | None:
        """Maps a state's column to one with its blanks interpolated, or `None` if it has none."""
        seen = np.flatnonzero(self.variance[:, state])
        if len(seen) == len(self.t):
            return None
        degree = min(2, len(seen) - 2) if rough else min(3, len(seen) - 1)
        matrix = interpolation_matrix(self.t[seen], self.t, degree)
        return sparse.csr_array((matrix.data, seen[matrix.indices], matrix.indptr), (len(self.t),) * 2)

    def filled(self, rough: bool = False) -> np.ndarray:
        """The states with blanks interpolated. `rough` uses a lower degree, to show the error of doing so."""
        if self.variance.all():
            return self.x
        return np.column_stack([apply(self.filler(k, rough), column) for k, column in enumerate(self.x.T)])


def apply(matrix: Any, values: Any) -> Any:
    """A matrix product in which `None` is the identity."""
    return values if matrix is None else matrix @ values


def _usable_series(data: Data) -> list[Series]:
    """The stretches between long gaps that measure every state often enough to be differentiated."""
    every = [
        Series(whole.t[rows], whole.x[rows], whole.inputs[rows], whole.variance[rows])
        for whole in (_distinct_times(part, data) for run in data.runs for part in _between_doses(run))
        for rows in stretches(whole.t, whole.variance > 0)
    ]
    counts = [int(np.count_nonzero(series.variance, axis=0).min()) for series in every]
    kept = [series for series, count in zip(every, counts, strict=True) if count >= _MIN_POINTS_IN_RUN]
    if sum(count for count in counts if count >= _MIN_POINTS_IN_RUN) < MIN_POINTS:
        raise DataError(
            f"The weak and strong forms need every state at {MIN_POINTS} or more distinct times "
            f"({_MIN_POINTS_IN_RUN} or more in each run that is used), but the best run has "
            f"{max(counts, default=0)} between gaps and doses. Add measurements, or use fit(), which spans them."
        )
    return kept


def _between_doses(run: Run) -> list[Run]:
    """The run cut at its doses. A measurement at a dose's time comes before it."""
    if not run.doses:
        return [run]
    cuts = np.unique(np.searchsorted(run.t, np.concatenate(list(run.doses.values()))[:, 0], side="right"))
    return [run.take(rows) for rows in np.split(np.arange(len(run.t)), cuts) if len(rows) >= _MIN_POINTS_IN_RUN]


def _readings(run: Run, data: Data) -> np.ndarray:
    """The values with angles unwrapped, and blank where they only give a limit."""
    x = run.x.copy() if run.censored is None else np.where(run.censored, np.nan, run.x)
    for column in (x[:, data.names.index(name)] for name in data.angles):
        column[np.isfinite(column)] = np.unwrap(column[np.isfinite(column)])
    return x


def _distinct_times(run: Run, data: Data) -> Series:
    """Average the readings at repeated times, by their precision if error bars are known."""
    readings = _readings(run, data)
    seen = ~np.isnan(readings)
    x, precision = np.where(seen, readings, 0.0), seen.astype(float)
    if run.errors is not None:
        precision = np.where(seen, run.errors, np.inf) ** -2.0
    t, inputs = run.t, run.inputs
    if len(starts := first_of_each_reading(t, readings)) < len(t):
        sizes = np.diff(starts, append=len(t))
        t = t[starts] + np.add.reduceat(t - np.repeat(t[starts], sizes), starts) / sizes
        total = np.add.reduceat(precision, starts)
        x = np.add.reduceat(x * precision, starts) / np.where(total > 0, total, 1.0)
        precision, inputs = total, inputs[starts]
    held = [data.between[name] == "held" for name in data.input_names]
    sides = [np.where(held, np.vstack([inputs[:1], inputs[:-1]]), inputs), inputs] if any(held) else [inputs]
    return Series(t, x, np.stack(sides, axis=1), 1 / np.where(precision > 0, precision, np.inf))


def noise_variances(runs: list[Series]) -> np.ndarray:
    """For each state, the factor that turns `Series.variance` into the variance of its measurements."""
    levels = []
    for state in range(runs[0].x.shape[1]):
        parts, values, variances = [], [], []
        for run in runs:
            seen = run.variance[:, state] > 0
            values.append(run.x[seen, state])
            variances.append(run.variance[seen, state].mean())
            parts.append(roughness(run.t[seen], values[-1], min(6, 2 * len(values[-1]) // 3)) / np.sqrt(variances[-1]))
        floor = 1e-9 * (np.concatenate(values).std() or 1.0) / np.sqrt(np.mean(variances))
        levels.append(max(noise_level(np.concatenate(parts)), floor))
    return np.square(levels)


def checked_series(data: Data, basis: Basis) -> list[Series]:
    """The usable runs, if a regression on this basis is possible and within the size limit."""
    if basis.hidden:
        raise ModelError("The weak and strong forms need every state measured. Use fit() with its default form.")
    check_rows(sum(len(run.t) for run in data.runs), basis)
    return _usable_series(data)


def check_rows(rows: int, basis: Basis, share: float = 1.0) -> None:
    """Refuse a regression beyond this share of the size limit."""
    terms, states = len(basis.names), len(basis.states)
    if rows > (most := int(share * MAX_SIZE) // ((terms + _STENCIL_TERMS) * (states + _SHARED_STATES))):
        raise ModelError(
            f"There are {rows:,} rows, and with {terms:,} terms and {states} states the limit is {most:,}, which keeps "
            "within 8 GB of memory. Average or thin the rows, or use a shorter record or a smaller library."
        )


def design_at(basis: Basis, x: np.ndarray, inputs: np.ndarray, t: np.ndarray) -> np.ndarray:
    """The terms (time, term). Where a held input jumps they are the mean of its two sides, as integrals need."""
    first, *others = (basis.design(x, side, t) for side in inputs.swapaxes(0, 1))
    return (first + others[0]) / 2 if others else first


def finite_design(basis: Basis, x: np.ndarray, inputs: np.ndarray, t: np.ndarray) -> np.ndarray:
    """The terms (time, term) at the given states, which must all be finite."""
    design = design_at(basis, x, inputs, t)
    if not np.isfinite(design).all():
        row, term = np.argwhere(~np.isfinite(design))[0]
        raise ModelError(
            f"The term {basis.names[term]!r} is not finite on the data at time {t[row]:g}. "
            "Remove it from the library, or use fit(), which evaluates terms on the fitted trajectory."
        )
    return design
