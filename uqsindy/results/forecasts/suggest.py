"""Which experiment would best tell the rival models apart.

Each rival's predicted measurements are summarised by a Gaussian. The information that a measurement
carries about the model is then at least -Σ_i p_i log Σ_j p_j exp(-B_ij), where B is the Bhattacharyya
distance between two of them (Kolchinsky and Tracey, Entropy 19:361, 2017).
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from ...data.runs import Data
from ...dynamics.arguments import start_state
from ...errors import DataError, ModelError
from ..draws import Ranking, evenly_spaced, take
from .driving import Changes
from .trajectories import check_continuation, continue_run, forecast_times, measure, start_afresh

if TYPE_CHECKING:
    from ...model.model import Model

MOST_RIVALS = 8
DRAWS_PER_RIVAL = 100
LEAST_DRAWS = 20
DIRECTIONS = 8
DEFAULT_STARTS = 32
MOST_TIMES = 200
MOST_FAILED = 0.1


def suggest(
    model: Model,
    sample: xr.Dataset,
    ranking: Ranking,
    x0: Any,
    t: Any,
    run: Any,
    inputs: Any,
    seed: int,
    doses: Any = None,
) -> pd.DataFrame:
    """`Posterior.suggest`."""
    if not isinstance(model.data, Data):
        raise ModelError("suggest ranks experiments on time series, not on fields.")
    rows, rival = _rival_draws(ranking)
    draws = take(sample, rows)
    weights = ranking.probabilities[: rival.max() + 1] / ranking.probabilities[: rival.max() + 1].sum()
    index = 0 if run is None else model.data.run_index(run)
    record, changes = model.data.runs[index], Changes(inputs, doses)
    outcomes: Iterator[np.ndarray]
    if x0 is None and t is not None:
        times = forecast_times(model.data, t)
        check_continuation(model, index, times)
        candidates = pd.DataFrame({model.data.time_name: times})
        states = continue_run(model, draws, index, times, changes, seed)
        outcomes = (states[:, [k]] for k in range(len(times)))
    else:
        times = record.t[evenly_spaced(len(record.t), MOST_TIMES)] if t is None else forecast_times(model.data, t)
        starts = _candidate_starts(model, sample, DEFAULT_STARTS if x0 is None else x0, seed)
        candidates = pd.DataFrame(starts, columns=list(model.basis.states))[list(model.basis.physical)]
        tiled = (np.tile(start, (len(rows), 1)) for start in starts)
        outcomes = (start_afresh(model, draws, start, times, record, changes, seed) for start in tiled)
    scores = pd.DataFrame(
        [_score(model, draws, states, rival, weights, seed) for states in outcomes],
        columns=["information", "separation", "failed"],
    )
    order = scores.sort_values(["information", "separation"], ascending=False, kind="stable").index
    return pd.concat([candidates, scores], axis=1).loc[order].rename_axis("candidate")


def _rival_draws(ranking: Ranking) -> tuple[np.ndarray, np.ndarray]:
    """Some draws of each leading model, and the rank of the model that each belongs to."""
    groups = [np.flatnonzero(ranking.rank_of_draw == rank) for rank in range(MOST_RIVALS)]
    groups = [rows[evenly_spaced(len(rows), DRAWS_PER_RIVAL)] for rows in groups if len(rows) >= LEAST_DRAWS]
    if len(groups) < 2:
        raise ModelError(
            f"No rivals to tell apart: fewer than two models have {LEAST_DRAWS} draws, and the best has "
            f"probability {ranking.probabilities[0]:.2f}. To weigh rarer ones, fit with more draws."
        )
    return np.concatenate(groups), np.repeat(np.arange(len(groups)), list(map(len, groups)))


def _candidate_starts(model: Model, sample: xr.Dataset, x0: Any, seed: int) -> np.ndarray:
    if isinstance(x0, int | np.integer):
        return _spread_starts(model, sample, int(x0), seed)
    rows: Any = pd.DataFrame(x0).to_dict("records") if isinstance(x0, Mapping | pd.DataFrame) else x0
    if np.isscalar(x0) or not len(rows):
        raise DataError("x0 holds no candidates. Give several starts as (candidate, state), or how many to try.")
    return np.array([start_state(model.basis, row) for row in rows])


def _spread_starts(model: Model, sample: xr.Dataset, count: int, seed: int) -> np.ndarray:
    """A Latin hypercube over twice the states' range. A state that kept one sign keeps it."""
    from scipy.stats import qmc

    if count < 1:
        raise DataError(f"x0 asks for {count} candidate starts. Ask for at least one.")
    seen = np.vstack([model.grid.y, sample["x0"].mean(("chain", "draw")).values])
    least, most = np.nanmin(seen, axis=0), np.nanmax(seen, axis=0)
    low, high = least - (most - least) / 2, most + (most - least) / 2
    low = np.where(least >= 0, np.maximum(low, least / 2), low)
    high = np.where(most <= 0, np.minimum(high, most / 2), high)
    return low + (high - low) * qmc.LatinHypercube(len(low), seed=seed).random(count)


