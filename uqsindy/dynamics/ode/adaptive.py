"""The compiled part of a simulation: a bounded number of adaptive Diffrax steps for a block of draws.

Every shape here is one of a few constants, so new times, inputs or numbers of draws compile nothing.
"""

from functools import partial
from typing import Any, NamedTuple

import diffrax
import jax
import jax.numpy as jnp
import optimistix
from jax import lax

from ...numerics.fusion import COMPILER_OPTIONS, Turns, fused, fusing
from ..forcing.signals import bezier
from .solvers import UnrolledTsit5
from .switches import sticking, switched_rate

NODES = 320
STEPS = 2000
_FLOOR = 1e-6  # A state is followed closely until it is this share of its scale.
_STICKING = 10  # In a step's allowed errors: how near to zero a state must come to stick there.


class Window(NamedTuple):
    """A stretch of a grid, mapped to 0 <= s <= 1 and padded to `NODES` nodes."""

    start: Any
    duration: Any
    nodes: Any
    breaks: Any  # the nodes not to step across, padded with infinity
    inputs: Any  # (cell, control point, input), or None
    rtol: Any
    least_step: Any


class Draws(NamedTuple):
    """What differs between draws. The draw is the last axis, so arithmetic runs over contiguous memory."""

    xi: Any  # (term, equation, draw)
    parameters: Any  # (parameter, draw)
    scale: Any  # (state, draw): the solver sees x / scale
    noise: Any  # (cell, state, draw), white noise averaged over each cell; or None
    log_states: Any  # (state, draw)
    positive: Any  # (state, draw), or None
    delayed: Any  # (cell, delay, end, draw), or None


class Progress(NamedTuple):
    """How far a call got."""

    path: Any  # (node, state, draw), infinite at the nodes that were not reached
    y: Any  # (state, draw) where it stopped
    s: Any
    steps: Any


def _rate(evaluator: Any, window: Window, draws: Draws, s: Any, y: Any) -> Any:
    """dy/ds, where the inputs and the noise are those of one cell: see `_in_cell`."""
    x, u = y * draws.scale, None
    if window.inputs is not None:
        share = jnp.clip((s - window.nodes[0]) / (window.nodes[1] - window.nodes[0]), 0, 1)
        u = [bezier(points, share) for points in (*window.inputs.T, *(() if draws.delayed is None else draws.delayed))]
    if draws.positive is not None:
        x = jnp.where(draws.positive & (x < 0), 0.0, x)
    drive = u, window.start + s * window.duration, draws.parameters
    rate = switched_rate(evaluator, draws.xi, x, drive, True, sticking(x, _STICKING * window.rtol * draws.scale))
    if draws.noise is not None:
        unfed = False if draws.positive is None else draws.positive & (x == 0) & (rate == 0)
        rate += draws.noise * jnp.where(draws.log_states | unfed, x, 1.0)
    if draws.positive is not None:
        rate = jnp.where(draws.positive & (x == 0) & (rate < 0), 0.0, rate)
    return rate * (window.duration / draws.scale)


def _in_cell(window: Window, draws: Draws, cell: Any) -> tuple[Window, Draws]:
    by_cell = window.inputs, draws.noise, draws.delayed
    inputs, noise, delayed = jax.tree.map(partial(Turns().read, index=cell), by_cell)
    nodes = lax.dynamic_slice_in_dim(window.nodes, cell, 2)
    return window._replace(nodes=nodes, inputs=inputs), draws._replace(noise=noise, delayed=delayed)


