"""The strong form for fields: PDE-FIND (Rudy, Brunton, Proctor and Kutz, 2017)."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...data.field import Field
from ...errors import DataError
from ...library.field.library import FieldBasis
from ...numerics.smoothing import Smoother, survey
from ...numerics.stencils import along_each, derivative_matrix, quickest
from ..derivatives import Derivative
from ..sparse.solvers import Solver
from ..sparse.total import TotalSystem
from ..system import Solution, System
from .separable import Orders
from .terms import require_room, term_values

_TOLERANCE = 1e-3
_MARGIN = 0.04  # Share of each axis at either end that is cropped, and again that is left out of the rows.
_DETAIL = (1.25, 1.1, 0.97, 0.86)  # Spline sizes to try, relative to those that fit the values best.
_SWAMPED = 0.5  # Residual, relative to the target, above which stronger smoothing is tried.
_BEARABLE_HOLES = 0.02  # Share of the cells.

Differentiate = Callable[[np.ndarray, Sequence[Orders]], list[np.ndarray]]


class StrongFieldSystem(System):
    """u_t against the terms at about `rows` points. The derivatives there use the whole grid."""

    def __init__(self, field: Field, basis: FieldBasis, derivative: Derivative | None, rows: int) -> None:
        require_room(field, basis)
        field = field.completed
        # Initial transients and boundary layers would call for more detail, and so more noise, than the rest.
        inside = [slice(int(_MARGIN * n), n - int(_MARGIN * n)) for n in field.values.shape[1:]]
        self._grids = [grid[part] for grid, part in zip(field.grids.values(), inside, strict=True)]
        self._fields, self._orders = field.with_inputs[:, *inside], (1, *basis.orders)
        self._survey = survey(self._fields, self._grids, 3e-4, field.exact)
        self._kept = _subgrid([len(grid) for grid in self._grids], rows)
        self._points = [grid[indices] for grid, indices in zip(self._grids, self._kept, strict=True)]
        _refuse_holes(field, self._survey.sigma)
        self.basis, self._smooths = basis, derivative is None
        first = self._build(self._by_stencils(derivative) if derivative else self._by_splines(_DETAIL[0]))
        self._built = {_DETAIL[0]: first}
        super().__init__(basis, first.design, first.targets, _TOLERANCE)

    def solve(self, equation: int, solver: Solver) -> Solution:
        """Smooth more while noise swamps the residual, and keep the last terms that leave only noise."""
        solutions = []
        for detail in _DETAIL if self._smooths else _DETAIL[:1]:
            if detail not in self._built:
                self._built[detail] = self._build(self._by_splines(detail))
            system = self._built[detail]
            solutions.append(system.solve(equation, solver))
            target = system.targets[equation]
            left = np.linalg.norm(target - system.design @ solutions[-1].xi)
            if left < _SWAMPED * np.linalg.norm(target) or (solutions[-1].fits and not solutions[-1].support):
                break
        fitting = [solution for solution in solutions if solution.fits and solution.support]
        best = fitting[-1] if fitting else next((each for each in solutions if each.support), solutions[0])
        # Smoothing helps to find the terms, but biases their coefficients.
        return next(solution for solution in solutions if solution.support == best.support)

    def _build(self, differentiate: Differentiate) -> TotalSystem:
        """The columns as measured, and again with simulated noise added, to show how much noise they hold."""
        basis, rng = self.basis, np.random.default_rng(0)
        measured = dict(zip(("t", *basis.space), np.ix_(*self._points), strict=True))
        noisier = dict(measured)
        for k, values in enumerate(self._fields):
            wanted = {name: (0, *jet.orders) for name, jet in basis.jets.items() if jet.field == k}
            wanted[f"d{k}/dt"] = (1,) + (0,) * len(basis.space)
            noise = self._survey.sigma[k] * np.sqrt(12) * (rng.random(values.shape) - 0.5)
            derivatives = (differentiate(each, list(wanted.values())) for each in (values, noise))
            for name, value, change in zip(wanted, *derivatives, strict=True):
                measured[name], noisier[name] = value, value + change
        columns = _columns(basis, measured)
        # Neighbouring rows share their noise and their smoothing error, so they count as far fewer.
        freedom = np.prod(self._survey.sizes) if self._smooths else len(columns)
        independent = min(np.clip(freedom / 50, 200, 1000), max(freedom / 2, 30))
        return TotalSystem(basis, columns, _columns(basis, noisier) - columns, _TOLERANCE, independent)

    def _by_splines(self, detail: float) -> Differentiate:
        sizes = np.maximum(detail * np.array(self._survey.sizes), np.add(self._orders, 4))
        return Smoother(self._grids, sizes, self._orders, self._points).derivatives

    def _by_stencils(self, derivative: Derivative) -> Differentiate:
        matrices = []
        for axis, (grid, order) in enumerate(zip(self._grids, self._orders, strict=True)):
            across = [kept[:: 1 + len(kept) // 6] for other, kept in enumerate(self._kept) if other != axis]
            others: Any = np.ix_(*across)
            lines = np.moveaxis(self._fields, (axis + 1, 0), (0, 1))[:, :, *others]
            window = derivative.window(grid, lines.reshape(len(grid), -1), order)
            rows = self._kept[axis]
            matrices.append([quickest(derivative_matrix(grid, d, *window)[rows]) for d in range(order + 1)])
        return lambda field, wanted: [
            along_each([m[d] for m, d in zip(matrices, each, strict=True)], field) for each in wanted
        ]


def _refuse_holes(field: Field, sigma: np.ndarray) -> None:
    """Rows of equal weight can bear blanks only where filling them costs about as much as the noise does."""
    for name, noise, values in zip(field.names, sigma, field.values, strict=False):
        if np.mean(field.excess.get(name, 0.0) > max(4 * noise**2, _TOLERANCE**2 * values.var())) > _BEARABLE_HOLES:
            raise DataError(
                f"The blank cells of {name} are too many or too close together for derivatives at points. "
                'Use form="weak", which weights them, or crop the field to where it was measured.'
            )


def _columns(basis: FieldBasis, symbols: dict[str, np.ndarray]) -> np.ndarray:
    """(row, term) and, after the terms, each field's time derivative."""
    terms = [term_values(basis, term, symbols) for term in range(len(basis.terms))]
    rates = [symbols[f"d{k}/dt"] for k in range(len(basis.states))]
    return np.array(terms + rates).reshape(len(terms) + len(rates), -1).T


def _subgrid(shape: list[int], rows: int) -> list[np.ndarray]:
    """Interior indices along each axis, drawn at random since a stride could beat against a pattern."""
    interiors = [np.arange(margin := int(np.ceil(_MARGIN * n)), n - margin) for n in shape]
    rng, kept, left = np.random.default_rng(0), {}, float(rows)
    for done, axis in enumerate(np.argsort(shape).tolist()):
        count = min(int(np.ceil(left ** (1 / (len(shape) - done)))), len(interiors[axis]))
        kept[axis] = np.sort(rng.choice(interiors[axis], count, replace=False))
        left /= count
    return [kept[axis] for axis in range(len(shape))]
