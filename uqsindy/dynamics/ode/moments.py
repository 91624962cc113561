"""Carry a normal distribution through a function, by divided differences (Nørgaard, Poulsen and Ravn, 2000).

The mean is exact for a cubic and the covariance for a linear function. Unlike a linearisation, it sees curvature,
which is all that spreads the states where a map is flat. Any draws run along a trailing axis.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .solvers import identity, product

# Points this many sds out match a normal's fourth moment.
_REACH = np.sqrt(3.0)
# What rounding leaves of a variance that earlier states explain in full.
_ROUNDING = 1e-12
# Where a state is kept by its logarithm, this stands for zero: before its first dose, or in a run that lacks it.
EMPTY = 1e-100


class Axes(NamedTuple):
    """The coordinates of a covariance: the logarithm of the `logged` states, and the others as they are."""

    logged: tuple[bool, ...]

    def mask(self, x: jax.Array) -> np.ndarray:
        return np.reshape(self.logged, (-1, *[1] * (x.ndim - 1)))

    def slope(self, x: jax.Array) -> Any:
        """The derivative of each state by its coordinate."""
        return jnp.where(self.mask(x), x + EMPTY, 1.0) if any(self.logged) else jnp.ones_like(x)

    def moved(self, x: jax.Array, change: jax.Array) -> jax.Array:
        logged = self.mask(x)
        return jnp.where(logged, x * jnp.exp(logged * change), x + change) if any(self.logged) else x + change

    def change(self, x: jax.Array, moved: jax.Array) -> jax.Array:
        """The inverse of `moved`."""
        if not any(self.logged):
            return moved - x
        return jnp.where(self.mask(x), jnp.log(self.slope(moved) / self.slope(x)), moved - x)


class SigmaPoints(NamedTuple):
    """A covariance whose first rows belong to the states, as root @ rootᵀ + rest, with `root` as (row, state)."""

    root: jax.Array
    rest: jax.Array

    @classmethod
    def of(cls, covariance: jax.Array, states: int) -> "SigmaPoints":
        """The first columns of a Cholesky factorisation, since LAPACK cannot be called inside a fused loop."""
        columns, rest = [], covariance
        for i in range(states):
            columns.append(rest[i] / jnp.sqrt(jnp.maximum(rest[i, i], _ROUNDING * covariance[i, i]) + 1e-200))
            rest = rest - columns[i][:, None] * columns[i]
        return cls(jnp.stack(columns, axis=1), rest)

    @property
    def offsets(self) -> jax.Array:
        """(state, point): the centre, then a point up each axis, then one down each."""
        reach = _REACH * self.root[: self.root.shape[1]]
        return jnp.concatenate([jnp.zeros_like(reach[:, :1]), reach, -reach], axis=1)

    def mean(self, values: jax.Array) -> jax.Array:
        """The mean of a function, from its values (..., point) at the offsets."""
        return values[:, 0] + (values[:, 1:] - values[:, :1]).sum(axis=1) / (2 * _REACH**2)

    def covariance(self, values: jax.Array) -> jax.Array:
        """The covariance once the states have taken these values (state, point). Other rows stay as they are."""
        states = len(values)
        up, down = values[:, 1 : 1 + states] - values[:, :1], values[:, 1 + states :] - values[:, :1]
        slopes, bends = (up - down) / (2 * _REACH), (up + down) * np.sqrt(_REACH**2 - 1) / (2 * _REACH**2)
        if len(self.root) == states:
            return _squared(slopes) + _squared(bends)
        others = self.root[states:]
        slopes, bends = jnp.concatenate([slopes, others]), jnp.concatenate([bends, jnp.zeros_like(others)])
        return _squared(slopes) + _squared(bends) + self.rest


def _squared(root: jax.Array) -> jax.Array:
    return product(root, root.swapaxes(0, 1))


def carried(covariance: jax.Array, spread: jax.Array) -> jax.Array:
    """spread @ covariance @ spreadᵀ, where rows beyond the states' stay as they are."""
    for _ in range(2):
        moved = product(spread, covariance[: len(spread)])
        covariance = jnp.concatenate([moved, covariance[len(spread) :]]).swapaxes(0, 1)
    return covariance


def kicked(covariance: jax.Array, variance: jax.Array) -> jax.Array:
    """The covariance after an independent kick to each state."""
    variance = jnp.concatenate([variance, jnp.zeros_like(covariance[len(variance) :, 0])])
    return covariance + identity(variance) * variance
