"""Square-root least squares and log weights, by direct calls: SciPy's wrappers cost more than the work."""

import numpy as np
from scipy.linalg import lapack


def triangle(*blocks: np.ndarray) -> np.ndarray:
    """The square R of a QR factorisation of the blocks, stacked."""
    stacked = np.concatenate(blocks)
    rows, columns = stacked.shape
    root = np.zeros((columns, columns))
    if stacked.size:
        root[:rows] = lapack.dgeqrf(stacked, lwork=32 * columns)[0][:columns]
    index = np.arange(columns)
    return np.where(index[:, None] <= index, root, 0.0)


def invert(root: np.ndarray) -> np.ndarray:
    """The inverse of an upper triangle."""
    return lapack.dtrtri(root)[0] if root.size else root


def log_det(root: np.ndarray) -> float:
    return float(np.log(np.abs(root.diagonal())).sum())


def with_target(rows: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Rows (..., column) with their right-hand side as a last column."""
    return np.concatenate([rows, target[..., None]], axis=-1)


def log_sum_exp(values: np.ndarray, axis: int = -1) -> np.ndarray:
    return np.logaddexp.reduce(values, axis=axis)


def normalised(log_weights: np.ndarray) -> np.ndarray:
    weights = np.exp(log_weights - np.max(log_weights))
    return weights / weights.sum()


def times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Each matrix times its own vector."""
    return (matrices @ vectors[..., None])[..., 0]
