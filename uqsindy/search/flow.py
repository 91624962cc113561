"""Each interval of a record integrated on its own, and the steps that this needs."""

from typing import Any

import equinox as eqx
import jax
import numpy as np

from ..dynamics.ode.moments import EMPTY
from ..dynamics.ode.spans import Span
from ..dynamics.ode.transitions import Transition
from ..library.basis import Basis
from ..model.grid import Grid
from ..model.model import Model
from ..numerics.compiled import Compiled, Module
from .coordinates import Coordinates


class _Intervals(Module):
    spans: Span
    transition: Transition = eqx.field(static=True)


def _linearise(intervals: _Intervals, x: Any, steps: Any, law: Any) -> Any:
    axes = 0, intervals.spans.axes, 0, 0 if law[0].ndim > 2 else None
    return jax.vmap(intervals.transition.linearise, axes)(x, intervals.spans, steps, law)


class Flow(Coordinates):
    """Maps the state at each node to the next node by the model's transition, on the link's scale."""

    def __init__(self, model: Model, grid: Grid, stiff: bool) -> None:
        super().__init__(model)
        self.grid, self.stiff = grid, stiff
        self._intervals = _Intervals(grid.spans, model.transition(stiff))
        self._kernels: dict[int, Compiled] = {}

    def __call__(self, path: np.ndarray, theta: np.ndarray, steps: np.ndarray) -> "Arrival":
        """θ is (unknown,), or (run, unknown) where the runs differ."""
        before, law, slopes = self.unlink(path)[self.grid.previous], self.values(theta), self.free(theta)[1]
        if theta.ndim > 1:
            law, slopes = (law[0][self.grid.run], law[1][self.grid.run]), slopes[self.grid.run, None]
        if theta.ndim not in self._kernels:
            self._kernels[theta.ndim] = Compiled(_linearise, self._intervals, before, steps, law)
        after, jacobian = map(np.asarray, self._kernels[theta.ndim](before, steps, law))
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
    """The eigenvalues (node, state) of the equations' Jacobian, times the interval that ends at each node.

    Where runs differ, Ξ and the inner parameters have the run as their first axis.
    """
    if xi.ndim > 2:
        xi, inner = xi[grid.run], inner[grid.run]
    nudges = 1e-6 * np.diag(x.std(axis=0) + 1e-6 * np.abs(x).mean(axis=0) + 1e-100)
    rates = [(basis.design(x + nudge, grid.inputs, grid.t, inner)[:, None] @ xi)[:, 0] for nudge in (0, *nudges)]
    jacobian = (np.stack(rates[1:], axis=-1) - rates[0][..., None]) / nudges.diagonal()
    return np.linalg.eigvals(np.nan_to_num(jacobian, posinf=0, neginf=0)) * grid.spans.length[:, None]


class Arrival:
    """Where each interval ends, as `path`, with the derivatives of that."""

    def __init__(
        self, flow: Flow, before: np.ndarray, after: np.ndarray, jacobian: np.ndarray, slopes: np.ndarray
    ) -> None:
        after = np.where(flow.logged & (np.abs(after) < EMPTY), EMPTY, after)
        self.path, self._jacobian, self._slopes, self._matrix = flow.link(after), jacobian, slopes, flow.matrix
        self._into, self._out = np.where(flow.logged, before, 1), np.where(flow.logged, after, 1)[..., None]

    def by_state(self) -> np.ndarray:
        """(node, state, state at the node before)."""
        return self._jacobian[..., : self.path.shape[1]] * self._into[:, None] / self._out

    def by_unknowns(self, chosen: np.ndarray) -> np.ndarray:
        """(node, state, chosen unknown)."""
        by_law = self._jacobian.reshape(self.path.size, -1)[:, self.path.shape[1] :]
        return (by_law @ self._matrix[:, chosen]).reshape(*self.path.shape, -1) * (
            self._slopes[..., chosen] / self._out
        )
