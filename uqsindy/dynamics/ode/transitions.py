"""How the states move from one time to the next."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ...library.basis import Basis, Evaluator
from .moments import Axes, Moments, SigmaPoints, carried, kicked, standardised
from .solvers import ChordKvaerno5, Exponential, FixedStep, UnrolledTsit5, identity, jacobian, right_side
from .spans import Span
from .switches import ramp, switched_rate

# A map reads a delayed input this share of the delay late, lest rounding give it the held value before.
_LATE = 1e-7


@dataclass(frozen=True)
class Transition:
    """One step of the states. A new kind needs only `step`, and must be hashable, since compiled code is kept by it.

    The methods take `law`, the pair (Ξ, p). States, covariances and `law` may carry a trailing axis of draws.

    Attributes:
        evaluator, noise: The terms Θ, and those of g² if there is a noise law.
        guarded: See `right_side`.
        divisible: Whether a span may be cut into shorter steps.
    """

    evaluator: Evaluator
    _: KW_ONLY
    noise: Evaluator | None = None
    guarded: bool = False

    divisible: ClassVar[bool] = True

    @property
    def is_ode(self) -> bool:
        """Whether forecasts may leave `step` for an adaptive solver."""
        return False

    def step(self, x: jax.Array, span: Span, law: Any) -> jax.Array:
        raise NotImplementedError

    def rate(self, elapsed: Any, x: jax.Array, args: tuple[Span, Any]) -> jax.Array:
        """Θ(x, u, t; p) Ξ."""
        span, (xi, parameters) = args
        terms = self.evaluator(jnp, x, span.inputs_at(elapsed), span.t + elapsed, parameters)
        return right_side(terms, xi, x, self.guarded)

    def variance(self, elapsed: Any, x: jax.Array, q: Any, span: Span, law: Any) -> jax.Array:
        """What the kicks add for each unit of time: q², or the noise law's g²."""
        if self.noise is None:
            return q**2 + jnp.zeros_like(x)
        terms = self.noise(jnp, x, span.inputs_at(elapsed), span.t + elapsed, law[1])
        return jnp.maximum(right_side(terms, law[0][-len(terms) :], x, self.guarded), 0)

    @property
    def skews(self) -> bool:
        """Whether kicks can skew the states on their way from one row to the next."""
        return self.divisible and self.noise is not None

    def disperse(self, moments: Moments, q: jax.Array, axes: Axes, span: Span, law: Any) -> Moments:
        """The moments after a step with kicks.

        A map ends with its kick. A flow gets half before and half after, which is right to second order in the step.
        """
        x, covariance, third = moments
        duration = span.length / 2 if self.divisible else span.length

        def kicks(elapsed: Any, source: jax.Array, target: jax.Array) -> jax.Array:
            """The variances (state, point) on the axes, as sized at `source` and given at `target`."""
            variance = duration * jax.vmap(lambda x: self.variance(elapsed, x, q, span, law), 1, 1)(source)
            return variance if self.noise is None else variance / axes.slope(target) ** 2

        def lowered(points: jax.Array, variance: jax.Array) -> jax.Array:
            """Itô's kicks keep a state's mean, and so lower that of its logarithm."""
            in_logs = self.noise is not None and any(axes.logged)
            return axes.moved(points, -variance / 2 * axes.mask(points)) if in_logs else points

        def scattered(covariance: jax.Array) -> tuple[SigmaPoints, jax.Array, jax.Array]:
            spread = SigmaPoints.of(covariance, len(x))
            points = axes.moved(x[:, None], spread.offsets)
            return spread, points, span.jump(points)

        if self.divisible:
            spread, _, entered = scattered(covariance)
            guess = jnp.maximum(spread.mean(kicks(0.0, entered, entered)), 0)
            covariance = kicked(covariance, guess)
        spread, points, entered = scattered(covariance)
        if self.divisible:
            first = kicks(0.0, entered, entered)
            points = lowered(points, first)
        after = jax.vmap(lambda x: self.step(x, span, law), 1, 1)(points)
        last = kicks(span.length, after, after) if self.divisible else kicks(0.0, entered, after)
        after, variance = lowered(after, last), spread.mean(last)
        changes, skewness = axes.change(after[:, :1], after), jnp.zeros(())
        if self.divisible:  # The second half makes up for what the guess at the first one missed.
            variance += spread.mean(first) - guess
        if self.skews:
            skewness = standardised(third + 3 * spread.shared(spread.offsets, first), covariance)
            third = spread.third_moment(changes, skewness) + 3 * spread.shared(changes, last)
        covariance = kicked(spread.covariance(changes, skewness), jnp.maximum(variance, 0))
        return Moments(axes.moved(after[:, 0], spread.mean(changes)), covariance, third)

    def linearise(self, x: jax.Array, span: Span, count: Any, law: Any) -> tuple[jax.Array, jax.Array]:
        """Where `count` steps take x, and that end's derivatives by x, Ξ and p, side by side."""
        count = count if self.divisible else np.int32(1)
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

    stiff: bool = False
    affine: bool = False

    @property
    def is_ode(self) -> bool:
        return self.noise is None

    @property
    def solver(self) -> FixedStep:
        if not self.stiff:
            return UnrolledTsit5()
        return Exponential() if self.affine else ChordKvaerno5()

    def step(self, x: jax.Array, span: Span, law: Any) -> jax.Array:
        term = diffrax.ODETerm(jax.jit(self.rate))  # The inner jit traces the library once for all stages.
        return self.solver.step(term, 0.0, span.length, span.jump(x), self._driven(span, law), None, False)[0]

    def rate(self, elapsed: Any, x: jax.Array, args: tuple[Span, Any]) -> jax.Array:
        span, (xi, parameters) = args
        drive = span.inputs_at(elapsed), span.t + elapsed, parameters
        return switched_rate(self.evaluator, xi, x, drive, self.guarded, ramp(x, span))

    def _driven(self, span: Span, law: Any) -> tuple[Span, Any]:
        return span.lagged(self.evaluator.lags(jnp, law[1])) if span.histories else span, law

    def disperse(self, moments: Moments, q: jax.Array, axes: Axes, span: Span, law: Any) -> Moments:
        """With kicks of one size: two half steps under the Jacobian at the middle, and Simpson's rule for the kicks."""
        if self.noise is not None:
            return super().disperse(moments, q, axes, span, law)
        x, covariance, third = moments
        before, after, slope = span.jump(x), self.step(x, span, law), axes.slope
        if any(part is not None for part in span.jump):
            covariance = carried(covariance, span.jump.carry(identity(x)) * slope(x) / slope(before)[:, None])
        driven = self._driven(span, law)
        slopes = jacobian(lambda x: self.rate(span.length / 2, x, driven), (before + after) / 2)
        half, kick = self.solver.propagator(span.length / 2 * slopes), q**2 * span.length / 6
        first, last = slope(before), slope(after)
        middle = jnp.sqrt(first * last)
        covariance = carried(kicked(covariance, kick), half * first / middle[:, None])
        return Moments(after, kicked(carried(kicked(covariance, 4 * kick), half * middle / last[:, None]), kick), third)


@dataclass(frozen=True)
class Map(Transition):
    """x[k+1] = Θ(x[k], u[k], t; p) Ξ. The first `width` states are followed by their `earlier` values, newest first."""

    width: int = 0
    earlier: int = 0

    divisible: ClassVar[bool] = False

    def step(self, x: jax.Array, span: Span, law: Any) -> jax.Array:
        if span.histories:
            sources = zip(span.histories, span.cells, self.evaluator.lags(jnp, law[1]), strict=True)
            span = span._replace(
                lines=tuple([past.at(jnp, cells, span.t - lag * (1 - _LATE))[2]] for past, cells, lag in sources)
            )
        x = span.jump(x)
        new = self.rate(0.0, x, (span, law))
        if self.earlier:
            new = jnp.concatenate([new[: self.width], x[: self.earlier], new[self.width + self.earlier :]])
        return jnp.where(span.length > 0, new, x)


def transition_of(basis: Basis, stiff: bool = False) -> Transition:
    """How the states of a basis move."""
    noise = basis.noise_basis.evaluator if basis.noise_terms else None
    if basis.step:
        return Map(basis.evaluator, len(basis.direct), len(basis.earlier), noise=noise)
    return Ode(basis.evaluator, stiff, basis.is_affine, noise=noise)
