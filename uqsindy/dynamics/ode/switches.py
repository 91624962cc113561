"""Terms with sign(state), as in dry friction, whose rate jumps where the state crosses zero.

Taken literally, the jump makes solvers chatter where the state sticks at zero, and hides from derivatives that the
time of a crossing moves with the unknowns. So a solver gives the sign a value between -1 and 1 near zero.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp

from ...library.basis import Evaluator
from ...library.expressions import Call, Expression, Symbol, nodes_in, substitute
from .solvers import right_side
from .spans import Span

# The sign's value, from a state's position and that state's rate under the signs +1 and -1.
Rule = Callable[[int, jax.Array, jax.Array], jax.Array]
_TINY = 1e-60


def switched_rate(
    evaluator: Evaluator, xi: Any, x: jax.Array, drive: tuple[Any, Any, Any], guarded: bool, rule: Rule
) -> jax.Array:
    """Θ Ξ, where `drive` holds the inputs, the time and the inner parameters."""
    states, evaluator = _with_sign_slots(evaluator, len(x)) if isinstance(evaluator, Evaluator) else ((), evaluator)

    def rate(signs: dict[int, Any]) -> jax.Array:
        return right_side(evaluator(jnp, [*x, *signs.values()] if signs else x, *drive), xi, x, guarded)

    plain = {i: jnp.sign(x[i]) for i in states}
    return rate({i: rule(i, rate(plain | {i: 1.0})[i], rate(plain | {i: -1.0})[i]) for i in states})


def ramp(x: jax.Array, span: Span) -> Rule:
    """For fixed steps: the sign turns over gradually, and draws a stuck state to zero.

    It takes the span's `turn`, or a step if that is longer. Steps then converge quickly, to a solution whose error is
    of second order in the turn.
    """
    step = span.length if span.turn is None else jnp.maximum(span.length, span.turn)

    def rule(i: int, above: jax.Array, below: jax.Array) -> jax.Array:
        width = step * (jnp.abs(above) + jnp.abs(below)) / 2 + 1e-9 * jnp.abs(x[i]) + _TINY
        return jnp.clip(_balance(above, below) + x[i] / width, -1, 1)

    return rule


def sticking(x: jax.Array, band: jax.Array) -> Rule:
    """For adaptive steps: a state within its `band` of zero rests there for as long as both sides push it back."""
    return lambda i, above, below: jnp.where(
        (jnp.abs(x[i]) < band[i]) & (above < 0) & (below > 0), _balance(above, below), jnp.sign(x[i])
    )


def _balance(above: jax.Array, below: jax.Array) -> jax.Array:
    """The sign's value at zero. For a state that sticks, it makes the rate vanish, as in Filippov's solution.

    For one that crosses, it places a ramp so that crossing takes as long as it would under the jump.
    """
    push, hold = above + below, below - above
    ratio = push * hold / (jnp.maximum(push**2, hold**2) + _TINY**2)
    return jnp.where(hold**2 > push**2, ratio, ratio * (2 + ratio**2) / 3)


@cache
def _with_sign_slots(evaluator: Evaluator, size: int) -> tuple[tuple[int, ...], Evaluator]:
    """The states whose sign is taken, and the evaluator that reads those signs after the states."""
    nodes = {node for term in evaluator.terms for node in nodes_in(term)}
    signs = {i: sign for i in range(size) if (sign := Call("sign", Symbol(f"x{i}"))) in nodes}
    slots: dict[Expression, Expression] = {sign: Symbol(f"x{size + k}") for k, sign in enumerate(signs.values())}
    return tuple(signs), replace(evaluator, terms=tuple(substitute(term, slots) for term in evaluator.terms))
