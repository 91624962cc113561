"""NumPyro's SVI in the coordinates of the charts: one guide for each piece of the posterior that matters.

The guides form a mixture, weighted by each one's bound, which importance sampling then corrects and checks.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import SVI, Trace_ELBO
from numpyro.infer.svi import SVIState

from ...model.state_space import StateSpace
from ...numerics.algebra import log_sum_exp, normalised
from ...numerics.compiled import Compiled
from ..charts.atlas import Atlas
from ..charts.chart import Chart
from ..charts.pieces import Piece, shares
from ..draws import Draws
from ..importance import Warp, affordable, draws_from, importance_sample
from ..mcmc.nuts import chart_density
from .guides import Guide

GUIDES = ("meanfield", "fullrank", "flow")
DEFAULT_GUIDE = "fullrank"

_STEPS, _PARTICLES = 24, 8
_FEWEST_ROUNDS, _MOST_ROUNDS = 2, 40
# A piece with a smaller share of the draws keeps its chart.
_LIGHT = 0.002
# A draw that misses the ridge, or whose solve blows up, would otherwise outweigh hundreds of good ones.
_DEEPEST, _STEEPEST = 30.0, 3.0
_FIRST_STEP, _LEAST_RISE, _MOST_STALLS = 0.06, 0.01, 4


def _with_slope(value: jax.Array, slope: jax.Array, z: jax.Array) -> jax.Array:
    """`value` (particle), made to have the gradient `slope` by z (particle, coordinate) and no other."""
    value, slope, fixed = jax.lax.stop_gradient((value, slope, z))
    return value + (slope * (z - fixed)).sum(axis=-1)


def _model(space: StateSpace, chart: Chart, floor: jax.Array, noise: jax.Array) -> None:
    """The posterior in a chart's coordinates, averaged over the particles z (particle, coordinate)."""
    z = numpyro.sample("z", dist.ImproperUniform(dist.constraints.real, (), noise.shape))
    with numpyro.handlers.block():
        value, slope = jax.vmap(jax.value_and_grad(partial(chart_density, space, chart)))(jax.lax.stop_gradient(z))
    # A perfect chart has the slope -noise, so only the excess over that is clipped.
    excess = jnp.where(jnp.isfinite(value[:, None] + slope), slope + noise, 0)
    excess /= jnp.maximum(jnp.abs(excess).max(axis=-1, keepdims=True) / _STEEPEST, 1)
    value = jnp.maximum(value, floor - (noise**2).sum(axis=-1) / 2)
    numpyro.factor("density", _with_slope(value, excess - noise, z).mean())


def _guide(guide: Guide, noise: jax.Array) -> None:
    z, log_scale = guide.apply(jnp, numpyro.param("guide"), noise)
    log_q = -(noise**2 / 2 + np.log(2 * np.pi) / 2 + log_scale).sum(axis=-1)
    # By Stein's lemma this slope gives the entropy's gradient on average. Its noise cancels the model's as
    # the guide comes to fit, so that a few hundred draws are enough.
    log_q = _with_slope(log_q, -noise * jnp.exp(-log_scale), z)
    numpyro.sample("z", dist.Delta(z, log_q.mean(), event_dim=2))


@cache
def _trainer(guide: Guide) -> Callable[..., Any]:
    """One round of SVI as a function to compile. The noise comes from NumPy, as JAX's compiles slowly."""

    def train(space: StateSpace, chart: Chart, parameters: jax.Array, noise: jax.Array, tuning: jax.Array) -> Any:
        step_size, floor = tuning
        optimiser = numpyro.optim.SGD(step_size)
        svi = SVI(partial(_model, space, chart, floor), partial(_guide, guide), optimiser, Trace_ELBO())
        svi.constrain_fn = lambda parameters: parameters  # `svi.init` would trace the solver a second time.

        def step(state: Any, noise: jax.Array) -> Any:
            after, loss = svi.update(SVIState(state, None, jax.random.key(0)), noise)
            return after.optim_state, (svi.get_params(after)["guide"], -loss)

        path, elbo = jax.lax.scan(step, optimiser.init({"guide": parameters}), noise)[1]
        return path.mean(axis=0), elbo

    return train


class Trained(NamedTuple):
    """A guide's parameters, and its bound at each step."""

    parameters: np.ndarray
    elbo: np.ndarray

    @property
    def bound(self) -> float:
        return float(self.elbo[-_STEPS:].mean())


