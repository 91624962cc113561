"""Test functions that are products of one B-spline along each axis."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from ...numerics.splines import weak_matrices
from ...numerics.stencils import along, along_each, quickest

Orders = tuple[int, ...]  # Derivatives along time, then along each space axis.
# Two integrals' orders, each with the factor on the noise inside it: a number, or an array on the grid.
NoisePair = tuple[Orders, Orders, Any, Any]
_MOST_WORK = 1.2e9  # Rows x bandwidth², the cost of a Cholesky factorisation.
_MOST_ROWS = 5000


def affordable(pieces: Sequence[float], orders: Sequence[int]) -> list[int]:
    """The numbers of spline pieces along the axes, scaled down together until whitening is quick."""
    least = [order + 1 for order in orders]
    for scale in 0.95 ** np.arange(400):
        counts = [max(int(scale * count), low) for count, low in zip(pieces, least, strict=True)]
        sizes = [count + 2 - order for count, order in zip(counts, orders, strict=True)]
        rows = float(np.prod(sizes))
        bandwidth = rows * min(min((order + 4) / size, 1) for order, size in zip(orders, sizes, strict=True))
        if rows <= _MOST_ROWS and rows * bandwidth**2 <= _MOST_WORK:
            break
    return counts


class SeparableTests:
    """Integrals of gridded functions against every test function, and the covariance of such integrals."""

    def __init__(self, grids: Sequence[np.ndarray], pieces: Sequence[int], orders: Sequence[int]) -> None:
        self._sparse = [
            weak_matrices(grid, count, order, min(5, len(grid) - 1))
            for grid, count, order in zip(grids, pieces, orders, strict=True)
        ]
        self._matrices = [list(map(quickest, each)) for each in self._sparse]
        self._shape = [each[0].shape[0] for each in self._sparse]
        self.rows = int(np.prod(self._shape))
        overlaps = [sparse.coo_array(abs(each[0]) @ abs(each[0]).T) for each in self._sparse]
        # The covariance has the narrowest band if the axis with the least overlap varies slowest along the rows.
        self._axes = sorted(range(len(grids)), key=lambda axis: overlaps[axis].nnz / self._shape[axis] ** 2)
        self._pairs = [np.array([overlap.row, overlap.col]) for overlap in overlaps]
        slowest = self._pairs[self._axes[0]]
        self._pairs[self._axes[0]] = slowest[:, slowest[0] >= slowest[1]]
        self._products: dict[tuple[int, int, int], Any] = {}
        self._locate_bands()

    def _locate_bands(self) -> None:
        strides = np.cumprod([1, *(self._shape[axis] for axis in self._axes[:0:-1])])[::-1]
        row, column = (
            sum(np.ix_(*(strides[self._axes.index(axis)] * pairs[side] for axis, pairs in enumerate(self._pairs))))
            for side in (0, 1)
        )
        below = np.subtract(row, column).ravel()
        self._bandwidth = int(below.max()) + 1
        self._lower = np.flatnonzero(below >= 0)
        self._cells = (np.ravel(column) * self._bandwidth + below)[self._lower]

    def integrate(self, values: np.ndarray, orders: Orders) -> np.ndarray:
        """∫ φ ∂^orders(values) for every test function φ, with the derivatives moved onto φ."""
        matrices = [each[order] for each, order in zip(self._matrices, orders, strict=True)]
        return along_each(matrices, values).transpose(self._axes).ravel()

    def spread(self, weights: np.ndarray, orders: Orders) -> np.ndarray:
        """The transpose of `integrate`: from one weight for each row to values on the grid."""
        block = weights.reshape([self._shape[axis] for axis in self._axes]).transpose(np.argsort(self._axes).tolist())
        return along_each([each[order].T for each, order in zip(self._matrices, orders, strict=True)], block)

    def covariance(self, pairs: Iterable[NoisePair]) -> np.ndarray:
        """Σ A diag(f g) Bᵀ over pairs (a, b, f, g) in lower banded storage. A and B integrate with orders a and b."""
        bands = np.zeros(self.rows * self._bandwidth)
        bands[self._cells] = self._contract(list(pairs), len(self._axes) - 1).ravel()[self._lower]
        return bands.reshape(self.rows, -1).T

    def _contract(self, pairs: list[NoisePair], depth: int) -> np.ndarray:
        """Sum along one axis after another, adding up what shares the same matrices before each product."""
        if depth < 0:
            total: Any = sum(f * g for _, _, f, g in pairs)
            return total if np.ndim(total) else np.full([1] * len(self._axes), total)
        axis = self._axes[depth]

        def key(pair: NoisePair) -> tuple[int, int, int]:
            return axis, pair[0][axis], pair[1][axis]

        result: Any = 0.0
        constant = []
        for which, group in itertools.groupby(sorted(pairs, key=key), key):
            inner, product = self._contract(list(group), depth - 1), self._product(which)
            if inner.shape[axis] == 1:
                constant.append((product.sum(axis=1), inner))
            else:
                result = result + along(product, inner, axis)
        if constant:
            sums, inners = zip(*constant, strict=True)
            result = result + along(np.column_stack(sums), np.concatenate(inners, axis=axis), axis)
        return result

    def _product(self, which: tuple[int, int, int]) -> Any:
        """Along one axis, the pointwise products of every overlapping pair of test functions."""
        if which not in self._products:
            axis, left, right = which
            first, second = self._pairs[axis]
            self._products[which] = quickest(self._sparse[axis][left][first] * self._sparse[axis][right][second])
        return self._products[which]
