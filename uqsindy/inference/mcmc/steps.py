"""Metropolis steps in θ for many points at once. They need no chart, so they work wherever the posterior has mass.

Every step moves along the ridge as one precision matrix describes it: the mean of Fisher's information over points of
the posterior. Where the ridge bends, that mean is stiff in every direction that is stiff somewhere.
"""

from typing import NamedTuple

import numpy as np

from ...numerics.algebra import times
from ..density import Density

# Information is averaged over as many points as take about this many microseconds, within these limits.
_PROBING, _FEWEST_PROBES, _MOST_PROBES = 2e4, 6, 48
_FLIP_SHARE = 0.3
# A step along one axis is this many sds times Student's t with two degrees of freedom.
_AXIS_STEP = 1.5
# A step by the gap between two other points covers from this share of the gap to all of it.
_LEAST_GAP = 0.1


class Points(NamedTuple):
    """θ (point, parameter), which is 0 where a parameter is not `present`, and the log joint density there."""

    theta: np.ndarray
    present: np.ndarray
    log_joint: np.ndarray

    def take(self, rows: np.ndarray) -> "Points":
        return Points(*(part[rows] for part in self))

    def put(self, rows: np.ndarray, others: "Points") -> None:
        for whole, part in zip(self, others, strict=True):
            whole[rows] = part


def mean_information(density: Density, theta: np.ndarray) -> np.ndarray:
    """The mean precision over θ (point, parameter), with every term present, by forward differences."""
    step, data = density.positions.step, density.data
    nudged = theta[:, None] + np.vstack([0 * step, np.diag(step)])
    loc, sd = (
        each[:, data.measured].reshape(*nudged.shape[:2], -1)
        for each in density.outputs(nudged.reshape(-1, len(step)), 1, "loc", "sd")
    )
    changes = zip(data.noise.information, (loc - loc[:, :1], sd - sd[:, :1]), strict=True)
    rows = [np.sqrt(weight) * change[:, 1:] / sd[:, :1] / step[:, None] for weight, change in changes]
    information = sum(each @ each.mT for each in rows)
    mean = np.nan_to_num(information, posinf=0, neginf=0).mean(axis=0)
    return mean + np.diag(1 + 1e-11 * mean.diagonal())


class Steps:
    """A fixed kernel, fitted to a `guide` of points from the posterior."""

    def __init__(self, density: Density, guide: Points, rng: np.random.Generator) -> None:
        self._density, self._positions, self._rng = density, density.positions, rng
        probes = int(np.clip(_PROBING / density.cost / self._positions.size, _FEWEST_PROBES, _MOST_PROBES))
        self._precision = mean_information(density, rng.permutation(guide.theta)[:probes])
        self._pulls = guide.theta @ self._precision
        switched = self._positions.switched
        self._optional = switched[self._positions.slab_prior.probability < 1] if len(switched) else switched
        on = guide.present[:, self._optional].mean(axis=0)
        self._doubts = np.cumsum(np.sqrt(on * (1 - on)) + 0.1)
        # The joint density holds the prior of an absent parameter, at 0. This is its logarithm.
        self._at_zero = np.log(1 + np.isin(range(self._positions.size), self._positions.signed)) - np.log(2 * np.pi) / 2

    def run(self, points: Points, count: int) -> np.ndarray:
        """Move the points by `count` steps each, and return the share of them that each accepted."""
        rng, accepted = self._rng, np.zeros(len(points.theta))
        both = points.present[:, None] & points.present[..., None]
        covariance = np.linalg.inv(np.where(both, self._precision, np.eye(both.shape[1]))) * both
        for _ in range(count):
            if len(self._optional) and rng.random() < _FLIP_SHARE:
                accepted += self._flip(points, covariance)
            else:
                move = self._along_axis(points, covariance) if rng.random() < 0.5 else self._along_gap(covariance)
                accepted += self._try(points, points.theta + move, points.present, 0.0)
        return accepted / count

    def _try(self, points: Points, theta: np.ndarray, present: np.ndarray, log_hastings: np.ndarray | float) -> np.ndarray:
        log_joint = self._density.log_joint(theta, present[:, self._positions.switched])
        accepted = log_joint - points.log_joint + log_hastings > -self._rng.exponential(size=len(theta))
        accepted &= (theta[:, self._positions.signed] >= 0).all(axis=1)
        points.put(accepted, Points(theta, present, log_joint).take(accepted))
        return accepted

    def _along_axis(self, points: Points, covariance: np.ndarray) -> np.ndarray:
        """Move one parameter, and let the others follow."""
        rows, axis = np.arange(len(covariance)), (self._rng.random(points.present.shape) + points.present).argmax(axis=1)
        size = _AXIS_STEP * self._rng.standard_t(2, len(rows)) / np.sqrt(covariance[rows, axis, axis])
        return size[:, None] * covariance[rows, axis]

    def _along_gap(self, covariance: np.ndarray) -> np.ndarray:
        """Differential evolution (ter Braak and Vrugt, 2008), with the gap projected onto the present parameters."""
        one, other = self._pulls[self._rng.integers(len(self._pulls), size=(2, len(covariance)))]
        return _LEAST_GAP ** self._rng.random((len(covariance), 1)) * times(covariance, one - other)

    def _flip(self, points: Points, covariance: np.ndarray) -> np.ndarray:
        """Switch one term on or off, let the others make up for it, and keep each covariance up to date."""
        rows, rng = np.arange(len(covariance)), self._rng
        term = self._optional[self._doubts.searchsorted(self._doubts[-1] * rng.random(len(rows)))]
        drops, present = points.present[rows, term], points.present.copy()
        present[rows, term] = ~drops
        # In the model that has the term: its variance, and how the others follow it.
        follow = -times(covariance, self._precision[term])
        follow[rows, term] = 1
        variance = np.where(drops, covariance[rows, term, term], 1 / (follow * self._precision[term]).sum(axis=1))
        follow[drops] = covariance[rows, term][drops] / variance[drops, None]

        sd, sign = _AXIS_STEP * np.sqrt(variance), np.where(drops, -1, 1)
        change = np.where(drops, -points.theta[rows, term], sd * rng.standard_t(2, len(rows)))
        log_proposal = -1.5 * np.log(2 + (change / sd) ** 2) - np.log(sd)
        theta = (points.theta + change[:, None] * follow) * present
        flips = self._try(points, theta, present, sign * (self._at_zero[term] - log_proposal))
        follow, present = follow[flips], present[flips]
        covariance[flips] += (sign * variance)[flips, None, None] * follow[:, None] * follow[..., None]
        covariance[flips] *= present[:, None] & present[..., None]
        return flips
