"""A stretch of time, and what drives the system during it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ..forcing.delays import History
from ..forcing.signals import bezier


class Jump(NamedTuple):
    """On entering a span each state loses a share, may take the next one's value, and gains a dose.

    A field that would change nothing in a record is None.
    """

    lost: Any = None
    shifted: Any = None
    added: Any = None

    def carry(self, values: Any) -> jax.Array:
        """The linear part of the jump, along the first axis."""
        if self.lost is None:
            return values
        kept = values * (1 - _along_first(self.lost, values))
        if self.shifted is None:
            return kept
        return kept + _along_first(self.shifted, values) * jnp.concatenate([values[1:], values[:1]])

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.carry(x) if self.added is None else self.carry(x) + _along_first(self.added, x)


def _along_first(by_state: Any, values: jax.Array) -> Any:
    return by_state.reshape(-1, *[1] * (values.ndim - 1))


class Inputs(NamedTuple):
    """Control points (point, input) over a stretch of time, where a span begins in it, and 1 / its length."""

    points: Any
    since: Any
    pace: Any


class Span(NamedTuple):
    """A stretch of time. A record's spans are one `Span` whose arrays have a leading axis, but for `histories`.

    Attributes:
        cells, histories: For each delayed input, where this run lies in its history, and that history.
        lines: For each delayed input its two ends, once `lagged` has been given the delays.
        turn: If a term holds a sign, the time that this takes to turn over. See `switches.ramp`.
    """

    t: Any
    length: Any
    inputs: Inputs | None = None
    jump: Jump = Jump()
    cells: tuple[Any, ...] = ()
    histories: tuple[History, ...] = ()
    lines: tuple[Any, ...] = ()
    turn: Any = None

    @property
    def axes(self) -> "Span":
        """The `in_axes` with which `jax.vmap` runs over a record's spans."""
        return Span(*(None if name == "histories" else 0 for name in self._fields))  # type: ignore[arg-type]

    def lagged(self, lags: Sequence[Any]) -> "Span":
        """The span with its delayed inputs worked out."""
        sources = zip(self.histories, self.cells, lags, strict=True)
        return self._replace(
            lines=tuple(each.line(jnp, cells, self.t - lag, self.length) for each, cells, lag in sources)
        )

    def inputs_at(self, elapsed: Any) -> list[jax.Array]:
        """The inputs, and then the delayed ones."""
        if self.inputs is None:
            return []
        present = bezier(self.inputs.points, jnp.minimum((self.inputs.since + elapsed) * self.inputs.pace, 1))
        return [*present, *(bezier(line, elapsed / jnp.where(self.length > 0, self.length, 1)) for line in self.lines)]

    def part(self, index: Any, count: Any) -> "Span":
        """One of `count` equal parts. The jump belongs to the first."""
        length = self.length / count
        return self._replace(
            t=self.t + index * length,
            length=length,
            inputs=self.inputs and self.inputs._replace(since=self.inputs.since + index * length),
            jump=jax.tree.map(lambda values: values * (index == 0)[..., None], self.jump),
        )
