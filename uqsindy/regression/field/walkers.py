"""The weak form for the density of random walkers, whose noise is not that of independent measurements."""

import math

import numpy as np

from ...data.field import Field
from ...library.field.library import FieldBasis
from ..noisy import RowNoise
from .weak import WeakFieldSystem


class WalkerSystem(WeakFieldSystem):
    """N walkers obey their Fokker-Planck equation up to a random flux, ∂ₓ(√(2Du/N) η) with white η.

    That flux (Dean, 1996) is the residual, so its covariance replaces the one of measurement noise.
    """

    most_pieces = 14

    def __init__(self, field: Field, basis: FieldBasis) -> None:
        super().__init__(field, basis)
        density = self._measured.values[0]
        cell = math.prod(np.ix_(*map(np.gradient, self._grids)))
        # Empty bins are not free of noise, and a flux too narrow for the test functions is not Gaussian.
        level = (np.maximum(density, 0) + 0.05 * density.mean()) / cell
        first = [tuple(int(a == axis) for a in range(density.ndim)) for axis in range(1, density.ndim)]
        self._flux = [(d, d, level, strength) for d, strength in zip(first, field.flux_noise or (), strict=True)]

    def row_noise(self, equation: int, xi: np.ndarray | None) -> RowNoise:
        """The same at any ξ. The flux is independent of the density so far, so G needs no cleaning."""
        return RowNoise(self._tests.covariance(self._flux), lambda _: self.design)
