"""Trajectories of many draws by a transition's own steps: for maps, for noise laws, and for any new transition."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ...errors import DataError
from ...library.known.windows import snapped
from ...library.maps import MOST_STEPS, SLACK, every_step
from ...numerics.devices import simulating
from ...numerics.fusion import COMPILER_OPTIONS
from ..forcing.delays import History
from ..forcing.signals import control_points
from .cells import Cells, Forcing
from .scales import Systems
from .spans import Inputs, Jump, Span
from .transitions import Transition

_BLOCK = 256  # Steps in one call of the compiled loop.
# A step's share of the quickest time scale. The error in a variance is about a quarter of it.
_RESOLUTION = 0.04


def iterate(
    transition: Transition,
    systems: Systems,
    x0: np.ndarray,
    t: np.ndarray,
    forcing: Forcing,
    q: np.ndarray | None,
    logged: np.ndarray,
    visited: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """The states (draw, time, state) from `x0` at `t[0]`; NaN from where a draw blows up.

    `q` is (draw, state), or None for no kicks. `visited` holds states (point, state) that the paths may pass.
    """
    if t.min() < t[0]:
        raise DataError(f"These equations cannot be run backwards from {t[0]:g} to {t.min():g}. Put the start first.")
    basis = systems.basis
    nodes = _map_nodes(t, forcing, basis.step) if basis.step else _nodes(systems, x0, t, forcing, visited)
    place = np.rint(np.interp(t, nodes, np.arange(len(nodes)))).astype(int)
    law = np.moveaxis(systems.xi, 0, -1), systems.parameters.T, None if q is None else q.T
    flags = tuple(map(bool, logged)), tuple(name in basis.positive for name in basis.states)
    result, x, spans = np.repeat(x0[:, None], len(t), axis=1), x0.T, _spans(systems, nodes, forcing)
    for first in range(0, len(nodes) - 1, _BLOCK):
        steps = np.minimum(np.arange(first, first + _BLOCK), len(nodes) - 2)
        block = jax.tree.map(partial(np.take, indices=steps, axis=0), spans._replace(histories=()))
        normals = None if q is None else rng.standard_normal((_BLOCK, 1 + transition.divisible, *x.shape))
        with simulating():
            path = np.asarray(
                _advance(replace(transition, guarded=True), flags, x, block, spans.histories, normals, *law)
            )
        inside = (place > first) & (place <= first + _BLOCK)
        result[:, inside], x = path[place[inside] - first - 1].transpose(2, 0, 1), path[-1]
    return result


def _map_nodes(t: np.ndarray, forcing: Forcing, step: float) -> np.ndarray:
    """A step that was not asked for falls on an input's sample, lest rounding give it the held value before."""
    doses = forcing.doses[0]
    nodes = every_step(np.append(t, doses[(doses > t[0]) & (doses < t.max())]), step)
    return snapped(nodes, np.unique(np.concatenate([t, *(u.times for u in forcing.signals)])), SLACK * step)


def _nodes(systems: Systems, x0: np.ndarray, t: np.ndarray, forcing: Forcing, visited: np.ndarray) -> np.ndarray:
    """Times that resolve the drift and the diffusion where the paths usually are, and keep their start stable."""
    basis, inputs = systems.basis, forcing.inputs_at(t).mean(axis=0)
    points = visited[np.linspace(0, len(visited) - 1, len(x0)).astype(int)]
    size = np.where((spread := visited.std(axis=0)) > 0, spread, np.abs(x0).mean(axis=0) + 1)
    usual, first = (np.abs(systems.eigenvalues(x, size, inputs, t[0])).max(axis=1) for x in (points, x0))
    variance = basis.variance(points, inputs, t[0], systems.parameters, systems.xi)
    pace = max(np.sqrt(np.nanmean((usual + (variance / size**2).max(axis=1)) ** 2)) / _RESOLUTION, np.median(first))
    if np.ptp(t) * pace > MOST_STEPS:
        raise DataError(
            f"A span of {np.ptp(t):g} takes {np.ptp(t) * pace:,.0f} steps of these equations, and the limit is "
            f"{MOST_STEPS:,}. Ask for a shorter one."
        )
    return t[0] + Cells(t[0], 1, t - t[0], forcing, [], 1 / pace if pace else None).nodes


def _spans(systems: Systems, nodes: np.ndarray, forcing: Forcing) -> Span:
    basis, start, length, (times, amounts) = systems.basis, nodes[:-1], np.diff(nodes), forcing.doses
    added, given = np.zeros((len(nodes), len(basis.states))), (times >= nodes[0]) & (times <= nodes[-1])
    np.add.at(added, np.rint(np.interp(times[given], nodes, np.arange(len(nodes)))).astype(int), amounts[given])
    inputs = Inputs(control_points(forcing.signals, start, nodes[1:]), 0 * start, 1 / length)
    pasts = [History.of([forcing.signals[source]]) for source, _ in basis.evaluator.delays]
    return Span(
        start,
        np.ones(len(start)) if basis.step else length,
        inputs if forcing.signals else None,
        Jump(added=added[:-1] if added.any() else None),
        tuple(cells.repeat(len(start), axis=0) for _, cells in pasts),
        tuple(history for history, _ in pasts),
    )


@partial(jax.jit, static_argnums=(0, 1), compiler_options=COMPILER_OPTIONS)
def _advance(
    transition: Transition,
    flags: tuple[tuple[bool, ...], ...],
    x: jax.Array,
    spans: Span,
    histories: tuple[History, ...],
    normals: jax.Array | None,
    xi: jax.Array,
    parameters: jax.Array,
    q: jax.Array | None,
) -> jax.Array:
    """Each kick's size is set by the state before it, which is Itô's sense. Half comes before a flow, half after."""
    law, (logged, positive) = (xi, parameters), np.array(flags)[..., None]

    def one(x: jax.Array, row: tuple[Span, Any]) -> tuple[jax.Array, jax.Array]:
        span, normal = row[0]._replace(histories=histories), row[1]

        def kicked(x: jax.Array, source: jax.Array, elapsed: Any, which: int) -> jax.Array:
            if normal is not None:
                variance = transition.variance(elapsed, source, q, span, law)
                kick = jnp.sqrt(variance * span.length / len(normal)) * normal[which]
                x = x + kick if transition.noise else jnp.where(logged, x * jnp.exp(kick), x + kick)
            return jnp.where(positive & (x < 0), 0.0, x)

        if transition.divisible:
            x = transition.step(kicked(x, span.jump(x), 0.0, 0), span, law)
            x = kicked(x, x, span.length, 1)
        else:
            x = kicked(transition.step(x, span, law), span.jump(x), 0.0, 0)
        x = jnp.where(jnp.isfinite(x).all(axis=0), x, jnp.nan)
        return x, x

    return jax.lax.scan(one, x, (spans, normals))[1]
