"""A posterior's plots: each method picks the arrays, and `uqsindy.plots` draws them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from ...data.names import as_list, position
from ...data.runs import Data
from ..draws import pooled
from ..forecasts.forecast import central_interval
from ..tables import declared_terms, scalars

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from ..posterior import Posterior

RUNS_DRAWN = 3
PATHS_DRAWN = 60
PANELS_DRAWN = 24
FIT_DRAWS = 400
LEAST_PROBABILITY_DRAWN = 0.05


def plot_fit(posterior: Posterior, run: Any = None, prob: float = 0.9) -> Figure:
    """Draw the bands over the data, for a run or a list of runs; the default is the first three.

    With process noise, each measurement's band is its prediction from those before it.
    """
    from ...plots.series import plot_bands
    from ...plots.style import legend_below, new_axes, plain

    data = posterior.model.data
    if not isinstance(data, Data):
        return posterior.predict(data.t).plot()
    chosen = _chosen_runs(data, run)
    states = len(data.names if posterior.model.process_noise else posterior.model.basis.states)
    size = (7.5 if len(chosen) == 1 else 3.4, 2.4 if states <= 4 else 1.4)
    figure, axes = new_axes(states * len(chosen), columns=len(chosen), size=size, sharex="col")
    for column, index in enumerate(chosen):
        panels = axes[column :: len(chosen)]
        if posterior.model.process_noise:
            plot_bands(_one_step_series(posterior, index, prob), data.time_name, prob, axes=panels)
        else:
            posterior.predict(_dense_times(data, index), run=index, draws=FIT_DRAWS).plot(prob, axes=panels)
        if len(data.runs) > 1:
            title = f"Run {plain(data.runs[index].label)} ({index + 1} of {len(data.runs)})"
            panels[0].set_title(title, loc="left", fontsize=10)
    legend_below(figure, axes)
    return figure


def _group(posterior: Posterior, name: str) -> xr.Dataset:
    groups = posterior.idata.children
    return groups[name].to_dataset() if name in groups else xr.Dataset()


def _chosen_runs(data: Data, run: Any) -> list[int]:
    if run is None:
        return list(range(len(data.runs)))[:RUNS_DRAWN]
    return [data.run_index(each) for each in as_list(run)]


def _dense_times(data: Data, index: int) -> np.ndarray:
    """Times that follow the run's own spacing, finely enough for a smooth line."""
    t = np.unique(data.runs[index].t)
    return np.interp(np.linspace(0, len(t) - 1, np.clip(4 * len(t), 300, 3000)), np.arange(len(t)), t)


def _one_step_series(posterior: Posterior, index: int, prob: float) -> list[Any]:
    from ...plots.series import Series

    data = posterior.model.data
    observed = _group(posterior, "observed_data")["y"]
    replicates = pooled(_group(posterior, "posterior_predictive")["y"])
    fitted = _group(posterior, "residuals")["fitted"].values
    series = []
    for name in data.names:
        cells = ((observed["obs_run"] == data.runs[index].label) & (observed["obs_state"] == name)).values
        t, band = observed["obs_time"].values[cells], central_interval(replicates[:, cells], prob)
        series.append(Series(name, t, fitted[cells], None, band, (t, observed.values[cells])))
    return series


