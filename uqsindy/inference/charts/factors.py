"""Normal stand-ins, by expectation propagation, for the factors that act along one direction of θ.

These are the priors of the coefficients, the walls of known signs and the windows of a tile. A mode and its
curvature would describe none of them: they have kinks, poles or flat tops.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr

from ...model.priors.slabs import normal_mixture
from ...numerics.algebra import invert, normalised, triangle, with_target
from ..density import Density

_LEAST_PRECISION = 0.2
_HYPER_GRID = np.linspace(-4, 3, 22)


class Normal(NamedTuple):
    """A normal distribution, with covariance frame @ frame.T."""

    mean: np.ndarray
    frame: np.ndarray


class Factors:
    """The unit prior of each of θ[columns], and a window Φ(direction · θ - offset) for each of `cuts`."""

    def __init__(self, density: Density, columns: np.ndarray, cuts: np.ndarray) -> None:
        positions, count = density.positions, len(columns)
        self._unknowns, self._positions = density.space.unknowns, positions
        cuts = cuts[cuts[:, columns].any(axis=1)]
        walls = np.eye(count)[np.isin(columns, positions.signed)] if len(positions.signed) else np.zeros((0, count))
        self._directions = np.concatenate([np.eye(count), walls, cuts[:, columns]])
        self._offsets = np.append(np.zeros(len(walls)), cuts[:, -1])
        self._softness = np.append(np.zeros(len(walls)), np.ones(len(cuts)))
        self._slab = self._unknowns.coefficients.slab
        self._mixed = (
            np.flatnonzero(np.isin(columns, positions.roles["slab"])) if self._slab != "normal" else columns[:0]
        )
        self._precision = np.append(np.ones(count), np.full(len(self._offsets), 1e-12))
        self._pull = np.zeros(len(self._precision))
        self._cavity = (np.zeros(0), np.zeros(0))
        self._sweeps = 6

    @property
    def exact(self) -> bool:
        return not len(self._mixed) and not len(self._offsets)

    def penalty(self, thetas: np.ndarray) -> np.ndarray:
        """Minus the log of the stand-ins, up to a constant, for (draw, column)."""
        along = thetas @ self._directions.T
        return (along * (self._precision * along / 2 - self._pull)).sum(axis=1)

    def combine(self, system: np.ndarray, theta: np.ndarray) -> Normal:
        """The posterior under a least-squares `system` for θ[columns]. `theta` supplies the hyperparameters."""
        normal = self._solve(system)
        if self.exact:
            return normal
        mixture = normal_mixture(self._slab, self._hyper_values(theta[self._positions.roles["hyper"]]))
        for _ in range(self._sweeps):
            self._refine(normal, mixture)
            normal = self._solve(system)
        self._sweeps = 2
        return normal

    def _solve(self, system: np.ndarray) -> Normal:
        weight = np.sqrt(self._precision)
        root = triangle(system, with_target(weight[:, None] * self._directions, self._pull / weight))
        frame = invert(root[:-1, :-1])
        return Normal(frame @ root[:-1, -1], frame)

    def _refine(self, normal: Normal, mixture: tuple[np.ndarray, np.ndarray]) -> None:
        variance = ((self._directions @ normal.frame) ** 2).sum(axis=1)
        cavity_precision = np.maximum(1 / variance - self._precision, 1e-9 / variance)
        cavity_pull = self._directions @ normal.mean / variance - self._pull

        def match(which: np.ndarray | slice, mean: np.ndarray, variance: np.ndarray, least: float) -> None:
            precision = np.maximum(1 / variance - cavity_precision[which], least)
            pull = mean * (cavity_precision[which] + precision) - cavity_pull[which]
            self._precision[which] += 0.7 * (precision - self._precision[which])
            self._pull[which] += 0.7 * (pull - self._pull[which])

        if len(self._mixed):
            self._cavity = cavity_precision[self._mixed], cavity_pull[self._mixed]
            log_shares, means, variances = _tilt(*self._cavity, *mixture)
            shares = np.exp(log_shares - log_shares.max(axis=1, keepdims=True))
            shares /= shares.sum(axis=1, keepdims=True)
            mean = (shares * means).sum(axis=1)
            match(
                self._mixed, mean, (shares * (variances + (means - mean[:, None]) ** 2)).sum(axis=1), _LEAST_PRECISION
            )
        if len(self._offsets):
            cuts = slice(-len(self._offsets), None)
            variance = 1 / cavity_precision[cuts]
            mean, total = cavity_pull[cuts] * variance, np.sqrt(self._softness + variance)
            inside = np.maximum((mean - self._offsets) / total, -300)
            hazard = np.exp(-(inside**2) / 2 - log_ndtr(inside)) / np.sqrt(2 * np.pi)
            shrink = np.minimum(hazard * (inside + hazard) * variance / total**2, 1 - 1e-6)
            mean = self._offsets + inside * total + hazard * variance / total
            match(cuts, mean, variance * (1 - shrink), 1e-12)

    def _hyper_values(self, thetas: np.ndarray) -> np.ndarray:
        hyper = self._unknowns.coefficients.hyper
        return hyper.assemble(
            np, {s.name: s.constrain(np, thetas[..., i : i + 1])[0] for i, s in enumerate(hyper.sites)}
        )

    def hyper_system(self, theta: np.ndarray) -> np.ndarray:
        """What the coefficients say of each hyperparameter, as rows of a least-squares system for the scales."""
        hypers = self._positions.roles["hyper"]
        rows = np.zeros((len(hypers), len(self._positions.scales) + 1))
        for i in hypers if len(self._mixed) else ():
            trials = np.tile(theta[hypers], (len(_HYPER_GRID), 1))
            trials[:, i] = _HYPER_GRID
            weights, variances = normal_mixture(self._slab, self._hyper_values(trials))
            log_shares = _tilt(*self._cavity, weights, variances[:, None])[0]
            top = log_shares.max(axis=(0, 2), keepdims=True)
            shares = normalised(np.log(np.exp(log_shares - top).sum(axis=2)).sum(axis=1) - _HYPER_GRID**2 / 2)
            mean = shares @ _HYPER_GRID
            precision = max(1 / (shares @ (_HYPER_GRID - mean) ** 2 + 0.01) - 1, 0.01)
            rows[i, [i, -1]] = np.sqrt(precision), mean * (1 + precision) / np.sqrt(precision)
        return rows


def _tilt(
    precision: np.ndarray, pull: np.ndarray, weights: np.ndarray, variances: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Each cavity times each normal of a mixture: the products' log masses, means and variances."""
    narrowed = 1 / (precision[:, None] + 1 / variances)
    means = narrowed * pull[:, None]
    return np.log(weights) + (np.log(narrowed / variances) + means * pull[:, None]) / 2, means, narrowed
