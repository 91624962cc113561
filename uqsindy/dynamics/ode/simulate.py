"""Trajectories of many draws at once, with adaptive steps.

Draws that prove stiff move to an implicit solver, and those that cannot go on are NaN from there.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import numpy as np

from ...errors import DataError
from ...library.basis import Basis
from ...library.known.windows import snapped
from ...numerics.devices import simulating
from ..arguments import output_times
from ..failures import OUT_OF_STEPS
from . import adaptive
from .adaptive import NODES, STEPS, Draws, Progress, Window
from .cells import Cells, Forcing
from .iterate import iterate
from .scales import Systems
from .transitions import Transition, transition_of

MAX_VALUES = 100_000_000  # 0.8 GB, and a forecast's bands take several times that.
_BLOCK = 64
_MOST_EXPLICIT_STEPS = 30_000  # For a stiff draw. Fewer take less time than compiling the implicit solver.
_SETTLING_DECAYS = 30  # After so many decay times, a swing is below what the solver resolves.
_RUNAWAY = 1e6  # A draw that stalls at this multiple of its scale has blown up, and more steps would not help.
_NOISE_CELLS = (300, 20_000)  # the fewest and the most cells over which white noise is averaged


def simulate(
    basis: Basis,
    xi: Any,
    x0: Any,
    t: Any,
    *,
    parameters: Any = None,
    forcing: Forcing | None = None,
    process_noise: Any = None,
    log_states: Any = None,
    seed: Any = 0,
    rtol: float = 1e-7,
    max_steps: int = 200_000,
    implicit: bool = True,
    transition: Transition | None = None,
    visited: np.ndarray | None = None,
) -> np.ndarray:
    """Solve x' = Θ(x, u, t) Ξ for each draw, giving (draw, time, state); NaN from where a draw blows up.

    Args:
        basis: The terms Θ.
        xi: (draw, term, equation).
        x0: (draw, state), which holds at `t[0]`.
        t: The times, in any order. Those before `t[0]` are reached by solving backwards.
        parameters: (draw, parameter), the unknowns inside the terms.
        forcing: The inputs and the doses. The state at a dose's time is the one before the dose.
        process_noise: (draw, state), the q of dx = f dt + q dW.
        log_states: For each state, whether the process noise acts on its logarithm. It then stops at zero.
        seed: For the process noise.
        rtol: The relative error allowed in one step.
        max_steps: A draw that would need more steps to pass the next few hundred times is given up.
            `failures.out_of_steps` tells its NaNs from those of a blow-up.
        implicit: Whether stiff draws may move to the implicit solver, which is slow to compile.
        transition: How the states move, if not as the basis says. All but an ODE are followed in their own steps.
        visited: For those, typical states (point, state), from which the steps' length is judged.
    """
    t, xi = output_times(t), np.asarray(xi, dtype=float)
    x0 = _per_draw(x0, len(xi), len(basis.states))
    if x0.size * len(t) > MAX_VALUES:
        raise DataError(
            f"{len(xi):,} draws at {len(t):,} times make {x0.size * len(t):,} values, and the limit is "
            f"{MAX_VALUES:,}. Ask for fewer draws or times."
        )
    inner = basis.parameter_guess if parameters is None else parameters
    systems = Systems(basis, xi, _per_draw(inner, len(xi), len(basis.parameters)))
    noise = _per_draw(process_noise, *x0.shape) if np.any(process_noise) else 0 * x0 if basis.noise_terms else None
    on_log = _per_draw(False if log_states is None or not np.any(process_noise) else log_states, *x0.shape) > 0

    if not (transition := transition or transition_of(basis)).is_ode and len(xi):
        context = forcing or Forcing(), noise, on_log[0], x0 if visited is None else visited
        return iterate(transition, systems, x0, t, *context, np.random.default_rng(seed))

    result = np.repeat(x0[:, None], len(t), axis=1)
    for direction in (1, -1):
        elapsed = direction * (t - t[0])
        if len(xi) and (wanted := np.flatnonzero(elapsed > 0)).size:
            march = _March(systems, x0, t[0], direction, noise, on_log, rtol, max_steps, implicit)
            march.fill(result, wanted, elapsed[wanted], forcing or Forcing(), np.random.default_rng(seed))
    return result


def simulate_windows(basis: Basis, xi: Any, x0: Any, t: np.ndarray, **options: Any) -> np.ndarray:
    """`simulate`, in which a state that accumulates an integral holds it over the window before each time."""
    if not basis.windows:
        return simulate(basis, xi, x0, t, **options)
    # The first time is only where x0 holds, and needs no window.
    opens = [np.append(t[0], snapped(t[1:] - window.width, t[:1], 1e-9 * window.width)) for window in basis.windows]
    path, *earlier = np.split(simulate(basis, xi, x0, np.concatenate([t, *opens]), **options), len(opens) + 1, axis=1)
    for window, before in zip(basis.windows, earlier, strict=True):
        states = [basis.states.index(name) for name in window.states]
        path[:, 1:, states] -= before[:, 1:, states]
    return path


def _per_draw(values: Any, draws: int, width: int) -> np.ndarray:
    return np.broadcast_to(np.asarray(values, dtype=float), (draws, width))


class _March:
    """Carries all draws in one direction of time, a window of the grid at a time."""

    def __init__(
        self,
        systems: Systems,
        x0: np.ndarray,
        origin: float,
        direction: int,
        noise: np.ndarray | None,
        log_states: np.ndarray,
        rtol: float,
        max_steps: int,
        implicit: bool,
    ) -> None:
        self.systems, self.x0, self.origin, self.direction = systems, x0, origin, direction
        self.noise, self.log_states, self.max_steps, self.implicit = noise, log_states, max_steps, implicit
        self.positive = np.isin(systems.basis.states, systems.basis.positive) | log_states & (x0 >= 0)
        self.rtol = rtol if noise is None else max(rtol, 1e-5)  # the noise swamps finer errors
        self.stiff, self.exhausted = np.zeros((2, len(x0)), dtype=bool)

    def fill(
        self,
        result: np.ndarray,
        wanted: np.ndarray,
        elapsed: np.ndarray,
        forcing: Forcing,
        rng: np.random.Generator,
    ) -> None:
        """Write the states after each elapsed time into those columns of the result."""
        span, evaluator = elapsed.max(), self.systems.basis.evaluator
        self.input_size = np.array([np.abs(signal.points).max() for signal in forcing.signals])
        ends = self.origin + self.direction * np.array([0.0, span])
        sizes = np.maximum(np.abs(self.x0), np.abs(forcing.doses[1]).max(axis=0, initial=0))
        scale, brief = self.systems.natural_scales(sizes, self.input_size, ends)
        lags = evaluator.lags(np, self.systems.parameters.T) if self.systems.basis.delays else []
        delays = [(evaluator.delays[i][0], np.broadcast_to(lag, len(scale))) for i, lag in enumerate(lags)]
        grid = Cells(self.origin, self.direction, elapsed, forcing, delays, self._noise_step(scale, span))
        node = np.searchsorted(grid.nodes, elapsed)
        constants = (np.moveaxis(self.systems.xi, 0, -1), self.systems.parameters.T, scale.T)
        positive, y = self.positive.T if self.positive.any() else None, self.x0 / scale
        for first, last in grid.stretches(NODES - 1):
            index = np.minimum(np.arange(first, first + NODES), last)
            window = self._window(grid, index, brief)
            draws = Draws(*constants, self._white_noise(window, rng), self.log_states.T, positive, grid.delayed(index))
            if self.direction > 0:
                y = y + grid.doses.get(first, 0) / scale
            with simulating():
                path = self._cross(window, draws, y.T, (span - grid.nodes[first]) / abs(window.duration))
            if self.direction < 0:
                path[:, last - first :] += (grid.doses.get(last, 0) / scale)[:, None]
            if positive is not None:
                path[self.positive[:, None] & (path < 0)] = 0
            inside = (node > first) & (node <= last)
            states = path.take(node[inside] - first, axis=1) * scale[:, None]
            states[np.isnan(states) & self.exhausted[:, None, None]] = OUT_OF_STEPS
            result[:, wanted[inside]] = states
            y = path[:, -1]

    def _noise_step(self, scale: np.ndarray, span: float) -> float | None:
        """Averaging the noise over a fifth of the fastest time scale changes variances by under 1%."""
        if self.noise is None:
            return None
        rates = np.abs(self.systems.eigenvalues(self.x0, scale, self.input_size, self.origin))
        return span / np.clip(5 * span * np.median(rates.max(axis=1)), *_NOISE_CELLS)

    def _white_noise(self, window: Window, rng: np.random.Generator) -> np.ndarray | None:
        if self.noise is None:
            return None
        widths = np.diff(window.nodes) * abs(window.duration)
        kicks = rng.standard_normal((NODES - 1, *self.noise.T.shape)) * self.noise.T
        return kicks / np.sqrt(np.where(widths > 0, widths, np.inf))[:, None, None]

    def _window(self, grid: Cells, index: np.ndarray, brief: float) -> Window:
        start, length = grid.nodes[index[0]], grid.nodes[index[-1]] - grid.nodes[index[0]]
        nodes = (grid.nodes[index] - start) / length
        return Window(
            start=np.float64(self.origin + self.direction * start),
            duration=np.float64(self.direction * length),
            nodes=nodes,
            breaks=np.sort(np.where(grid.breaks[index] & (nodes > 0) & (nodes < 1), nodes, np.inf)),
            inputs=grid.inputs(index),
            rtol=np.float64(self.rtol),
            least_step=np.float64(1e-10 * min(brief / length, 1e-3)),
        )

    def _cross(self, window: Window, draws: Draws, y: np.ndarray, left: float) -> np.ndarray:
        """The path (draw, node, state) through one window. `left` is the time still to go, in such windows."""
        count = y.shape[1]
        state = Progress(np.full((count, NODES, len(y)), np.nan), y.copy(), np.zeros(count), np.zeros(count))
        stalls, (last_step, taken) = np.where(np.isfinite(y).all(axis=0), 0, 2), np.zeros((2, count))
        # One stall may be a false alarm, such as a very short step up to a break. Two in a row are final.
        while (active := np.flatnonzero((state.s < 1) & (stalls < 2))).size:
            before = state.s[active]
            for advance, chosen in self._blocks(active):
                _advance_block(advance, window, draws, state, chosen, 1 if count == 1 else _BLOCK)
            with np.errstate(all="ignore"):
                step = (state.s[active] - before) / state.steps[active]
                needed = np.nan_to_num((1 - state.s[active]) / step, nan=np.inf)
            spent = state.steps[active] >= STEPS
            taken[active] += state.steps[active]
            slow = spent & (left - state.s[active] > _MOST_EXPLICIT_STEPS * step) & ~self.stiff[active] & self.implicit
            decay = np.zeros(len(active), complex)
            decay[slow] = self._fastest_decay(window, draws, state, active[slow]) * step[slow]
            # Accuracy alone would not permit steps as long as the fastest decay allows.
            hard = np.abs(decay) > 1
            settling = -decay.real * (self.max_steps - taken[active]) > _SETTLING_DECAYS
            crawling = (needed > self.max_steps) & (step < 2 * last_step[active]) & ~settling  # nor gathering speed
            stalled = crawling | (~spent & (state.s[active] - before < 1e-9)) | (step == 0)
            last_step[active] = step
            stalls[active] = np.where(stalled & ~hard, stalls[active] + 1, 0)
            self.stiff[active[hard]] = True
            bounded = np.abs(state.y[:, active]).max(axis=0) < _RUNAWAY
            self.exhausted[active] = (stalls[active] == 2) & crawling & spent & bounded
        state.path[np.isinf(state.path)] = np.nan
        return state.path

    def _blocks(self, active: np.ndarray) -> Iterator[tuple[Callable, np.ndarray]]:
        """The active draws, a block at a time, each with its compiled solver."""
        for stiff, advance in ((False, adaptive.advance_explicitly), (True, adaptive.advance_implicitly)):
            chosen = active[self.stiff[active] == stiff]
            for first in range(0, len(chosen), _BLOCK):
                yield partial(advance, self.systems.basis.evaluator), chosen[first : first + _BLOCK]

    def _fastest_decay(self, window: Window, draws: Draws, state: Progress, chosen: np.ndarray) -> np.ndarray:
        """The largest eigenvalue of a mode that dies away, which may swing as it does, per window; or 0."""
        scale, t = draws.scale.T[chosen], window.start + state.s[chosen] * window.duration
        rates = self.systems.take(chosen).eigenvalues(state.y.T[chosen] * scale, scale, self.input_size, t)
        rates = np.where(rates.real * window.duration < 0, rates * window.duration, 0)
        return rates[np.arange(len(rates)), np.abs(rates).argmax(axis=1)]


def _advance_block(
    advance: Callable, window: Window, draws: Draws, state: Progress, chosen: np.ndarray, size: int
) -> None:
    """Run one compiled solver on the chosen draws, and write their progress into `state`."""
    padded = np.resize(chosen, size)
    block = jax.tree.map(lambda values: values.take(padded, axis=-1), (draws, state.y, state.s))
    path, y, s, steps = (np.asarray(part)[..., : len(chosen)] for part in advance(window, *block))
    path = path.transpose(2, 0, 1)
    if state.s[chosen].any():
        path = np.where(window.nodes[:, None] < state.s[chosen, None, None], state.path[chosen], path)
    state.path[chosen], state.y[:, chosen], state.s[chosen], state.steps[chosen] = path, y, s, steps
    # A solve that stops just past a break has not saved its state there.
    draw, node = np.nonzero(np.abs(window.nodes - s[:, None]) < 4e-16)
    state.path[chosen[draw], node] = y.T[draw]
