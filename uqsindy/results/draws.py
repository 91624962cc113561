"""Posterior draws as plain arrays: pooled, thinned, and grouped by the model that they belong to."""

from dataclasses import dataclass

import numpy as np
import xarray as xr


def pooled(variable: xr.DataArray) -> np.ndarray:
    """The values of a (chain, draw, ...) variable, with the chains joined end to end."""
    return variable.values.reshape(variable.shape[0] * variable.shape[1], *variable.shape[2:])


def within_tails(values: np.ndarray) -> np.ndarray:
    """The draws of (draw, unknown) that lie in the central 90% of every unknown whose tail drags its mean away.

    Whole draws are dropped, so that the means keep the relations between unknowns, which medians would not.
    """
    low, first, third, high = np.quantile(values, [0.05, 0.25, 0.75, 0.95], axis=0)
    dragged = (values.mean(axis=0) < first) | (values.mean(axis=0) > third)
    kept = ~(dragged & ((values < low) | (values > high))).any(axis=1)
    return kept if kept.any() else ~kept


def take(sample: xr.Dataset, rows: np.ndarray) -> xr.Dataset:
    """The draws at these positions of the joined chains, along one dimension `draw`."""
    chain, draw = np.divmod(rows, sample.sizes["draw"])
    picked = sample.drop_vars(["chain", "draw"], errors="ignore").isel(
        chain=xr.Variable("row", chain), draw=xr.Variable("row", draw)
    )
    return picked.rename(row="draw").assign_coords(draw=rows)


def evenly_spaced(total: int, count: int) -> np.ndarray:
    """At most `count` positions spread evenly over `range(total)`."""
    count = min(count, total)
    return np.arange(count) * total // count


def thin(sample: xr.Dataset, count: int) -> xr.Dataset:
    """At most `count` draws, spread evenly over all chains."""
    if count < 1:
        raise ValueError(f"draws is {count}. Ask for at least one.")
    return take(sample, evenly_spaced(sample.sizes["chain"] * sample.sizes["draw"], count))


@dataclass(frozen=True)
class Ranking:
    """The distinct sets of terms among the draws, most probable first."""

    supports: np.ndarray  # (model, term, equation), bool
    probabilities: np.ndarray  # (model,)
    rank_of_draw: np.ndarray  # (draw,)

    def needed_for(self, probability: float) -> int:
        """How many of the leading models it takes to hold this much probability."""
        return int(np.searchsorted(np.cumsum(self.probabilities), probability - 1e-9)) + 1


def rank_models(included: np.ndarray) -> Ranking:
    """Group draws of shape (draw, term, equation) by the terms that they hold."""
    flat = included.reshape(len(included), -1).astype(bool)
    _, first, model_of_draw, counts = np.unique(
        np.packbits(flat, axis=1), axis=0, return_index=True, return_inverse=True, return_counts=True
    )
    # Where counts tie, as in a diffuse posterior, prefer the model nearest the terms' own probabilities.
    disagreement = np.abs(flat[first] - flat.mean(axis=0)).sum(axis=1)
    order = np.lexsort((disagreement, -counts))
    return Ranking(
        supports=included[first[order]].astype(bool),
        probabilities=counts[order] / len(flat),
        rank_of_draw=np.argsort(order)[model_of_draw.ravel()],
    )
