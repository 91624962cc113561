"""The regression of a map: each state against the terms at the step before."""

import math
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from scipy.linalg import orth

from ...data.runs import Data, Run
from ...errors import DataError, ModelError
from ...library.basis import Basis
from ...library.maps import every_step, step_numbers
from ...numerics.algebra import triangle
from ..noisy import NoisySystem, RowNoise
from ..sparse.solvers import BestSubset, Solver
from ..system import Solution, System
from .series import MIN_POINTS, check_rows, finite_design

_TOLERANCE = 1e-6  # A map has no discretisation error, so this is the rounding of the normal equations.
_NUDGE = 1e-4
_ROUNDS = 4
_MEMORY_SHARE = 0.25  # Of the rows that a weak form may have, since a map keeps every term's slopes and bends.
# The polynomials that only size the noise: their highest degree, their most terms, and the most rows they look at.
_MOST_DEGREE, _MOST_TERMS, _MOST_ROWS = 5, 40, 1000


def prediction_errors(past: np.ndarray, values: np.ndarray) -> list[np.ndarray]:
    """The leave-one-out errors of polynomials in `past` (row, variable), for each degree that the rows can bear."""
    rows = np.flatnonzero(np.isfinite(past).all(axis=1) & np.isfinite(values))
    rows, errors = rows[:: 1 + len(rows) // _MOST_ROWS], list[np.ndarray]()
    if len(rows) < MIN_POINTS:
        return errors
    variables, terms = (past[rows] - past[rows].mean(axis=0)) / (past[rows].std(axis=0) + 1e-300), [np.ones(len(rows))]
    for degree in range(1, _MOST_DEGREE + 1):
        if math.comb(past.shape[1] + degree, degree) > min(len(rows) / 2, _MOST_TERMS if degree > 1 else np.inf):
            break
        terms += [np.prod(factors, axis=0) for factors in combinations_with_replacement(variables.T, degree)]
        frame = orth(np.transpose(terms))
        left = values[rows] - frame @ (values[rows] @ frame)
        errors.append(left / np.maximum(1 - (frame**2).sum(axis=1), 1e-6))
    return errors


class Steps(NamedTuple):
    """The steps whose both ends were measured in full.

    Attributes:
        before: (row, state), with the earlier states.
        after: (row, measured state).
        number: The step's place in the record. Separate runs lie far apart.
    """

    before: np.ndarray
    after: np.ndarray
    inputs: np.ndarray
    t: np.ndarray
    number: np.ndarray

    @classmethod
    def of(cls, data: Data, basis: Basis) -> "Steps":
        if basis.hidden:
            raise ModelError("The regression of a map needs every state measured. Use fit(), or more lags.")
        runs = [_steps(run, data, basis) for run in data.runs]
        stride = max(run.number.max(initial=0) for run in runs) + basis.time_order + 1
        runs = [run._replace(number=run.number + i * stride) for i, run in enumerate(runs)]
        steps = cls(*map(np.concatenate, zip(*runs, strict=True)))
        if len(steps.t) < MIN_POINTS:
            raise DataError(
                f"The regression of a map needs {MIN_POINTS} stretches of {basis.time_order + 1} steps at which "
                f"every state was measured, but there are {len(steps.t)}. Use fit(), which spans blanks."
            )
        check_rows(len(steps.t), basis, _MEMORY_SHARE)
        return steps


def _steps(run: Run, data: Data, basis: Basis) -> Steps:
    t, number, lags = every_step(run.t, basis.step), step_numbers(run.t, basis.step), basis.time_order
    seen = ~np.isnan(run.x) if run.censored is None else ~np.isnan(run.x) & (run.censored == 0)
    total, count, doses = np.zeros((3, len(t), len(data.names)))
    np.add.at(total, number, np.where(seen, run.x, 0))
    np.add.at(count, number, seen)
    for name, pairs in run.doses.items():
        inside = pairs[(pairs[:, 0] >= t[0]) & (pairs[:, 0] <= t[-1])]
        doses[step_numbers(np.append(t[0], inside[:, 0]), basis.step)[1:], data.names.index(name)] = inside[:, 1]
    x, now = total / np.where(count > 0, count, np.nan), np.arange(lags - 1, len(t) - 1)
    before = np.hstack([(x + doses)[now - lag] for lag in range(lags)])
    usable = np.isfinite(np.hstack([before, x[now + 1]])).all(axis=1)
    now, delays = now[usable], basis.evaluator.delays
    sources = [*range(len(basis.inputs)), *(source for source, _ in delays)]
    waits = [0.0] * len(basis.inputs) + basis.evaluator.lags(np, basis.parameter_guess)
    inputs = [np.interp(t[now] - wait, run.t, run.inputs[:, i]) for i, wait in zip(sources, waits, strict=True)]
    return Steps(before[usable], x[now + 1], np.reshape(inputs, (len(sources), len(now))).T, t[now], now)


def plain_system(data: Data, basis: Basis) -> System:
    """Ordinary least squares, which takes the measurements for the states."""
    steps = Steps.of(data, basis)
    return System(basis, finite_design(basis, steps.before, steps.inputs[:, None], steps.t), steps.after.T, _TOLERANCE)


class MapSystem(NoisySystem):
    """Errors in variables: a row's residual holds the step's own kick and the noise of the readings at both its ends.

    Neighbouring rows share readings, which is what tells the two kinds of noise apart. The weights leave that
    correlation out, since a state depends on earlier kicks and would be biased by them.

    Attributes:
        sigma, kicks: The sd of each measured state's noise, and of its kick in one step.
    """

    def __init__(self, data: Data, basis: Basis) -> None:
        self._steps = steps = Steps.of(data, basis)
        self._terms = finite_design(basis, steps.before, steps.inputs[:, None], steps.t)
        super().__init__(basis, self._terms, steps.after.T, _TOLERANCE)
        self._spread = np.where((spread := steps.after.std(axis=0)) > 0, spread, 1.0)
        nudges = _NUDGE * np.tile(self._spread, basis.time_order)[:, None, None]
        up, down = (self._terms_at(steps.before + side * nudges * np.eye(len(nudges))[:, None]) for side in (1, -1))
        self._slopes, self._bends = (up - down) / (2 * nudges), (up + down - 2 * self._terms) / nudges**2
        self.sigma = self.kicks = self._spread

    def _terms_at(self, x: np.ndarray) -> np.ndarray:
        """Where a term is undefined, it keeps its value at the readings."""
        terms = self.basis.design(x, self._steps.inputs, self._steps.t)
        return np.where(np.isfinite(terms), terms, self._terms)

    def solve_all(self, solver: Solver) -> dict[int, Solution]:
        """The noise levels rest on a fit, and the fit's weights on them."""
        plain = System(self.basis, self._terms, self.targets, _TOLERANCE)
        solutions = plain.solve_all(BestSubset())
        for _ in range(_ROUNDS):
            self._fit_levels(self.coefficients(solutions))
            solutions = super().solve_all(solver)
        return solutions

    def row_noise(self, equation: int, xi: np.ndarray | None) -> RowNoise:
        variances = np.tile(self.sigma, self.basis.time_order)[:, None] ** 2
        gains = np.zeros(self._slopes.shape[:2]) if xi is None else self._slopes @ xi
        own = self.sigma[equation] ** 2 + self.kicks[equation] ** 2

        def cleaned_design(multipliers: np.ndarray) -> np.ndarray:
            return self.design + np.einsum("sr,srk->rk", variances * gains * multipliers, self._slopes)

        return RowNoise(own + (variances * gains**2).sum(axis=0, keepdims=True), cleaned_design)

    def _fit_levels(self, xi: np.ndarray) -> None:
        """Match the variances to the products of residuals that share a reading, by weighted least squares."""
        from scipy.optimize import nnls

        width, residuals = len(self.targets), self.targets - (self.design @ xi).T[: len(self.targets)]
        parts = [self._pairs(equation, xi[:, equation], residuals[equation]) for equation in range(width)]
        typical = np.maximum((residuals**2).mean(axis=1), (_TOLERANCE * self._spread) ** 2)
        units, shares = np.tile(typical, 2), np.full(2 * width, 0.5)
        for _ in range(_ROUNDS):
            tables = []
            for table, first, second in parts:
                variance = table[: len(self._terms), :-1] @ (units * shares)
                weight = 1 / np.sqrt(variance[first] * variance[second] * (1 + (first == second)))
                tables.append(table * np.append(units, 1) * weight[:, None])
            root = triangle(*tables)
            shares = nnls(root[:, :-1], root[:, -1])[0]
            shares[width:] = np.maximum(shares[width:], 0.01)  # No row may take all the weight.
        self.sigma, self.kicks = np.sqrt(units * shares).reshape(2, width)
        # Noise bends a curved term's mean.
        bias = np.einsum("s,srk->rk", np.tile(self.sigma, self.basis.time_order) ** 2 / 2, self._bends)
        self.design = self._terms - np.clip(bias, -self._terms.std(axis=0), self._terms.std(axis=0))

    def _pairs(self, equation: int, xi: np.ndarray, residual: np.ndarray) -> tuple[np.ndarray, ...]:
        """A row for each pair of steps, with what each variance adds to their product and then that; and the pairs."""
        width, number, lags = len(self.targets), self._steps.number, self.basis.time_order
        own = np.broadcast_to(np.eye(width)[equation, :, None], (1, width, len(number)))
        loads = np.concatenate([own, -(self._slopes @ xi).reshape(lags, width, -1)])  # (steps back, state, row)
        parts = []
        for apart in range(lags + 1):
            first, second = np.intersect1d(number + apart, number, return_indices=True)[1:]
            shared = (loads[: lags + 1 - apart, :, first] * loads[apart:, :, second]).sum(axis=0)
            table = np.vstack([shared, own[0][:, first] * (apart == 0), residual[first] * residual[second]])
            parts.append((table.T, first, second))
        return tuple(map(np.concatenate, zip(*parts, strict=True)))
