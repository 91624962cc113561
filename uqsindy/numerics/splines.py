"""B-splines on a grid: the weak form's test functions, and smoothing by projection."""

from functools import cached_property, lru_cache

import numpy as np
from scipy import linalg, sparse

from .stencils import along, banded_rows, is_even, taylor_weights, window_starts

_DENSE_UP_TO = 400


def _local_values(breaks: np.ndarray, degree: int, order: int, at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first B-spline alive at each point, and derivatives (order, point, spline) of those alive."""
    knots = np.concatenate([np.full(degree, breaks[0]), breaks, np.full(degree, breaks[-1])])
    first = np.clip(np.searchsorted(breaks, at, side="right") - 1, 0, len(breaks) - 2)
    values = np.zeros((order + 1, 1, len(at)))
    values[0] = 1.0
    for level in range(1, degree + 1):
        upper = first + degree + np.arange(1, level + 1)[:, None]
        left, right = knots[upper - level], knots[upper]
        share = values / (right - left)
        values = np.zeros((order + 1, level + 1, len(at)))
        values[0, 1:] = share[0] * (at - left)
        values[0, :-1] += share[0] * (right - at)
        values[1:, 1:] = level * share[:-1]
        values[1:, :-1] -= level * share[:-1]
    return first, values.transpose(0, 2, 1)


def _breaks(grid: np.ndarray, pieces: int) -> np.ndarray:
    return grid[np.linspace(0, len(grid) - 1, pieces + 1).round().astype(int)]


def weak_matrices(grid: np.ndarray, pieces: int, order: int, accuracy: int = 5) -> list[sparse.csr_array]:
    """For d = 0 .. order, the matrix that maps samples of f to (-1)^d ∫ φ⁽ᵈ⁾ f, one row per test function φ.

    The test functions are the B-splines of degree order + 2 on `pieces` intervals whose derivatives below
    `order` vanish at both ends, so each row equals ∫ φ f⁽ᵈ⁾. The integral is exact for the local polynomials
    of degree `accuracy` through the samples; degree 1 is the trapezoid rule's straight lines.
    """
    degree, count = order + 2, len(grid)
    # On an uneven grid two spare points keep close neighbours from amplifying the noise.
    width = min(count, accuracy + (1 if is_even(grid) else 3))
    nodes, weights = np.polynomial.legendre.leggauss((degree + accuracy) // 2 + 1)
    steps = np.diff(grid)[:, None]
    offsets = steps * (nodes + 1) / 2
    first, values = _local_values(_breaks(grid, pieces), degree, order, (grid[:-1, None] + offsets).ravel())
    monomials = np.vander(offsets.ravel(), accuracy + 1, increasing=True).reshape(*offsets.shape, -1)
    taylor = taylor_weights(grid, width, accuracy, list(range(accuracy + 1)))[:-1]
    quadrature = (monomials @ taylor) * (steps * weights / 2)[..., None]
    integrals = values.reshape(order + 1, *offsets.shape, -1).swapaxes(-1, -2) @ quadrature

    splines = first[:: len(nodes), None] + np.arange(degree + 1)
    samples = window_starts(count, width)[:-1]
    total = pieces + degree
    starts = np.full(total, count)
    np.minimum.at(starts, splines, samples[:, None])
    span = int((samples[:, None] - starts[splines]).max()) + width
    starts = np.minimum(starts, count - span)
    cells = ((splines * span + samples[:, None] - starts[splines])[..., None] + np.arange(width)).ravel()
    inner = slice(order, total - order)
    bands = (np.bincount(cells, part.ravel(), total * span).reshape(total, span) for part in integrals)
    return [banded_rows(starts[inner], (-1) ** d * band[inner], count) for d, band in enumerate(bands)]


def lower_bands(matrix: sparse.sparray) -> np.ndarray:
    """A sparse symmetric matrix in LAPACK's lower banded storage."""
    entries = matrix.tocoo()
    below = entries.row >= entries.col
    distance = (entries.row - entries.col)[below]
    bands = np.zeros((distance.max(initial=0) + 1, matrix.shape[0]))
    bands[distance, entries.col[below]] = entries.data[below]
    return bands


class SplineFit:
    """Least-squares projection of samples on a grid onto a spline with `size` coefficients."""

    def __init__(self, grid: np.ndarray, size: int, degree: int) -> None:
        self.size, self.degree = size, min(degree, size - 1)
        # Knots sit as an interpolating spline's would, away from the ends, which keeps the fit well posed.
        sites = np.linspace(0, len(grid) - 1, size)
        inner = (sites[: -self.degree - 1] + sites[self.degree + 1 :]) / 2
        self._breaks = np.interp(np.concatenate([[0], inner, [len(grid) - 1]]), np.arange(len(grid)), grid)
        (self.basis,) = self.derivatives(grid, 0)
        self._factor = linalg.cholesky_banded(lower_bands(self.basis.T @ self.basis), lower=True)

    def derivatives(self, at: np.ndarray, order: int) -> list[sparse.csr_array]:
        """For d = 0 .. order, the matrix that maps coefficients to the d-th derivative at `at`."""
        first, values = _local_values(self._breaks, self.degree, order, at)
        return [banded_rows(first, part, self.size) for part in values]

    def coefficients(self, values: np.ndarray) -> np.ndarray:
        """Coefficients (size, line) of the fit to values (grid, line)."""
        return linalg.cho_solve_banded((self._factor, True), self.basis.T @ values, check_finite=False)

    def fit_along(self, values: np.ndarray, axis: int) -> np.ndarray:
        """Replace one axis of an array by the coefficients of its fit."""
        if self.size <= _DENSE_UP_TO:
            return along(self.projector, values, axis)
        moved = np.moveaxis(values, axis, 0)
        return np.moveaxis(self.coefficients(moved.reshape(len(moved), -1)).reshape(-1, *moved.shape[1:]), 0, axis)

    @cached_property
    def projector(self) -> np.ndarray:
        """The dense matrix that maps samples to coefficients."""
        return linalg.cho_solve_banded((self._factor, True), self.basis.T.toarray(), check_finite=False)

    def noise_covariance(self, at: np.ndarray, order: int) -> np.ndarray:
        """Covariance (derivative, derivative) that unit white noise leaves in the fit, averaged over `at`."""
        rows = np.array([matrix.toarray() for matrix in self.derivatives(at, order)])
        solved = [linalg.cho_solve_banded((self._factor, True), row.T, check_finite=False) for row in rows]
        return np.einsum("aik,bki->ab", rows, np.array(solved)) / len(at)


def spline_fit(grid: np.ndarray, size: int, degree: int) -> SplineFit:
    """A `SplineFit`. Recent ones are kept, since fits and forecasts on one grid ask for the same again."""
    return _recent_fit(grid.astype(float).tobytes(), size, degree)


@lru_cache(maxsize=48)
def _recent_fit(grid: bytes, size: int, degree: int) -> SplineFit:
    return SplineFit(np.frombuffer(grid), size, degree)
