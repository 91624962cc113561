"""How the states move from one time to the next."""

from dataclasses import dataclass
from typing import Any

import diffrax
import jax
import jax.numpy as jnp
from jax import lax

from ...library.basis import Evaluator
from .solvers import ChordKvaerno5, FixedStep, UnrolledTsit5, jacobian
from .spans import Span


@dataclass(frozen=True)
class Ode:
    """x' = Θ(x, u, t; p) Ξ and its solver. The methods take `law`, the pair (Ξ, p)."""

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
        return self.solver.step(term, 0.0, span.length, x, (span, law), None, False)[0]

    def sensitivity(self, x: jax.Array, span: Span, law: Any) -> jax.Array:
        """Roughly ∂step/∂x, from the Jacobian at the state `x` halfway along the step."""
        slopes = jacobian(lambda x: self.rate(span.length / 2, x, (span, law)), x)
        return self.solver.propagator(span.length * slopes)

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
