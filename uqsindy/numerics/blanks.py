"""Blank cells of a gridded field, filled by kriging under a spectrum that the other cells reveal."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import fft, linalg, ndimage
from scipy.sparse.linalg import LinearOperator, cg

from .noise import roughness
from .stencils import along

_MOST_ROUNDS = 12  # Of estimating the spectrum and filling in turn.
_STEPS = 60  # Of conjugate gradients. They leave large holes unfinished, which the simulated errors then show.
_PRECISION = 1e-5  # Of the field's spread: less noise than this is not sought.
_LONGEST_DENSE_AXIS = 600
_DISTRUST = 30


class Filled(NamedTuple):
    """A complete field.

    Attributes:
        values: The measurements, and in each blank cell an estimate with noise like that of its neighbours.
        excess: For each cell, the variance that white noise would have to add to spoil local averages as the
            blanks do.
    """

    values: np.ndarray
    excess: np.ndarray


class _Modes:
    """Orthonormal modes along each axis, from smooth to rough. Unlike cosines they put no kink at the ends."""

    def __init__(self, grids: Sequence[np.ndarray]) -> None:
        self._matrices = [
            linalg.svd(roughness(grid, np.eye(len(grid)), 4))[2][::-1].copy()
            if len(grid) <= _LONGEST_DENSE_AXIS
            else None
            for grid in grids
        ]

    def analyse(self, values: np.ndarray) -> np.ndarray:
        for axis, matrix in enumerate(self._matrices):
            values = fft.dct(values, axis=axis, norm="ortho") if matrix is None else along(matrix, values, axis)
        return values

    def synthesise(self, sizes: np.ndarray) -> np.ndarray:
        for axis, matrix in enumerate(self._matrices):
            sizes = fft.idct(sizes, axis=axis, norm="ortho") if matrix is None else along(matrix.T, sizes, axis)
        return sizes

    def krige(self, start: np.ndarray, blank: np.ndarray, power: np.ndarray) -> np.ndarray:
        """`start` with the most probable values in its blank cells, if the modes have these variances."""
        weights, cells = power.min() / power, np.flatnonzero(blank)

        def pull(values: np.ndarray) -> np.ndarray:
            return self.synthesise(weights * self.analyse(values)).take(cells)

        def spread(changes: np.ndarray) -> np.ndarray:
            values = np.zeros(blank.shape)
            values.put(cells, changes)
            return values

        operator = LinearOperator((len(cells),) * 2, lambda changes: pull(spread(changes)), dtype=float)
        enough = 1e-3 * np.sqrt(power.min() * len(cells))
        return start + spread(cg(operator, -pull(start), rtol=0, atol=enough, maxiter=_STEPS)[0])


def fill_blanks(values: np.ndarray, grids: Sequence[np.ndarray]) -> Filled:
    """Complete a field (*grids) that is NaN where it was not measured."""
    blank = np.isnan(values)
    mean, scale = np.nanmean(values), np.nanstd(values) or 1.0
    nearest = tuple(ndimage.distance_transform_edt(blank, return_distances=False, return_indices=True))
    modes, rng, share = _Modes(grids), np.random.default_rng(0), 1 - blank.mean()

    # The first fill assumes only smoothness, as a spline would.
    roughest = np.asarray(sum(np.ix_(*(np.linspace(0, 1, n) ** 2 for n in blank.shape))))
    smooth = 1e-6 / (1e-4 + roughest) ** 2
    field = modes.krige((values[nearest] - mean) / scale, blank, smooth)
    floor = np.inf
    for done in range(_MOST_ROUNDS):
        power = ndimage.uniform_filter(modes.analyse(field) ** 2, 5 if field.ndim == 2 else 3)
        before, floor = floor, max(_noise_floor(power), _PRECISION**2)
        # Filling magnifies the noise in the modes that it keeps by 1/share², and that must not pass for signal.
        power = np.where(power > 2.5 * floor / share**2, power, floor)
        field = modes.krige(field, blank, power)
        if done > 2 and floor > 0.9 * before:
            break

    signal, variance = power - floor, floor / share
    residual = np.where(blank, 0.0, modes.synthesise(modes.analyse(field) * floor / power))
    noise = residual[nearest] * rng.choice([-1, 1], blank.shape)
    noise *= np.sqrt(variance / max(np.mean(noise**2), 1e-300))

    # Fill a field of the same spectrum whose blanks are known, to see what the filling misses.
    twin = modes.synthesise(np.sqrt(signal) * rng.standard_normal(blank.shape))
    missed = modes.krige(modes.krige(twin[nearest], blank, smooth), blank, power) - twin
    kept = max(np.sum(signal / power), 1.0)
    width = max((blank.size / kept) ** (1 / blank.ndim), 2.0)
    coverage = ndimage.gaussian_filter(1.0 - blank, width).clip(0.02)
    bias = blank.size / kept * ndimage.uniform_filter(missed**2, 5).clip(0)
    # A hole may hide the liveliest part of the field, so where the filling misses at all it is hardly trusted.
    bias *= 1 + np.minimum(_DISTRUST * bias / variance, _DISTRUST**2)
    excess = variance * (1 / coverage - coverage) + blank * bias
    return Filled(np.where(blank, mean + scale * (field + noise), values), scale**2 * excess)


def _noise_floor(power: np.ndarray) -> float:
    """The typical power of the modes that are rough along every axis."""
    return float(np.median(power[tuple(slice(n // 2, None) for n in power.shape)]))
