"""How the states move from one time to the next."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import diffrax
import jax
import jax.numpy as jnp
from jax import lax

from ...library.basis import Evaluator
from .solvers import ChordKvaerno5, FixedStep, UnrolledTsit5, identity, jacobian, product
from .spans import Span

Slope = Callable[[jax.Array], jax.Array]


@dataclass(frozen=True)
class Transition:
    """One step of the states. It must be hashable, since compiled code is kept by it.

    The methods take `law`, the pair (Ξ, p). States, covariances and `law` may carry a trailing axis of draws.
    """

    def step(self, x: jax.Array, span: Span, law: Any) -> jax.Array:
        raise NotImplementedError

    def disperse(
        self,
        before: jax.Array,
        after: jax.Array,
        covariance: jax.Array,
        q: jax.Array,
        slope: Slope,
        span: Span,
        law: Any,
    ) -> jax.Array:
        """The covariance after a step, which ends with a kick of variance q² for each unit of time.

        Its first rows belong to the states, in coordinates by which they have the derivative `slope(x)`.
        """
        spread = jacobian(lambda x: self.step(x, span, law), before) * slope(before) / slope(after)[:, None]
        return _kicked(_carried(covariance, spread), q**2 * span.length)

    def linearise(self, x: jax.Array, span: Span, count: Any, law: Any) -> tuple[jax.Array, jax.Array]:
        """Where `count` steps take x, and that end's derivatives by x, Ξ and p, side by side."""
        size, width = len(x), len(x) + sum(part.size for part in law)

        def advance(index: Any, carry: Any) -> Any:
            x, jacobian = carry
            x, pull = jax.vjp(lambda x, law: self.step(x, span.part(index, count), law), x, law)
            by_state, by_law = jax.vmap(pull)(jnp.eye(size))
            direct = jnp.concatenate([jnp.zeros((size, size)), *(d.reshape(size, -1) for d in by_law)], axis=1)
            return x, direct + sum(by_state[:, i, None] * jacobian[i] for i in range(size))

        return lax.fori_loop(0, count, advance, (x, jnp.eye(size, width)))


@dataclass(frozen=True)
class Ode(Transition):
    """x' = Θ(x, u, t; p) Ξ, in fixed steps of a Diffrax solver."""

    evaluator: Evaluator
    stiff: bool = False

    @property
    def solver(self) -> FixedStep:
        return ChordKvaerno5() if self.stiff else UnrolledTsit5()

    def rate(self, elapsed: Any, x: jax.Array, args: tuple[Span, Any]) -> jax.Array:
        span, (xi, parameters) = args
        terms = self.evaluator(jnp, x, span.inputs_at(elapsed), span.t + elapsed, parameters)
        return (jnp.stack([jnp.full(x.shape[1:], term, x.dtype) for term in terms])[:, None] * xi).sum(axis=0)

    def step(self, x: jax.Array, span: Span, law: Any) -> jax.Array:
        term = diffrax.ODETerm(jax.jit(self.rate))  # The inner jit traces the library once for all stages.
        return self.solver.step(term, 0.0, span.length, span.jump(x), self._driven(span, law), None, False)[0]

    def _driven(self, span: Span, law: Any) -> tuple[Span, Any]:
        return span.lagged(self.evaluator.lags(jnp, law[1])) if span.histories else span, law

    def disperse(
        self,
        before: jax.Array,
        after: jax.Array,
        covariance: jax.Array,
        q: jax.Array,
        slope: Slope,
        span: Span,
        law: Any,
    ) -> jax.Array:
        """Two half steps under the Jacobian at the middle, with Simpson's rule for the kicks along the way."""
        if any(part is not None for part in span.jump):
            left, before, q = before, span.jump(before), span.jump.carry(q)  # A state that a run lacks gets no kicks.
            covariance = _carried(covariance, span.jump.carry(identity(left)) * slope(left) / slope(before)[:, None])
        driven = self._driven(span, law)
        slopes = jacobian(lambda x: self.rate(span.length / 2, x, driven), (before + after) / 2)
        half, kick = self.solver.propagator(span.length / 2 * slopes), q**2 * span.length / 6
        first, last = slope(before), slope(after)
        middle = jnp.sqrt(first * last)
        covariance = _carried(_kicked(covariance, kick), half * first / middle[:, None])
        return _kicked(_carried(_kicked(covariance, 4 * kick), half * middle / last[:, None]), kick)


def _carried(covariance: jax.Array, spread: jax.Array) -> jax.Array:
    """spread @ covariance @ spreadᵀ, where rows beyond the states' stay as they are."""
    for _ in range(2):
        moved = product(spread, covariance[: len(spread)])
        covariance = jnp.concatenate([moved, covariance[len(spread) :]]).swapaxes(0, 1)
    return covariance


def _kicked(covariance: jax.Array, variance: jax.Array) -> jax.Array:
    variance = jnp.concatenate([variance, jnp.zeros_like(covariance[len(variance) :, 0])])
    return covariance + identity(variance) * variance
