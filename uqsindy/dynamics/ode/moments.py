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
_MOST_SKEWNESS = 1.4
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


class Moments(NamedTuple):
    """The states' mean, and on their `Axes` a covariance whose first rows are theirs.

    `third` is each state's third central moment, or empty. Kicks that depend on the state build one up, and a curved
    drift turns it into variance: without it, g² comes out too flat where rows are far apart.
    """

    x: jax.Array
    covariance: jax.Array
    third: jax.Array


def variances(covariance: jax.Array, states: int) -> jax.Array:
    """The first entries of the diagonal, kept clear of zero."""
    return jnp.maximum(jnp.stack([covariance[i, i] for i in range(states)]), 1e-100)


def standardised(third: jax.Array, covariance: jax.Array) -> jax.Array:
    """Each state's skewness, within what a normal's fourth moment allows."""
    variance = variances(covariance, len(third))
    return jnp.clip(third / variance / jnp.sqrt(variance), -_MOST_SKEWNESS, _MOST_SKEWNESS)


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

    def _parabolas(self, values: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Along each axis u, the values (state, point) go as slope u + bend u². Both are (state, axis)."""
        states = len(values)
        up, down = values[:, 1 : 1 + states] - values[:, :1], values[:, 1 + states :] - values[:, :1]
        return (up - down) / (2 * _REACH), (up + down) / (2 * _REACH**2)

    def shared(self, values: jax.Array, others: jax.Array) -> jax.Array:
        """For each state, the covariance of two functions."""
        return (self._parabolas(values)[0] * self._parabolas(others)[0]).sum(axis=1)

    def third_moment(self, values: jax.Array, skewness: jax.Array) -> jax.Array:
        """That of each state's values, to first order in the axes' `skewness` and in the curvature."""
        slopes, bends = self._parabolas(values)
        return (slopes**2 * (slopes * skewness + 6 * bends)).sum(axis=1)

    def covariance(self, values: jax.Array, skewness: Any) -> jax.Array:
        """The covariance once the states have taken these values. Other rows stay as they are."""
        slopes, bends = self._parabolas(values)
        slopes, bends = slopes + skewness * bends, jnp.sqrt(2 - skewness**2) * bends
        if len(self.root) == len(values):
            return _squared(slopes) + _squared(bends)
        others = self.root[len(values) :]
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
