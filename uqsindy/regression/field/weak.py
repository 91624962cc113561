"""The weak form for fields (Messenger and Bortz, 2021), with the covariance of its residual."""

import itertools
import math
from functools import cache
from typing import Any

import numpy as np

from ...data.field import Field
from ...library.expressions import symbols_in
from ...library.field.algebra import Jet, Monomial, unbiased
from ...library.field.library import FieldBasis
from ...numerics.noise import relative_variance
from ...numerics.smoothing import LARGE_GRID, Smoother, coarse_variance, coarsen, survey
from ..noisy import NoisySystem, RowNoise, spread
from ..sparse.solvers import Solver
from ..system import Solution
from .separable import NoisePair, Orders, SeparableTests, affordable
from .terms import Ingredients, require_room, term_values

TOLERANCE = 3e-4
_UNDERSMOOTHING = 1.3
_WIDENINGS = (1, 2.5, 5)
_SLIGHT_MISFIT = 0.02  # Share of the time derivative.
_CAUTION = 2.0  # Nats that every term pays on top, since a field offers many near copies of the true terms.


class WeakFieldSystem(NoisySystem):
    """Rows ∫ φ u_t = Σ ξ ∫ φ term, one for each test function φ.

    A term that is a derivative of a monomial hands its derivatives to φ, and uses the measurements as they
    are. Any other term uses smoothed derivatives inside the integral.
    """

    most_pieces = math.inf

    def __init__(self, field: Field, basis: FieldBasis) -> None:
        require_room(field, basis)
        field, grids = field.completed, list(field.grids.values())
        values = field.with_inputs
        found = survey(values, grids, 1e-3 if values[0].size > LARGE_GRID else 1e-5, field.exact)
        values, self._grids, self._noise = coarsen(values, grids, found)
        self.overstates_noise = bool(field.excess)  # Filling magnifies only the smoother part of the noise.
        self._excess = [
            coarse_variance(field.excess[name], values.shape[1:]) if name in field.excess and not exact else 0.0
            for name, exact in zip((*field.names, *field.inputs), field.exact, strict=True)
        ]
        orders = (1, *(max(order, 1) for order in basis.orders))
        pieces = [
            min(max(size, 12), (len(g) - 1) / 2, self.most_pieces)
            for size, g in zip(found.sizes, self._grids, strict=True)
        ]
        self._counts, self._orders = affordable(pieces, orders), orders
        # Smoothing must pass all that the test functions see, or remove noise that the covariance expects.
        self._smoother = Smoother(self._grids, _UNDERSMOOTHING * np.maximum(found.sizes, self._counts) + 3, orders)
        self.basis, self.sigma = basis, found.sigma[: len(basis.states)]
        self._plain, self._rate = (0,) * len(orders), (1,) + (0,) * len(basis.space)
        self._measured = self._version(values)
        self._cleaned: dict[int, Ingredients] = {}
        self._variances = [self._local_variance(k) for k in range(len(values))]
        self._smoothing_noise = self._smoother.noise_covariances()
        super().__init__(basis, *self._use_tests(1), TOLERANCE)
        self.charges = self.charges + _CAUTION
        weights = self._tests.integrate(np.ones(values.shape[1:]), self._plain)
        self.rate = np.sqrt(np.mean((self.targets / weights) ** 2, axis=1))
        self.size = spread(self.design / weights[:, None])

    def _use_tests(self, widening: float) -> tuple[np.ndarray, np.ndarray]:
        """Switch to test functions that are so many times wider, and give their design and targets."""
        counts = [max(round(count / widening), min(count, 8)) for count in self._counts]
        self._tests = SeparableTests(self._grids, counts, self._orders)
        targets = np.array([self._tests.integrate(u, self._rate) for u in self._measured.values[: len(self.sigma)]])
        return self._design(self._measured, np.arange(len(self.basis.terms))), targets

    def solve_all(self, solver: Solver) -> dict[int, Solution]:
        """After a misfit, try wider test functions: correlated noise may have been taken for detail."""
        best, misfit, kept = {}, np.inf, (self._tests, self.design, self.targets)
        for widening in _WIDENINGS:
            if widening > 1:
                self.design, self.targets = self._use_tests(widening)
            solutions = super().solve_all(solver)
            if (worst := max(each.misfit for each in solutions.values())) < 0.6 * misfit:
                best, misfit, kept = solutions, worst, (self._tests, self.design, self.targets)
            if misfit < _SLIGHT_MISFIT:
                break
        self._tests, self.design, self.targets = kept
        return best

    def _version(self, values: np.ndarray) -> Ingredients:
        return Ingredients(values, self._smoother, self.basis, self._grids)

    def _local_variance(self, field: int) -> Any:
        """One field's noise variance: a number, or an array where it clearly depends on the field's value."""
        values, noise = self._measured.values[field], self._noise[field]
        if field >= len(self.basis.states):
            return noise**2
        smooth = self._measured.symbols[self.basis.states[field]]
        # Only a residual that is mostly noise says how the noise varies.
        if not 0.2 * noise < (residual := values - smooth).std() < 1.2 * noise or noise < 1e-3 * values.std():
            return noise**2
        return noise**2 * relative_variance(smooth, residual)

    def _smooth_covariance(self, a: Jet, b: Jet) -> float:
        entries = zip(self._smoothing_noise, (0, *a.orders), (0, *b.orders), strict=True)
        # Odd derivatives of stationary noise are uncorrelated with even ones.
        per_unit_noise = math.prod(c[i, j] * ((i + j + 1) % 2) for c, i, j in entries)
        return self._noise[a.field] ** 2 * per_unit_noise if a.field == b.field else 0.0

    def _design(self, fields: Ingredients, terms: np.ndarray) -> np.ndarray:
        """The given columns of G, with the bias that noise gives to powers and products removed."""
        shape = fields.values.shape[1:]

        @cache
        def flux(monomial: Monomial) -> np.ndarray:
            return np.broadcast_to(fields.hermite(monomial, self._variances), shape)

        @cache
        def integral(monomial: Monomial) -> np.ndarray:
            return self._tests.integrate(np.broadcast_to(fields.smooth(monomial), shape), self._plain)

        design = np.zeros((self._tests.rows, len(self.basis.terms)))
        for term in terms:
            if divergence := self.basis.divergences[term]:
                orders = (0, *divergence.orders)
                design[:, term] = divergence.weight * self._tests.integrate(flux(divergence.flux), orders)
            elif poly := self.basis.polynomials[term]:
                for part, factor in poly.items():
                    for monomial, weight in unbiased(part, self._smooth_covariance).items():
                        design[:, term] += factor * weight * integral(monomial)
            else:
                design[:, term] = self._tests.integrate(term_values(self.basis, term, fields.symbols), self._plain)
        return design

    def _sensitivities(self, fields: Ingredients, xi: np.ndarray) -> dict[tuple[int, Orders], Any]:
        """The h by (field, orders) such that noise ε changes Σ ξ term by Σ ∂^orders (h ε[field])."""
        parts: list[tuple[int, Orders, Any]] = []
        slopes: dict[Jet, Any] = {}
        for term in np.flatnonzero(xi).tolist():
            if divergence := self.basis.divergences[term]:
                flux = divergence.flux
                for jet in set(flux):
                    rest = flux[: flux.index(jet)] + flux[flux.index(jet) + 1 :]
                    weight = xi[term] * divergence.weight * flux.count(jet)
                    parts.append((jet.field, (0, *divergence.orders), weight * fields.raw(rest)))
            else:
                for name in sorted(set(symbols_in(self.basis.terms[term])) & set(self.basis.jets)):
                    jet = self.basis.jets[name]
                    slopes[jet] = slopes.get(jet, 0.0) + xi[term] * self._slope(fields, term, name)
        for jet, slope in slopes.items():
            parts += [(jet.field, orders, h) for orders, h in self._by_parts(slope, (0, *jet.orders))]
        total: dict[tuple[int, Orders], Any] = {}
        for index, orders, h in parts:
            total[index, orders] = total.get((index, orders), 0.0) + h
        return total

    def _slope(self, fields: Ingredients, term: int, name: str) -> np.ndarray:
        value = fields.symbols[name]
        step = 1e-6 * (value.std() or 1.0)
        moved = term_values(self.basis, term, fields.symbols | {name: value + step})
        return (moved - term_values(self.basis, term, fields.symbols)) / step

    def _by_parts(self, slope: np.ndarray, orders: Orders) -> list[tuple[Orders, np.ndarray]]:
        """Leibniz's rule turned round: g ∂ⁿε = Σₖ (-1)ᵏ C(n, k) ∂ⁿ⁻ᵏ(ε ∂ᵏg)."""
        parts = [(orders, slope)]
        fitted = self._smoother.fit(slope) if any(orders) else slope
        for moved in list(itertools.product(*(range(n + 1) for n in orders)))[1:]:
            weight = (-1) ** sum(moved) * math.prod(map(math.comb, orders, moved))
            left = tuple(n - k for n, k in zip(orders, moved, strict=True))
            parts.append((left, weight * self._smoother.derivative(fitted, moved)))
        return parts

    def _typical_noise(self, equation: int) -> list[NoisePair]:
        """Before any fit, let each derivative carry as much noise as it would if it alone explained u_t."""
        values, noise = self._measured.values[equation], self._noise[equation]
        values, rate = values - values.mean(), np.linalg.norm(self.targets[equation])
        plain = np.linalg.norm(self._tests.integrate(values, self._plain)) + 1e-300
        levels = [(self._rate, noise), (self._plain, noise * rate / plain)]
        for axis, highest in enumerate(self.basis.orders, start=1):
            for n in range(1, highest + 1):
                orders = tuple(n * (a == axis) for a in range(values.ndim))
                # A derivative that happens to vanish counts as that of a wave as long as the domain.
                signal = np.linalg.norm(self._tests.integrate(values, orders)) + plain / np.ptp(self._grids[axis]) ** n
                levels.append((orders, noise * rate / signal))
        inflation = 1 + self._excess[equation] / noise**2
        return [(orders, orders, level**2, inflation) for orders, level in levels]

    def row_noise(self, equation: int, xi: np.ndarray | None) -> RowNoise:
        """The covariance is linearised at the cleaned fields, which are independent of the residual."""
        if xi is None:
            self._cleaned.pop(equation, None)
            return RowNoise(self._tests.covariance(self._typical_noise(equation)), lambda _: self.design)
        parts = {key: -h for key, h in self._sensitivities(self._cleaned.get(equation, self._measured), xi).items()}
        parts[equation, self._rate] = 1.0
        deviations = [np.sqrt(own + excess) for own, excess in zip(self._variances, self._excess, strict=True)]
        parts = {(k, orders): deviations[k] * h for (k, orders), h in parts.items()}
        pairs = [(a, b, f, g) for (k, a), f in parts.items() for (j, b), g in parts.items() if j == k]

        def cleaned_design(multipliers: np.ndarray) -> np.ndarray:
            values = self._measured.values.copy()
            for (k, orders), h in parts.items():
                values[k] -= deviations[k] * h * self._tests.spread(multipliers, orders)
            self._cleaned = {equation: self._version(values)}
            return self._design(self._cleaned[equation], np.flatnonzero(self.basis.allowed[:, equation]))

        return RowNoise(self._tests.covariance(pairs), cleaned_design)
