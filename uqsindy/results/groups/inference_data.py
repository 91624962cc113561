"""Draws of θ as an ArviZ DataTree, in the user's units and names."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from ...data.runs import Data
from ...inference.density import Density
from ...inference.draws import Draws
from ...model.model import Model
from ...model.observations import Direct
from ...model.scales import rough_states
from ...model.state_space import Filtered
from .. import population
from ..tables import declared_terms
from .leave_out import leave_one_out
from .prior_draws import log_prior, sample_prior

PRIOR_DRAWS = 2000
# A long record keeps replicates for fewer draws. Its log likelihood has to keep them all, since ArviZ pairs it
# with the posterior, so there neighbouring measurements share a term.
_MOST_REPLICATES = 2_000_000
_MOST_LIKELIHOOD_TERMS = 2000
_MOST_LIKELIHOOD_VALUES = 20_000_000
_SAMPLE = ("chain", "draw")


def inference_data(
    density: Density, draws: Draws, method: str, rng: np.random.Generator, among: int = 0
) -> xr.DataTree:
    """The groups that ArviZ knows, each with the meaning that it assumes; and `residuals` and `elbo`.

    If the draws will be mixed with others, `among` is how many there are in all.
    """
    model, (chains, count) = density.model, draws.theta.shape[:2]
    sample = {"chain": np.arange(chains), "draw": np.arange(count)}
    densities = log_prior(density.space.unknowns, *_pooled(draws))
    groups = {
        "posterior": xr.Dataset(_posterior(density, draws, rng), sample | _names(model)),
        "sample_stats": xr.Dataset({name: (_SAMPLE, values) for name, values in draws.stats.items()}, sample),
        "log_prior": xr.Dataset({name: (_SAMPLE, v.reshape(chains, count)) for name, v in densities.items()}, sample),
        **_measurement_groups(density, draws, max(among, chains * count), rng),
        "prior": _prior(model, rng),
    }
    if draws.elbo is not None:
        groups["elbo"] = xr.Dataset({"elbo": ("step", draws.elbo)})
    tree = xr.DataTree.from_dict(groups)
    tree.attrs = {"method": method} | draws.facts
    return tree


def upgraded(idata: xr.DataTree, model: Model) -> xr.DataTree:
    """The draws of a fit in format 1, as ArviZ needs them. They lack θ, so no `log_prior` can be had."""
    groups = {name: group.to_dataset() for name, group in idata.children.items()}
    groups["posterior"]["included"] = groups["posterior"]["included"].astype(float)
    if model.process_noise:  # Its terms are one step ahead, and ArviZ would take them to leave one out.
        del groups["log_likelihood"]
    with np.errstate(all="ignore"):
        tree = xr.DataTree.from_dict(groups | {"prior": _prior(model, np.random.default_rng(0))})
    tree.attrs = idata.attrs
    return tree


def _pooled(draws: Draws) -> tuple[np.ndarray, np.ndarray]:
    count = draws.stats["lp"].size
    return draws.theta.reshape(count, -1), draws.switches.reshape(count, -1)


def _names(model: Model) -> dict[str, Any]:
    basis = model.basis
    names = {"term": basis.names, "equation": basis.states, "state": basis.states, "parameter": basis.parameters}
    names["run"] = [run.label for run in model.data.runs] if isinstance(model.data, Data) else []
    if model.choices.correlated or not isinstance(model.observation, Direct):
        names["observed"] = model.data.names
    names["varying"] = list(model.choices.varying)
    return {dim: list(labels) for dim, labels in names.items() if len(labels)}


def _unknowns(model: Model, theta: np.ndarray, switches: np.ndarray) -> dict[str, tuple[tuple[str, ...], np.ndarray]]:
    """The dims and values of each quantity that has a prior, for θ (chain, draw, parameter)."""
    values = model.space.unknowns.values(theta, switches)
    variables = {
        "xi": (("term", "equation"), values.xi),
        # ArviZ cannot summarise booleans, or draw integers that never vary.
        "included": (("term", "equation"), _included(model, values.xi, switches).astype(float)),
        "sigma": _by_column(model, values.sigma),
    }
    if model.system is None:
        variables["x0"] = ("run", "state"), values.x0
    if model.basis.parameters:
        variables["parameters"] = ("parameter",), values.parameters
    if model.process_noise and not model.basis.noise_terms:
        variables["process_noise"] = ("state",), values.process_noise
    if model.choices.correlated:
        variables["noise_time"] = ("observed",), values.correlation_time
        variables["noise_share"] = ("observed",), values.correlated_share
    variables |= population.variables(model, values)
    return {name: ((*_SAMPLE, *dims), np.array(array)) for name, (dims, array) in variables.items()}


def _by_column(model: Model, sigma: np.ndarray) -> tuple[tuple[str, ...], np.ndarray]:
    """Where every column is a state, sigma goes by state, and is NaN for those that are not measured."""
    if not isinstance(model.observation, Direct):
        return ("observed",), sigma
    unmeasured = np.full((*sigma.shape[:-1], len(model.basis.states) - sigma.shape[-1]), np.nan)
    return ("state",), np.concatenate([sigma, unmeasured], axis=-1)


def _prior(model: Model, rng: np.random.Generator) -> xr.Dataset:
    theta, switches = sample_prior(model.space.unknowns, PRIOR_DRAWS, rng)
    sample = {"chain": [0], "draw": np.arange(PRIOR_DRAWS)}
    return xr.Dataset(_unknowns(model, theta[None], switches[None]), sample | _names(model))


def _posterior(density: Density, draws: Draws, rng: np.random.Generator) -> dict[str, Any]:
    model, by_run = density.model, (*_SAMPLE, "run", "state")
    variables = _unknowns(model, draws.theta, draws.switches)
    if model.system is not None and isinstance(model.data, Data):
        variables["x0"] = by_run, _first_measurements(model, variables["sigma"][1], rng)
    if isinstance(likelihood := density.space.likelihood, Filtered):
        theta, switches = _pooled(draws)
        _, distinct, inverse = np.unique(theta, axis=0, return_index=True, return_inverse=True)
        batches, last = (
            density.batches(theta[distinct], switches[distinct], ["beliefs"]),
            [run.stop - 1 for run in density.runs],
        )
        ends = np.concatenate([beliefs[:, last] for (beliefs,) in batches])[inverse]
        x, noise = likelihood.filter.sample(ends.reshape(*draws.theta.shape[:2], *ends.shape[1:]), rng)
        if model.process_noise:
            variables["x_end"] = by_run, x
        if model.choices.correlated:
            variables["noise_end"] = (*_SAMPLE, "run", "observed"), noise
    return variables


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


def _measurement_groups(density: Density, draws: Draws, among: int, rng: np.random.Generator) -> dict[str, xr.Dataset]:
    model, data, (chains, count) = density.model, density.data, draws.theta.shape[:2]
    nodes, columns = np.nonzero(data.measured)
    labels = {"obs_state": np.array(model.data.names if model.system is None else model.basis.states)[columns]}
    if model.system is None:
        runs = np.array([run.label for run in model.data.runs])
        labels |= {"obs_run": runs[model.grid.run[nodes]], "obs_time": model.grid.t[nodes]}
    coords: dict[str, Any] = {name: ("observation", values) for name, values in labels.items()}

    kept = np.arange(0, count, -(-among * len(nodes) // _MOST_REPLICATES))
    theta, switches = (part[:, kept].reshape(chains * len(kept), -1) for part in (draws.theta, draws.switches))
    outputs = density.outputs(theta, switches, "pointwise", "loc", "sd")
    pointwise, loc, sd = (part[:, nodes, columns] for part in outputs)
    best = pointwise.sum(axis=1).argmax()

    def by_draw(values: np.ndarray, kept: np.ndarray) -> xr.Dataset:
        dim, labels = ("observation", coords) if values.shape[1] == len(nodes) else ("block", {})
        variable = (*_SAMPLE, dim), values.reshape(chains, len(kept), -1)
        return xr.Dataset({"y": variable}, labels | {"chain": np.arange(chains), "draw": kept})

    residuals = {
        "standardised": (density.linked[nodes, columns] - loc[best]) / sd[best],
        "fitted": data.noise.unlink(loc[best]),
    }
    in_blocks = partial(_in_blocks, draws=among)
    terms = in_blocks(pointwise) if len(kept) == count else _log_likelihood(density, draws, in_blocks)
    if isinstance(density.space.likelihood, Filtered):
        terms = leave_one_out(density, *_pooled(draws), terms, in_blocks)
    return {
        "observed_data": xr.Dataset({"y": ("observation", data.y[nodes, columns])}, coords),
        "log_likelihood": by_draw(terms, np.arange(count)),
        "posterior_predictive": by_draw(data.noise.sample(loc, sd, rng), kept),
        "residuals": xr.Dataset({name: ("observation", values) for name, values in residuals.items()}, coords),
    }


def _log_likelihood(density: Density, draws: Draws, in_blocks: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Every draw's terms (draw, block), a batch at a time. Resampled draws repeat, and are evaluated once."""
    theta, switches = _pooled(draws)
    _, distinct, inverse = np.unique(np.hstack([theta, switches]), axis=0, return_index=True, return_inverse=True)
    batches = density.batches(theta[distinct], switches[distinct], ["pointwise"])
    return np.concatenate([in_blocks(part[:, density.data.measured]) for (part,) in batches])[inverse]


def _in_blocks(terms: np.ndarray, draws: int) -> np.ndarray:
    """Terms (draw, observation), summed over as few neighbours as the limits allow for a fit of so many draws."""
    size = -(-terms.shape[1] // min(_MOST_LIKELIHOOD_TERMS, _MOST_LIKELIHOOD_VALUES // draws))
    return np.add.reduceat(terms, np.arange(0, terms.shape[1], size), axis=1)
