"""Each interval of a record integrated on its own, and the steps that this needs."""

from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np

from ..dynamics.ode.moments import EMPTY
from ..dynamics.ode.spans import Span
from ..dynamics.ode.transitions import Ode, Transition
from ..library.basis import Basis
from ..model.grid import Grid
from ..model.model import Model
from ..numerics.compiled import Compiled, Module
from .coordinates import Coordinates
from .stagewise import Stagewise, one_step, suits

_MOST_KEPT, _MOST_BYTES = 6, 30_000_000


class _Intervals(Module):
    spans: Span
    transition: Transition = eqx.field(static=True)


def _linearise(intervals: _Intervals, x: Any, steps: Any, law: Any) -> Any:
    axes = 0, intervals.spans.axes, 0, 0 if law[0].ndim > 2 else None
    return jax.vmap(intervals.transition.linearise, axes)(x, intervals.spans, steps, law)


def _stagewise(intervals: _Intervals, x: Any, steps: Any, index: Any, xi: Any) -> Any:
    step, axes = partial(one_step, intervals.transition.evaluator), (0, intervals.spans.axes, 0, None, None)
    return jax.vmap(step, axes)(x, intervals.spans, steps, index, xi)


class _Jacobian(NamedTuple):
    """The derivatives (node, state, ...) by the state before, and by Ξ and the inner parameters."""

    by_state: np.ndarray
    by_law: np.ndarray

    def by_unknowns(self, feeds: np.ndarray) -> np.ndarray:
        nodes, size, width = self.by_law.shape
        return (self.by_law.reshape(nodes * size, width) @ feeds).reshape(nodes, size, -1)


class Flow(Coordinates):
    """Maps the state at each node to the next node by the model's transition, on the link's scale."""

    def __init__(self, model: Model, grid: Grid, stiff: bool) -> None:
        super().__init__(model)
        self.grid, self.stiff = grid, stiff
        self._intervals = _Intervals(grid.spans, model.transition(stiff))
        self._basis, self._kernels = model.basis, dict[Any, Compiled]()
        self._recent: dict[bytes, Arrival] = {}

    def __call__(self, path: np.ndarray, theta: np.ndarray, steps: np.ndarray) -> "Arrival":
        """θ is (unknown,), or (run, unknown) where the runs differ. Many fits start from one point, which is kept."""
        key = path.tobytes() + theta.tobytes() + steps.tobytes()
        arrival = self._recent.pop(key) if key in self._recent else self._arrival(path, theta, steps)
        self._recent[key] = arrival
        while len(self._recent) > min(_MOST_KEPT, _MOST_BYTES // arrival.nbytes):
            del self._recent[next(iter(self._recent))]
        return arrival

    def _run(self, function: Any, *args: Any) -> Any:
        if (key := (function, np.ndim(jax.tree.leaves(args[-1])[0]))) not in self._kernels:
            self._kernels[key] = Compiled(function, self._intervals, *args)
        return self._kernels[key](*args)

    def _arrival(self, path: np.ndarray, theta: np.ndarray, steps: np.ndarray) -> "Arrival":
        before, law, slopes = self.unlink(path)[self.grid.previous], self.values(theta), self.free(theta)[1]
        if theta.ndim > 1:
            law, slopes = (law[0][self.grid.run], law[1][self.grid.run]), slopes[self.grid.run, None]
        elif type(self._intervals.transition) is Ode and not self.stiff and suits(self._basis, steps):
            after, factors = Stagewise.after(
                lambda x, index: self._run(_stagewise, x, steps, np.int64(index), law[0]), before, steps.max()
            )
            return Arrival(self, before, after, factors, slopes)
        after, whole = map(np.asarray, self._run(_linearise, before, steps, law))
        return Arrival(self, before, after, _Jacobian(whole[..., : path.shape[1]], whole[..., path.shape[1] :]), slopes)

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
        self,
        flow: Flow,
        before: np.ndarray,
        after: np.ndarray,
        jacobian: _Jacobian | Stagewise,
        slopes: np.ndarray,
    ) -> None:
        after = np.where(flow.logged & (np.abs(after) < EMPTY), EMPTY, after)
        self.path, self._jacobian, self._slopes, self._matrix = flow.link(after), jacobian, slopes, flow.matrix
        self.nbytes = sum(part.nbytes for part in jacobian)
        self._into, self._out = np.where(flow.logged, before, 1), np.where(flow.logged, after, 1)[..., None]

    def by_state(self) -> np.ndarray:
        """(node, state, state at the node before)."""
        return self._jacobian.by_state * self._into[:, None] / self._out

    def by_unknowns(self, chosen: np.ndarray) -> np.ndarray:
        """(node, state, chosen unknown)."""
        return self._jacobian.by_unknowns(self._matrix[:, chosen]) * (self._slopes[..., chosen] / self._out)
