"""The derivatives of explicit steps by Ξ, kept as factors, so that a fit pays only for the terms that are present.

A Runge-Kutta step feels Ξ only through the rate at each stage. Its derivative by Ξ[k, j] is therefore the sum over
stages of its response to rate j there, times term k there.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..dynamics.ode.solvers import UnrolledTsit5, stacked
from ..dynamics.ode.spans import Span
from ..library.basis import Basis, Evaluator

# With fewer states or terms the whole Jacobian is as cheap. With more steps the factors take too much memory.
_FEWEST_STATES, _FEWEST_TERMS, _MOST_STEPS = 5, 12, 16
_STAGES = 6


def suits(basis: Basis, steps: np.ndarray) -> bool:
    """Whether the factors pay, and the terms are plain functions of the states, the inputs and the time."""
    terms, states = basis.allowed.shape
    special = basis.parameters or basis.delays or basis.step or basis.noise_terms or "sign(" in "".join(basis.names)
    return states >= _FEWEST_STATES and terms >= _FEWEST_TERMS and steps.max() <= _MOST_STEPS and not special


def one_step(evaluator: Evaluator, x: jax.Array, span: Span, count: Any, index: Any, xi: jax.Array) -> Any:
    """One of an interval's `count` steps: its end, the slopes by x and by each stage's rate, and the terms there."""
    part = span.part(index, count)

    @jax.jit
    def terms_at(share: Any, y: jax.Array) -> jax.Array:
        elapsed = share * part.length
        return stacked(evaluator(jnp, y, part.inputs_at(elapsed), part.t + elapsed, np.zeros(0)), y)

    def step(x: jax.Array, nudges: jax.Array) -> tuple[jax.Array, Any]:
        seen: list[jax.Array] = []

        def rate(share: Any, y: jax.Array) -> jax.Array:
            seen.append(terms_at(share, y))
            return seen[-1] @ xi + nudges[len(seen) - 1]

        end = UnrolledTsit5().advance(rate, part.jump(x), part.length)
        return end, (end, jnp.stack(seen))

    (by_state, by_rates), (end, terms) = jax.jacrev(step, (0, 1), has_aux=True)(x, jnp.zeros((_STAGES, len(x))))
    pairs = (end, x), (by_state, np.eye(len(x))), (by_rates, 0), (terms, 0)
    return [jnp.where(index < count, moving, arrived) for moving, arrived in pairs]


class Stagewise(NamedTuple):
    """`by_state` (node, state, state), `by_rates` (node, state, stage, equation) and `terms` (node, stage, term)."""

    by_state: np.ndarray
    by_rates: np.ndarray
    terms: np.ndarray

    @classmethod
    def after(
        cls, step: Callable[[np.ndarray, int], Sequence[Any]], x: np.ndarray, count: int
    ) -> tuple[np.ndarray, "Stagewise"]:
        """Where so many calls of `step` take x, and the factors for them all."""
        taken = []
        for index in range(count):
            x, *factors = map(np.asarray, step(x, index))
            taken.append(cls(*factors))
        *earlier, whole = taken
        for each in reversed(earlier):
            carried = (whole.by_state @ each.by_rates.reshape(*x.shape, -1)).reshape(each.by_rates.shape)
            by_rates, terms = np.concatenate([carried, whole.by_rates], axis=2), np.hstack([each.terms, whole.terms])
            whole = cls(whole.by_state @ each.by_state, by_rates, terms)
        return x, whole

    def by_unknowns(self, feeds: np.ndarray) -> np.ndarray:
        """(node, state, unknown), for unknowns that add the columns of `feeds` (cell of Ξ, unknown)."""
        nodes, size = self.by_state.shape[:2]
        slopes = np.zeros((nodes, size, feeds.shape[1]))
        for equation, own in enumerate(feeds.reshape(-1, size, feeds.shape[1]).swapaxes(0, 1) if feeds.size else ()):
            fed = np.flatnonzero(own.any(axis=0))
            slopes[..., fed] += np.ascontiguousarray(self.by_rates[..., equation]) @ (self.terms @ own[:, fed])
        return slopes
