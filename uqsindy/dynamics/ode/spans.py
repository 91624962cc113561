"""A stretch of time, and what drives the system during it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp


class Span(NamedTuple):
    """A stretch of time, over which the inputs are linear."""

    t: Any
    length: Any
    inputs: Any
    slopes: Any

    def inputs_at(self, elapsed: Any) -> jax.Array:
        inputs = self.inputs + elapsed * self.slopes
        # Rounding must not take an input below zero, where its square root is undefined.
        return jnp.where(jnp.abs(inputs) < 1e-11 * jnp.abs(self.length * self.slopes), 0.0, inputs)

    def part(self, index: Any, count: Any) -> "Span":
        """One of `count` equal parts."""
        length = self.length / count
        elapsed = index * length
        return Span(self.t + elapsed, length, self.inputs + elapsed[..., None] * self.slopes, self.slopes)
