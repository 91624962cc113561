"""A Kalman filter, which sums out process noise and the correlated part of measurement noise.

The correlated part is one added state for each column: an Ornstein-Uhlenbeck process e of unit variance. A
reading is loc + sd (√share e + √(1 - share) ε). The filter is exact for linear equations with normal noise.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import log_ndtr

from ..dynamics.ode.moments import Axes, Moments, variances
from ..dynamics.ode.solvers import identity, jacobian
from ..dynamics.ode.spans import Span
from ..dynamics.ode.transitions import Transition
from .families import Family
from .observations import Direct, Measurements, Observation, Readings, tail_scores


class Belief(NamedTuple):
    """The filter after a node. Draws, if any, are the last axis.

    Attributes:
        x, e: The mean of the states, and of any correlated noise.
        covariance: Of the states if they have process noise, then of e. Logged states enter by their logarithm.
        third: The states' third moments, if the transition skews them.
        loc, sd: The node's readings, each as predicted from those before it.
    """

    x: Any
    e: Any
    covariance: Any
    third: Any
    loc: Any
    sd: Any


class NoiseLaw(NamedTuple):
    """The sizes of the noise: `q` by state, and the rest by column."""

    sigma: Any
    background: Any
    q: Any
    time: Any
    share: Any


@dataclass(frozen=True)
class Filter:
    """One step of the filter, for `march`. Process noise acts on the logarithm of the `logged` states.

    It leaves alone a state that is `absent` from some runs, where that is zero.
    """

    transition: Transition
    observation: Observation
    noise: Family
    angles: tuple[bool, ...]
    logged: tuple[bool, ...]
    width: int
    disturbed: bool
    correlated: bool
    absent: tuple[bool, ...]

    @property
    def _uncertain(self) -> tuple[int, int]:
        """How many rows of the covariance belong to the states, and how many to e."""
        return len(self.logged) * self.disturbed, self.width * self.correlated

    @property
    def _skewed(self) -> int:
        return len(self.logged) * self.transition.skews

    def start(self, x0: jax.Array) -> jax.Array:
        """The packed belief (run, entry) before each run's first node."""
        states, added = self._uncertain
        covariance = np.diag(np.arange(states + added) >= states)
        rest = np.concatenate([np.zeros(added), covariance.ravel(), np.zeros(self._skewed + 2 * self.width)])
        return jnp.hstack([x0, np.tile(rest, (len(x0), 1))])

    def unpack(self, packed: Any) -> Belief:
        """The belief whose entries run along the first axis."""
        size = sum(self._uncertain)
        edges = np.cumsum([0, len(self.logged), self._uncertain[1], size**2, self._skewed, self.width, self.width])
        x, e, covariance, *rest = (packed[start:stop] for start, stop in zip(edges, edges[1:], strict=False))
        return Belief(x, e, covariance.reshape(size, size, *packed.shape[1:]), *rest)

    def sample(self, packed: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """A draw of the states and of e from each packed belief (..., entry)."""
        belief, states = self.unpack(np.moveaxis(packed, -1, 0)), self._uncertain[0]
        covariance = np.moveaxis(belief.covariance, (0, 1), (-2, -1))
        sd = np.sqrt(np.maximum(np.einsum("...ii->...i", covariance), 1e-300))
        sizes, axes = np.linalg.eigh(covariance / sd[..., None] / sd[..., None, :])
        scatter = sd * (axes @ (np.sqrt(np.maximum(sizes, 0)) * rng.standard_normal(sizes.shape))[..., None])[..., 0]
        x, e = np.moveaxis(belief.x, 0, -1), np.moveaxis(belief.e, 0, -1) + scatter[..., states:]
        if self.disturbed:
            logged = np.array(self.logged)
            x = x * np.exp(scatter[..., :states] * logged) + scatter[..., :states] * ~logged
        return x, e

    def __call__(self, packed: jax.Array, row: tuple[Span, Readings], law: tuple[Any, NoiseLaw]) -> jax.Array:
        (span, readings), (dynamics, sizes) = row, law
        belief = self._update(self._predict(self.unpack(packed), span, dynamics, sizes), readings, dynamics[1], sizes)
        return jnp.concatenate([part.reshape(-1, *packed.shape[1:]) for part in belief if part.size])

    @property
    def _axes(self) -> Axes:
        return Axes(self.logged)

    def _predict(self, belief: Belief, span: Span, dynamics: Any, sizes: NoiseLaw) -> Belief:
        (x, e, covariance, third, *_), states = belief, self._uncertain[0]
        if self.disturbed:
            q = jnp.where(Axes(self.absent).mask(x) & (x == 0), 0.0, sizes.q) if any(self.absent) else sizes.q
            moments = Moments(x, covariance, third)
            x, covariance, third = self.transition.disperse(moments, q, self._axes, span, dynamics)
        else:
            x = self.transition.step(x, span, dynamics)
        if self.correlated:
            memory = jnp.exp(-span.length / sizes.time)
            kept = jnp.concatenate([jnp.ones_like(x)[:states], memory])
            e, covariance = memory * e, kept[:, None] * kept * covariance + identity(kept) * (1 - kept**2)
        return belief._replace(x=x, e=e, covariance=covariance, third=third)

    def _observe(self, x: jax.Array, readings: Readings, parameters: Any) -> tuple[Any, Any]:
        """The columns on the link's scale, and their slopes (column, state), which are None if they are 0 or 1."""

        def loc(x: jax.Array) -> jax.Array:
            if not isinstance(self.observation, Direct):
                x = jnp.where(readings.measured.any(), x, 1.0)
            columns = self.observation.mean(jnp, x, readings.inputs, readings.t, parameters)
            if self.noise.logarithmic:
                columns = [jnp.log(jnp.where(readings.measured[i], c, 1.0)) for i, c in enumerate(columns)]
            return jnp.stack([jnp.broadcast_to(column, x.shape[1:]) for column in columns])

        plain = isinstance(self.observation, Direct) and set(self.logged[: self.width]) == {self.noise.logarithmic}
        return loc(x), None if plain or not self.disturbed else jacobian(loc, x) * self._axes.slope(x)

    def _update(self, belief: Belief, readings: Readings, parameters: Any, sizes: NoiseLaw) -> Belief:
        """Take in the columns one by one."""
        states, covariance = self._uncertain[0], belief.covariance
        prior_loc, slopes = self._observe(belief.x, readings, parameters)
        # The states enter as their change from the prediction, and e as it is.
        mean = jnp.concatenate([jnp.zeros_like(belief.x)[:states], belief.e])
        locs, sds = [], []
        for i in range(self.width):

            def of_states(values: jax.Array, i: int = i) -> Any:
                if not self.disturbed:
                    return 0.0
                if slopes is None:
                    return values[i]
                return sum(slopes[i, j] * values[j] for j in range(states))

            loc = prior_loc[i] + of_states(mean)
            sd = self.noise.sd(jnp, loc, sizes.sigma[i], sizes.background[i])
            sd = jnp.where(readings.errors[i] > 0, readings.errors[i], sd)
            column, variance = of_states(covariance + covariance.swapaxes(0, 1)) / 2, sd**2
            if self.correlated:
                weight = sd * jnp.sqrt(sizes.share[i])
                loc, column = loc + weight * mean[states + i], column + weight * covariance[states + i]
                spread, variance = of_states(column) + weight * column[states + i], variance * (1 - sizes.share[i])
            else:
                spread = of_states(column)
            loc = Measurements.nearest_turn(jnp, loc, readings.linked[i], bool(self.angles) and self.angles[i])
            locs.append(loc)
            sds.append(jnp.sqrt(self.noise.normal_equivalent * spread + variance))
            pull, precision = self._evidence(readings, i, loc, spread, variance)
            mean = mean + readings.measured[i] * pull * column
            covariance = covariance - readings.measured[i] * precision * column[:, None] * column
        x = self._axes.moved(belief.x, mean[:states]) if self.disturbed else belief.x
        third = belief.third
        if self._skewed:  # A reading leaves the same share of the prediction's error as of its variance.
            third = third * (variances(covariance, states) / variances(belief.covariance, states)) ** 3
        return Belief(x, mean[states:], covariance, third, jnp.stack(locs), jnp.stack(sds))

    def _evidence(self, readings: Readings, i: int, loc: Any, spread: Any, variance: Any) -> tuple[Any, Any]:
        """The slope and the curvature of a reading's log density by its predicted location.

        `spread` is the variance of that prediction, and `variance` is that of the reading's own white noise.
        """
        surprise, sd = readings.linked[i] - loc, jnp.sqrt(spread + variance)
        precision = 1 / (spread + variance / self.noise.weight(surprise / sd))
        if readings.side is None:
            return precision * surprise, precision
        side = readings.side[i]
        hazard, curvature = tail_scores(jnp, log_ndtr, side * surprise / sd)
        return jnp.where(side, side * hazard / sd, precision * surprise), jnp.where(side, curvature / sd**2, precision)
