"""Eliminate the states from a linear least-squares problem in which each node is tied to the one before."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from ..numerics.algebra import triangle


class Defects(NamedTuple):
    """The residuals ahead * δx[k] - back @ δx[k - 1] - forcing @ [δθ, 1] at each node k.

    They are (node, state, 1), (node, state, state) and (node, state, unknown + 1).
    """

    ahead: np.ndarray
    back: np.ndarray
    forcing: np.ndarray


class Rows(NamedTuple):
    """The residuals design @ δx[k] - target @ [δθ, 1], as (node, row, state) and (node, row, unknown + 1)."""

    design: np.ndarray
    target: np.ndarray


class Reduced(NamedTuple):
    """What is left once the states follow the unknowns.

    Attributes:
        residuals: Arrays (node, row, unknown + 1), each of which gives residuals when it multiplies [δθ, 1].
        response: The same for the best δx.
        volume: Half the log determinant of the states' precision.
        tied: True at the nodes that have a defect.
    """

    residuals: list[np.ndarray]
    response: np.ndarray
    volume: float
    tied: np.ndarray

    def system(self, nodes: slice = slice(None)) -> np.ndarray:
        """[root, target], for which these nodes cost ½‖root δθ - target‖² and a constant."""
        system = triangle(*(part[nodes].reshape(-1, part.shape[-1]) for part in self.residuals))[:-1]
        system[:, -1] *= -1
        return system


def eliminate(defects: Defects, precision: np.ndarray, pull: np.ndarray, rows: Rows | None = None) -> Reduced:
    """Minimise over δx the squared residuals, plus precision (δx - pull / precision)² for each (node, state).

    Raises:
        LinAlgError: If rounding leaves the normal equations singular.
    """
    (ahead, back, forcing), (nodes, size) = defects, precision.shape
    blocks, index = np.zeros((nodes, 3 * size, size)), np.arange(size)
    back_transposed = back[1:].transpose(0, 2, 1)
    blocks[:-1, :size] = back_transposed @ back[1:]
    blocks[:-1, size : 2 * size] = -ahead[1:] * back[1:]
    blocks[:, index, index] += precision + ahead[..., 0] ** 2
    load = ahead * forcing
    load[:-1] -= back_transposed @ forcing[1:]
    load[..., -1] += pull
    if rows is not None:
        blocks[:, :size] += rows.design.transpose(0, 2, 1) @ rows.design
        load += rows.design.transpose(0, 2, 1) @ rows.target
    bands = blocks[:, index[:, None] + np.arange(2 * size), index[:, None]].reshape(-1, 2 * size).T
    factor, failed = lapack.dpbtrf(bands, lower=1)
    if failed:
        raise np.linalg.LinAlgError
    response = lapack.dpbtrs(factor, load.reshape(precision.size, -1), lower=1)[0].reshape(load.shape)

    held, slack = np.sqrt(precision)[..., None] * response, ahead * response - forcing
    held[..., -1] -= pull / np.sqrt(precision)
    slack[1:] -= back[1:] @ response[:-1]
    seen = [] if rows is None else [rows.design @ response - rows.target]
    return Reduced([held, slack, *seen], response, float(np.log(factor[0]).sum()), np.asarray(ahead.any(axis=(1, 2))))
