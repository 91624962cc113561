"""The search's coordinates: the states on the link's scale, and the part of θ that the dynamics depend on."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from ..model.model import Model
from ..model.observations import Direct, Measurements
from ..model.priors.slabs import PERCENT

_NUDGE = 1e-6
# A column that is undefined, as a negative value is on the log scale, counts as this many spreads from its reading.
_UNDEFINED = 10


class Guess(NamedTuple):
    """A whole fit's Ξ and inner parameters, in the user's units."""

    xi: np.ndarray
    inner: np.ndarray


class Coordinates:
    """The unknowns are θ[columns]: the inner parameters and the coefficients, apart from any relaxed spike.

    Where runs differ, `values` and `loc` take them as (run, unknown).
    """

    def __init__(self, model: Model) -> None:
        roles, unknowns = model.positions.roles, model.priors.unknowns
        self.columns, self.logged = model.positions.dynamic, model.log_states
        self._curved = [*unknowns.parameters.sites, *unknowns.coefficients.own.sites]
        self._offset, self._inner = unknowns.coefficients.offset, len(roles["parameters"])
        spikes = len(roles["own"]) + np.arange(len(roles["spike"]))
        matrix = block_diag(np.delete(unknowns.coefficients.matrix, spikes, axis=1), np.eye(self._inner))
        self.matrix = np.roll(matrix, self._inner, axis=1)

    def free(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The value of each unknown's site, and its derivative."""
        free, slopes = PERCENT * theta, np.full(theta.shape, PERCENT)
        for i, site in enumerate(self._curved):
            free[..., i : i + 1], log_slope = site.constrain(np, theta[..., i : i + 1])
            slopes[..., i : i + 1] = np.exp(log_slope)
        return free, slopes

    def values(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Ξ and the inner parameters."""
        flat, cells = self.free(theta)[0] @ self.matrix.T, self._offset.size
        return self._offset + flat[..., :cells].reshape(*theta.shape[:-1], *self._offset.shape), flat[..., cells:]

    def law(self, theta: np.ndarray) -> tuple[tuple[np.ndarray, np.ndarray], np.ndarray]:
        """`values`, and their derivative by the unknowns."""
        return self.values(theta), self.matrix * self.free(theta)[1]

    def sizes(self, theta: np.ndarray) -> np.ndarray:
        """The step in each unknown that would change its value by as much again, if that were linear."""
        free, slopes = self.free(theta)
        return np.abs(free) / slopes

    def coordinates(self, xi: np.ndarray) -> np.ndarray:
        """The unknowns that come closest to a guess at Ξ, with the inner parameters at their prior centres."""
        theta, inner = np.zeros(len(self.columns)), self._inner
        rows = self.matrix[: xi.size, inner:]
        # Each cell counts in units of what its unknowns typically give it.
        typical = self.law(theta)[1][: xi.size, inner:]
        sizes, units = np.abs(typical).max(axis=1, initial=0), np.abs(typical).sum(axis=0) / np.abs(rows).sum(axis=0)
        sizes[sizes == 0] = np.inf
        shares = np.linalg.lstsq(rows * units / sizes[:, None], (xi - self._offset).ravel() / sizes)[0]
        theta[inner:] = np.where(np.abs(shares) > 1e-12, shares, 0)
        for i, site in enumerate(self._curved[inner:]):
            theta[inner + i] = site.unconstrain(shares[i : i + 1] * units[i])[0] if theta[inner + i] else 0
        return theta

    def of_guess(self, guess: Guess) -> np.ndarray:
        """The inverse of `values`."""
        theta = self.coordinates(guess.xi)
        for i, site in enumerate(self._curved[: self._inner]):
            theta[i : i + 1] = site.unconstrain(guess.inner[i : i + 1])
        return theta

    def unlink(self, path: np.ndarray) -> np.ndarray:
        return np.where(self.logged, np.exp(np.where(self.logged, path, 0)), path) if self.logged.any() else path

    def link(self, x: np.ndarray) -> np.ndarray:
        return np.where(self.logged, np.log(np.where(self.logged, x, 1)), x) if self.logged.any() else x

    def loc(self, data: Measurements, path: np.ndarray, theta: np.ndarray) -> np.ndarray:
        """Where the model's observation centres the readings (node, column)."""
        if isinstance(data.observation, Direct):
            linked = data.readings.linked
            return data.nearest_turn(np, path[:, : linked.shape[1]], linked, np.array(data.angles))
        return self._observed(data, path, self.values(theta)[1])

    def _observed(self, data: Measurements, path: np.ndarray, inner: np.ndarray) -> np.ndarray:
        linked = data.readings.linked
        loc = data.loc(np, self.unlink(path), inner if inner.ndim == 1 else inner[data.readings.run])
        return (
            loc if np.isfinite(loc).all() else np.where(np.isfinite(loc), loc, linked - _UNDEFINED * linked.std(axis=0))
        )

    def loc_slopes(
        self, data: Measurements, path: np.ndarray, theta: np.ndarray, chosen: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The derivatives of `loc`, as (node, column, state) and (node, column, chosen unknown)."""
        inner, slopes = (each[..., : self._inner] for each in self.free(theta))

        def change(by_path: np.ndarray | float, by_inner: np.ndarray | float) -> np.ndarray:
            ahead, behind = (self._observed(data, path + side * by_path, inner + side * by_inner) for side in (1, -1))
            return ahead - behind

        nudges = _NUDGE * (np.abs(path) + _NUDGE * np.abs(path).max(axis=0) + 1e-100)
        by_state = [change(nudges * unit, 0) for unit in np.eye(path.shape[1])]
        by_unknowns = np.zeros((*data.y.shape, len(chosen)))
        for i in np.flatnonzero(chosen < self._inner):
            by_unknowns[..., i] = change(0, _NUDGE * slopes * (np.arange(self._inner) == chosen[i])) / (2 * _NUDGE)
        return np.stack(by_state, axis=-1) / (2 * nudges[:, None]), by_unknowns
