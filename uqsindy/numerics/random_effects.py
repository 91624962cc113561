"""Least squares in which each run has unknowns of its own, with centred normal priors.

A run costs ½‖root δ - target‖², where δ ~ N(0, diag(sds²)). `root` is (run, row, unknown), `sds` is
(..., unknown), and an sd may be zero. Functions that take `xp` work under NumPy and JAX.
"""

from typing import Any

import numpy as np

# With next to no noise, the identity in I + A Aᵀ would otherwise be lost to rounding.
_JITTER = 1e-13


def scaled(root: Any, sds: Any) -> Any:
    """The rows (..., run, row, unknown) for the unknowns counted in their own sds."""
    return root * sds[..., None, None, :]


def _gram_root(rows: np.ndarray) -> np.ndarray:
    """The lower Cholesky factor of I + rows @ rowsᵀ."""
    one = np.eye(rows.shape[-2])
    return np.linalg.cholesky(one + rows @ rows.mT * (1 + _JITTER * one))


def product(left: Any, right: Any) -> Any:
    """left @ right. Under JAX, elementwise work on many tiny matrices is quicker than a library call for each."""
    if isinstance(left, np.ndarray) and isinstance(right, np.ndarray):
        return left @ right
    return sum(left[..., :, i, None] * right[..., None, i, :] for i in range(left.shape[-1]))


def root_and_inverse(xp: Any, gram: Any) -> tuple[Any, Any]:
    """The lower Cholesky factor of I + gram, and its inverse, by elimination on all the matrices at once."""
    size, one = gram.shape[-1], np.eye(gram.shape[-1])
    table, rows = xp.concatenate([one + gram * (1 + _JITTER * one), xp.broadcast_to(one, gram.shape)], axis=-1), []
    for i in range(size):
        rows.append(table[..., 0, :] * (np.arange(2 * size) >= i) / xp.sqrt(table[..., 0, i, None]))
        table = table[..., 1:, :] - rows[-1][..., i + 1 : size, None] * rows[-1][..., None, :]
    both = xp.stack(rows, axis=-2)
    return both[..., :size].mT, both[..., size:]


def log_diagonal(xp: Any, root: Any) -> Any:
    """The log determinant of each triangle."""
    return xp.log((root * np.eye(root.shape[-1])).sum(axis=-1)).sum(axis=-1)


def summed_out(root: np.ndarray, table: np.ndarray, sds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What is left of `table` (run, row, column) once δ is summed out, and the log volume that this costs.

    The table holds each run's target and its rows for any shared unknowns. The result is (..., run * row, column).
    """
    factor = _gram_root(scaled(root, sds))
    rows = np.linalg.solve(factor, table)
    return rows.reshape(*rows.shape[:-3], -1, rows.shape[-1]), log_diagonal(np, factor).sum(axis=-1)


def log_evidence(root: np.ndarray, table: np.ndarray, sds: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """The log evidence for each setting of `sds`, up to a constant, with the shared unknowns summed out too.

    `table` and `prior` are rows of [shared unknowns, target].
    """
    rows, volume = summed_out(root, table, sds)
    whole = np.concatenate([rows, np.broadcast_to(prior, (*rows.shape[:-2], *prior.shape))], axis=-2)
    sizes = np.abs(np.diagonal(np.linalg.qr(whole, mode="r"), axis1=-2, axis2=-1))
    return -volume - np.log(sizes[..., :-1]).sum(axis=-1) - sizes[..., -1] ** 2 / 2


def best_deviations(root: np.ndarray, target: np.ndarray, sds: np.ndarray) -> np.ndarray:
    """The most probable δ / sds (run, unknown), for a target (run, row)."""
    rows = scaled(root, sds)
    factor = _gram_root(rows.mT)
    return np.linalg.solve(factor.mT, np.linalg.solve(factor, rows.mT @ target[..., None]))[..., 0]
