"""Generalised least squares for systems whose residual has a known, banded covariance."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from .sparse.reweighting import NOISE_HEADROOM, ReweightedSystem


@dataclass(frozen=True)
class RowNoise:
    """How measurement noise ε reaches one equation's residual r = b - Gξ, to first order r = Jε.

    Attributes:
        bands: The covariance C of r, in lower banded storage.
        cleaned_design: Given C⁻¹r, the design at the measurements less the noise that r reveals.
    """

    bands: np.ndarray
    cleaned_design: Callable[[np.ndarray], np.ndarray]


class NoisySystem(ReweightedSystem):
    """A system that knows the covariance of its residual, and solves by generalised least squares.

    Attributes:
        sigma: (equation,) standard deviation of the measurement noise.
        rate: (equation,) root mean square of the time derivative.
        size: (term,) spread of each term.
        overstates_noise: Whether the covariance is a bound, so that the residual understates the noise.
    """

    sigma: np.ndarray
    rate: np.ndarray
    size: np.ndarray
    overstates_noise = False

    @abstractmethod
    def row_noise(self, equation: int, xi: np.ndarray | None) -> RowNoise:
        """The noise in the residual at coefficients `xi`, or at typical ones if nothing is known yet."""

    def whiten(self, equation: int, xi: np.ndarray | None, clean: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """Whiten by the Cholesky factor of the covariance.

        The same noise sits in G and in the residual, which biases least squares. With `clean`, the part that
        the residual reveals is taken out of G, as in a Gauss-Helmert adjustment. The rest is independent of it.
        """
        noise = self.row_noise(equation, xi)
        factor = _cholesky(noise.bands)
        design, target = self.design, self.targets[equation]
        if clean and xi is not None:
            residual = target - design @ xi
            multipliers = linalg.cho_solve_banded((factor, True), residual, check_finite=False)
            share = min(1.0, NOISE_HEADROOM * len(residual) / max(residual @ multipliers, 1e-300))
            design = noise.cleaned_design(share * multipliers)
            target = residual + design @ xi
        columns = _forward(factor, np.column_stack([design, target]))
        return columns[:, :-1], columns[:, -1]


def whitened(bands: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Columns (row, column) with the covariance `bands` taken out of their rows."""
    return _forward(_cholesky(bands), columns)


def _forward(factor: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return linalg.lapack.dtbtrs(factor, columns, uplo="L")[0]


def _cholesky(bands: np.ndarray) -> np.ndarray:
    """A small ridge keeps combinations of rows that noise hardly reaches from taking all the weight."""
    bands[0] = bands[0] * (1 + 1e-7) + 1e-16 * (bands[0].max() or 1.0)
    return linalg.cholesky_banded(bands, lower=True, overwrite_ab=True, check_finite=False)


def spread(terms: np.ndarray) -> np.ndarray:
    """Standard deviation of each column; for one that does not vary, its size, or 1 if it is zero."""
    size, deviation = np.sqrt(np.mean(terms**2, axis=0)), terms.std(axis=0)
    return np.where(deviation > 1e-9 * size, deviation, np.where(size > 0, size, 1.0))
