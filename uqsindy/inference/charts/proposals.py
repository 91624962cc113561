"""Independent draws from charts, and their importance weights."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...model.priors.positions import Positions
from ...numerics.algebra import log_sum_exp
from ..density import Density
from .chart import Chart


class Proposal(NamedTuple):
    """The mixture of centred normals that z is drawn from.

    Each normal has a share and an sd for every coordinate. `tails` widens it along a chart's three stiffest axes,
    which vary between charts and come just before the coordinate `ends`.
    """

    shares: np.ndarray
    sds: np.ndarray
    tails: np.ndarray

    @classmethod
    def of(cls, positions: Positions, long_tails: bool) -> "Proposal":
        """Mostly standard, with some wider draws to keep the weights bounded.

        The far ends of a bent ridge leave its chart along the stiffest axes, and `long_tails` reaches them.
        """
        sds = np.ones((4, positions.size))
        sds[:, : positions.lead] = np.array([1, 1.4, 1.2, 1.2])[:, None]
        if not long_tails or positions.shared < 7:
            return cls(np.array([0.85, 0.15]), sds[:2], np.ones((2, 0)))
        return cls(np.array([0.7, 0.1, 0.1, 0.1]), sds, np.array([[1, 1, 1], [1, 1, 1], [1, 1.3, 2.5], [1.3, 2.5, 8]]))

    def _stiffest(self, ends: Any) -> np.ndarray:
        return np.maximum(ends, 3)[..., None] + np.arange(-self.tails.shape[1], 0)

    def draw(self, rng: np.random.Generator, ends: np.ndarray) -> np.ndarray:
        normal = rng.choice(len(self.shares), len(ends), p=self.shares)
        sds = self.sds[normal]
        sds[np.arange(len(ends))[:, None], self._stiffest(ends)] *= self.tails[normal]
        return sds * rng.standard_normal(sds.shape)

    def log_density(self, z: np.ndarray, ends: Any) -> np.ndarray:
        precisions, stiffest = self.sds.T**-2, self._stiffest(ends)
        widened = np.take_along_axis(z, stiffest, -1)[..., None] ** 2 * precisions[stiffest] * (self.tails.T**-2 - 1)
        heights = np.log(self.shares / self.tails.prod(axis=1)) - np.log(self.sds * np.sqrt(2 * np.pi)).sum(axis=1)
        return log_sum_exp(heights - (z**2 @ precisions + widened.sum(axis=-2)) / 2)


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
