"""Diffrax solvers for fixed steps, written so that a step compiles to a few plain loops.

States (state, ...) and matrices (state, state, ...) may carry trailing axes, for draws that advance together.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import diffrax
import jax
import jax.numpy as jnp
import numpy as np

Rate = Callable[[Any, jax.Array], jax.Array]


def stacked(terms: list[Any], x: jax.Array) -> jax.Array:
    """The values of the terms as one array (term, ...), unless they are one already."""
    return terms if isinstance(terms, jax.Array) else jnp.stack([jnp.full(x.shape[1:], t, x.dtype) for t in terms])


def right_side(terms: list[Any], xi: jax.Array, x: jax.Array, guarded: bool) -> jax.Array:
    """Θ Ξ for the values of the terms at x, with Ξ as (term, equation, ...).

    If `guarded`, an absent term cannot spoil a draw where it is undefined, as log(x) is for negative x. A fit
    needs the slope by that term's coefficient, and goes unguarded.
    """
    parts = stacked(terms, x)[:, None] * xi[: len(terms)]
    return (jnp.where(xi[: len(terms)] == 0, 0.0, parts) if guarded else parts).sum(axis=0)


def product(left: jax.Array, right: jax.Array) -> jax.Array:
    """A matrix product that XLA can fuse, which pays for matrices as small as a system's Jacobian."""
    return (left[:, :, None] * right[None]).sum(axis=1)


def identity(x: jax.Array) -> np.ndarray:
    """The identity matrix for a state."""
    return np.eye(len(x)).reshape(len(x), len(x), *[1] * (x.ndim - 1))


def jacobian(function: Callable[[jax.Array], jax.Array], x: jax.Array) -> jax.Array:
    """`jax.jacfwd` along the first axis alone."""
    return jax.vmap(lambda unit: jax.jvp(function, (x,), (unit + jnp.zeros_like(x),))[1], out_axes=1)(identity(x))


def _inverse(matrix: jax.Array) -> jax.Array:
    """Gauss-Jordan elimination, since LAPACK cannot be called inside a fused loop."""
    units = identity(matrix[0])
    table = jnp.concatenate([matrix, jnp.broadcast_to(units, matrix.shape)], axis=1)
    for i, unit in enumerate(units):
        table -= (table[:, i] - unit)[:, None] * (table[i] / table[i, i])
    return table[:, len(matrix) :]


def _weighted(weights: np.ndarray, slopes: list[jax.Array]) -> Any:
    return sum(float(weight) * slope for weight, slope in zip(weights, slopes, strict=True))


class FixedStep(diffrax.AbstractSolver):
    """A fifth-order solver with no error estimate and no state between steps."""

    term_structure: ClassVar = diffrax.ODETerm
    interpolation_cls: ClassVar = diffrax.LocalLinearInterpolation

    def order(self, terms: Any) -> int:
        return 5

    def init(self, terms: Any, t0: Any, t1: Any, y0: Any, args: Any) -> None:
        return None

    def func(self, terms: Any, t0: Any, y0: Any, args: Any) -> Any:
        return terms.vf(t0, y0, args)

    def step(self, terms: Any, t0: Any, t1: Any, y0: Any, args: Any, solver_state: Any, made_jump: Any) -> Any:
        y1 = self.advance(lambda share, y: terms.vf(t0 + share * (t1 - t0), y, args), y0, t1 - t0)
        return y1, None, {"y0": y0, "y1": y1}, None, diffrax.RESULTS.successful

    def advance(self, rate: Rate, y0: jax.Array, h: Any) -> jax.Array:
        raise NotImplementedError

    def propagator(self, exponent: jax.Array) -> jax.Array:
        """The matrix exponential, roughly, for any step that this solver can take."""
        raise NotImplementedError


class UnrolledTsit5(FixedStep):
    """`diffrax.Tsit5` with its stages written out."""

    def advance(self, rate: Rate, y0: jax.Array, h: Any) -> jax.Array:
        return self._stages(rate, y0, h)[0]

    def _stages(self, rate: Rate, y0: jax.Array, h: Any) -> tuple[jax.Array, list[jax.Array]]:
        tableau = diffrax.Tsit5.tableau
        y, slopes = y0, []
        for share, weights in zip((0.0, *tableau.c), tableau.a_lower, strict=False):
            slopes.append(rate(float(share), y))
            y = y0 + h * _weighted(weights, slopes)
        return y, slopes

    def with_error(self, rate: Rate, y0: jax.Array, h: Any) -> tuple[jax.Array, jax.Array]:
        """A step and its estimated error. `rate` takes the share of the step, and `h` may differ between draws."""
        y, slopes = self._stages(rate, y0, h)
        return y, h * _weighted(diffrax.Tsit5.tableau.b_error, [*slopes, rate(1.0, y)])

    def propagator(self, exponent: jax.Array) -> jax.Array:
        one = identity(exponent[0])
        return one + product(exponent, one + product(exponent, one + product(exponent, one + exponent / 4) / 3) / 2)


class ChordKvaerno5(FixedStep):
    """The implicit, L-stable `diffrax.Kvaerno5`, with a fixed number of chord iterations in each stage."""

    iterations: ClassVar[int] = 3

    def advance(self, rate: Rate, y0: jax.Array, h: Any) -> jax.Array:
        tableau = diffrax.Kvaerno5.tableau
        count, diagonal = len(tableau.b_sol), float(np.asarray(tableau.a_diagonal)[-1])
        lower = np.array([np.pad(row, (0, count - len(row))) for row in tableau.a_lower])
        newton = _inverse(identity(y0) - h * diagonal * jacobian(partial(rate, 0.0), y0))
        by_stage = (count, *[1] * y0.ndim)

        def stage(carry: Any, row: Any) -> Any:
            (y, moves), (share, weights, slot) = carry, row
            known = y0 + (weights.reshape(by_stage) * moves).sum(axis=0)
            for _ in range(self.iterations):
                y -= (newton * (y - known - h * diagonal * rate(share, y))).sum(axis=1)
            return (y, moves + slot.reshape(by_stage) * (y - known) / diagonal), None

        moves = np.eye(count)[0].reshape(by_stage) * h * rate(0.0, y0)
        return jax.lax.scan(stage, (y0, moves), (tableau.c, lower, np.eye(count)[1:]))[0][0]

    def propagator(self, exponent: jax.Array) -> jax.Array:
        return _inverse(identity(exponent[0]) - exponent + product(exponent, exponent) / 2)


class Exponential(FixedStep):
    """Exact for x' = A x + b however stiff, by scaling and squaring. A step may span 100,000 time constants."""

    squarings: ClassVar[int] = 16

    def advance(self, rate: Rate, y0: jax.Array, h: Any) -> jax.Array:
        return y0 + self._flow(h * jacobian(partial(rate, 0.0), y0), (h * rate(0.0, y0))[:, None])[:, -1]

    def propagator(self, exponent: jax.Array) -> jax.Array:
        return identity(exponent[0]) + self._flow(exponent, exponent[:, :0])

    def _flow(self, exponent: jax.Array, forcing: jax.Array) -> jax.Array:
        """The first rows of exp(M) - I for M = [[exponent, forcing], [0, 0]]. Small terms so keep their digits."""
        size = len(exponent)
        small = change = jnp.concatenate([exponent, forcing], axis=1) / 2**self.squarings
        for order in (4, 3, 2):
            change = small + product(small[:, :size], change) / order

        def square(change: jax.Array, _: None) -> tuple[jax.Array, None]:
            return 2 * change + product(change[:, :size], change), None

        return jax.lax.scan(square, change, length=self.squarings)[0]
