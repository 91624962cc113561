"""One tree of draws from several error models, and the way back to each one's own.

The noise's variables mean something else under each error model. In `posterior` they are those of the most
probable one, and a draw of another borrows its neighbour's. Its own are in the group `noise_<error model>`.
"""

from collections.abc import Callable, Sequence
from copy import copy
from typing import Any

import numpy as np
import xarray as xr

from .draws import evenly_spaced
from .forecasts.forecast import Forecast

_NOISE = "sigma", "process_noise", "noise_time", "noise_share", "x_end", "noise_end"
_BY_DRAW = "posterior", "sample_stats", "log_prior", "log_likelihood", "posterior_predictive"


def mixed(trees: list[xr.DataTree], rng: np.random.Generator) -> xr.DataTree:
    """The trees' draws, interleaved at random but each in its own order. The first gives all that has no draws."""
    sizes = [tree["posterior"].sizes["draw"] for tree in trees]
    labels = rng.permutation(np.repeat(np.arange(len(trees), dtype=np.int8), sizes))
    places = [np.flatnonzero(labels == k) for k in range(len(trees))]
    groups = {name: group.to_dataset() for name, group in trees[0].children.items()}
    for name in _BY_DRAW if trees[1:] else ():
        own = [tree[name].to_dataset() for tree in trees]
        own = [each.assign_coords(draw=at[each["draw"].values]) for each, at in zip(own, places, strict=True)]
        groups |= _joined(name, own, sizes)
    stats = groups["sample_stats"]
    groups["sample_stats"] = stats.assign(error_model=(("chain", "draw"), np.tile(labels, (stats.sizes["chain"], 1))))
    tree = xr.DataTree.from_dict(groups)
    tree.attrs = trees[0].attrs
    return tree


def _joined(name: str, own: list[xr.Dataset], sizes: list[int]) -> dict[str, xr.Dataset]:
    first, extra = own[0], {}
    if name == "posterior":
        noises = [each[[variable for variable in _NOISE if variable in each]] for each in own]
        extra = {f"noise_{k}": noise for k, noise in enumerate(noises) if k}
        own = [
            each.drop_vars(list(noise)).merge(noises[0].reindex(draw=each["draw"], method="nearest"))
            for each, noise in zip(own, noises, strict=True)
        ]
    elif name == "log_prior":  # Only differences within an error model mean anything.
        own = [each - each.mean() for each in own]
    elif name == "posterior_predictive":  # A long record keeps replicates for some draws only.
        kept = min(each.sizes["draw"] / size for each, size in zip(own, sizes, strict=True))
        counts = [max(round(kept * size), 1) for size in sizes]
        own = [each.isel(draw=evenly_spaced(each.sizes["draw"], n)) for each, n in zip(own, counts, strict=True)]
    # A draw that was resampled took no steps, and has no statistics of a sampler.
    blank: dict[Any, Any] = {key: np.nan if name == "sample_stats" and key != "n_steps" else 0 for key in first}
    filled = [
        each.assign({key: (each["draw"] * each["chain"] * 0 + blank[key]).T for key in first if key not in each})
        for each in own
    ]
    joined = xr.concat(
        [each[list(first)] for each in filled], "draw", coords="minimal", compat="override", join="exact"
    )
    return {name: joined.sortby("draw")} | extra


def error_model_of_draws(idata: xr.DataTree) -> np.ndarray:
    """The position of each (draw,)'s error model, which is the same in every chain."""
    stats = idata.children.get("sample_stats")
    if stats is None or "error_model" not in stats:
        return np.zeros(idata["posterior"].sizes["draw"], int)
    return stats.to_dataset()["error_model"].values[0]


def own_draws(idata: xr.DataTree, sample: xr.Dataset, position: int) -> xr.Dataset:
    """The draws of one error model, with its own noise, as a fit of it alone would hold them."""
    own = sample.isel(draw=error_model_of_draws(idata) == position)
    if not position:
        return own
    return own.drop_vars(_NOISE, errors="ignore").merge(idata[f"noise_{position}"].to_dataset())


def shares(parts: Sequence[tuple[Any, xr.Dataset]], count: int) -> list[int]:
    """How many of at most `count` draws each part supplies."""
    sizes = np.array([sample.sizes["chain"] * sample.sizes["draw"] for _, sample in parts])
    return np.diff(np.round(min(count / sizes.sum(), 1) * np.cumsum([0, *sizes]))).astype(int).tolist()


def forecast(
    parts: Sequence[tuple[Any, xr.Dataset]], predict: Callable[..., Forecast], seed: int, count: int
) -> Forecast:
    """One forecast of `count` draws, from `predict(model, sample, seed, count)` for each error model."""
    if len(parts) == 1 or count < 1:
        return predict(*parts[0], seed, count)
    length, forecasts, rows = sum(sample.sizes["draw"] for _, sample in parts), [], []
    for k, ((model, sample), share) in enumerate(zip(parts, shares(parts, count), strict=True)):
        if share:
            forecasts.append(predict(model, sample, seed * len(parts) + k, share))
            chain, draw = np.divmod(forecasts[-1].draws["draw"].values, sample.sizes["draw"])
            rows.append(chain * length + sample["draw"].values[draw])

    def joined(arrays: list[xr.DataArray]) -> xr.DataArray:
        return xr.concat(arrays, "draw").assign_coords(draw=np.concatenate(rows)).sortby("draw")

    whole = copy(forecasts[0])
    whole.draws, whole._measure = (
        joined([f.draws for f in forecasts]),
        lambda: joined([f._measure() for f in forecasts]),
    )
    return whole
