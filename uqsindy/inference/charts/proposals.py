"""Independent draws from charts, and their importance weights."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...model.priors.positions import Positions
from ...numerics.algebra import log_sum_exp
from ..density import Density
from .chart import Chart

# Each row is a normal: its sd for the scales, for the soft axes, and for the three stiffest axes.
_MILD = np.array([[1.4, 1.4, 1.4, 1.4, 1.4]])
# The noise's scales have long tails, and the far ends of a bent ridge leave its chart along the stiffest axes.
_LONG_TAILED = np.array([[2.2, 1.2, 1.2, 1.2, 1.4], [1.6, 1.5, 1.6, 1.8, 2.5], [1.4, 1.2, 1.6, 3.0, 9.0]])
# Those sds suit so many scales and soft axes. More of them widen less, or no draw would land.
_FEW = np.array([4, 9])
# Where one noise can stand in for another, any one scale may slide onto the plateau of its prior. Each then has a
# normal of its own, with these sds but for a far larger one along that scale.
_BESIDE_PLATEAU, _PLATEAU = np.array([1.6, 1.35, 1.35, 1.4, 1.5]), 6.0


def _has_rival_scales(positions: Positions) -> bool:
    return len(positions.scales) > len(positions.roles["sigma"]) + positions.prior_scales


class Proposal:
    """The mixture that z is drawn from: a standard normal, and a `wide_share` of wider ones that bound the weights.

    A chart's stiffest axes come just before its coordinate `end`. Those beyond it are standard normal exactly.
    """

    def __init__(self, positions: Positions, wide_share: float, long_tails: bool) -> None:
        wide = _LONG_TAILED if long_tails else _MILD
        plateaus = len(positions.scales) if long_tails and _has_rival_scales(positions) else 0
        self._positions, self._plateaus = positions, np.arange(plateaus)
        self._table = np.vstack([np.ones(5), wide, *[_BESIDE_PLATEAU] * plateaus])
        odds = np.append(np.ones(len(wide)), np.full(plateaus, len(wide) / max(plateaus, 1)))
        self._shares = np.append(1 - wide_share, wide_share * odds / odds.sum())
        self._known: dict[int, tuple[np.ndarray, np.ndarray, np.ndarray]] = {}

    def _normals(self, end: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The sds (normal, coordinate), the half precisions (coordinate, normal), and each normal's log height."""
        if end not in self._known:
            scales, sds = len(self._positions.scales), np.ones((len(self._shares), self._positions.size))
            stiff = max(end - 3, scales)
            soft = min(stiff, self._positions.lead)
            damping = np.sqrt(_FEW / np.maximum([scales, soft - scales], _FEW))
            sds[:, :soft] = np.repeat(self._table[:, :2] ** damping, [scales, soft - scales], axis=1)
            sds[:, stiff:end] = self._table[:, 5 - (end - stiff) :]
            sds[self._plateaus - len(self._plateaus), self._plateaus] = _PLATEAU
            heights = np.log(self._shares) - np.log(sds * np.sqrt(2 * np.pi)).sum(axis=1)
            self._known[end] = sds, sds.T**-2 / 2, heights
        return self._known[end]

    def draw(self, rng: np.random.Generator, ends: np.ndarray) -> np.ndarray:
        normal = np.cumsum(self._shares[:-1]).searchsorted(rng.random(len(ends)))
        z = rng.standard_normal((len(ends), self._positions.size))
        for end in set(ends.tolist()):
            z[ends == end] *= self._normals(end)[0][normal[ends == end]]
        return z

    def log_density(self, z: np.ndarray, ends: np.ndarray | int) -> np.ndarray:
        if not isinstance(ends, np.ndarray):
            _, half_precisions, heights = self._normals(ends)
            return log_sum_exp(heights - z**2 @ half_precisions)
        values = np.empty(len(z))
        for end in set(ends.tolist()):
            values[ends == end] = self.log_density(z[ends == end], end)
        return values


class Located(NamedTuple):
    """Points of the posterior, with the log density of each in its chart's coordinates and in θ."""

    theta: np.ndarray
    switches: np.ndarray
    log_density: np.ndarray
    log_joint: np.ndarray


def map_draws(charts: Sequence[Chart], which: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, ...]:
    """θ, the switches and the chart's part of the log density, for each z through the chart of its index."""
    theta, log_weight, switches = np.empty_like(z), np.empty(len(z)), np.empty((len(z), len(charts[0].switches)))
    order = np.argsort(which, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(which[order])) + 1):
        chart = charts[which[rows[0]]]
        (theta[rows], log_weight[rows]), switches[rows] = chart.apply(np, z[rows]), chart.switches
    return theta, switches, np.where(np.isfinite(log_weight), log_weight, -np.inf)


def locate(density: Density, charts: Sequence[Chart], which: np.ndarray, z: np.ndarray) -> Located:
    theta, switches, log_weight = map_draws(charts, which, z)
    log_joint = density.log_joint(theta, switches)
    return Located(theta, switches, log_weight + log_joint, log_joint)
