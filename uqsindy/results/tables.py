"""The posterior's figures as tables, in the user's units."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr

from .draws import Ranking, pooled
from .forecasts.bands import check_probability

if TYPE_CHECKING:
    from ..library.known.structure import Structure

STATISTICS = ("mean", "sd", "lower", "upper")
COEFFICIENT_COLUMNS = ("probability", "mean_all_models", "sd_all_models", *(f"{s}_if_present" for s in STATISTICS))


def statistics(values: np.ndarray, prob: float) -> list[float]:
    """The mean, the sd, and the ends of the central interval that holds `prob`."""
    check_probability(prob)
    if not len(values):
        return [np.nan] * len(STATISTICS)
    lower, upper = np.quantile(values, [(1 - prob) / 2, (1 + prob) / 2])
    return [values.mean(), values.std(ddof=1) if len(values) > 1 else np.nan, lower, upper]


def coefficient_table(values: np.ndarray, present: np.ndarray, index: pd.Index, prob: float) -> pd.DataFrame:
    """Summarise draws of shape (draw, coefficient), over all models and where each is present."""
    rows = [
        [here.mean(), *statistics(column, prob)[:2], *statistics(column[here], prob)]
        for column, here in zip(values.T, present.T, strict=True)
    ]
    return pd.DataFrame(rows, index=index, columns=COEFFICIENT_COLUMNS, dtype=float)


def term_table(sample: xr.Dataset, prob: float) -> pd.DataFrame:
    """One row for each term of each equation."""
    values, present = (pooled(sample[name]).transpose(0, 2, 1) for name in ("xi", "included"))
    index = pd.MultiIndex.from_product([sample.indexes["equation"], sample.indexes["term"]])
    count = len(values)
    return coefficient_table(values.reshape(count, -1), present.reshape(count, -1).astype(bool), index, prob)


def declared_terms(structure: Structure, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Which entries of Ξ were inferred, and which the user put in every model."""
    touched = structure.matrix != 0
    present = touched[:, structure.required].any(axis=1) | (structure.offset != 0)
    return touched.any(axis=1).reshape(shape), present.reshape(shape)


def shared_draws(sample: xr.Dataset, structure: Structure) -> xr.DataArray:
    """Draws (chain, draw, shared) of the coefficients that have a name or tie terms; 0 where absent.

    One that Ξ does not determine, such as a transfer that other transfers can mimic, is left out.
    """
    touched = structure.matrix != 0
    tied = touched[touched[:, touched.sum(axis=0) > 1].any(axis=1)].any(axis=0)
    tied |= np.array([name.isidentifier() for name in structure.names], dtype=bool)
    rows = touched[:, tied].any(axis=1)
    matrix = structure.matrix[np.ix_(rows, tied)]
    inverse = np.linalg.pinv(matrix)
    inverse[np.abs(inverse) < 1e-12 * np.abs(inverse).max(initial=0)] = 0
    determined = np.isclose(np.diag(inverse @ matrix), 1)

    xi = sample["xi"].values
    entries = (xi.reshape(*xi.shape[:2], -1) - structure.offset)[..., rows]
    values = entries @ inverse[determined].T
    rounding = 1e-10 * np.abs(entries) @ np.abs(inverse[determined]).T
    names = np.array(structure.names, dtype=str)[tied][determined]
    values = np.where(np.abs(values) > rounding, values, 0.0)
    return xr.DataArray(values, {"shared": names}, ("chain", "draw", "shared"))


def scalars(sample: xr.Dataset, variable: str) -> Iterator[tuple[tuple[str, ...], np.ndarray]]:
    """The labels and (chain, draw) values of each entry of a variable that the fit has."""
    if variable not in sample:
        return
    array = sample[variable]
    labels = [array[dim].values for dim in array.dims[2:]]
    for position in np.ndindex(array.shape[2:]):
        values = array.values[(..., *position)]
        if not np.isnan(values).all():
            yield tuple(str(names[k]) for names, k in zip(labels, position, strict=True)), values


def model_table(ranking: Ranking, terms: list[str], equations: list[str], top: int | None) -> pd.DataFrame:
    """One row for each model: its probability, its size and each equation's terms."""
    supports = ranking.supports[:top]
    names = np.array(terms, dtype=object)
    table = pd.DataFrame({"probability": ranking.probabilities[:top], "terms": supports.sum(axis=(1, 2))})
    for k, equation in enumerate(equations):
        table[equation] = [", ".join(names[support[:, k]]) for support in supports]
    return table.set_axis(pd.RangeIndex(1, len(table) + 1, name="rank"))


def arviz_summary(sample: xr.Dataset, prob: float, importance_ess: float | None = None) -> pd.DataFrame:
    """ArviZ's summary over all models, with each coefficient's figures given that it is present."""
    import arviz_stats

    check_probability(prob)
    variables = [
        name for name in sample.data_vars if name not in ("included", "x_end", "noise_end") and sample[name].size
    ]
    # A coefficient that never varies has no R-hat; NaN says so without a warning.
    with np.errstate(invalid="ignore", divide="ignore"):
        table = arviz_stats.summary(sample[variables], ci_prob=prob, ci_kind="eti", round_to="none")
    table = pd.DataFrame(table).dropna(subset="mean")
    if importance_ess is not None:
        table[["ess_bulk", "ess_tail"]] = min(importance_ess, sample.sizes["chain"] * sample.sizes["draw"])
    terms = term_table(sample, prob)[["probability", "mean_if_present", "sd_if_present"]]
    return table.join(terms.set_axis([f"xi[{term}, {equation}]" for equation, term in terms.index]))
