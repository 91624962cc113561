"""Draws of θ as an ArviZ DataTree, in the user's units and names."""

from typing import Any

import numpy as np
import xarray as xr

from ..data.runs import Data
from ..inference.density import Density
from ..inference.draws import Draws
from ..model.model import Model
from ..model.scales import rough_states
from .tables import declared_terms

# Groups with a value for every draw and measurement keep fewer draws of a long record.
_MOST_POINTWISE_VALUES = 2_000_000
_SAMPLE = ("chain", "draw")


def inference_data(density: Density, draws: Draws, method: str, rng: np.random.Generator) -> xr.DataTree:
    model, (chains, count) = density.model, draws.theta.shape[:2]
    sample = {"chain": np.arange(chains), "draw": np.arange(count)}
    groups = {
        "posterior": xr.Dataset(_posterior(density, draws, rng), sample | _names(model)),
        "sample_stats": xr.Dataset({name: (_SAMPLE, values) for name, values in draws.stats.items()}, sample),
    } | _measurement_groups(density, draws, rng)
    if draws.elbo is not None:
        groups["elbo"] = xr.Dataset({"elbo": ("step", draws.elbo)})
    tree = xr.DataTree.from_dict(groups)
    tree.attrs = {"method": method} | draws.facts
    return tree


def _names(model: Model) -> dict[str, Any]:
    basis = model.basis
    names = {"term": basis.names, "equation": basis.states, "state": basis.states, "parameter": basis.parameters}
    names["run"] = [run.label for run in model.data.runs] if isinstance(model.data, Data) else []
    return {dim: list(labels) for dim, labels in names.items() if len(labels)}


def _posterior(density: Density, draws: Draws, rng: np.random.Generator) -> dict[str, Any]:
    model = density.model
    values = density.space.unknowns.values(draws.theta, draws.switches)
    variables = {
        "xi": (("term", "equation"), values.xi),
        "included": (("term", "equation"), _included(model, values.xi, draws.switches)),
        "sigma": (("state",), values.sigma),
    }
    if model.system is None:
        variables["x0"] = ("run", "state"), values.x0
    elif isinstance(model.data, Data):
        variables["x0"] = ("run", "state"), _first_measurements(model, values.sigma, rng)
    if model.basis.parameters:
        variables["parameters"] = ("parameter",), values.parameters
    if model.process_noise:
        variables["process_noise"] = ("state",), values.process_noise
        variables["x_end"] = ("run", "state"), _last_states(density, draws, rng)
    return {name: ((*_SAMPLE, *dims), np.array(array)) for name, (dims, array) in variables.items()}


def _included(model: Model, xi: np.ndarray, switches: np.ndarray) -> np.ndarray:
    _, certain = declared_terms(model.structure, xi.shape[-2:])
    if model.inclusion_threshold is not None:
        return certain | (np.abs(xi) > model.inclusion_threshold * model.scales.effect)
    feeds = 1.0 * (model.structure.matrix[:, model.coefficient_prior.order] != 0)
    return certain | (switches @ feeds.T > 0).reshape(xi.shape)


def _first_measurements(model: Model, sigma: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A regression has no x0 of its own, so a forecast starts from the first row, give or take its noise."""
    grid = model.grid
    first = rough_states(grid, model.basis, np.zeros(0))[grid.opens]
    return first + sigma[:, :, None] * rng.standard_normal((*sigma.shape[:2], *first.shape))


def _last_states(density: Density, draws: Draws, rng: np.random.Generator) -> np.ndarray:
    """A draw of each run's last state from the filter, for each draw of θ."""
    theta, switches = (part.reshape(draws.stats["lp"].size, -1) for part in (draws.theta, draws.switches))
    _, distinct, inverse = np.unique(theta, axis=0, return_index=True, return_inverse=True)
    ends = density.outputs(theta[distinct], switches[distinct], "ends")[0][inverse]
    size = len(density.model.basis.states)
    covariance = ends[..., size : size + size**2].reshape(*ends.shape[:2], size, size)
    sd = np.sqrt(np.maximum(np.einsum("...ii->...i", covariance), 1e-300))
    sizes, axes = np.linalg.eigh(covariance / sd[..., None] / sd[..., None, :])
    scatter = sd * (axes @ (np.sqrt(np.maximum(sizes, 0)) * rng.standard_normal(sizes.shape))[..., None])[..., 0]
    logged = density.model.log_states
    last = ends[..., :size] * np.exp(scatter * logged) + scatter * ~logged
    return last.reshape(*draws.theta.shape[:2], -1, size)


def _measurement_groups(density: Density, draws: Draws, rng: np.random.Generator) -> dict[str, xr.Dataset]:
    model, data, (chains, count) = density.model, density.data, draws.theta.shape[:2]
    nodes, columns = np.nonzero(data.measured)
    labels = {"obs_state": np.array(model.basis.states)[columns]}
    if model.system is None:
        runs = np.array([run.label for run in model.data.runs])
        labels |= {"obs_run": runs[model.grid.run[nodes]], "obs_time": model.grid.t[nodes]}
    coords: dict[str, Any] = {name: ("observation", values) for name, values in labels.items()}

    kept = np.arange(0, count, -(-chains * count * len(nodes) // _MOST_POINTWISE_VALUES))
    theta, switches = (part[:, kept].reshape(chains * len(kept), -1) for part in (draws.theta, draws.switches))
    outputs = density.outputs(theta, switches, "pointwise", "loc", "sd")
    pointwise, loc, sd = (part[:, nodes, columns] for part in outputs)
    best = pointwise.sum(axis=1).argmax()

    def by_draw(values: np.ndarray) -> xr.Dataset:
        variable = (*_SAMPLE, "observation"), values.reshape(chains, len(kept), -1)
        return xr.Dataset({"y": variable}, coords | {"chain": np.arange(chains), "draw": kept})

    residuals = {
        "standardised": (density.linked[nodes, columns] - loc[best]) / sd[best],
        "fitted": np.exp(loc[best]) if data.noise.logarithmic else loc[best],
    }
    return {
        "observed_data": xr.Dataset({"y": ("observation", data.y[nodes, columns])}, coords),
        "log_likelihood": by_draw(pointwise),
        "posterior_predictive": by_draw(data.noise.sample(loc, sd, rng)),
        "residuals": xr.Dataset({name: ("observation", values) for name, values in residuals.items()}, coords),
    }