def plot_phase(posterior: Posterior, x: str | None = None, y: str | None = None, run: Any = None) -> Figure:
    """Draw one state against another (by default the first two) for some draws, over the data."""
    from ...plots.series import plot_phase as draw

    data, states = posterior.model.data, posterior.model.basis.states
    if not isinstance(data, Data) or len(states) < 2:
        raise ValueError("A phase portrait needs time series of at least two states. Use plot_fit().")
    across = 0 if x is None else position(x, states, "state")
    pair = [across, int(across == 0) if y is None else position(y, states, "state")]
    chosen = _chosen_runs(data, run)
    count = max(PATHS_DRAWN // len(chosen), 1)
    forecasts = [posterior.predict(_dense_times(data, k), run=k, draws=count) for k in chosen]
    points = np.empty((0, 2))
    if max(pair) < len(data.names):
        points = np.concatenate([data.runs[k].x[:, pair] for k in chosen])
    paths = [forecast.draws.values[..., pair] for forecast in forecasts]
    return draw(paths, points[~np.isnan(points).any(axis=1)], [states[k] for k in pair])


def plot_inclusion(posterior: Posterior) -> Figure:
    """Map the probability of each term in each equation."""
    from ...plots.terms import plot_inclusion as draw

    inclusion = posterior.inclusion
    free, _ = declared_terms(posterior.model.structure, inclusion.shape)
    probability = inclusion.where(free | (inclusion > 0)).to_numpy()
    return draw(probability, posterior.ranking.supports[0], list(inclusion.index), posterior.left_sides)


def _leading_terms(posterior: Posterior) -> list[tuple[str, int, int]]:
    """The label, term and equation of the most probable coefficients that were inferred."""
    inclusion = posterior.inclusion
    free, _ = declared_terms(posterior.model.structure, inclusion.shape)
    probability = (inclusion.to_numpy() * free).T
    leading = np.sort(np.argsort(-probability.ravel(), kind="stable")[:PANELS_DRAWN])
    return [
        (f"{posterior.left_sides[equation]}: {inclusion.index[term]}", term, equation)
        for equation, term in zip(*np.unravel_index(leading, probability.shape), strict=True)
        if probability[equation, term] >= LEAST_PROBABILITY_DRAWN
    ]


def plot_coefficients(posterior: Posterior) -> Figure:
    """Draw the distribution of each probable coefficient, given that its term is present."""
    from ...plots.terms import plot_distributions

    xi, included = pooled(posterior.sample["xi"]), pooled(posterior.sample["included"]).astype(bool)
    panels = []
    for label, term, equation in _leading_terms(posterior):
        present = included[:, term, equation]
        panels.append((label, present.mean(), xi[present, term, equation]))
    panels += [(name, None, values.ravel()) for (name,), values in scalars(posterior.sample, "parameters")]
    return plot_distributions(panels)


def plot_trace(posterior: Posterior) -> Figure:
    """Draw the chains of the probable coefficients, the noise and the number of terms."""
    from ...plots.checks import plot_traces

    sample = posterior.sample
    traces = {label: sample["xi"].values[..., term, k] for label, term, k in _leading_terms(posterior)}
    for variable, label in (("parameters", "{}"), ("sigma", "sigma of {}"), ("process_noise", "process noise of {}")):
        traces |= {label.format(*names): values for names, values in scalars(sample, variable)}
    traces["number of terms"] = sample["included"].values.sum(axis=(2, 3))
    stats = _group(posterior, "sample_stats")
    return plot_traces(traces, stats["diverging"].values if "diverging" in stats else None)


def _cells_by_state(observed: xr.DataArray) -> dict[str, np.ndarray]:
    states = observed["obs_state"].values
    return {str(name): states == name for name in dict.fromkeys(states)}


def plot_residuals(posterior: Posterior) -> Figure:
    """Draw the best draw's standardised residuals against time and against the fitted value."""
    from ...plots.checks import plot_residuals as draw

    observed, residuals = _group(posterior, "observed_data")["y"], _group(posterior, "residuals")
    timed = "obs_time" in observed.coords
    columns = [
        observed["obs_time"].values if timed else np.arange(observed.size),
        residuals["fitted"].values,
        residuals["standardised"].values,
    ]
    states = {name: np.stack(columns)[:, cells] for name, cells in _cells_by_state(observed).items()}
    return draw(states, posterior.model.data.time_name if timed else "row of the regression")


def plot_ppc(posterior: Posterior) -> Figure:
    """Check the data against data simulated from the fit: their distribution, and the bands' coverage."""
    from ...plots.checks import plot_predictive_check

    observed = _group(posterior, "observed_data")["y"]
    replicates = pooled(_group(posterior, "posterior_predictive")["y"])
    return plot_predictive_check(
        {name: (observed.values[cells], replicates[:, cells]) for name, cells in _cells_by_state(observed).items()}
    )


def plot_elbo(posterior: Posterior) -> Figure:
    """Draw the evidence lower bound at each step of a variational fit."""
    from ...plots.checks import plot_elbo as draw

    if "elbo" not in posterior.idata.children:
        raise ValueError(
            f'Only a fit with method="svi" has an ELBO; this one used "{posterior.idata.attrs["method"]}".'
        )
    return draw(_group(posterior, "elbo")["elbo"].values)
