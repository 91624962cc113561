"""How noisy and how detailed gridded fields are, and their smooth versions."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import fft, ndimage

from .noise import noise_level, roughness
from .splines import spline_fit
from .stencils import along_each, quickest

_LINES = 48
_COARSEN_ABOVE = 40_000  # Grid points.
LARGE_GRID = 1_000_000


def spline_degree(order: int) -> int:
    """The degree of a smoothing spline whose derivatives are needed up to `order`."""
    return max(7, order + 3)


@dataclass(frozen=True)
class Survey:
    """The noise and the detail in some fields.

    Attributes:
        sigma: Each field's noise level.
        grids: The coordinates of each axis.
        lines: For each axis, the strongest profiles (point, line) along it, in units of the noise.
    """

    sigma: np.ndarray
    grids: Sequence[np.ndarray]
    lines: list[np.ndarray]

    @cached_property
    def _fits(self) -> list[tuple[float, int]]:
        return list(map(_best_size, self.grids, self.lines))

    @property
    def sizes(self) -> list[int]:
        """How many spline coefficients each axis needs."""
        return [size for _, size in self._fits]

    @property
    def risks(self) -> list[float]:
        """For each axis, Mallows' Cp of that spline on its lines."""
        return [risk for risk, _ in self._fits]


def survey(
    values: np.ndarray, grids: Sequence[np.ndarray], precision: float = 1e-5, exact: Sequence[bool] = ()
) -> Survey:
    """Measure the noise and the detail in values (field, *grids).

    Detail is resolved as if there were noise of at least `precision` standard deviations. Fields that are
    `exact` have no noise, however rough they are.
    """
    sigma, lines = [], []
    for field, known in zip(values, exact or [False] * len(values), strict=True):
        spectrum = fft.dctn(field, norm="ortho")
        spectrum.flat[0] = 0.0
        deviation = np.linalg.norm(spectrum) / np.sqrt(field.size)
        deviation = max(deviation, 1e-6 * abs(field.flat[0])) or 1.0  # An input may be constant.
        sigma.append(max(0.0 if known else _noise(field, spectrum, grids), 1e-9 * deviation))
        level = max(sigma[-1], precision * deviation)
        lines.append([_strongest_lines(spectrum, axis, level) / level for axis in range(field.ndim)])
    return Survey(np.array(sigma), grids, [np.hstack(each) for each in zip(*lines, strict=True)])


