"""Total least squares for rows of equal weight whose columns hold noise.

Noise in the derivatives shrinks ordinary least-squares coefficients, and invites false terms that cancel it.
"""

from functools import cached_property
from typing import Any

import numpy as np

from .reweighting import NOISE_HEADROOM, ReweightedSystem

_LEAST_SIGNAL = 0.03


class TotalSystem(ReweightedSystem):
    """`columns` (row, term then equation) holds G and then each b.

    `noise` is a simulation of their noise, and the rows count as `independent` ones at most.
    """

    rival_reach = 30.0
    level_error = 0.3

    def __init__(
        self, basis: Any, columns: np.ndarray, noise: np.ndarray, tolerance: float, independent: float
    ) -> None:
        self._columns, self._noise, count = _square_root(columns), _square_root(noise), len(basis.names)
        self._independent = min(len(columns), independent)
        design, targets = self._columns[:, :count], self._columns[:, count:].T
        super().__init__(basis, design, targets, tolerance, self._independent)

    def whiten(self, equation: int, xi: np.ndarray | None, clean: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """One step of total least squares if `clean`, and otherwise the system with its noise subtracted."""
        count = len(self.basis.names)
        design, target, design_noise = self.design, self.targets[equation], self._noise[:, :count]
        noise = self._noise[:, count + equation] - (0 if xi is None else design_noise @ xi)
        variance = noise @ noise
        if clean and xi is not None:
            residual = target - design @ xi
            shared = noise @ design_noise / max(variance, residual @ residual / NOISE_HEADROOM)
            design = design - np.outer(residual, shared)
            target = residual + design @ xi
        else:
            design, target = self._denoised[:, :count], self._denoised[:, count + equation]
        scale = np.sqrt(self._independent / variance)
        return scale * design, scale * target

    @cached_property
    def _denoised(self) -> np.ndarray:
        """Columns whose inner products are the measured ones less those of the noise, kept positive."""
        lengths = np.linalg.norm(self._columns, axis=0) + 1e-300
        noise = self._noise / lengths @ np.linalg.pinv(self._columns / lengths, rcond=1e-7)
        shares, directions = np.linalg.eigh(noise.T @ noise)
        return np.sqrt(np.maximum(1 - shares, _LEAST_SIGNAL))[:, None] * (directions.T @ self._columns)


def _square_root(columns: np.ndarray) -> np.ndarray:
    """A short matrix whose columns have the same inner products, which are all that a fit uses."""
    gram = columns.T @ columns
    lengths = np.sqrt(gram.diagonal()) + 1e-150
    values, vectors = np.linalg.eigh(gram / lengths / lengths[:, None])
    return np.sqrt(np.maximum(values, 0))[:, None] * vectors.T * lengths