def _score(
    model: Model, draws: xr.Dataset, states: np.ndarray, rival: np.ndarray, weights: np.ndarray, seed: int
) -> tuple[float, float, float]:
    """The information, separation and failed share of one experiment's (draw, time, state) outcomes."""
    dead = ~np.isfinite(states).all(axis=2)
    failed = float(dead.any(axis=1) @ (weights / np.bincount(rival))[rival])
    # Only times that nearly all draws of every rival reach can be compared.
    usable = np.all([dead[rival == k].mean(axis=0) <= MOST_FAILED for k in range(len(weights))], axis=0)
    if not usable.any():
        return 0.0, 0.0, failed
    alive = ~dead[:, usable].any(axis=1)
    signal = _in_noise_units(model, draws.isel(draw=alive), states[alive][:, usable], seed)
    distance = bhattacharyya([signal[rival[alive] == k] for k in range(len(weights))])
    pairs = np.outer(weights, weights) - np.diag(weights**2)
    # Two equal Gaussians that lie d sds apart have a Bhattacharyya distance of d²/8.
    separation = np.sum(pairs * np.sqrt(8 * distance)) / pairs.sum()
    return information_bound(distance, weights), float(separation), failed


def _in_noise_units(model: Model, draws: xr.Dataset, states: np.ndarray, seed: int) -> np.ndarray:
    """The measured states divided by their noise, in the few directions in which the draws differ most."""
    count = len(model.data.names)
    clean, noisy = states[..., :count], measure(model, draws, states, seed)[..., :count]
    if model.noise == "lognormal":
        clean, noisy = (np.log(np.maximum(values, np.finfo(float).tiny)) for values in (clean, noisy))
    noise = np.nanstd(noisy - clean, axis=0)
    signal = ((clean - clean.mean(axis=0)) / np.where(noise > 0, noise, np.inf)).reshape(len(clean), -1)
    left, singular, _ = np.linalg.svd(signal, full_matrices=False)
    return (left * singular)[:, :DIRECTIONS]


def bhattacharyya(groups: list[np.ndarray]) -> np.ndarray:
    """The distance between each pair of (draw, direction) clouds, seen through noise of unit variance."""
    means = np.array([group.mean(axis=0) for group in groups])
    covariances = np.array([np.atleast_2d(np.cov(group.T)) for group in groups]) + np.eye(means.shape[1])
    average = (covariances[:, None] + covariances) / 2
    gap = means[:, None] - means
    mahalanobis = np.sum(gap * np.linalg.solve(average, gap[..., None])[..., 0], axis=-1)
    own = np.linalg.slogdet(covariances)[1]
    return np.maximum(mahalanobis / 8 + np.linalg.slogdet(average)[1] / 2 - (own[:, None] + own) / 4, 0)


def information_bound(distance: np.ndarray, weights: np.ndarray) -> float:
    """The lower bound in bits that heads this module."""
    return max(float(-weights @ np.log2(np.exp(-distance) @ weights)), 0.0)
