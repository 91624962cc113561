"""Runs that differ: which coefficients do and by how much, and the equations of one run."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from ..data.names import position
from ..errors import ModelError
from .draws import pooled
from .forecasts.bands import check_probability

if TYPE_CHECKING:
    from ..model.model import Model
    from ..model.priors.unknowns import Values


def variables(model: Model, values: Values) -> dict[str, tuple[tuple[str, ...], np.ndarray]]:
    """The dims and draws that `idata` holds of the unknowns that may vary."""
    if (variation := model.priors.variation) is None:
        return {}
    return {
        "population": (("varying",), values.population),
        "run_sd": (("varying",), values.run_sd * variation.reported(values.population)),
        "run_value": (("run", "varying"), values.run_values),
    }


def named_draws(model: Model, sample: xr.Dataset, name: str, index: int | None) -> xr.DataArray:
    """`Posterior.parameter`, for the run at this position."""
    sources = {"parameters": "parameter", "shared_coefficient": "shared", "population": "varying"}
    if index is not None and "run_value" in sample:
        sample = sample.assign(population=sample["run_value"].isel(run=index, drop=True))
    draws = {
        str(label): (variable, {dim: label})
        for variable, dim in sources.items()
        if variable in sample
        for label in sample.indexes[dim]
    }
    if not draws:
        raise ModelError("This fit has no named unknowns. coefficients() gives its terms, and Known names them.")
    variable, where = draws[list(draws)[position(name, list(draws), "named unknown", ModelError)]]
    return sample[variable].sel(where, drop=True).rename(name)


def variation_table(model: Model, sample: xr.Dataset, prob: float) -> pd.DataFrame:
    """`Posterior.variation`. Where the runs were fitted as identical, it rests on the search's linearisation."""
    check_probability(prob)
    if "run_sd" in sample:
        sds = zip(sample.indexes["varying"], pooled(sample["run_sd"]).T, strict=True)
        chances = {name: (sd[sd > 0], np.full(np.count_nonzero(sd), 1 / len(sd))) for name, sd in sds}
    else:
        chances = {name: (sds, weights) for name, (sds, weights) in model.choices.differences.items()}
    rows = {name: [weights.sum(), *_quantiles(sds, weights, prob)] for name, (sds, weights) in chances.items()}
    table = pd.DataFrame.from_dict(rows, "index", float, ["probability", "sd", "lower", "upper"])
    return table.clip(upper=[1, np.inf, np.inf, np.inf], axis=1).rename_axis("coefficient")


def _quantiles(values: np.ndarray, weights: np.ndarray, prob: float) -> Any:
    """The median and the central interval."""
    if not weights.sum() > 0:
        return [np.nan] * 3
    order = np.argsort(values)
    levels = (np.cumsum(weights[order]) - weights[order] / 2) / weights.sum()
    return np.interp([0.5, (1 - prob) / 2, (1 + prob) / 2], levels, values[order])


def of_run(model: Model, draws: xr.Dataset, index: int | None, seed: int = 0) -> xr.Dataset:
    """The draws with the coefficients of one fitted run or, for None, of a new run from the population."""
    if "run_value" not in draws or (variation := model.priors.variation) is None:
        return draws
    centre = draws["population"].values
    if index is None:
        deviations = np.random.default_rng([seed, 2]).standard_normal(centre.shape)
        own = variation.moved(np, centre, draws["run_sd"].values / variation.reported(centre) * deviations)
    else:
        own = draws["run_value"].values[..., index, :]
    inner = draws["parameters"].values if "parameters" in draws else 0.0
    law = zip(("xi", "parameters"), variation.law(np, draws["xi"].values, inner, own - centre), strict=True)
    return draws.drop_vars("run_value").assign({name: draws[name].copy(data=new) for name, new in law if name in draws})
