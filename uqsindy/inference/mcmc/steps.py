"""Metropolis steps in θ for many points at once. They need no chart, so they work wherever the posterior has mass.

Every step moves along the ridge as one precision matrix describes it: the mean of Fisher's information over points of
the posterior. Where the ridge bends, that mean is stiff in every direction that is stiff somewhere.
"""

from typing import Any, NamedTuple

import numpy as np

from ...numerics.algebra import times
from ..charts.pooling import Pooling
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


class Steps:
    """A fixed kernel, fitted to a `guide` of points from the posterior.

    With a `pooling` it steps in coordinates that are free of a hierarchy's funnel, and flips no term that varies.
    """

    def __init__(
        self, density: Density, guide: Points, rng: np.random.Generator, pooling: Pooling | None = None
    ) -> None:
        self._density, self._positions, self._rng, self._pooling = density, density.positions, rng, pooling
        probes = int(np.clip(_PROBING / density.draw_cost / self._positions.size, _FEWEST_PROBES, _MOST_PROBES))
        places = self._mapped(guide.theta, back=True)[0]
        places = places[np.isfinite(places).all(axis=1)]
        self._precision = self._mean_information(rng.permutation(places)[:probes])
        self._pulls = places @ self._precision
        switched = self._positions.switched
        self._optional = switched[self._positions.slab_prior.probability < 1] if len(switched) else switched
        if pooling is not None:
            self._optional = self._optional[~pooling.values.any(axis=0)[self._optional]]
        on = guide.present[:, self._optional].mean(axis=0)
        self._doubts = np.cumsum(np.sqrt(on * (1 - on)) + 0.1)
        # The joint density holds the prior of an absent parameter, at 0. This is its logarithm.
        self._at_zero = np.log(1 + np.isin(range(self._positions.size), self._positions.signed)) - np.log(2 * np.pi) / 2

    def _mapped(self, places: np.ndarray, back: bool = False) -> tuple[np.ndarray, np.ndarray | float]:
        """θ for places in the kernel's coordinates, or the way `back`, and the log determinant."""
        return (places, 0.0) if self._pooling is None else self._pooling.of_whole(places, self._positions.local, back)

    def _mean_information(self, places: np.ndarray) -> np.ndarray:
        """With every term present, and the prior's part counted, by forward differences."""
        step, data = self._positions.step, self._density.data
        theta = self._mapped(places[:, None] + np.vstack([0 * step, np.diag(step)]))[0]
        outputs = self._density.outputs(theta.reshape(-1, len(step)), 1, "loc", "sd")
        loc, sd = (each[:, data.measured].reshape(*theta.shape[:2], -1) for each in outputs)
        units = *(sd[:, :1] / np.sqrt(each) for each in data.noise.information), 1.0
        slopes = ((x[:, 1:] - x[:, :1]) / unit / step[:, None] for x, unit in zip((loc, sd, theta), units, strict=True))
        mean = sum(np.nan_to_num(each @ each.mT, posinf=0, neginf=0).mean(axis=0) for each in slopes)
        return mean + np.diag(1e-6 + 1e-11 * np.diag(mean))

    def run(self, points: Points, count: int) -> tuple[Points, np.ndarray]:
        """The points after `count` steps each, and the share of those that each accepted."""
        (places, log_det), rng, accepted = self._mapped(points.theta, back=True), self._rng, np.zeros(len(points.theta))
        moving = Points(places.copy(), points.present.copy(), points.log_joint - log_det)
        both = points.present[:, None] & points.present[..., None]
        covariance = np.linalg.inv(np.where(both, self._precision, np.eye(both.shape[1]))) * both
        for _ in range(count):
            if len(self._optional) and rng.random() < _FLIP_SHARE:
                accepted += self._flip(moving, covariance)
            else:
                move = self._along_axis(moving, covariance) if rng.random() < 0.5 else self._along_gap(covariance)
                accepted += self._try(moving, moving.theta + move, moving.present, 0.0)
        theta, log_det = self._mapped(moving.theta)
        moved = Points(theta * moving.present, moving.present, moving.log_joint - log_det)
        moved.put(accepted == 0, points.take(accepted == 0))
        return moved, accepted / count

    def _try(self, points: Points, places: np.ndarray, present: np.ndarray, log_hastings: Any) -> np.ndarray:
        theta, log_det = self._mapped(places)
        log_joint = self._density.log_joint(theta, present[:, self._positions.switched]) + log_det
        accepted = log_joint - points.log_joint + log_hastings > -self._rng.exponential(size=len(theta))
        accepted &= (theta[:, self._positions.signed] >= 0).all(axis=1)
        points.put(accepted, Points(places, present, log_joint).take(accepted))
        return accepted

    def _along_axis(self, points: Points, covariance: np.ndarray) -> np.ndarray:
        """Move one parameter, and let the others follow."""
        rows, axis = (
            np.arange(len(covariance)),
            (self._rng.random(points.present.shape) + points.present).argmax(axis=1),
        )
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
