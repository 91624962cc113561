"""The likelihood near one θ as a least-squares problem, from central differences of the model's predictions."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ...numerics.algebra import triangle, with_target
from ..density import Density
from .pooling import Pooling, value_slopes

# A growth so slight that the drag is linear in a scale's θ.
_LINEAR = 1e-6
# In a scale's prior sds: a step for differences of a frame, and the root of a precision that is negligible.
_SCALE_NUDGE, _FAINT = 0.01, 0.1


class Local(NamedTuple):
    """Each run's own parameters, given a step in the shared ones: step + slope @ shared step + frame @ z."""

    step: np.ndarray
    slope: np.ndarray
    frame: np.ndarray
    pooling: Pooling | None = None


class Drag(NamedTuple):
    """Under a noise law, g² gives up what the measurement noise gains, in proportion to that noise's variance.

    Attributes:
        slope: (parameter, scale), how the best θ follows each scale.
        growth: How quickly the log of each scale's variance grows with its θ.
    """

    slope: Any
    growth: Any

    def __call__(self, xp: Any, change: Any) -> Any:
        """The change in θ that goes with a change (..., scale) in the scales."""
        return xp.expm1(self.growth * change) / self.growth @ self.slope.T


class Linearisation:
    """Fisher scoring for the shared parameters θ[columns], with any local ones eliminated.

    Attributes:
        sd: The predicted noise (node, measured state).
        rows: The whitened Jacobian (node, row, column), with the local parameters following their optimum.
            Its first rows belong to the locations. Rows for log sd follow if that depends on the columns.
        local_rows: The same (node, row, state) for the local parameters of each node's own run.
        system: [root, target] with log likelihood ≈ constant - ½‖root θ[columns] - target‖².
    """

    def __init__(self, density: Density, theta: np.ndarray, columns: np.ndarray) -> None:
        positions, data = density.positions, density.data
        self.theta, self.columns, self._density = theta, columns, density
        self._scales = positions.scales[positions.prior_scales :]
        self.loc, self.sd, by_loc, by_log_sd = _differences(
            density, theta, [*columns, *positions.local.T[len(positions.roles["run_spread"]) :], *self._scales]
        )
        # Slopes whose products would overflow are as useless as infinite ones.
        self.finite = bool(np.isfinite(np.abs(by_loc).max(initial=0) ** 4 + by_log_sd.sum() + self.loc.sum()))
        if not self.finite:
            return
        self.residuals = data.residuals(self.loc, self.sd)
        count = by_loc.shape[-1] - len(self._scales)
        self._by_loc = by_loc[..., :count]
        self.scale_by_loc, self.scale_by_log_sd = by_loc[..., count:], by_log_sd[..., count:]

        scores = data.scores(self.residuals)
        table = _whitened(self._by_loc, scores.by_loc, scores.loc_information)
        self._by_log_sd = by_log_sd[..., : len(columns)] if positions.has_noise_law else None
        if by_log_sd[..., :count].any():
            spread = _whitened(by_log_sd[..., :count], scores.by_log_sd, scores.sd_information)
            table = np.concatenate([table, spread], axis=1)
        pooling = None
        if density.space.unknowns.variation is not None:
            table, pooling = self._with_deviations(table)
        self.local_rows, prior_rows = table[..., len(columns) : -1], np.zeros((0, len(columns) + 1))
        self.local = Local(np.zeros((0, 0)), np.zeros((0, 0, len(columns))), np.zeros((0, 0, 0)))
        if positions.local.size:
            table, prior_rows = self._eliminate_local(np.delete(table, np.s_[len(columns) : -1], axis=-1))
            self.local = self.local._replace(pooling=pooling)
        self.rows = table[..., :-1]
        self.system = triangle(table.reshape(-1, len(columns) + 1), prior_rows)[:-1]
        self.system[:, -1] += self.system[:, :-1] @ theta[columns]

    def _with_deviations(self, table: np.ndarray) -> tuple[np.ndarray, Pooling]:
        """Add columns for each run's deviations, which move that run as the population's value moves them all."""
        density, count = self._density, len(self.columns)
        positions, variation = density.positions, density.space.unknowns.variation
        assert variation is not None
        slope, present = value_slopes(density, self.theta)
        picks = (self.columns[:, None] == positions.dynamic[variation.position]) * present / slope
        spread = variation.spread(np, self.theta[positions.roles["run_spread"]])
        deviations, (shared, starts, target) = table[..., :count] @ picks, np.split(table, [count, -1], axis=-1)
        own_first = np.concatenate([deviations, starts, shared, target], axis=-1)
        by_shared, by_starts = np.split(self._by_loc, [count], axis=-1)
        self._by_loc = np.concatenate([by_shared, by_shared @ picks * spread, by_starts], axis=-1)
        table = np.concatenate([shared, deviations * spread, starts, target], axis=-1)
        return table, Pooling.of(density, self.theta, self.columns, own_first, slope)

    def by_run(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """leftᵀ right summed over each run's nodes, for arrays (node, row, ...)."""
        return np.add.reduceat(left.transpose(0, 2, 1) @ right, [run.start for run in self._density.runs])

    def _eliminate_local(self, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        own, run = self.theta[self._density.positions.local], self._density.model.grid.run
        sizes, axes = np.linalg.eigh(self.by_run(self.local_rows, self.local_rows))
        sizes, pull = np.maximum(sizes, 0)[:, None] + 1, self.by_run(self.local_rows, table)
        frame = axes / np.sqrt(sizes) @ axes.transpose(0, 2, 1)
        pull[..., -1] -= own
        response = frame @ (frame @ pull)
        self.local = Local(response[..., -1], -response[..., :-1], frame)
        prior_rows = -response
        prior_rows[..., -1] -= own
        return table - self.local_rows @ response[run], prior_rows.reshape(-1, table.shape[-1])

    def whitened(self, frame: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The locations' rows, along the columns of `frame` and along each run's own frame."""
        width, local = self.loc.shape[1], self.local_rows
        if local.size:
            local = local @ self.local.frame[self._density.model.grid.run]
        shared = self.rows[:, :width].reshape(self.loc.size, -1) @ frame
        return shared.reshape(*self.loc.shape, -1), local[:, :width]

    def move(self, step: np.ndarray) -> np.ndarray:
        """A step in θ[columns] as a step in all of θ."""
        full = np.zeros_like(self.theta)
        full[self.columns], full[self._density.positions.local] = step, self.local.step + self.local.slope @ step
        return full

    def residuals_after(self, move: np.ndarray) -> np.ndarray:
        """The residuals that a step in θ would leave if the model were linear."""
        positions, count = self._density.positions, len(self.columns)
        residuals = self.residuals - self._by_loc[..., :count] @ move[self.columns]
        if positions.local.size:
            residuals -= (self._by_loc[..., count:] @ move[positions.local][self._density.model.grid.run, :, None])[
                ..., 0
            ]
        return residuals

    def scale_system(self, move: np.ndarray, frame: np.ndarray) -> np.ndarray:
        """A least-squares system for all the scales once the locations have moved, which allows for their fit."""
        data, scales = self._density.data, self._density.positions.scales
        scores = data.scores(self.residuals_after(move))
        shared_rows, local_rows = self.whitened(frame)
        leverage = (shared_rows**2).sum(axis=-1) + (local_rows**2).sum(axis=-1) * (self.local_growth is None)
        if self._by_log_sd is not None:
            leverage = leverage - scores.sd_information * (self._by_log_sd @ move[self.columns])
        spread = _whitened(self.scale_by_log_sd, scores.by_log_sd + leverage, scores.sd_information)
        level = _whitened(self.scale_by_loc, scores.by_loc, scores.loc_information)
        root = triangle(*(part.reshape(self.loc.size, -1) for part in (spread, level)))[:-1]
        if self._by_log_sd is not None:  # The columns can make up for much of a change in the scales.
            known, shared = root[:, :-1].T @ root, self._coupling(frame)
            sizes, axes = np.linalg.eigh(known[:, :-1] - shared.T @ shared)
            sizes = np.sqrt(np.maximum(sizes, 1e-12))
            root = with_target((axes * sizes).T, known[:, -1] @ axes / sizes)
        if self.local_growth is not None:  # Rows that add a slope, and next to no curvature.
            root = np.vstack([root, with_target(_FAINT * np.eye(len(root)), self.local_growth.sum(axis=0) / _FAINT)])
        root[:, -1] += root[:, :-1] @ self.theta[self._scales]
        system = np.hstack([np.zeros((len(root), len(scales) - len(self._scales))), root])
        if (pooling := self.local.pooling) is None:
            return system
        return np.vstack([system, pooling.spread_system()[:, np.append(scales, -1)]])

    @cached_property
    def local_growth(self) -> np.ndarray | None:
        """(local axis, noise scale): how each run's own axes widen with the scales, in logs, under correlated noise.

        Such noise hides a slow effect more than a quick one, so the readings' sds do not show this.
        """
        if not (self.local_rows.size and self._density.model.choices.correlated):
            return None
        narrow, growth = np.linalg.inv(self.local.frame), np.zeros((self.local.step.size, len(self._scales)))
        for i, scale in enumerate(self._scales):
            nudged = self.theta.copy()
            nudged[scale] += _SCALE_NUDGE
            if (other := Linearisation(self._density, nudged, self.columns)).finite:
                growth[:, i] = np.log(np.linalg.norm(narrow @ other.local.frame, axis=2)).ravel() / _SCALE_NUDGE
        return growth

    def _coupling(self, frame: np.ndarray) -> np.ndarray:
        """The Fisher information (axis of `frame`, noise scale) that the columns and the scales share."""
        scores = self._density.data.scores(self.residuals)
        parts = (self.scale_by_loc, scores.loc_information), (self.scale_by_log_sd, scores.sd_information)
        scales = np.concatenate([np.sqrt(information)[..., None] * slopes for slopes, information in parts], axis=1)
        return frame.T @ np.tensordot(self.rows, scales[:, : self.rows.shape[1]], ((0, 1), (0, 1)))

    def drag(self, frame: np.ndarray) -> Drag:
        """For a root `frame` of the columns' covariance. Without a noise law it moves nothing."""
        positions = self._density.positions
        slope, growth = np.zeros((positions.size, len(positions.scales))), np.full(len(positions.scales), _LINEAR)
        if self._by_log_sd is not None:
            slope[np.ix_(self.columns, self._scales)] = -frame @ self._coupling(frame)
            slope[positions.roles["x0"]] = 0  # The funnel pinches those.
            for role, site, where in self._density.space.unknowns.positions():
                if role == "sigma":
                    growth[where] = 2 * site.spread.ravel()
        return Drag(slope, growth)

    def carried(self, theta: np.ndarray) -> np.ndarray:
        """θ, whose spreads between runs have changed since this linearisation, with the rest moved to suit them."""
        pooling = self.local.pooling
        return theta if pooling is None else pooling.of_whole(theta, self._density.positions.local)[0]


def _whitened(slopes: np.ndarray, score: np.ndarray, information: np.ndarray | float) -> np.ndarray:
    """Rows (node, column, unknown + 1) of Fisher scoring, for a quantity with these slopes by the unknowns."""
    root = np.sqrt(information)
    return with_target(np.expand_dims(root, -1) * slopes, score / root)


def _differences(density: Density, theta: np.ndarray, directions: list[np.ndarray]) -> tuple[np.ndarray, ...]:
    """loc and sd, and the derivatives (node, state, direction) of loc / sd and log sd at the measured cells."""
    nudges = np.zeros((len(directions), len(theta)))
    for nudge, positions in zip(nudges, directions, strict=True):
        nudge[positions] = density.positions.step[positions]
    loc, sd = density.outputs(np.concatenate([theta[None], theta + nudges, theta - nudges]), 1, "loc", "sd")
    up, down = slice(1, 1 + len(nudges)), slice(1 + len(nudges), None)
    scale = (density.data.measured / sd[0])[..., None] / (2 * nudges.max(axis=1, initial=0))
    return (loc[0].copy(), sd[0].copy(), *((each[up] - each[down]).transpose(1, 2, 0) * scale for each in (loc, sd)))
