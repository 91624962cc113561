"""Carry a chart from its own spread between runs to any other, which removes a hierarchy's funnel.

A chart is made at one spread. Near its mode the data are a linear problem in the population's values and each
run's own unknowns, so their posterior at any other spread is a known normal. `Pooling` maps the one normal to the
other. Runs that the data pin down then stay where they are, and the rest shrink towards the population.
"""

from typing import Any, NamedTuple

import numpy as np

from ...model.priors.variation import Variation
from ...numerics.algebra import normalised, triangle, with_target
from ...numerics.random_effects import log_diagonal, log_evidence, product, root_and_inverse, scaled
from ..density import Density

# Where each spread's posterior is scanned: a coarse pass over its prior, then one over the range that this finds.
_COARSE, _FINE = np.linspace(-3, 3.5, 27), np.linspace(-4, 4, 17)
_NUDGE = 1e-6


class _Normal(NamedTuple):
    """The posterior at one spread, by square roots of its precision and their inverses.

    `whiten` sums a run's own unknowns out of its rows. `gain` takes what its rows leave to its whitened mean.
    """

    whiten: Any
    value_rows: Any
    value_root: Any
    value_inverse: Any
    own_root: Any
    own_inverse: Any
    gain: Any
    log_det: Any


class Pooling(NamedTuple):
    """Each run costs ½‖root f - (target - coupling Δθ)‖², with f = its own unknowns plus the population's move.

    The first of a run's own unknowns are the deviations. Moves count in the coordinates in which runs are normal.

    Attributes:
        spreads, values: (varying, shared) pick each spread and each population value from θ.
        slope: The derivative of each value's coordinate by its θ.
        logged: True where that coordinate is the logarithm of θ.
    """

    variation: Variation
    root: Any
    target: Any
    coupling: Any
    centre: Any
    spreads: Any
    values: Any
    slope: Any
    logged: Any
    reference: Any = None

    @classmethod
    def of(
        cls, density: Density, theta: np.ndarray, columns: np.ndarray, table: np.ndarray, slope: np.ndarray
    ) -> "Pooling":
        """From rows (node, row, column) for each run's own unknowns, θ[columns] and the target.

        The deviations count in the coordinates in which runs are normal, as does `slope`.
        """
        positions, variation = density.positions, density.space.unknowns.variation
        assert variation is not None
        own, one = positions.local.shape[1], np.eye(positions.shared)
        systems = np.array([triangle(table[run].reshape(-1, table.shape[-1]))[:own] for run in density.runs])
        root, at = systems[..., :own], positions.dynamic[variation.position]
        coupling = np.zeros((*root.shape[:2], positions.shared))
        coupling[..., columns], coupling[..., at] = systems[..., own:-1], 0
        logged = np.isin(at, positions.signed) & (theta[at] > 0)
        picks = one[positions.roles["run_spread"]], one[at]
        pooling = cls(variation, root, None, coupling, theta[: positions.shared], *picks, slope, logged)
        current = pooling._sds(np, theta[positions.roles["run_spread"]]) * theta[positions.local]
        reference = pooling._normal(np, pooling.centre)
        return pooling._replace(target=systems[..., -1] + _times(root, current), reference=reference)

    def _sds(self, xp: Any, raw: Any) -> Any:
        sds = xp.nan_to_num(self.variation.spread(xp, raw), nan=0.0, posinf=0.0)
        return xp.concatenate([sds, xp.ones((*sds.shape[:-1], self.root.shape[-1] - sds.shape[-1]))], axis=-1)

    def _normal(self, xp: Any, theta: Any) -> _Normal:
        rows, count = scaled(self.root, self._sds(xp, theta @ self.spreads.T)), len(self.slope)
        own_root, own_inverse = root_and_inverse(xp, product(rows.mT, rows))
        whiten = root_and_inverse(xp, product(rows, rows.mT))[1]
        value_rows, size = product(whiten, self.root[..., :count]), xp.abs(self.slope)
        value_root, inverse = root_and_inverse(
            xp, product(value_rows.mT, value_rows).sum(axis=-3) * size[:, None] * size
        )
        value_root, inverse, gain = value_root / size[:, None], inverse * size, product(own_inverse, rows.mT)
        log_det = log_diagonal(xp, value_root) + log_diagonal(xp, own_root).sum(axis=-1)
        return _Normal(whiten, value_rows, value_root, inverse, own_root, own_inverse, gain, log_det)

    def _value_mean(self, normal: _Normal, target: Any) -> Any:
        """The whitened mean of the population's move."""
        pull = _times(normal.value_rows.mT, _times(normal.whiten, target)).sum(axis=-2)
        return _times(normal.value_inverse, pull - self.values @ self.centre / self.slope)

    def _own_mean(self, normal: _Normal, target: Any, move: Any) -> Any:
        """The whitened mean of each run's own unknowns, given the population's move."""
        return _times(normal.gain, target - _times(self.root[..., : len(self.slope)], move[..., None, :]))

    def apply(self, xp: Any, theta: Any, own: Any, back: bool = False) -> tuple[Any, Any, Any]:
        """The shared θ and `own` (..., run, unknown) at θ's spreads, or `back`, and the log determinant."""
        before, after = (self.reference, self._normal(xp, theta))[:: -1 if back else 1]
        change, base = theta - self.centre, xp.where(self.logged, self.values @ self.centre, 1.0)
        target = self.target - (change @ self.coupling.reshape(-1, len(self.centre)).T).reshape(own.shape)
        step = change @ self.values.T
        move = xp.where(self.logged, xp.log1p(self.logged * step / base), self.slope * step)
        value_noise = _times(before.value_root.mT, move) - self._value_mean(before, target)
        own_noise = _times(before.own_root.mT, own) - self._own_mean(before, target, move)

        moved = _times(after.value_inverse.mT, value_noise + self._value_mean(after, target))
        own = _times(after.own_inverse.mT, own_noise + self._own_mean(after, target, moved))
        new_step = xp.where(self.logged, base * xp.expm1(self.logged * moved), moved / self.slope)
        log_det = before.log_det - after.log_det + (self.logged * (moved - move)).sum(axis=-1)
        return theta + (new_step - step) @ self.values, own, log_det

    def of_whole(self, theta: np.ndarray, local: np.ndarray, back: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """`apply` for all of θ (..., parameter), in which each run's own unknowns have the places `local`."""
        shared, moved = len(self.centre), np.empty_like(theta)
        moved[..., :shared], moved[..., local], log_det = self.apply(np, theta[..., :shared], theta[..., local], back)
        return moved, log_det

    def spread_system(self) -> np.ndarray:
        """What the runs say of each spread, given the others, as rows of a least-squares system [shared θ, target]."""
        raw, count = self.spreads @ self.centre, len(self.slope)
        table = with_target(self.root[..., :count], self.target)
        prior = with_target(np.diag(1 / self.slope), -self.values @ self.centre)

        def moments(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            trials = np.where(np.eye(count, dtype=bool)[:, None], points[..., None], raw)
            heights = [log_evidence(self.root, table, self._sds(np, each), prior) for each in trials] - points**2 / 2
            shares = np.array([normalised(each) for each in heights])
            mean = (shares * points).sum(axis=1)
            variance = (shares * (points - mean[:, None]) ** 2).sum(axis=1)
            return mean, variance + (points[:, 1] - points[:, 0]) ** 2 / 12

        mean, variance = moments(np.tile(_COARSE, (count, 1)))
        for _ in range(2):
            mean, variance = moments(mean[:, None] + np.sqrt(variance)[:, None] * _FINE)
        weight = np.sqrt(np.maximum(1 / variance - 1, 0.01))
        return with_target(weight[:, None] * self.spreads, mean * (1 + weight**2) / weight)


def _times(matrix: Any, vector: Any) -> Any:
    return (matrix * vector[..., None, :]).sum(axis=-1)


def value_slopes(density: Density, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The derivative of each varying value's coordinate by its θ, and whether its term is present."""
    positions, unknowns = density.positions, density.space.unknowns
    assert unknowns.variation is not None
    at = positions.dynamic[unknowns.variation.position]
    nudge = np.where(np.isin(range(len(theta)), at), _NUDGE, 0)
    low, value, high = unknowns.values(theta + np.outer([-1, 0, 1], nudge), np.ones(len(positions.switched))).population
    present = (theta[at] != 0) | ~np.isin(at, np.append(positions.switched, positions.signed))
    with np.errstate(all="ignore"):
        return np.where(present, (high - low) / (2 * _NUDGE) / unknowns.variation.slope(value), 1.0), present
