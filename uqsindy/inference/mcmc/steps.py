"""Metropolis steps in θ for many points at once. They need no chart, so they work wherever the posterior has mass.

Steps move along the ridge as a precision matrix describes it. Usually that is the mean of Fisher's information over
points of the posterior, which is stiff in every direction that is stiff somewhere, and so allows for a bend. Otherwise
it is that of one such point, which lets a walker cross a plateau that the mean takes for narrow. Each run's own
unknowns follow a step in the shared ones, and take steps of their own, all runs at once.
"""

from typing import Any, NamedTuple

import numpy as np

from ...numerics.algebra import times
from ..charts.pooling import Pooling
from ..density import Density

# Information is averaged over as many points as take about this many microseconds, within these limits.
_PROBING, _FEWEST_PROBES, _MOST_PROBES = 2e4, 6, 48
_FLIP_SHARE, _BY_RUN_SHARE, _MEAN_SHARE = 0.3, 0.35, 0.65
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
        self._density, self._rng, self._pooling = density, rng, pooling
        self._positions = positions = density.positions
        self._own = positions.local if positions.local.size else np.zeros((1, 0), int)
        places = self._mapped(guide.theta, back=True)[0]
        finite = np.isfinite(places).all(axis=1)
        self._guide = places[finite]
        self._fit_metric(guide.present[finite])
        switched = positions.switched
        self._optional = switched[positions.slab_prior.probability < 1] if len(switched) else switched
        if pooling is not None:
            self._optional = self._optional[~pooling.values.any(axis=0)[self._optional]]
        on = guide.present[:, self._optional].mean(axis=0)
        self._doubts = np.cumsum(np.sqrt(on * (1 - on)) + 0.1)
        # The joint density holds the prior of an absent parameter, at 0. This is its logarithm.
        self._at_zero = np.log(1 + np.isin(range(positions.shared), positions.signed)) - np.log(2 * np.pi) / 2

    def _mapped(self, places: np.ndarray, back: bool = False) -> tuple[np.ndarray, np.ndarray | float]:
        """θ for places in the kernel's coordinates, or the way `back`, and the log determinant."""
        return (places, 0.0) if self._pooling is None else self._pooling.of_whole(places, self._own, back)

    def _fit_metric(self, present: np.ndarray) -> None:
        """The shared unknowns' precisions, the mean first, with each run's own summed out; and how those follow."""
        shared, size = self._positions.shared, self._positions.size
        probes = int(np.clip(_PROBING / self._density.draw_cost / shared, _FEWEST_PROBES, _MOST_PROBES))
        chosen = self._rng.permutation(len(present))[:probes]
        information = self._information(self._guide[chosen], present[chosen])
        information = np.concatenate([information.mean(axis=0, keepdims=True), information])
        information += (1e-6 + 1e-11 * information) * np.eye(information.shape[-1])
        frames = np.linalg.inv(np.linalg.cholesky(information[..., shared:, shared:])).mT
        follow = -frames @ frames.mT @ information[..., shared:, :shared]
        summed_out = information[..., :shared, :shared] + information[..., :shared, shared:] @ follow
        self._precisions = _definite(summed_out.sum(axis=1))
        self._own_frame, self._carry = frames[0], np.eye(shared, size)
        self._carry[:, self._own] = follow[0].transpose(2, 0, 1)

    def _information(self, places: np.ndarray, present: np.ndarray) -> np.ndarray:
        """(place, run, unknown, unknown), with the prior's part, for the shared unknowns and then a run's own."""
        positions, data, own = self._positions, self._density.data, self._own
        nudged: list[Any] = [[], *range(positions.shared), *own.T]
        nudges = np.array([np.isin(np.arange(positions.size), at) * positions.step for at in nudged])
        theta = self._mapped(places[:, None] + nudges)[0]
        # An absent term is switched on for its own nudge alone, and then without the runs' deviations from it.
        acting, switches = theta.copy(), (present[:, None] | (nudges > 0))[..., positions.switched]
        if (variation := self._density.space.unknowns.variation) is not None:
            varying = positions.dynamic[variation.position]
            acting[..., own[:, : len(varying)]] *= present[:, None, None, varying]
        count = len(places) * len(nudges)
        outputs = self._density.outputs(acting.reshape(count, -1), switches.reshape(count, -1), "loc", "sd")
        loc, sd = (each.reshape(*theta.shape[:2], *each.shape[1:]) for each in outputs)

        def slopes(values: np.ndarray, weight: Any = 1.0) -> np.ndarray:
            """(node or parameter, place, nudge, ...), by forward differences."""
            change = np.nan_to_num((values[:, 1:] - values[:, :1]) * weight, posinf=0, neginf=0)
            change = np.clip(change, -1e100, 1e100)  # So that its square is finite too.
            return np.moveaxis(change.reshape(*change.shape[:3], -1), 2, 0) / nudges[1:].max(axis=1)[:, None]

        weights = (np.sqrt(each) * data.measured / sd[:, :1] for each in data.noise.information)
        (by_loc, by_sd), prior = map(slopes, (loc, sd), weights), slopes(theta)
        runs = self._density.runs if own.size else [slice(None)]
        share = prior[: positions.shared] / np.sqrt(len(runs))
        parts = ((by_loc[run], by_sd[run], prior[at], share) for run, at in zip(runs, own, strict=True))
        tables = (np.dstack([np.moveaxis(e, 0, -1).reshape(*e.shape[1:3], -1) for e in part]) for part in parts)
        return np.stack([rows @ rows.mT for rows in tables], axis=1)

    def run(self, points: Points, count: int) -> tuple[Points, np.ndarray]:
        """The points after `count` steps each, and the share of those that each accepted."""
        (places, log_det), rng = self._mapped(points.theta, back=True), self._rng
        moving = Points(places.copy(), points.present.copy(), points.log_joint - log_det)
        by_run = int(np.ceil(_BY_RUN_SHARE * count)) if self._own.size else 0
        accepted, present = np.zeros(len(places)), points.present[:, : self._positions.shared]
        both = present[:, None] & present[..., None]
        precision = self._some_precisions(len(places))
        covariance = np.linalg.inv(np.where(both, precision, np.eye(both.shape[1]))) * both
        # The runs' steps come at a random place, so that the whole is the same backwards.
        for kind in rng.permutation([*rng.random(count - by_run), *[np.nan] * bool(by_run)]):
            if np.isnan(kind):
                accepted += self._by_run(moving, by_run)
            elif len(self._optional) and kind < _FLIP_SHARE:
                accepted += self._flip(moving, precision, covariance)
            else:
                move = self._along_axis(covariance) if rng.random() < 0.5 else self._along_gap(precision, covariance)
                accepted += self._try(moving, moving.theta + move @ self._carry, moving.present, 0.0)
        theta, log_det = self._mapped(moving.theta)
        moved = Points(theta * moving.present, moving.present, moving.log_joint - log_det)
        moved.put(accepted == 0, points.take(accepted == 0))
        return moved, accepted / count

    def _some_precisions(self, count: int) -> np.ndarray:
        """The mean, or one point's. That knows nothing of the bend, so it is made stiffer by a random factor."""
        single = self._rng.random(count) > _MEAN_SHARE
        chosen = self._precisions[single * self._rng.integers(1, len(self._precisions), count)]
        return chosen / _LEAST_GAP ** (2 * single * self._rng.random(count))[:, None, None]

    def _try(self, points: Points, places: np.ndarray, present: np.ndarray, log_hastings: Any) -> np.ndarray:
        theta, log_det = self._mapped(places)
        log_joint = self._density.log_joint(theta, present[:, self._positions.switched]) + log_det
        accepted = log_joint - points.log_joint + log_hastings > -self._rng.exponential(size=len(theta))
        accepted &= (theta[:, self._positions.signed] >= 0).all(axis=1)
        points.put(accepted, Points(places, present, log_joint).take(accepted))
        return accepted

    def _along_axis(self, covariance: np.ndarray) -> np.ndarray:
        """Move one parameter that is present, and let the others follow."""
        rows, variances = np.arange(len(covariance)), np.diagonal(covariance, 0, 1, 2)
        axis = (self._rng.random(variances.shape) + (variances != 0)).argmax(axis=1)
        size = _AXIS_STEP * self._rng.standard_t(2, len(rows)) / np.sqrt(variances[rows, axis])
        return size[:, None] * covariance[rows, axis]

    def _gaps(self, values: np.ndarray, count: int) -> np.ndarray:
        """Shares of the gaps between random pairs. Each run decides alone, so each needs a sign of its own."""
        one, other = values[self._rng.integers(len(values), size=(2, count))]
        luck = self._rng.uniform(-1, 1, (*one.shape[:-1], 1))
        return np.sign(luck) * _LEAST_GAP ** np.abs(luck) * (one - other)

    def _along_gap(self, precision: np.ndarray, covariance: np.ndarray) -> np.ndarray:
        """Differential evolution (ter Braak and Vrugt, 2008), with the gap projected onto the present parameters."""
        return times(covariance, times(precision, self._gaps(self._guide[:, : precision.shape[1]], len(precision))))

    def _flip(self, points: Points, precision: np.ndarray, covariance: np.ndarray) -> np.ndarray:
        """Switch one term on or off, let the others make up for it, and keep each covariance up to date."""
        rows, rng = np.arange(len(covariance)), self._rng
        term = self._optional[self._doubts.searchsorted(self._doubts[-1] * rng.random(len(rows)))]
        drops, present = points.present[rows, term], points.present.copy()
        present[rows, term] = ~drops
        # In the model that has the term: its variance, and how the others follow it.
        follow = -times(covariance, precision[rows, term])
        follow[rows, term] = 1
        variance = np.where(drops, covariance[rows, term, term], 1 / (follow * precision[rows, term]).sum(axis=1))
        follow[drops] = covariance[rows, term][drops] / variance[drops, None]

        sd, sign = _AXIS_STEP * np.sqrt(variance), np.where(drops, -1, 1)
        change = np.where(drops, -points.theta[rows, term], sd * rng.standard_t(2, len(rows)))
        log_proposal = -1.5 * np.log(2 + (change / sd) ** 2) - np.log(sd)
        places = (points.theta + change[:, None] * follow @ self._carry) * present
        flips = self._try(points, places, present, sign * (self._at_zero[term] - log_proposal))
        follow, present = follow[flips], present[flips, : follow.shape[1]]
        covariance[flips] += (sign * variance)[flips, None, None] * follow[:, None] * follow[..., None]
        covariance[flips] *= present[:, None] & present[..., None]
        return flips

    def _by_run(self, points: Points, count: int) -> np.ndarray:
        """Given the shared unknowns the runs are independent, so each accepts or refuses its own steps."""
        rng, own, places = self._rng, self._own, points.theta.copy()
        switches, starts = points.present[:, self._positions.switched], [run.start for run in self._density.runs]

        def heights_at(places: np.ndarray) -> np.ndarray:
            (pointwise,) = self._density.outputs(theta := self._mapped(places)[0], switches, "pointwise")
            heights = np.add.reduceat(pointwise.sum(axis=2), starts, axis=1) - (theta[:, own] ** 2).sum(axis=2) / 2
            return np.nan_to_num(heights, nan=-np.inf)

        heights = before = heights_at(places)
        for _ in range(count):
            trial, shape = places.copy(), (len(places), *own.shape)
            if rng.random() < 0.5:
                trial[:, own] += self._gaps(self._guide[:, own], len(places))
            else:
                reach = _AXIS_STEP / np.sqrt(shape[-1] * rng.chisquare(2, (*shape[:2], 1)) / 2)
                trial[:, own] += reach * times(self._own_frame, rng.standard_normal(shape))
            tried = heights_at(trial)
            accepted = tried - heights > -rng.exponential(size=heights.shape)
            places[:, own] = np.where(accepted[..., None], trial[:, own], places[:, own])
            heights = np.where(accepted, tried, heights)
        # The heights took each prior for a standard normal. One more test makes up for any that is not.
        return self._try(points, places, points.present, (before - heights).sum(axis=1))


def _definite(precisions: np.ndarray) -> np.ndarray:
    """The same matrices, but for any direction that rounding has left with next to no precision, or less."""
    scale = np.sqrt(np.maximum(np.diagonal(precisions, 0, 1, 2), 1e-6))[..., None]
    sizes, axes = np.linalg.eigh(precisions / scale / scale.mT)
    return (scale * axes * np.maximum(sizes, 1e-11)[:, None]) @ (scale * axes).mT
