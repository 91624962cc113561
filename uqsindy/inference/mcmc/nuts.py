"""One transition of NumPyro's NUTS in the coordinates of a chart."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer.hmc_util import IntegratorState, build_tree, euclidean_kinetic_energy, velocity_verlet

from ...model.state_space import StateSpace
from ...numerics.compiled import Compiled
from ..charts.chart import Chart
from ..density import Density, score

MOST_DEPTH = 7


class Transition(NamedTuple):
    z: np.ndarray
    log_density: float
    energy: float
    acceptance_rate: float
    n_steps: int
    diverging: bool


def chart_density(space: StateSpace, chart: Chart, z: jax.Array) -> jax.Array:
    """The model's log density in a chart's coordinates, times the piece's windows."""
    theta, log_weight = chart.apply(jnp, z)
    return log_weight + score(space, theta, chart.switches)[0]


def _transition(space: StateSpace, chart: Chart, packed: jax.Array, key: jax.Array) -> jax.Array:
    _, leapfrog = velocity_verlet(lambda z: -chart_density(space, chart, z), euclidean_kinetic_energy)
    (z, momentum), step_size, depth = packed[:-2].reshape(2, -1), packed[-2], packed[-1].astype(int)
    size = len(z)

    # A jump leaves the gradient unknown. A first tree, of one step of no length from an impossible start, finds
    # it and spares compiling the solver a second time.
    def grow(turn: Any, report: jax.Array) -> jax.Array:
        tree = build_tree(
            leapfrog,
            euclidean_kinetic_energy,
            IntegratorState(z, momentum, -report[-5], report[size : 2 * size]),
            jnp.ones(size),
            turn * step_size,
            jax.random.wrap_key_data(key, impl="threefry2x32"),
            max_tree_depth=(jnp.where(turn, depth, 1), MOST_DEPTH),
        )
        acceptance = tree.sum_accept_probs / tree.num_proposals
        facts = -tree.z_proposal_pe, tree.z_proposal_energy, acceptance, tree.num_proposals, tree.diverging
        return jnp.concatenate([tree.z_proposal, tree.z_proposal_grad, jnp.array(facts, float)])

    return jax.lax.fori_loop(0, 2, grow, np.append(np.zeros(2 * size), [-1e300, 0, 0, 0, 0]))


class Nuts:
    """The compiled kernel, with an identity mass matrix. It starts to compile when it is made."""

    def __init__(self, density: Density, example: Chart) -> None:
        arguments = example, np.zeros(2 * density.positions.size + 2), np.zeros(2, np.uint32)
        self._kernel = Compiled(_transition, density.space, *arguments)

    def __call__(
        self, chart: Chart, z: np.ndarray, step_size: float, depth: int, rng: np.random.Generator
    ) -> Transition:
        packed = np.concatenate([z, rng.standard_normal(len(z)), [step_size, depth]])
        report = np.asarray(self._kernel(chart, packed, rng.integers(2**32, size=2, dtype=np.uint32)))
        log_density, energy, acceptance, steps, diverging = report[-5:].tolist()
        return Transition(report[: len(z)], log_density, energy, acceptance, int(steps), bool(diverging))