def _noise(field: np.ndarray, spectrum: np.ndarray, grids: Sequence[np.ndarray]) -> float:
    """Signal that is too sharp for the grid can only add to an estimate, so the smallest is kept."""
    corner = spectrum[tuple(slice(n // 3, None) for n in field.shape)]
    levels = [noise_level(corner[tuple(slice(-round(2e5 ** (1 / field.ndim)), None) for _ in grids)])]
    for axis, grid in enumerate(grids):
        moved = np.moveaxis(field, axis, 0)
        stride = max(1, int((field.size / 20_000) ** (1 / (field.ndim - 1))))
        lines = moved[(slice(None), *[slice(stride // 2, None, stride)] * (field.ndim - 1))]
        # These estimates are the less precise ones, so they must be clearly smaller to count.
        levels.append(1.05 * np.sqrt(np.mean(roughness(grid, lines.reshape(len(grid), -1)) ** 2)))
    return min((level for level in levels if level > 0), default=0.0)


def _strongest_lines(spectrum: np.ndarray, axis: int, sigma: float) -> np.ndarray:
    """The profiles along one axis of the cosine modes across it that hold most signal."""
    moved = np.moveaxis(spectrum, axis, 0)
    energy = np.einsum("i...,i...->...", moved, moved).ravel()
    count = np.clip((energy > 2 * len(moved) * sigma**2).sum(), 1, _LINES)
    chosen = np.unravel_index(np.argsort(-energy)[:count], moved.shape[1:])
    where: Any = (slice(None), *chosen)
    return fft.idct(moved[where], norm="ortho", axis=0)


def _best_size(grid: np.ndarray, lines: np.ndarray) -> tuple[float, int]:
    """The least Mallows' Cp of a spline and its size, for lines (grid, line) with noise of variance one."""
    best = (2.0 * lines.size, len(grid))
    # Cosines never need far fewer coefficients than a spline, and all their truncations are scored at once.
    power = (fft.dct(lines, norm="ortho", axis=0) ** 2).sum(axis=1)
    enough = 1.8 * np.argmax(np.cumsum(power - 2 * lines.shape[1])) + 12
    size = int(len(grid) / 1.3)
    while size > enough:
        size = int(size / 1.3)
    while size >= 6:
        fit = spline_fit(grid, size, spline_degree(0))
        residual = lines - fit.basis @ fit.coefficients(lines)
        risk = float(np.vdot(residual, residual)) + 2 * size * lines.shape[1]
        if risk > 1.5 * best[0]:
            break
        best = min(best, (risk, size))
        size = int(size / 1.3)
    return best


def _cell_centres(grid: np.ndarray, count: int) -> np.ndarray:
    return np.interp((np.arange(count) + 0.5) * len(grid) / count - 0.5, np.arange(len(grid)), grid)


def coarsen(
    values: np.ndarray, grids: Sequence[np.ndarray], found: Survey
) -> tuple[np.ndarray, list[np.ndarray], np.ndarray]:
    """Values, grids and noise levels on a grid no finer than the signal needs, if the given one is large.

    Least-squares projection keeps the signal and all that the noise says about it, and the noise stays white.
    """
    if values[0].size <= _COARSEN_ABOVE:
        return values, list(grids), found.sigma
    # Twice the fields' own detail leaves room for that of their products. A very large grid gets less.
    for margin in np.arange(2.0, 0.75, -0.1):
        counts = [min(max(int(margin * size), 48), len(g)) for size, g in zip(found.sizes, grids, strict=True)]
        if np.prod(counts) <= LARGE_GRID:
            break
    coarse, shrinkage = list(grids), 1.0
    for axis in sorted(range(len(grids)), key=lambda axis: counts[axis] / len(grids[axis])):
        grid, count = grids[axis], counts[axis]
        if 1.3 * count <= len(grid):
            fit, coarse[axis] = spline_fit(grid, count, spline_degree(0)), _cell_centres(grid, count)
            evaluate = [None] * (axis + 1) + [quickest(fit.derivatives(coarse[axis], 0)[0])]
            values = along_each(evaluate, fit.fit_along(values, axis + 1))
            shrinkage *= count / len(grid)
    return np.ascontiguousarray(values), coarse, found.sigma * np.sqrt(shrinkage)


def coarse_variance(variance: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """What `coarsen` leaves, on a grid of this shape, of white noise whose variance differs from cell to cell."""
    for axis, count in enumerate(shape):
        length = variance.shape[axis]
        ratio = length / count
        means = ndimage.uniform_filter1d(variance, int(np.ceil(ratio)), axis).clip(0)
        variance = means.take(((np.arange(count) + 0.5) * ratio).astype(int), axis) / ratio
    return variance


class Smoother:
    """Fits a tensor-product spline of given sizes to a field, and differentiates it at the points `at`."""

    def __init__(
        self,
        grids: Sequence[np.ndarray],
        sizes: Iterable[float],
        orders: Sequence[int],
        at: Sequence[np.ndarray] | None = None,
    ) -> None:
        self._grids, self._orders = grids, orders
        self._fits = [
            spline_fit(grid, min(int(size), len(grid)), spline_degree(order))
            for grid, size, order in zip(grids, sizes, orders, strict=True)
        ]
        self._derivatives = [
            list(map(quickest, fit.derivatives(points, order)))
            for fit, points, order in zip(self._fits, at or grids, orders, strict=True)
        ]

    def fit(self, field: np.ndarray) -> np.ndarray:
        """The spline's coefficients. Leading axes beyond the grids are kept."""
        for axis, fit in enumerate(self._fits, start=field.ndim - len(self._fits)):
            field = fit.fit_along(field, axis)
        return field

    def derivative(self, coefficients: np.ndarray, orders: Sequence[int] | None = None) -> np.ndarray:
        """The spline, differentiated so many times along each axis."""
        orders = orders or [0] * len(self._fits)
        matrices = [each[order] for each, order in zip(self._derivatives, orders, strict=True)]
        return along_each([None] * (coefficients.ndim - len(matrices)) + matrices, coefficients)

    def derivatives(self, field: np.ndarray, wanted: Sequence[Sequence[int]]) -> list[np.ndarray]:
        """Fit a field, and give several of its derivatives."""
        coefficients = self.fit(field)
        return [self.derivative(coefficients, orders) for orders in wanted]

    def noise_covariances(self) -> list[np.ndarray]:
        """For each axis, the covariance (derivative, derivative) that unit white noise leaves mid-grid."""
        return [
            fit.noise_covariance(np.quantile(grid, 0.3 + 0.4 * (np.arange(34) * 0.618034 % 1)), order)
            for fit, grid, order in zip(self._fits, self._grids, self._orders, strict=True)
        ]
