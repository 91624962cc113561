"""Local polynomial fits as weights on the samples: the source of every derivative and quadrature rule."""

from collections.abc import Sequence
from functools import lru_cache
from math import factorial
from typing import Any

import numpy as np
from scipy import sparse


def is_even(grid: np.ndarray) -> bool:
    """Whether the steps of a grid are equal to within rounding."""
    steps = grid[1:] - grid[:-1]
    return bool(steps.max() - steps.min() <= 1e-7 * steps[0])


def window_starts(count: int, width: int) -> np.ndarray:
    """First sample of each point's window: centred where there is room, and shifted inwards at the ends."""
    return np.minimum(np.maximum(np.arange(count) - (width - 1) // 2, 0), count - width)


def taylor_weights(grid: np.ndarray, width: int, degree: int, powers: list[int]) -> np.ndarray:
    """Weights (point, power, window) for the Taylor coefficients of the fit around each point."""
    first = window_starts(len(grid), width)
    if is_even(grid):
        step = (grid[-1] - grid[0]) / (len(grid) - 1)
        table = _unit_step_weights(width, degree)[:, powers] / step ** np.array(powers)[:, None]
        return table[np.arange(len(grid)) - first]
    offsets = grid[first[:, None] + np.arange(width)] - grid[:, None]
    pieces = np.array_split(offsets, 1 + offsets.size // 200_000)
    return np.concatenate([_fit_weights(piece, degree)[:, powers] for piece in pieces])


@lru_cache(maxsize=128)
def _unit_step_weights(width: int, degree: int) -> np.ndarray:
    points = np.arange(width, dtype=float)
    return _fit_weights(points - points[:, None], degree)


def _fit_weights(offsets: np.ndarray, degree: int) -> np.ndarray:
    reach = np.abs(offsets).max(axis=1, keepdims=True)
    scaled = offsets / np.where(reach > 0, reach, 1.0)
    # Tapering the window's edges keeps high frequencies out of the derivatives.
    taper = 1 - (0.9 * scaled) ** 2
    powers = np.arange(degree + 1)
    vandermonde = np.vander(scaled.ravel(), degree + 1, increasing=True).reshape(*scaled.shape, -1)
    q, r = np.linalg.qr(vandermonde * taper[..., None])
    return np.linalg.solve(r, q.transpose(0, 2, 1)) * taper[:, None] / (reach**powers)[..., None]


def banded_rows(first: np.ndarray, weights: np.ndarray, columns: int) -> sparse.csr_array:
    """The sparse matrix whose row i holds `weights[i]` from column `first[i]` on."""
    rows, width = weights.shape
    indices = (first[:, None] + np.arange(width)).ravel()
    return sparse.csr_array((weights.ravel(), indices, np.arange(rows + 1) * width), shape=(rows, columns))


def derivative_matrix(grid: np.ndarray, order: int, width: int, degree: int) -> sparse.csr_array:
    """Maps samples to the `order`-th derivative of the local polynomial fit at every point."""
    weights = taylor_weights(grid, width, degree, [order])[:, 0] * factorial(order)
    return banded_rows(window_starts(len(grid), width), weights, len(grid))


def differentiate(grid: np.ndarray, values: np.ndarray, order: int, width: int, degree: int) -> np.ndarray:
    """`derivative_matrix(...) @ values` for values (grid, line). On an even grid it is a convolution."""
    if len(grid) < 50 * values.shape[1] or not is_even(grid):
        return derivative_matrix(grid, order, width, degree) @ values
    step, half = (grid[-1] - grid[0]) / (len(grid) - 1), (width - 1) // 2
    weights = _unit_step_weights(width, degree)[:, order] * (factorial(order) / step**order)
    inner = np.array([np.correlate(line, weights[half]) for line in values.T]).T
    return np.concatenate([weights[:half] @ values[:width], inner, weights[half + 1 :] @ values[-width:]])


def interpolation_matrix(grid: np.ndarray, at: np.ndarray, degree: int) -> sparse.csr_array:
    """Maps samples to the values at `at` of the piecewise polynomial through them."""
    below = np.maximum(np.searchsorted(grid, at, side="right") - 1, 0)
    weights = taylor_weights(grid, degree + 1, degree, list(range(degree + 1)))[below]
    distance = np.vander(at - grid[below], degree + 1, increasing=True)
    first = window_starts(len(grid), degree + 1)[below]
    return banded_rows(first, np.einsum("ip,ipw->iw", distance, weights), len(grid))


def along(matrix: np.ndarray | sparse.csr_array, values: np.ndarray, axis: int) -> np.ndarray:
    """Apply a matrix along one axis of an array."""
    before, after = values.shape[:axis], values.shape[axis + 1 :]
    if isinstance(matrix, np.ndarray):
        if not after:
            return values @ matrix.T
        product = matrix @ values.reshape(*before, values.shape[axis], -1)
        return product.reshape(*before, -1, *after)
    product = matrix @ np.moveaxis(values, axis, 0).reshape(values.shape[axis], -1)
    return np.moveaxis(product.reshape(-1, *before, *after), 0, axis)


def quickest(matrix: sparse.csr_array) -> np.ndarray | sparse.csr_array:
    """The matrix as a dense array, unless it is so sparse that sparse products win."""
    return matrix.toarray() if matrix.nnz > 0.03 * matrix.shape[0] * matrix.shape[1] else matrix


def along_each(matrices: Sequence[Any], values: np.ndarray) -> np.ndarray:
    """Apply one matrix along each axis, the most shrinking first. `None` leaves an axis alone."""
    given = [(m.shape[0] / m.shape[1], axis) for axis, m in enumerate(matrices) if m is not None]
    for _, axis in sorted(given):
        values = along(matrices[axis], values, axis)
    return values