def _explicit(evaluator: Any, zero: Any, window: Window, draws: Draws, y: Any, s: Any) -> Progress:
    rate = jax.jit(partial(_rate, evaluator))  # The inner jit traces the library once for all stages.

    def cross(cell: Any, carry: Any) -> Any:
        here = _in_cell(window, draws, cell)
        end = here[0].nodes[1]

        def moving(state: Any) -> Any:
            _, s, steps, wanted = state
            return (s < end) & (steps < STEPS) & (wanted > window.least_step)

        def attempt(state: Any) -> Any:
            (y, s, steps, wanted), active = state, moving(state)
            h = jnp.minimum(wanted, end - s)
            after, error = UnrolledTsit5().with_error(lambda share, y: rate(*here, s + share * h, y), y, h)
            # A jump in the rate, as from sign(v), cannot be placed as closely as a state near zero would ask.
            floor = jnp.where(h < 1e3 * window.least_step, 1.0, _FLOOR)
            error = jnp.abs(error) / (window.rtol * (floor + jnp.maximum(jnp.abs(y), jnp.abs(after))))
            error = jnp.where(jnp.isfinite(error + after), error, 1e10).max(axis=0)
            taken, cut_short = active & (error <= 1), h < wanted
            suitable = h * jnp.clip(0.85 / jnp.sqrt(jnp.sqrt(error)), 0.2, 10)
            wanted = jnp.where(active & ~(taken & cut_short), suitable, wanted)
            s = jnp.where(taken, jnp.where(cut_short, end, s + h), s)
            return jnp.where(taken, after, y), s, steps + active, wanted

        y, s, *_ = state = lax.while_loop(lambda state: moving(state).any(), attempt, carry[1])
        return Turns().write(carry[0], jnp.where(s >= end, y, jnp.inf), cell + 1), state

    first = y + zero, s, 0 * s, jnp.full_like(s, 1e9 * window.least_step)
    path, (y, s, steps, _) = lax.fori_loop(0, NODES - 1, cross, (jnp.broadcast_to(y, (NODES, *y.shape)), first))
    return Progress(path, y, s, steps)


@partial(jax.jit, static_argnums=0, compiler_options=COMPILER_OPTIONS)
def advance_explicitly(evaluator: Any, window: Window, draws: Draws, y: Any, s: Any) -> Progress:
    """Tsit5, with each draw choosing its own steps and stopping at every node.

    A batched `diffeqsolve` does the same, but takes several times as long both to compile and to run.
    """
    with fusing():
        return fused(partial(_explicit, evaluator), window, draws, y, s)


def _implicit(evaluator: Any, window: Window, draws: Draws, y: Any, s: Any) -> Progress:
    def rate(s: Any, y: Any, _: None) -> Any:
        cell = jnp.maximum(jnp.searchsorted(window.nodes, s, method="scan_unrolled") - 1, 0)
        return _rate(evaluator, *_in_cell(window, draws, cell), s, y)

    controller: Any = diffrax.PIDController(
        rtol=window.rtol,
        atol=_FLOOR * window.rtol,
        norm=optimistix.max_norm,
        dtmin=window.least_step,
        force_dtmin=False,
    )
    # An implicit step can be far longer than its interpolant can follow, so each ends at or before the next node.
    forced = window.inputs is not None or draws.noise is not None
    controller = diffrax.ClipStepSizeController(controller, window.nodes, window.breaks if forced else None)
    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(rate),
        # The root finder's tolerance is relative to a step's increment. Diffrax's default, the solver's own
        # tolerance, is then too tight to meet, and stiff problems crawl.
        diffrax.Kvaerno5(root_finder=diffrax.VeryChord(rtol=1e-3, atol=1e-3 * window.rtol)),
        t0=s,
        t1=1.0,
        dt0=1e9 * window.least_step,
        y0=y,
        saveat=diffrax.SaveAt(subs=[diffrax.SubSaveAt(ts=jnp.maximum(window.nodes, s)), diffrax.SubSaveAt(t1=True)]),
        stepsize_controller=controller,
        # Nothing is differentiated. This adjoint's loop is the one that does not copy the path at each step.
        adjoint=diffrax.RecursiveCheckpointAdjoint(checkpoints=1),
        max_steps=STEPS,
        throw=False,
    )
    (path, end), (_, reached) = solution.ys, solution.ts  # type: ignore[misc]
    return Progress(path, end[0], reached[0], solution.stats["num_steps"])


@partial(jax.jit, static_argnums=0, compiler_options=COMPILER_OPTIONS)
def advance_implicitly(evaluator: Any, window: Window, draws: Draws, y: Any, s: Any) -> Progress:
    """Kvaerno5, for stiff draws."""
    return jax.vmap(partial(_implicit, evaluator, window), in_axes=-1, out_axes=-1)(draws, y, s)
