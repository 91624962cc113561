"""Fixed-step integration along a record, with the number of steps left open when it compiles."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import custom_vmap

from ...numerics.fusion import Turns, fused
from .spans import Span


class Schedule(NamedTuple):
    """Every step of every run, end to end, and padded beyond `count`. A run opens with a step of no length.

    Attributes:
        rows: What the step function needs at each step.
        marks: (step, 4): the node that it heads for, its run, whether it opens the run, whether it arrives.
        histories: Those of the spans, which all steps share.
    """

    rows: Any
    marks: Any
    count: Any
    histories: Any = ()


def schedule(spans: Span, run: np.ndarray, steps: np.ndarray, refinement: int) -> Schedule:
    """Cut the span that ends at each node into `refinement` times its steps. Each row is (span, None)."""
    # Room to spare lets the next data set, and the check with halved steps, reuse the compiled loop.
    capacity = 2 ** int(np.ceil(np.log2(max(2 * steps.sum(), min(32 * len(steps), 4096)))))
    steps = np.where(np.diff(run, prepend=-1) > 0, 1, refinement * steps)
    node = np.repeat(np.arange(len(steps)), steps)
    index = np.arange(len(node)) - (np.cumsum(steps) - steps)[node]
    arrives = index == steps[node] - 1
    opens = np.diff(run[node], prepend=-1) > 0
    parts = jax.tree.map(lambda values: values[node], spans._replace(histories=())).part(index, steps[node])
    marks = np.stack([node, run[node], opens, arrives], axis=1).astype(np.int32)

    def pad(values: np.ndarray) -> np.ndarray:
        return np.concatenate([values, np.zeros((capacity - len(node), *values.shape[1:]), values.dtype)])

    return Schedule(jax.tree.map(pad, (parts, None)), pad(marks), np.int32(len(node)), spans.histories)


Step = Callable[[jax.Array, Any, Any], jax.Array]


def _read(turns: Turns, plan: Schedule, index: Any) -> Any:
    (span, extras), marks = jax.tree.map(lambda values: turns.read(values, index), (plan.rows, plan.marks))
    return (span._replace(histories=plan.histories), extras), marks


def _of_run(turns: Turns, by_run: Any, run: Any) -> Any:
    return jax.tree.map(lambda values: turns.read(values, run), by_run)


def _forward(step: Step, nodes: int, record: bool, zero: Any, by_run: Any, law: Any, plan: Schedule) -> Any:
    def advance(index: Any, carry: Any) -> Any:
        (state, path, tape), turns = carry, Turns()
        row, (node, run, opens, _) = _read(turns, plan, index)
        start, own = _of_run(turns, by_run, run)
        before = jnp.where(opens, start, state)
        state = step(before, row, eqx.combine(own, law))
        return state, turns.write(path, state, node), turns.write(tape, before, index) if record else None

    starts = by_run[0]
    tape = jnp.zeros((len(plan.marks), starts.shape[1])) if record else None
    path = jnp.zeros((nodes, *starts.shape[1:]))
    return lax.fori_loop(0, plan.count, advance, (starts[0] + zero, path, tape))[1:]


def _backward(step: Step, zero: Any, by_run: Any, law: Any, plan: Schedule, tape: Any, by_path: Any) -> Any:
    def retreat(done: Any, carry: Any) -> Any:
        by_state, (by_starts, by_owns), by_law = carry
        index, turns = plan.count - 1 - done, Turns()
        row, (node, run, opens, arrives) = _read(turns, plan, index)
        point = turns.read(tape, index), _of_run(turns, by_run[1], run), law
        pull = jax.vjp(lambda state, own, law: step(state, row, eqx.combine(own, law)), *point)[1]
        by_state, by_own, more = pull(by_state + jnp.where(arrives, turns.read(by_path, node), 0))
        by_owns = jax.tree.map(lambda sums, part: turns.write(sums, turns.read(sums, run) + part, run), by_owns, by_own)
        by_starts = turns.write(by_starts, by_state, run)
        return jnp.where(opens, 0, by_state), (by_starts, by_owns), jax.tree.map(jnp.add, by_law, more)

    by_state, *sums = jax.tree.map(jnp.zeros_like, (by_run[0][0], by_run, law))
    return lax.fori_loop(0, plan.count, retreat, (by_state + zero, *sums))[1:]


def march(step: Step, nodes: int, starts: jax.Array, law: Any, plan: Schedule, own: Any = None) -> jax.Array:
    """The state (node, ...) after `step(state, row, law)` has carried each run's start along the plan.

    The gradient is that of the steps themselves. It is written out because JAX cannot reverse a loop of
    unknown length. `step` must accept a trailing axis of draws on the state and on `law`.

    `own` holds the parts of `law` that differ between runs, with the run as their first axis, and None for the rest.
    """
    return _march(step, nodes, (starts, own), law, plan)


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _march(step: Step, nodes: int, by_run: Any, law: Any, plan: Schedule) -> jax.Array:
    path = custom_vmap(partial(_path, step, nodes))
    path.def_vmap(partial(_paths, step, nodes))
    return path(by_run, law, plan)


def _path(step: Step, nodes: int, by_run: Any, law: Any, plan: Schedule) -> jax.Array:
    return fused(partial(_forward, step, nodes, False), by_run, law, plan)[0]


def _paths(
    step: Step, nodes: int, count: int, mapped: Any, by_run: Any, law: Any, plan: Schedule
) -> tuple[jax.Array, bool]:
    """`_path` under `vmap`. With the draws as the last axis, one instruction advances several of them."""
    if any(jax.tree.leaves(mapped[2])):
        axes = jax.tree.map(lambda is_mapped: 0 if is_mapped else None, mapped)
        return jax.vmap(partial(_path, step, nodes), axes)(by_run, law, plan), True

    def draws_last(values: jax.Array, is_mapped: bool) -> jax.Array:
        return jnp.moveaxis(values if is_mapped else jnp.broadcast_to(values, (count, *values.shape)), 0, -1)

    by_run, law = jax.tree.map(draws_last, [by_run, law], mapped[:2])
    return jnp.moveaxis(_path(step, nodes, by_run, law, plan), -1, 0), True


def _march_and_record(step: Step, nodes: int, by_run: Any, law: Any, plan: Schedule) -> Any:
    path, tape = fused(partial(_forward, step, nodes, True), by_run, law, plan)
    return path, (by_run, law, plan, tape)


def _march_back(step: Step, nodes: int, record: Any, by_path: jax.Array) -> Any:
    return *fused(partial(_backward, step), *record, by_path), None


_march.defvjp(_march_and_record, _march_back)
