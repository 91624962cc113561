"""The method of lines: derivatives in space, and the modes in which the stiff part is diagonal."""

import math
from typing import NamedTuple

import numpy as np

from ...errors import ModelError
from ...library.field.library import FieldBasis
from ...numerics.stencils import derivative_matrix
from .domain import Domain

MAX_BOUNDED_POINTS = 2048


class Axis(NamedTuple):
    """One space axis. The matrices are `None` if it is periodic, where the modes are Fourier's.

    Attributes:
        symbols: (order, mode) what each derivative multiplies a mode by.
        derivatives: (order, free point, point).
        to_modes: (mode, free point), and `from_modes` its inverse.
    """

    symbols: np.ndarray
    derivatives: np.ndarray | None = None
    to_modes: np.ndarray | None = None
    from_modes: np.ndarray | None = None


class Lines:
    """The discretisation that the terms in use call for.

    Attributes:
        terms: The terms that any draw uses.
        jets: The fields and those of their derivatives that these terms use, without the inputs.
        points: Along each axis, how many points are simulated.
        pins: How many of those are given at each end.
    """

    def __init__(self, basis: FieldBasis, xi: np.ndarray, domain: Domain) -> None:
        self.terms = np.flatnonzero(xi.any(axis=(0, 2)))
        self.basis = basis.subset(self.terms)
        self.jets = {name: jet for name, jet in self.basis.jets.items() if jet.field < len(basis.states)}
        orders = np.max([jet.orders for jet in self.jets.values()], axis=0).tolist()
        self._linear = {
            term: next(iter(poly.items()))
            for term, poly in zip(self.terms, self.basis.polynomials, strict=True)
            if poly and len(poly) == 1 and next(iter(poly)) in [(jet,) for jet in self.jets.values()]
        }
        self.points = [period or len(grid) for period, grid in zip(domain.periods, domain.grids, strict=True)]
        self.pins, self.axes = [], []
        for axis, (grid, order) in enumerate(zip(domain.grids, orders, strict=True)):
            if domain.periods[axis] or order == 0:
                self.pins.append(0)
                self.axes.append(_periodic_axis(self.points[axis], grid[1] - grid[0], order))
            else:
                self.pins.append(1 if order <= 2 else (order + 1) // 2 + 2)
                self.axes.append(_bounded_axis(grid, order, self.pins[-1], self._stiffest(xi, axis, grid)))
        if not any(self.pins):  # A real transform keeps half of the last axis.
            self.axes[-1] = Axis(self.axes[-1].symbols[:, : self.points[-1] // 2 + 1])

    @property
    def free(self) -> tuple[slice, ...]:
        """The points whose values the equations give."""
        return tuple(slice(pins, count - pins) for pins, count in zip(self.pins, self.points, strict=True))

    def _stiffest(self, xi: np.ndarray, axis: int, grid: np.ndarray) -> int:
        """The order, from 2 up, of the linear term that changes the shortest waves fastest."""
        shortest = np.pi / np.diff(grid).min()
        speeds = [
            (np.abs(xi[:, term]).mean() * shortest ** jet.orders[axis], jet.orders[axis])
            for term, ((jet,), _) in self._linear.items()
            if jet.orders[axis] >= 2
        ]
        return max(speeds, default=(0.0, 2))[1]

    def linear_part(self, xi: np.ndarray, scales: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """Growth rates (field, *modes) of the linear terms, and eigenvectors if they couple fields."""
        count = len(self.basis.states)
        matrices = np.zeros((*(axis.symbols.shape[1] for axis in self.axes), count, count), dtype=complex)
        coupled = False
        for term, ((jet,), weight) in self._linear.items():
            symbol = math.prod(np.ix_(*(axis.symbols[n] for axis, n in zip(self.axes, jet.orders, strict=True))))
            matrices[..., jet.field] += weight * np.multiply.outer(symbol, xi[term])
            coupled |= any(jet.orders) and bool(np.delete(xi[term], jet.field).any())
        rates = matrices.diagonal(axis1=-2, axis2=-1)
        if not coupled:
            return np.moveaxis(rates, -1, 0), None
        values, vectors = np.linalg.eig(matrices * scales / scales[:, None])
        # A mode without a full set of eigenvectors leaves its coupling to the explicit part of the step.
        sound = np.abs(np.linalg.det(vectors)) > 1e-5
        vectors = np.where(sound[..., None, None], vectors * scales[:, None], np.eye(count))
        rates = np.where(sound[..., None], values, rates)
        return np.moveaxis(rates, -1, 0), np.array([vectors, np.linalg.inv(vectors)])


def _periodic_axis(count: int, step: float, order: int) -> Axis:
    symbols = (2j * np.pi * np.fft.fftfreq(count, step)) ** np.arange(order + 1)[:, None]
    if count % 2 == 0:
        symbols[1::2, count // 2] = 0  # The shortest wave has no odd derivative on the grid.
    return Axis(symbols)


def _bounded_axis(grid: np.ndarray, order: int, pins: int, stiffest: int) -> Axis:
    """Centred differences, narrowing towards the ends, since one-sided ones can be unstable."""
    count = len(grid)
    if not 2 * pins + 3 <= count <= MAX_BOUNDED_POINTS:
        raise ModelError(
            f"An axis with ends needs from {2 * pins + 3} to {MAX_BOUNDED_POINTS} points to be simulated, but this "
            f"one has {count}. Refit on a grid of such a size."
        )
    free = slice(pins, count - pins)
    room = np.minimum(np.arange(count), np.arange(count)[::-1])[free]
    matrices = np.zeros((max(order, 2) + 1, len(room), count))
    for reach in range(pins, min(max(pins, 3), (count - 1) // 2) + 1):
        for d, matrix in enumerate(matrices):
            matrix[room >= reach] = derivative_matrix(grid, d, 2 * reach + 1, 2 * reach).toarray()[free][room >= reach]
    _, vectors = np.linalg.eig(matrices[stiffest][:, free])
    inverse = np.linalg.inv(vectors)
    symbols = np.einsum("mi,dim->dm", inverse, matrices[:, :, free] @ vectors)
    return Axis(symbols, matrices, inverse, vectors)
