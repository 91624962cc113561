"""Forecasts of time series: where each draw starts, which inputs drive it, and its solve."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from ...data.arrays import elapsed
from ...data.runs import Data, Run
from ...dynamics.arguments import output_times, start_state
from ...dynamics.ode.cells import Forcing
from ...dynamics.ode.simulate import simulate_windows
from ...errors import DataError
from ...model.observations import Direct
from ...model.scales import rough_states
from ..draws import thin
from ..population import of_run
from .driving import Changes, continued_forcing, follows_record, fresh_forcing
from .forecast import Forecast
from .measuring import add_noise, lasting_noise

if TYPE_CHECKING:
    from ...model.model import Model

DEFAULT_DRAWS = 1000


def predict_run(
    model: Model,
    sample: xr.Dataset,
    t: Any,
    x0: Any,
    run: Any,
    inputs: Any,
    seed: int,
    draws: int | None,
    doses: Any = None,
) -> Forecast:
    """`Posterior.predict` for time series."""
    t, changes = forecast_times(model.data, t), Changes(inputs, doses)
    index = 0 if run is None else model.data.run_index(run)
    record = model.data.runs[index]
    chosen = thin(sample, DEFAULT_DRAWS if draws is None else draws)
    observed = None
    if x0 is None or isinstance(x0, str):
        check_continuation(model, index, t, x0)
        states = continue_run(model, chosen, index, t, changes, seed)
        if follows_record(model, index, t, changes):
            observed = xr.DataArray(record.x, {"time": record.t, "state": list(model.data.names)})
    else:
        start = np.tile(start_state(model.basis, x0), (chosen.sizes["draw"], 1))
        changes = changes._replace(doses={}) if run is None and changes.doses is None else changes
        own = chosen if run is None else of_run(model, chosen, index)
        states = start_afresh(model, own, start, t, record, changes, seed)
    coords = {"draw": chosen["draw"].values, "time": t, "state": list(model.basis.shown)}
    paths = xr.DataArray(states, coords)
    rng = np.random.default_rng(seed)
    continued = None if observed is None else index

    def measured() -> xr.DataArray:
        return paths.copy(data=measure(model, chosen, states, rng, t, continued))

    return Forecast(paths, measured, observed, model.data.time_name)


def forecast_times(data: Data, t: Any) -> np.ndarray:
    """Checked times. Dates count in days from the data's origin, as the data's own dates did."""
    return output_times(elapsed(t, getattr(data, "time_origin", None), "t"))


def check_continuation(model: Model, index: int, t: np.ndarray, x0: str | None = None) -> None:
    """Refuse times that come before the point from which a run is continued."""
    if x0 not in (None, "end"):
        raise DataError(f'x0 is {x0!r}. Give a value for each state, "end", or None for the fitted start.')
    edge, first = ("starts", model.grid.starts[index]) if x0 is None else ("ends", model.data.runs[index].t[-1])
    if t.min() < first:
        raise DataError(
            f"t begins at {t.min():.12g}, but the record {edge} at {first:.12g}. Count time as the data "
            "do and begin no earlier, or give a new start with x0."
        )


def measure(
    model: Model,
    draws: xr.Dataset,
    states: np.ndarray,
    seed: int | np.random.Generator,
    t: np.ndarray | None = None,
    run: int | None = None,
) -> np.ndarray:
    """Simulated measurements of (draw, time, state) values. States never measured stay as they are.

    Correlated noise needs the times `t`, and carries on from the end of a `run` that the forecast continues.
    """
    count = len(model.data.names)
    noisy = states.copy()
    rng = np.random.default_rng(seed)
    lasting = None
    if model.choices.correlated and t is not None:
        unit = model.basis.step or 1.0  # A map's correlation time is counted in steps.
        end = None if run is None else (model.data.runs[run].t[-1] / unit, draws["noise_end"].values[:, run])
        lasting = lasting_noise(draws, t / unit, rng, end)
    noisy[..., :count] = add_noise(model, states[..., :count], draws["sigma"].values[:, :count], rng, lasting)
    # A species that a run lacks is recorded as exactly zero.
    noisy[..., :count] *= ~np.isin(model.data.names, model.basis.absent) | states[..., :count].any(1, keepdims=True)
    for name, (low, high) in model.data.limits.items():  # The instrument shows its limit for anything beyond it.
        column = model.data.names.index(name)
        noisy[..., column] = np.clip(
            noisy[..., column], -np.inf if low is None else low, np.inf if high is None else high
        )
    return noisy


def solve(
    model: Model, draws: xr.Dataset, x0: np.ndarray, origin: float, t: np.ndarray, forcing: Forcing, seed: int
) -> np.ndarray:
    """Each draw's columns and then its other states, as (draw, time, shown), from its row of `x0` at `origin`."""
    basis = model.basis
    optional: dict[str, Any] = {name: draws[name].values for name in ("parameters", "process_noise") if name in draws}
    options = {"forcing": forcing, "log_states": model.log_states, "seed": [seed, 1], **optional}
    if not (transition := model.transition(model.choices.stiff)).is_ode:
        hidden = model.scales.mean[len(basis.states) - len(basis.hidden) :]
        options |= {"transition": transition, "visited": rough_states(model.grid, basis, hidden)}
    states = simulate_windows(basis, draws["xi"].values, x0, np.append(origin, t), **options)[:, 1:]
    if isinstance(model.observation, Direct) and not basis.earlier:
        return states
    inner = optional["parameters"][:, None] if basis.parameters else np.zeros(0)
    with np.errstate(all="ignore"):
        columns = model.observation.table(np, states, forcing.inputs_at(t), t, inner)
    return np.concatenate([columns, states[..., len(basis.direct) + len(basis.earlier) : len(basis.physical)]], axis=-1)


def start_afresh(
    model: Model, draws: xr.Dataset, x0: np.ndarray, t: np.ndarray, record: Run, changes: Changes, seed: int
) -> np.ndarray:
    """`solve` for a new run, which starts at `t[0]` or where the window of an integral opens before that.

    Where runs differ it draws coefficients of its own, unless `of_run` has given it those of a fitted run.
    """
    draws = of_run(model, draws, None, seed)
    origin = t[0] - max((window.width for window in model.basis.windows), default=0)
    return solve(model, draws, x0, origin, t, fresh_forcing(model, record, origin, t, changes), seed)


def continue_run(model: Model, draws: xr.Dataset, index: int, t: np.ndarray, changes: Changes, seed: int) -> np.ndarray:
    """`solve` for a run of the data, at times no earlier than its start."""
    draws = of_run(model, draws, index)
    forcing, last = continued_forcing(model, index, t, changes), model.data.runs[index].t[-1]
    from_end = (t >= last) & ("x_end" in draws and follows_record(model, index, t, changes))
    states = np.empty((draws.sizes["draw"], len(t), len(model.basis.shown)))
    for leg, (start, origin, times) in enumerate(
        [("x0", model.grid.starts[index], ~from_end), ("x_end", last, from_end)]
    ):
        if times.any():
            x0 = _possible(model, index, draws[start].values[:, index])
            states[:, times] = solve(model, draws, x0, origin, t[times], forcing, 2 * seed + leg)
    return states


def _possible(model: Model, index: int, x: np.ndarray) -> np.ndarray:
    """A run's states (draw, state) without the filter's normal scatter beyond zero."""
    states, grid = model.basis.states, model.grid
    absent = grid.absent[grid.runs[index].start] & np.isin(states, model.basis.absent)
    return np.where(absent | (np.isin(states, model.basis.positive) & (x < 0)), 0.0, x)
