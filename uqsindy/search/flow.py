"""Each interval of a record integrated on its own, and the steps that this needs."""

from typing import Any

import jax
import numpy as np
from scipy.linalg import block_diag

from ..dynamics.ode.spans import Span
from ..dynamics.ode.transitions import Ode
from ..library.basis import Basis
from ..model.grid import Grid
from ..model.model import Model
from ..model.priors.positions import Positions
from ..model.priors.slabs import PERCENT
from ..numerics.compiled import Compiled

jax.tree_util.register_static(Ode)


def _linearise(bound: tuple[Ode, Span], x: Any, steps: Any, law: Any) -> Any:
    motion, spans = bound
    return jax.vmap(motion.linearise, (0, 0, 0, None))(x, spans, steps, law)


class Flow:
    """Maps the state at each node to the next node, on the link's scale.

    Its unknowns are θ[columns]: the inner parameters and the coefficients, apart from any relaxed spike.
    """

    def __init__(self, model: Model, positions: Positions, grid: Grid, stiff: bool) -> None:
        self.grid, self.stiff, self.logged = grid, stiff, model.log_states
        roles, unknowns = positions.roles, model.space.unknowns
        self.columns = positions.dynamic
        self._curved = [*unknowns.parameters.sites, *unknowns.coefficients.own.sites]
        self._offset, self._inner = unknowns.coefficients.offset, len(roles["parameters"])
        spikes = len(roles["own"]) + np.arange(len(roles["spike"]))
        matrix = block_diag(np.delete(unknowns.coefficients.matrix, spikes, axis=1), np.eye(self._inner))
        self._matrix = np.roll(matrix, self._inner, axis=1)
        example = np.zeros(grid.y.shape), np.ones(len(grid.t), int), self.law(np.zeros(len(self.columns)))[0]
        self._kernel = Compiled(_linearise, (Ode(model.basis.evaluator, stiff), grid.spans), *example)

    def law(self, theta: np.ndarray) -> tuple[tuple[np.ndarray, np.ndarray], np.ndarray]:
        """Ξ and the inner parameters, and their derivative by the unknowns."""
        free, slopes = PERCENT * theta, np.full(len(theta), PERCENT)
        for i, site in enumerate(self._curved):
            free[i : i + 1], log_slope = site.constrain(np, theta[i : i + 1])
            slopes[i : i + 1] = np.exp(log_slope)
        flat, cells = self._matrix @ free, self._offset.size
        return (self._offset + flat[:cells].reshape(self._offset.shape), flat[cells:]), self._matrix * slopes

    def coordinates(self, xi: np.ndarray) -> np.ndarray:
        """The unknowns that come closest to a guess at Ξ, with the others at their prior centres."""
        theta, curved = np.zeros(len(self.columns)), len(self._curved)
        (base, _), slopes = self.law(theta)
        rows = slopes[: xi.size, curved:]
        sizes = np.abs(rows).max(axis=1, initial=0)
        sizes[sizes == 0] = np.inf
        theta[curved:] = np.linalg.lstsq(rows / sizes[:, None], (xi - base).ravel() / sizes)[0]
        return np.where(np.abs(theta) > 1e-12, theta, 0)

    def unlink(self, path: np.ndarray) -> np.ndarray:
        return np.where(self.logged, np.exp(np.where(self.logged, path, 0)), path) if self.logged.any() else path

    def link(self, x: np.ndarray) -> np.ndarray:
        return np.where(self.logged, np.log(np.where(self.logged, x, 1)), x) if self.logged.any() else x

    def __call__(self, path: np.ndarray, theta: np.ndarray, steps: np.ndarray) -> "Arrival":
        before, (law, slopes) = self.unlink(path)[self.grid.previous], self.law(theta)
        after, jacobian = map(np.asarray, self._kernel(before, steps, law))
        return Arrival(self, before, after, jacobian, slopes)

    def steps_for(
        self, path: np.ndarray, theta: np.ndarray, steps: np.ndarray, tolerance: Any, most: int
    ) -> np.ndarray:
        """Steps that keep each interval's error below `tolerance` (node, state), found by step doubling."""
        too_few = np.zeros_like(steps)
        for attempt in range(8):
            change = self(path, theta, steps).path - self(path, theta, 2 * steps).path
            error = np.nan_to_num(np.abs(change / tolerance).max(axis=1), nan=1e30, posinf=1e30)
            too_few = np.where(error > 1, steps, too_few)
            wanted = np.ceil(steps * np.clip(1.1 * error**0.2, 0.3 if attempt < 2 else 1, 4))
            wanted = np.where(error > 1, wanted, np.minimum(wanted, steps))
            wanted = np.minimum(np.maximum(wanted, too_few + 1), most).astype(int)
            if (wanted == steps).all():
                break
            steps = wanted
        return steps


def eigenvalues(basis: Basis, grid: Grid, x: np.ndarray, xi: np.ndarray, inner: np.ndarray) -> np.ndarray:
    """The eigenvalues (node, state) of the equations' Jacobian, times the interval that ends at each node."""
    nudges = 1e-6 * np.diag(x.std(axis=0) + 1e-6 * np.abs(x).mean(axis=0) + 1e-100)
    rates = [basis.design(x + nudge, grid.inputs, grid.t, inner) @ xi for nudge in (0, *nudges)]
    jacobian = (np.stack(rates[1:], axis=-1) - rates[0][..., None]) / nudges.diagonal()
    return np.linalg.eigvals(np.nan_to_num(jacobian, posinf=0, neginf=0)) * grid.spans.length[:, None]


class Arrival:
    """Where each interval ends, as `path`, with the derivatives of that."""

    def __init__(
        self, flow: Flow, before: np.ndarray, after: np.ndarray, jacobian: np.ndarray, slopes: np.ndarray
    ) -> None:
        self.path, self._jacobian, self._slopes = flow.link(after), jacobian, slopes
        self._into, self._out = np.where(flow.logged, before, 1), np.where(flow.logged, after, 1)[..., None]

    def by_state(self) -> np.ndarray:
        """(node, state, state at the node before)."""
        return self._jacobian[..., : self.path.shape[1]] * self._into[:, None] / self._out

    def by_unknowns(self, chosen: np.ndarray) -> np.ndarray:
        """(node, state, chosen unknown)."""
        by_law = self._jacobian.reshape(self.path.size, -1)[:, self.path.shape[1] :]
        return (by_law @ self._slopes[:, chosen]).reshape(*self.path.shape, -1) / self._out
