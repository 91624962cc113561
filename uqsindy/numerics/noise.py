"""The level of white measurement noise, read from differences that cancel a smooth signal."""

import numpy as np

from .stencils import banded_rows, is_even, taylor_weights

_MEDIAN_ABSOLUTE_NORMAL = 0.6745
_SMALLEST_GROUP = 150


def roughness(grid: np.ndarray, values: np.ndarray, order: int = 6) -> np.ndarray:
    """High-order differences along the first axis, scaled so that white noise keeps its variance."""
    order = min(order, len(grid) - 1)
    if is_even(grid):
        weights = np.diff(np.eye(order + 1), order)
        return np.diff(values, order, axis=0) / np.linalg.norm(weights)
    count = len(grid) - order
    weights = taylor_weights(grid, order + 1, order, [order])[order // 2 : order // 2 + count, 0]
    weights /= np.abs(weights).max(axis=1, keepdims=True)
    weights /= np.linalg.norm(weights, axis=1, keepdims=True)
    return banded_rows(np.arange(count), weights, len(grid)) @ values


def noise_level(differences: np.ndarray) -> float:
    """Standard deviation of `roughness`, without the few large values that sharp features leave."""
    sizes = np.abs(differences).ravel()
    sizes = sizes[sizes > 0]  # Stretches of exact zeros say nothing about the noise elsewhere.
    if not sizes.size:
        return 0.0
    typical = np.partition(sizes, sizes.size // 2)[sizes.size // 2] / _MEDIAN_ABSOLUTE_NORMAL
    kept = sizes[sizes <= 5 * typical]
    return float(np.sqrt(kept @ kept / kept.size))


def relative_variance(smooth: np.ndarray, residual: np.ndarray) -> np.ndarray | float:
    """How the noise's variance varies with the signal, around a mean of 1; just 1 if it hardly does."""
    stride = 1 + smooth.size // 50_000
    order = np.argsort(smooth.ravel()[::stride])
    values, squares = smooth.ravel()[::stride][order], residual.ravel()[::stride][order] ** 2
    # Groups of equal count and of equal width together resolve both the common values and the rare ones.
    by_width = np.searchsorted(values, np.linspace(values[0], values[-1], 9)[1:-1])
    starts = [0]
    for start in sorted({*by_width.tolist(), *(np.arange(1, 6) * len(values) // 6).tolist()}):
        if starts[-1] + _SMALLEST_GROUP <= start <= len(values) - _SMALLEST_GROUP:
            starts.append(start)
    counts = np.diff([*starts, len(values)])
    centres, variances = (np.add.reduceat(each, starts) / counts for each in (values, squares))
    if variances.max() <= 2.5 * variances.min():
        return 1.0
    return np.interp(smooth, centres, np.maximum(variances / squares.mean(), 0.1))
