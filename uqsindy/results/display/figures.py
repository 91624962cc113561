"""A posterior's plots: each method picks the arrays, and `uqsindy.plots` draws them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from ...data.arrays import on_calendar
from ...data.names import as_list, listed, position
from ...data.runs import Data, Run
from ...errors import DataError
from ...library.basis import lagged_names
from ...library.maps import every_step
from ..answer import Answer
from ..draws import pooled
from ..forecasts.bands import central_interval
from ..forecasts.forecast import Forecast
from ..tables import scalars

if TYPE_CHECKING:
    from matplotlib.figure import Figure

RUNS_IN_PHASE_PORTRAIT = 3
MOST_RUNS_WITH_EVERY_STATE = 3
PATHS_DRAWN = 60
PANELS_DRAWN = 24
FIT_DRAWS = 400
LEAST_PROBABILITY_DRAWN = 0.05


def plot_fit(
    posterior: Answer,
    run: Any = None,
    prob: float = 0.9,
    *,
    states: Any = None,
    held_out: Data | None = None,
    axes: Any = None,
) -> Figure:
    """Draw the bands over the data. With process noise, each measurement's band is its prediction from those before.

    Args:
        run: A run or a list of runs. The default is the first ones, as many as fill 24 panels and at least three.
        prob: The bands' probability.
        states: The states or columns to draw. The default is all or, for more than three runs, the measured ones.
        held_out: Measurements that the fit has not seen, under the fitted runs' labels. The bands carry on over them.
        axes: Where to draw: an Axes for each panel, row by row, or a figure or subfigure to lay out.
    """
    from ...plots.series import RunPanels, plot_bands
    from ..forecasts.drawing import held_out_run, series_of

    data = posterior.model.data
    if not isinstance(data, Data):
        if run is not None or states is not None or held_out is not None:
            raise DataError("The plot of a field takes no run, states or held_out. Leave them out.")
        return posterior.predict(data.t).plot(prob, axes=axes)
    width = len(data.names if states is None else as_list(states))
    runs = _chosen_runs(data, run, max(PANELS_DRAWN // width, MOST_RUNS_WITH_EVERY_STATE))
    labels = [each.label for each in runs]
    later: list[Run | None] = [None] * len(runs)
    if held_out is not None:
        later = [held_out_run(held_out, label, data.time_origin, len(data.runs) == 1) for label in labels]
        if not any(later):
            raise DataError(f"held_out has none of the runs {listed(labels)}. Give it their labels.")
    one_step = posterior.model.process_noise and held_out is None and states is None
    if states is None and len(runs) > MOST_RUNS_WITH_EVERY_STATE:
        states = data.names
    panels = []
    for each, unseen in zip(runs, later, strict=True):
        if one_step:
            series, note = _one_step_series(posterior, each, prob), ""
        else:
            forecast = _forecast_over(posterior, each, unseen, FIT_DRAWS)
            series = series_of(forecast, prob, held_out if unseen else None)
            note = forecast._failure_note(forecast._filtered_until())
        if states is not None:
            series = [series[position(name, [one.name for one in series], "state")] for name in as_list(states)]
        place = f" ({data.runs.index(each) + 1} of {len(data.runs)})" * (len(runs) < len(data.runs))
        panels.append(RunPanels(series, f"Run {each.label}{place}" * (len(data.runs) > 1), note))
    return plot_bands(panels, data.time_name, prob, axes)


def _group(posterior: Answer, name: str) -> xr.Dataset:
    groups = posterior.idata.children
    return groups[name].to_dataset() if name in groups else xr.Dataset()


def _chosen_runs(data: Data, run: Any, most: int) -> list[Run]:
    return list(data.runs[:most]) if run is None else [data.runs[data.run_index(each)] for each in as_list(run)]


def _forecast_over(posterior: Answer, run: Run, unseen: Run | None, draws: int) -> Forecast:
    """The run and any later rows of it, at times that follow their own spacing finely enough for a smooth line."""
    t = run.t
    changes: dict[str, Any] = {}
    if unseen is not None and (later := unseen.take(unseen.t > run.t[-1])).t.size:
        t, inputs = np.append(run.t, later.t), np.vstack([run.inputs, later.inputs])
        changes["inputs"] = {name: (t, u) for name, u in zip(posterior.model.data.input_names, inputs.T, strict=True)}
        if doses := {name: np.vstack([run.doses.get(name, pairs[:0]), pairs]) for name, pairs in later.doses.items()}:
            changes["doses"] = {name: np.unique(pairs, axis=0) for name, pairs in doses.items()}
    t = np.unique(t)
    dense = np.interp(np.linspace(0, len(t) - 1, np.clip(4 * len(t), 300, 3000)), np.arange(len(t)), t)
    dense = every_step(t, step) if (step := posterior.model.basis.step) else dense
    return posterior.predict(dense, run=run.label, draws=draws, **changes)


def _one_step_series(posterior: Answer, run: Run, prob: float) -> list[Any]:
    from ...plots.series import Series
    from ..forecasts.drawing import smoothed

    data = posterior.model.data
    observed = _group(posterior, "observed_data")["y"]
    replicates = pooled(_group(posterior, "posterior_predictive")["y"])
    fitted = _group(posterior, "residuals")["fitted"].values
    series = []
    for name, column in zip(data.names, run.x.T, strict=True):
        cells = ((observed["obs_run"] == run.label) & (observed["obs_state"] == name)).values
        if not cells.any():  # The zeros of an absent species are shown, though they were not fitted.
            t = on_calendar(run.t, data.time_origin)
            series.append(Series(name, t, column, None, np.stack([column, column]), (t, column)))
            continue
        t = on_calendar(observed["obs_time"].values[cells], data.time_origin)
        band = smoothed(central_interval(replicates[:, cells], prob), fitted[cells], prob, len(replicates))
        series.append(Series(name, t, fitted[cells], None, band, (t, observed.values[cells])))
    return series


def plot_phase(
    posterior: Answer, x: str | None = None, y: str | None = None, run: Any = None, *, axes: Any = None
) -> Figure:
    """Draw one state against another (by default the first two) for some draws, over the data.

    A map may take earlier states, such as `x_lag1`.
    """
    from ...plots.series import plot_phase as draw

    data, states = posterior.model.data, posterior.model.basis.states
    step = posterior.model.basis.step
    earlier = lagged_names(data.names, max(posterior.model.basis.time_order, 2)) if step else {}
    states = tuple(dict.fromkeys([*states, *earlier]))
    if not isinstance(data, Data) or len(states) < 2:
        raise ValueError("A phase portrait needs time series of at least two states. Use plot_fit().")
    runs = _chosen_runs(data, run, RUNS_IN_PHASE_PORTRAIT)
    forecasts = [_forecast_over(posterior, each, None, max(PATHS_DRAWN // len(runs), 1)).draws for each in runs]
    names = [str(name) for name in forecasts[0]["state"].values] + list(earlier)
    across = states[0] if x is None else names[position(x, names, "state")]
    pair = [across, states[across == states[0]] if y is None else names[position(y, names, "state")]]
    sources = [earlier.get(name, (name, 0)) for name in pair]

    def paired(table: xr.DataArray) -> np.ndarray:
        return np.stack([table.sel(state=name).shift(time=lag).values for name, lag in sources], axis=-1)

    points, grid = np.empty((0, 2)), posterior.model.grid
    if {name for name, _ in sources} <= set(data.names):
        tables = [grid.readings[grid.runs[data.runs.index(each)]] if step else each.x for each in runs]
        points = np.concatenate(
            [paired(xr.DataArray(x, {"state": list(data.names)}, ("time", "state"))) for x in tables]
        )
    paths = [paired(forecast)[:, max(lag for _, lag in sources) :] for forecast in forecasts]
    return draw(paths, points[~np.isnan(points).any(axis=1)], pair, axes, joined=not step)


def plot_inclusion(posterior: Answer, *, axes: Any = None) -> Figure:
    """Map the probability of each term in each equation."""
    from ...plots.terms import plot_inclusion as draw

    inclusion = posterior.inclusion
    free, _ = posterior.declared
    probability = inclusion.where(free | (inclusion > 0)).to_numpy()
    return draw(probability, posterior.ranking.supports[0], list(inclusion.index), posterior.left_sides, axes)


def _leading_terms(posterior: Answer) -> list[tuple[str, int, int]]:
    """The label, term and equation of the most probable coefficients that were inferred."""
    inclusion = posterior.inclusion
    free, _ = posterior.declared
    probability = (inclusion.to_numpy() * free).T
    leading = np.sort(np.argsort(-probability.ravel(), kind="stable")[:PANELS_DRAWN])
    return [
        (f"{posterior.left_sides[equation]}: {inclusion.index[term]}", term, equation)
        for equation, term in zip(*np.unravel_index(leading, probability.shape), strict=True)
        if probability[equation, term] >= LEAST_PROBABILITY_DRAWN
    ]


def plot_coefficients(posterior: Answer, *, axes: Any = None) -> Figure:
    """Draw the distribution of each probable coefficient, given that its term is present."""
    from ...plots.terms import plot_distributions

    xi, included = pooled(posterior.terms["xi"]), pooled(posterior.terms["included"]).astype(bool)
    panels = []
    for label, term, equation in _leading_terms(posterior):
        present = included[:, term, equation]
        panels.append((label, present.mean(), xi[present, term, equation]))
    panels += [(name, None, values.ravel()) for (name,), values in scalars(posterior.sample, "parameters")]
    return plot_distributions(panels, axes)


def plot_trace(posterior: Answer, *, axes: Any = None) -> Figure:
    """Draw the chains of the probable coefficients, the noise and the number of terms."""
    from ...plots.checks import plot_traces

    sample = posterior.sample
    traces = {label: posterior.terms["xi"].values[..., term, k] for label, term, k in _leading_terms(posterior)}
    for variable, label in (("parameters", "{}"), ("sigma", "sigma of {}"), ("process_noise", "process noise of {}")):
        traces |= {label.format(*names): values for names, values in scalars(sample, variable)}
    traces["number of terms"] = sample["included"].values.sum(axis=(2, 3))
    stats = _group(posterior, "sample_stats")
    return plot_traces(traces, stats["diverging"].values if "diverging" in stats else None, axes)


def _cells_by_state(observed: xr.DataArray) -> dict[str, np.ndarray]:
    states = observed["obs_state"].values
    return {str(name): states == name for name in dict.fromkeys(states)}


def plot_residuals(posterior: Answer, *, axes: Any = None) -> Figure:
    """Draw the best draw's standardised residuals against time and against the fitted value."""
    from ...plots.checks import plot_residuals as draw

    observed, residuals = _group(posterior, "observed_data")["y"], _group(posterior, "residuals")
    timed = "obs_time" in observed.coords
    columns = [
        on_calendar(observed["obs_time"].values, posterior.model.data.time_origin)
        if timed
        else np.arange(observed.size),
        residuals["fitted"].values,
        residuals["standardised"].values,
    ]
    states = {name: [column[cells] for column in columns] for name, cells in _cells_by_state(observed).items()}
    return draw(states, posterior.model.data.time_name if timed else "row of the regression", axes)


def plot_ppc(posterior: Answer, *, axes: Any = None) -> Figure:
    """Check the data against data simulated from the fit: their distribution, and the bands' coverage."""
    from ...plots.checks import plot_predictive_check

    observed = _group(posterior, "observed_data")["y"]
    replicates = pooled(_group(posterior, "posterior_predictive")["y"])
    return plot_predictive_check(
        {name: (observed.values[cells], replicates[:, cells]) for name, cells in _cells_by_state(observed).items()},
        axes,
    )


def plot_elbo(posterior: Answer, *, axes: Any = None) -> Figure:
    """Draw the evidence lower bound at each step of a variational fit."""
    from ...plots.checks import plot_elbo as draw

    if "elbo" not in posterior.idata.children:
        raise ValueError(
            f'Only a fit with method="svi" has an ELBO; this one used "{posterior.idata.attrs["method"]}".'
        )
    return draw(_group(posterior, "elbo")["elbo"].values, axes)
