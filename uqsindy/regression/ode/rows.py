"""The linear maps that turn the samples of each run into rows of b = Gξ."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from ...errors import DataError
from ...numerics.splines import weak_matrices
from ...numerics.stencils import banded_rows, derivative_matrix
from ..derivatives import Derivative, LocalPolynomial
from .series import Series

_PLENTY_OF_ROWS = 500


def windows_for(runs: list[Series], derivative: Derivative, order: int) -> list[tuple[int, int]]:
    """Width and degree for each run. Runs of one length and duration share the choice."""
    groups: dict[tuple[int, str], list[Series]] = {}
    keys = [(len(run.t), f"{run.t[-1] - run.t[0]:.1e}") for run in runs]
    for key, run in zip(keys, runs, strict=True):
        groups.setdefault(key, []).append(run)
    chosen = {}
    for key, (first, *others) in groups.items():
        alike = [first, *(run for run in others[:8] if np.array_equal(run.t, first.t))]
        chosen[key] = derivative.window(first.t, np.hstack([run.filled() for run in alike]), order)
    return [chosen[key] for key in keys]


@dataclass(frozen=True)
class Rows:
    """Linear maps from samples at the times of a run: b = `rate` @ x, and G = `value` @ Θ(`smooth` @ x).

    `slope` gives x' from x. The rough maps are of lower accuracy, and show the error of the others.
    """

    value: Any
    rate: Any
    rough_value: Any
    rough_rate: Any
    smooth: Any = None
    slope: Any = None


def _weak_rows(t: np.ndarray, spacing: float, window: tuple[int, int], order: int) -> Rows:
    pieces = max(int((len(t) - 1) / spacing), 1)
    fine = weak_matrices(t, pieces, order, min(5, len(t) - 1))
    rough = weak_matrices(t, pieces, order, min(3, len(t) - 2))
    slope = derivative_matrix(t, 1, *window) if order == 2 else None
    return Rows(fine[0], fine[-1], rough[0], rough[-1], slope=slope)


def _strong_rows(t: np.ndarray, spacing: float, window: tuple[int, int], order: int) -> Rows:
    width, degree = window
    at = np.arange(1, len(t) - 1, max(round(1.5 * spacing), 1))
    pick = banded_rows(at, np.ones((len(at), 1)), len(t))
    narrow = max(2 * width // 3 | 1, min(degree + 2, width))
    rate = derivative_matrix(t, order, narrow, degree)[at]
    slope = derivative_matrix(t, 1, narrow, degree) if order == 2 else None
    rough = derivative_matrix(t, order, narrow, max(degree - 2, order))[at]
    return Rows(pick, rate, pick, rate + 0.2 * (rough - rate), derivative_matrix(t, 0, narrow, degree), slope)


def joined(matrices: list[Any], runs: list[Series]) -> Any:
    """The block-diagonal matrix of one map for each run, where `None` is the identity."""
    if len(matrices) == 1 or all(matrix is None for matrix in matrices):
        return matrices[0]
    blocks = [sparse.eye_array(len(run.t)) if m is None else m for m, run in zip(matrices, runs, strict=True)]
    return sparse.block_diag(blocks, format="csr")


def build_rows(runs: list[Series], form: str, order: int) -> Rows:
    """The maps of the "weak" or "strong" form for all runs together."""
    build = _weak_rows if form == "weak" else _strong_rows
    total = sum(len(run.t) for run in runs)
    built: dict[tuple[bytes, float], Rows] = {}
    parts = []
    for run, window in zip(runs, windows_for(runs, LocalPolynomial(), order), strict=True):
        # Test functions as narrow as the signal's features lose little, and short records need every row.
        spacing = max(
            min(max(window[0] / 8, total / _PLENTY_OF_ROWS), window[0] / 3),
            min(total / 50, 2.0),
            1 / np.mean(run.variance > 0),
        )
        key = (run.t.tobytes(), spacing)
        if key not in built:
            built[key] = build(run.t, spacing, window, order)
        parts.append(built[key])
    rows = Rows(*(joined(list(maps), runs) for maps in zip(*(vars(p).values() for p in parts), strict=True)))
    if rows.value.shape[0] < 2:
        raise DataError("The runs are too short to give two equations. Add measurements, or use fit().")
    return rows
