"""A Diffrax solver for stiff PDEs, which integrates their linear terms exactly."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, NamedTuple

import diffrax
import jax
import jax.numpy as jnp

from ...library.expressions import Expression, evaluate
from ...library.field.algebra import Jet
from .lines import Axis


class Layout(NamedTuple):
    """What fixes the compiled code."""

    terms: tuple[Expression, ...]
    jets: tuple[tuple[str, Jet], ...]
    pins: tuple[int, ...]


class Setting(NamedTuple):
    """The arrays of one simulation. `edges` (time, field, point) go to the flat indices `pinned`.

    `inputs` holds times, and values (time, x[, y]) at the free points, for each input and its derivatives.
    """

    xi: Any
    rates: Any
    mixing: Any
    axes: list[Axis]
    coordinates: dict[str, Any]
    pinned: Any
    edge_times: Any
    edges: Any
    inputs: dict[str, tuple[Any, Any]]


def _apply(matrix: Any, values: Any, axis: int) -> Any:
    return jnp.moveaxis(jnp.tensordot(matrix, values, (1, axis)), 0, axis)


def _all_periodic(setting: Setting) -> bool:
    return all(axis.derivatives is None for axis in setting.axes)


def _transform(values: Any, setting: Setting) -> Any:
    if _all_periodic(setting):
        return jnp.fft.rfftn(values, axes=range(1, values.ndim))
    for index, axis in enumerate(setting.axes, start=1):
        values = jnp.fft.fft(values, axis=index) if axis.to_modes is None else _apply(axis.to_modes, values, index)
    return values.astype(complex)


def _transform_back(modes: Any, setting: Setting, shape: tuple[int, ...]) -> Any:
    if _all_periodic(setting):
        return jnp.fft.irfftn(modes, shape, axes=range(1, modes.ndim))
    for index, axis in enumerate(setting.axes, start=1):
        modes = jnp.fft.ifft(modes, axis=index) if axis.from_modes is None else _apply(axis.from_modes, modes, index)
    return modes.real


def _mix(modes: Any, setting: Setting, which: int) -> Any:
    return modes if setting.mixing is None else jnp.einsum("...ij,j...->i...", setting.mixing[which], modes)


def with_edges(t: Any, free: Any, setting: Setting, layout: Layout) -> Any:
    """The fields on the whole grid, with the boundary values of time `t` around the free points."""
    if not any(layout.pins):
        return free
    whole = jnp.pad(free, [(0, 0), *((pins, pins) for pins in layout.pins)])
    position = jnp.interp(t, setting.edge_times, jnp.arange(len(setting.edge_times), dtype=float))
    below = jnp.minimum(position.astype(int), len(setting.edge_times) - 2)
    edges = setting.edges[below] + (position - below) * (setting.edges[below + 1] - setting.edges[below])
    return whole.reshape(len(free), -1).at[:, setting.pinned].set(edges).reshape(whole.shape)


def _derivatives(t: Any, free: Any, setting: Setting, layout: Layout) -> dict[str, Any]:
    values = {name: free[jet.field] for name, jet in layout.jets if not any(jet.orders)}
    wanted = {name: jet for name, jet in layout.jets if any(jet.orders)}
    if wanted and _all_periodic(setting):
        modes = _transform(free, setting)
        symbols = [
            jnp.ix_(*(a.symbols[n] for a, n in zip(setting.axes, jet.orders, strict=True))) for jet in wanted.values()
        ]
        stack = jnp.stack(
            [math.prod(s, start=modes[jet.field]) for s, jet in zip(symbols, wanted.values(), strict=True)]
        )
        return values | dict(zip(wanted, _transform_back(stack, setting, free.shape[1:]), strict=True))
    whole = with_edges(t, free, setting, layout)
    for name, jet in wanted.items():
        value = whole[jet.field]
        for index, (axis, order) in enumerate(zip(setting.axes, jet.orders, strict=True)):
            if axis.derivatives is not None:
                value = _apply(axis.derivatives[order], value, index)
            elif order:
                spectrum = jnp.fft.fft(value.swapaxes(index, -1))
                value = jnp.fft.ifft(spectrum * axis.symbols[order]).real.swapaxes(index, -1)
        values[name] = value
    return values


def _interpolated(t: Any, times: Any, values: Any) -> Any:
    """The cubic through the four nearest samples, held beyond the first and the last."""
    count, t = min(len(times), 4), jnp.clip(t, times[0], times[-1])
    rows = jnp.clip(jnp.searchsorted(times, t, method="compare_all") - 2, 0, len(times) - count) + jnp.arange(count)
    near, own = times[rows], jnp.eye(count, dtype=bool)
    weights = jnp.where(own, 1.0, (t - near) / jnp.where(own, 1.0, near[:, None] - near)).prod(axis=1)
    return jnp.tensordot(weights, values[rows], 1)


def _velocity(layout: Layout, t: Any, free: Any, setting: Setting) -> Any:
    values = _derivatives(t, free, setting, layout) | setting.coordinates | {"t": t}
    values |= {name: _interpolated(t, *table) for name, table in setting.inputs.items()}
    weights = setting.xi.reshape(*setting.xi.shape, *[1] * len(layout.pins))
    return sum((weights[i] * evaluate(term, jnp, values) for i, term in enumerate(layout.terms)), jnp.zeros_like(free))


def _phi(z: Any) -> list[Any]:
    """φ₀ = exp z and φₖ₊₁ = (φₖ - 1/k!)/z up to φ₃, by Taylor series where the recurrence would cancel."""
    small = jnp.abs(z) < 0.1
    inverse = 1 / jnp.where(small, 1.0, z)
    phis = [jnp.exp(z)]
    for k in range(3):
        series: Any = 0.0
        for n in range(6, -1, -1):
            series = series * z + 1 / math.factorial(n + k + 1)
        phis.append(jnp.where(small, series, (phis[k] - 1 / math.factorial(k)) * inverse))
    return phis


class ExponentialRK4(diffrax.AbstractAdaptiveSolver):
    """Krogstad's fourth-order exponential Runge-Kutta method, with a third-order error estimate.

    The linear terms are diagonal in the setting's modes. The state between steps carries those modes, and the
    remaining terms at the step's end.
    """

    setting: Setting

    term_structure: ClassVar = diffrax.ODETerm
    interpolation_cls: ClassVar[Callable[..., Any]] = diffrax.LocalLinearInterpolation

    def order(self, terms: Any) -> int:
        return 4

    def func(self, terms: Any, t0: Any, y0: Any, args: Any) -> Any:
        return terms.vf(t0, y0, args)

    def init(self, terms: Any, t0: Any, t1: Any, y0: Any, args: Any) -> Any:
        return self._modes_and_rest(terms, t0, y0)

    def _modes_and_rest(self, terms: Any, t: Any, y: Any) -> tuple[Any, Any]:
        modes, change = (_mix(_transform(each, self.setting), self.setting, 1) for each in (y, terms.vf(t, y, None)))
        return modes, change - self.setting.rates * modes

    def step(self, terms: Any, t0: Any, t1: Any, y0: Any, args: Any, solver_state: Any, made_jump: Any) -> Any:
        h, (v, n1) = t1 - t0, solver_state
        half, half1, half2, _ = _phi(h / 2 * self.setting.rates)
        full, phi1, phi2, phi3 = _phi(h * self.setting.rates)

        def values(modes: Any) -> Any:
            return _transform_back(_mix(modes, self.setting, 0), self.setting, y0.shape[1:])

        def rest(t: Any, modes: Any) -> Any:
            return self._modes_and_rest(terms, t, values(modes))[1]

        middle, end = half * v + h / 2 * half1 * n1, full * v + h * phi1 * n1
        n2 = rest(t0 + h / 2, middle)
        n3 = rest(t0 + h / 2, middle + h * half2 * (n2 - n1))
        n4 = rest(t1, end + 2 * h * phi2 * (n3 - n1))
        last = h * (4 * phi3 - phi2)
        y1 = values(end + h * (2 * phi2 - 4 * phi3) * (n2 + n3 - 2 * n1) + last * (n4 - n1))
        state = self._modes_and_rest(terms, t1, y1)
        error = values(last * (state[1] - n4))
        return y1, error, {"y0": y0, "y1": y1}, state, diffrax.RESULTS.successful


@partial(jax.jit, static_argnames=("layout", "max_steps"))
def solve(
    layout: Layout, setting: Setting, start: Any, t: Any, scales: Any, rtol: Any, longest: Any, max_steps: int
) -> Any:
    """The fields (time, field, x[, y]) from the free points `start` at `t[0]`; not finite after a failure.

    With them comes whether the steps ran out.
    """
    size = scales.reshape(-1, *[1] * len(layout.pins))
    controller = diffrax.PIDController(
        rtol=0.0,
        atol=rtol,
        norm=lambda error: jnp.sqrt(jnp.mean((error / size) ** 2)),
        dtmax=longest,
        dtmin=1e-12 * (t[-1] - t[0]),
    )
    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(lambda time, free, _: _velocity(layout, time, free, setting)),
        ExponentialRK4(setting),
        t[0],
        t[-1],
        0.01 * longest,
        start,
        saveat=diffrax.SaveAt(ts=t),
        stepsize_controller=diffrax.ClipStepSizeController(controller, step_ts=t),
        event=diffrax.Event(lambda t, y, args, **_: ~(jnp.max(jnp.abs(y / size)) < 1e6)),
        adjoint=diffrax.ForwardMode(),
        max_steps=max_steps,
        throw=False,
    )
    path = jax.vmap(lambda time, free: with_edges(time, free, setting, layout))(t, solution.ys)
    return path, solution.result == diffrax.RESULTS.max_steps_reached
