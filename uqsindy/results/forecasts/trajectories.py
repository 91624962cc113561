"""Forecasts of time series: where each draw starts, which inputs drive it, and its solve."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from ...data.runs import Data, Run, input_samples
from ...dynamics.arguments import input_series, inputs_by_name, is_pair, output_times, start_state
from ...dynamics.ode.simulate import simulate
from ...errors import DataError
from ..draws import thin
from .forecast import Forecast
from .measuring import add_noise, lasting_noise

if TYPE_CHECKING:
    from ...model.model import Model

DEFAULT_DRAWS = 1000
Inputs = Mapping[str, Any] | None


def predict_run(
    model: Model, sample: xr.Dataset, t: Any, x0: Any, run: Any, inputs: Inputs, seed: int, draws: int | None
) -> Forecast:
    """`Posterior.predict` for time series."""
    t = forecast_times(model.data, t)
    index = 0 if run is None else model.data.run_index(run)
    record = model.data.runs[index]
    chosen = thin(sample, DEFAULT_DRAWS if draws is None else draws)
    observed = None
    if x0 is None or isinstance(x0, str):
        check_continuation(record, t, x0)
        states = continue_run(model, chosen, index, t, inputs, seed)
        if _follows_record(model, record, t, inputs):
            observed = xr.DataArray(record.x, {"time": record.t, "state": list(model.data.names)})
    else:
        start = np.tile(start_state(model.basis, x0), (chosen.sizes["draw"], 1))
        states = solve(model, chosen, start, t, driving_inputs(model, record, inputs), seed)
    coords = {"draw": chosen["draw"].values, "time": t, "state": list(model.basis.states)}
    paths = xr.DataArray(states, coords)
    rng = np.random.default_rng(seed)
    continued = None if observed is None else index

    def measured() -> xr.DataArray:
        return paths.copy(data=measure(model, chosen, states, rng, t, continued))

    return Forecast(paths, measured, observed, model.data.time_name)


def forecast_times(data: Data, t: Any) -> np.ndarray:
    """Checked times. Dates count in days from the data's origin, as the data's own dates did."""
    t = np.atleast_1d(t)
    dated = pd.api.types.infer_dtype(t) in ("datetime64", "datetime", "date", "string")
    if dated and getattr(data, "time_origin", None):
        dates = pd.to_datetime(t, format="ISO8601", errors="coerce", utc=True).tz_localize(None)
        if dates.hasnans:
            raise DataError(f"{str(t[dates.isna()][0])!r} is not a date. Write dates as in 2024-01-31.")
        t = (dates - pd.Timestamp(data.time_origin)) / pd.Timedelta(days=1)
    return output_times(t)


def check_continuation(record: Run, t: np.ndarray, x0: str | None = None) -> None:
    """Refuse times that come before the point from which a run is continued."""
    if x0 not in (None, "end"):
        raise DataError(f'x0 is {x0!r}. Give a value for each state, "end", or None for the fitted start.')
    edge, first = ("starts", record.t[0]) if x0 is None else ("ends", record.t[-1])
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
        end = None if run is None else (model.data.runs[run].t[-1], draws["noise_end"].values[:, run])
        lasting = lasting_noise(draws, t, rng, end)
    noisy[..., :count] = add_noise(model, states[..., :count], draws["sigma"].values[:, :count], rng, lasting)
    return noisy


def solve(model: Model, draws: xr.Dataset, x0: np.ndarray, t: np.ndarray, inputs: Inputs, seed: int) -> np.ndarray:
    """Each draw's (time, state) path from its row of `x0`, which holds at `t[0]`."""
    optional: dict[str, Any] = {name: draws[name].values for name in ("parameters", "process_noise") if name in draws}
    forcing = input_series(model.basis, inputs, t)
    xi = draws["xi"].values
    return simulate(model.basis, xi, x0, t, inputs=forcing, log_states=model.log_states, seed=[seed, 1], **optional)


def continue_run(model: Model, draws: xr.Dataset, index: int, t: np.ndarray, inputs: Inputs, seed: int) -> np.ndarray:
    """Each draw's (time, state) path for a run of the data, at times no earlier than its start.

    If `t` begins with or after the record's end, new inputs take over from the recorded ones there.
    If it begins earlier they ask what would have happened, so they hold from the start.
    """
    record = model.data.runs[index]
    start, first, last = draws["x0"].values[:, index], record.t[0], record.t[-1]
    driving = _joined_to_record(model, record, t, inputs)

    def onward(x: np.ndarray, origin: float, times: np.ndarray, forcing: Inputs, leg: int = 0) -> np.ndarray:
        return solve(model, draws, x, np.append(origin, times), forcing, 2 * seed + leg)[:, 1:]

    later = t >= last
    if "x_end" in draws and later.any() and _follows_record(model, record, t, inputs):
        states = np.empty((len(start), len(t), start.shape[1]))
        states[:, later] = onward(draws["x_end"].values[:, index], last, t[later], driving, leg=1)
        states[:, ~later] = onward(start, first, t[~later], driving) if not later.all() else 0
        return states
    if inputs and later.all():
        end = onward(start, first, record.t[-1:], driving_inputs(model, record, None))[:, 0]
        return onward(end, last, t, driving)
    return onward(start, first, t, driving)


def driving_inputs(model: Model, record: Run, inputs: Inputs) -> dict[str, Any]:
    """The given inputs, and the run's own for the rest. One that never changed, a dose, lasts."""
    names = model.data.input_names
    own = [values[0] if np.ptp(values) == 0 else (record.t, values) for values in record.inputs.T]
    return dict(zip(names, own, strict=True)) | inputs_by_name(inputs, names)


def _joined_to_record(model: Model, record: Run, t: np.ndarray, inputs: Inputs) -> dict[str, Any]:
    """`driving_inputs`, with the record in front of any samples that begin later than it does."""
    driving = driving_inputs(model, record, inputs)
    for (name, value), recorded in zip(driving.items(), record.inputs.T, strict=True):
        if callable(value) or np.isscalar(value) or getattr(value, "ndim", 1) == 0:
            continue
        times, samples = (output_times(value[0]), value[1]) if is_pair(value) else (t, value)
        values = input_samples(samples, times, f"Input {name!r}")
        # A line may bridge a gap like those within the record; across a longer one the input is unknown.
        bridged = times.min() - record.t[-1] <= 2 * np.diff(record.t).max(initial=0)
        before = (record.t < times.min()) & bridged
        driving[name] = (np.append(record.t[before], times), np.append(recorded[before], values))
    return driving


def _follows_record(model: Model, record: Run, t: np.ndarray, inputs: Inputs) -> bool:
    """Whether the forecast's inputs leave the recorded history as it was, but for resampling."""
    if not inputs or t.min() >= record.t[-1]:
        return True
    shared = record.take(record.t <= t.max())
    series = input_series(model.basis, _joined_to_record(model, record, t, inputs), shared.t)
    assert series is not None
    asked = np.transpose([np.interp(shared.t, series[0], column) for column in series[1].T])
    return bool(np.all(np.abs(asked - shared.inputs).mean(axis=0) <= 0.01 * np.ptp(record.inputs, axis=0)))
