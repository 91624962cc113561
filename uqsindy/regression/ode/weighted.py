"""The weak or strong system of an ordinary differential equation, with the covariance of its residual."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from ...data.runs import Data
from ...library.basis import Basis
from ...numerics.splines import lower_bands
from ..noisy import NoisySystem, RowNoise, spread, whitened
from ..sparse.solvers import Solver
from ..system import Solution
from .rows import Rows, build_rows, joined
from .series import Series, apply, checked_series, design_at, finite_design, noise_variances

_CAUTION = 1.5  # Nats that every term pays on top, which keeps a false term to about one fit in a hundred.
_TOLERANCE = 1e-5


def _then(first: Any, second: Any) -> Any:
    return second if first is None else apply(second, first)


def _scaled_columns(matrix: sparse.csr_array, factors: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array((matrix.data * factors[matrix.indices], matrix.indices, matrix.indptr), matrix.shape)


class OdeSystem(NoisySystem):
    """The weak form (test functions that never span two runs) or the strong form, with its noise."""

    swaps_need_own_weights = False

    def __init__(self, data: Data, basis: Basis, form: str = "weak") -> None:
        runs = checked_series(data, basis)
        rows = build_rows(runs, form, basis.time_order)
        y = np.concatenate([run.x for run in runs])
        measured = y.shape[1]
        self._variance = np.concatenate([run.variance for run in runs]) * noise_variances(runs)
        self._inputs = np.concatenate([run.inputs for run in runs])
        self._t = np.concatenate([run.t for run in runs])
        self._value, self._source = rows.value, list(range(measured)) * basis.time_order
        fillers = [joined([run.filler(k) for run in runs], runs) for k in range(measured)]
        self._rates = [_then(filler, rows.rate) for filler in fillers] * basis.time_order
        self._states = [_then(filler, m) for m in (rows.smooth, rows.slope)[: basis.time_order] for filler in fillers]
        self.basis = basis

        x = self._states_at(y)
        terms = self._linearise(x)
        targets = np.array([rate @ y[:, k] for rate, k in zip(self._rates, self._source, strict=True)])
        super().__init__(basis, rows.value @ terms, targets, _TOLERANCE)
        self.charges = self.charges + _CAUTION
        self._design_error, self._target_error = self._discretisation(runs, rows, terms)

        self.sigma = np.sqrt(self._variance.sum(axis=0) / np.count_nonzero(self._variance, axis=0))[self._source]
        self._spans = rows.value @ np.ones(len(y))
        self.rate = np.linalg.norm(targets, axis=1) / np.linalg.norm(self._spans)
        self._pace = self.rate / np.maximum(x.std(axis=0)[self._source], self.sigma)
        self.size = spread(terms)

    def _states_at(self, y: np.ndarray) -> np.ndarray:
        return np.column_stack([apply(m, y[:, k]) for m, k in zip(self._states, self._source, strict=True)])

    def _linearise(self, x: np.ndarray) -> np.ndarray:
        """Keep the terms' slopes, and return the terms less the bias that noise gives them, σ²Θ''/2.

        Differences across one standard deviation make that exact for cubic polynomials.
        """
        plain = finite_design(self.basis, x, self._inputs, self._t)
        terms, self._slopes = plain.copy(), []
        for k, (matrix, source) in enumerate(zip(self._states, self._source, strict=True)):
            columns, part = self.basis.involving(self.basis.states[k])
            if not len(columns):
                continue
            variance = self._variance[:, source]
            variance = variance if matrix is None else matrix.power(2) @ variance
            step, middle = np.zeros_like(x), plain[:, columns]
            step[:, k] = np.maximum(np.sqrt(variance), 1e-6 * (x[:, k].std() or 1.0))
            up, down = (design_at(part, x + sign * step, self._inputs, self._t) - middle for sign in (1, -1))
            if not np.isfinite(up.sum() + down.sum()):  # At the edge of a term's domain, use the other side.
                up, down = (
                    np.nan_to_num(np.where(np.isfinite(a), a, -b), posinf=0, neginf=0)
                    for a, b in ((up, down), (down, up))
                )
            self._slopes.append((k, columns, (up - down) / (2 * step[:, k, None])))
            terms[:, columns] -= (up + down) * (0.5 * variance / step[:, k] ** 2)[:, None]
        return terms

    def _response(self, value: Any, changes: np.ndarray) -> np.ndarray:
        """How a design that is integrated by `value` follows small changes (time, state) in the states."""
        response = np.zeros_like(self.design)
        for k, columns, slopes in self._slopes:
            if k < changes.shape[1] and changes[:, k].any():
                response[:, columns] += value @ (slopes * changes[:, k, None])
        return response

    def _discretisation(self, runs: list[Series], rows: Rows, terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How design and targets change under rougher quadrature and interpolation."""
        rough = np.concatenate([run.filled(rough=True) for run in runs])
        error = rows.rough_value @ terms - self.design
        if not self._variance.all():
            error += self._response(rows.rough_value, rough - np.concatenate([run.filled() for run in runs]))
        return error, (rows.rough_rate @ rough).T[self._source] - self.targets

    def solve(self, equation: int, solver: Solver) -> Solution:
        """The reweighted fit, done again with a random force if noise cannot explain its residual."""
        best = super().solve(equation, solver)
        return (
            best if best.fits or not (best.support and solver.chooses) else self._with_forcing(equation, solver, best)
        )

    def other_views(self, equation: int, solver: Solver) -> list[Solution]:
        """The fit that weights all times alike, which suits systems with several time scales."""
        design, target = self.design / self._spans[:, None], self.targets[equation] / self._spans
        return [self._fit(equation, solver, design, target, whitened=False)]

    def _with_forcing(self, equation: int, solver: Solver, misfit: Solution) -> Solution:
        """Put a misfit down to a white random force, whose effect on the states builds up like a random walk.

        Left out of the covariance, such a drift correlates with any term that drifts too.
        """
        noise = self.row_noise(equation, misfit.xi).bands
        forcing = lower_bands(
            _scaled_columns(self._value, 1 / abs(self._value).sum(axis=0).clip(1e-300)) @ self._value.T
        )
        forcing = np.pad(forcing, [(0, max(len(noise) - len(forcing), 0)), (0, 0)])[: len(noise)]
        strength = 1e-6 * np.median(noise[0] / forcing[0])
        columns = np.column_stack([self.design, self.targets[equation]])
        residual = columns @ np.append(-misfit.xi, 1.0)
        while (squares := np.sum(whitened(noise + strength * forcing, residual[:, None]) ** 2)) > len(residual):
            strength *= max(3.0, squares / len(residual))
        columns = whitened(noise + strength * forcing, columns)
        solution = self._fit(equation, solver, columns[:, :-1], columns[:, -1], whitened=False)
        return replace(solution, earlier_misfit=misfit.misfit)

    def row_noise(self, equation: int, xi: np.ndarray | None) -> RowNoise:
        """J = ∂b/∂y - ∂(Gξ)/∂y for each measured state y, and discretisation error on the diagonal."""
        own = self._source[equation]
        jacobians, error = {own: self._rates[equation]}, self._target_error[equation]
        # A state that enters through its samples alone has J = value @ diag(slope), and all such share a product.
        direct: dict[int, np.ndarray] = {}
        spill = np.zeros(len(self._t))
        if xi is None:
            spill += self._pace[equation] ** 2 * self._variance[:, own].max()
        else:
            error = error - self._design_error @ xi
            for k, columns, slopes in (each for each in self._slopes if xi[each[1]].any()):
                slope, source = -slopes @ xi[columns], self._source[k]
                if source != own and self._states[k] is None and self.basis.time_order == 1:
                    direct[source] = slope
                    spill += slope**2 * self._variance[:, source]
                else:
                    part = _then(self._states[k], _scaled_columns(self._value, slope))
                    jacobians[source] = jacobians[source] + part if source in jacobians else part
        parts = [(jacobian, self._variance[:, source]) for source, jacobian in jacobians.items()]
        parts += [(self._value, spill)] * bool(spill.any())
        covariances = [_scaled_columns(jacobian, variance) @ jacobian.T for jacobian, variance in parts]
        bands = lower_bands(sum(covariances[1:], covariances[0]))
        bands[0] += np.convolve(error**2, [0.25, 0.5, 0.25])[1:-1]

        def cleaned_design(multipliers: np.ndarray) -> np.ndarray:
            noise, at_samples = np.zeros_like(self._variance), multipliers @ self._value
            for source, jacobian in jacobians.items():
                noise[:, source] = multipliers @ jacobian
            for source, slope in direct.items():
                noise[:, source] = at_samples * slope
            return self.design - self._response(self._value, self._states_at(noise * self._variance))

        return RowNoise(bands, cleaned_design)