class Variational:
    """SVI for every piece of an atlas, which may still grow. It starts to compile when it is made."""

    def __init__(self, atlas: Atlas, guide: str | None) -> None:
        self._atlas, positions = atlas, atlas.positions
        self._guide = Guide(guide or DEFAULT_GUIDE, positions.size, positions.lead)
        self._start = self._guide.start(np.random.default_rng(0))
        example = atlas.pieces[0].chart, self._start, np.zeros((_STEPS, _PARTICLES, positions.size)), np.zeros(2)
        self._round = Compiled(_trainer(self._guide), atlas.density.space, *example)

    def sample(
        self, shape: tuple[int, int], rng: np.random.Generator, report: Callable[[str, int, int], None]
    ) -> Draws:
        """Train the guides, heaviest piece first, then draw (chain, draw) from their mixture."""
        pieces = self._atlas.pieces
        trained: dict[int, Trained] = {}
        chances = shares(pieces)
        budget = left = affordable(self._atlas, 5e4, 800, 16_000) // (_STEPS * _PARTICLES)
        for index in np.argsort(-chances, kind="stable"):
            if left < _FEWEST_ROUNDS or (trained and chances[index] < _LIGHT):
                break
            report("training guides", budget - left, budget)
            room = min(2 * (1 - pieces[index].efficiency), 1)  # A good chart leaves its guide little to learn.
            most = int(np.clip(2 * budget * chances[index] * room, _FEWEST_ROUNDS, _MOST_ROUNDS))
            trained[index] = self._train(pieces[index], most, rng)
            left -= len(trained[index].elbo) // _STEPS
        warp = partial(self._warp, trained)
        _weigh(self._atlas, warp, rng)
        draws = importance_sample(self._atlas, shape, rng, warp)
        facts = draws.facts | {"guide": self._guide.kind}
        return replace(draws, facts=facts, elbo=_mixture_bound(list(trained.values())))

    def _train(self, piece: Piece, most_rounds: int, rng: np.random.Generator) -> Trained:
        """Each round starts from the average of the last. The step halves when the bound fails to rise."""
        size, parameters = self._guide.size, self._start
        rounds: list[np.ndarray] = []
        floor = piece.log_mass - _DEEPEST - size * np.log(2 * np.pi) / 2
        stalls, best = 0, -np.inf
        while len(rounds) < most_rounds and stalls < _MOST_STALLS:
            noise = rng.standard_normal((_STEPS, _PARTICLES, size))
            tuning = np.array([_FIRST_STEP / 2**stalls, floor])
            parameters, elbo = map(np.asarray, self._round(piece.chart, parameters, noise, tuning))
            rounds.append(elbo)
            stalls += elbo.mean() < best + _LEAST_RISE
            best = max(best, elbo.mean())
        return Trained(parameters, np.concatenate(rounds))

    def _warp(self, trained: dict[int, Trained], which: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        z, log_det = noise.copy(), np.zeros(len(noise))
        for index, guide in trained.items():
            rows = which == index
            z[rows], log_scale = self._guide.apply(np, guide.parameters, noise[rows])
            log_det[rows] = log_scale.sum(axis=-1)
        return z, log_det


def _weigh(atlas: Atlas, warp: Warp, rng: np.random.Generator) -> None:
    """Average each piece's mass with its guide's importance-weighted bound.

    The plain bound would starve just those pieces whose guides fit worst, and which need the most draws.
    """
    pieces = atlas.pieces
    spread = np.sqrt(shares(pieces))
    counts = (affordable(atlas, 5e4, 64, 8000) * spread / spread.sum()).astype(int)
    which = np.repeat(np.arange(len(pieces)), np.where(counts < _PARTICLES, 0, counts))
    if not len(which):
        return
    log_weights = draws_from(atlas, which, rng, warp).log_weights
    for index in np.unique(which):
        piece, own = pieces[index], log_weights[which == index]
        bound = log_sum_exp(own) - np.log(len(own))
        piece.log_mass = float(np.logaddexp(piece.log_mass, bound) - np.log(2))
        piece.efficiency = float(np.sqrt(piece.efficiency / (normalised(own) ** 2).sum() / len(own)))


def _mixture_bound(guides: list[Trained]) -> np.ndarray:
    """The bound at each step for the best mixture of the guides. One that has stopped keeps its last."""
    steps = max(len(guide.elbo) for guide in guides)
    bounds = [np.pad(each.elbo, (0, steps - len(each.elbo)), constant_values=each.bound) for each in guides]
    return log_sum_exp(np.array(bounds), axis=0)
