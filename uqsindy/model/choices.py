"""What a model settles beyond the user's statements, and first guesses at it from the data alone."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..data.runs import Data
from ..errors import DataError, ModelError
from .families import FAMILIES, Family
from .grid import Grid
from .scales import Scales, noise_guess, rms, wiggles


@dataclass(frozen=True, eq=False)
class Choices:
    """The settled details of a model.

    Attributes:
        noise: The name of the noise family.
        noise_note: How it was chosen.
        background: For each measured state, where proportional noise stops shrinking.
        steps: How many solver steps lead to each node.
        stiff: Whether the solver is implicit.
        process_floor: The least process noise of each state, or None for the exact ODE.
        process_centre, sigma_centre: Where a first fit with process noise put that noise and sigma.
        widening: For each equation, the factor by which its default prior scales were widened.
        featureless: True for a state that looks like white noise. Its terms get low prior odds.
        searched: True once these rest on a fit, and not on the raw data alone.
    """

    noise: str
    noise_note: str
    background: np.ndarray
    steps: np.ndarray
    stiff: bool
    process_floor: np.ndarray | None
    widening: np.ndarray
    featureless: np.ndarray
    process_centre: np.ndarray | None = None
    sigma_centre: np.ndarray | None = None
    searched: bool = False


def check_noise_suits(noise: Family, data: Data, starts: Mapping[str, Any], sigma_prior: Mapping[str, Any]) -> None:
    for name in data.names:
        if noise.logarithmic and np.min(starts.get(name, 1)) <= 0:
            raise ModelError(
                f'Log-normal noise needs positive states, but {name!r} starts at or below 0. Use noise="normal".'
            )
    if (bars := data.runs[0].errors) is not None:
        if noise.name in ("counts", "proportional"):
            raise ModelError(f'Error bars and {noise.name} noise both say how the noise varies. Use noise="normal".')
        if clash := [
            name for name, column in zip(data.names, bars.T, strict=True) if name in sigma_prior and (column > 0).any()
        ]:
            raise ModelError(f"{clash[0]!r} has error bars, so it has no sigma. Leave it out of sigma_prior.")
    for run in data.runs:
        if (bad := noise.unsuitable(run.x)).any():
            row, column = np.argwhere(bad)[0]
            where = f" in run {run.label!r}" if len(data.runs) > 1 else ""
            raise DataError(
                f"{noise.title} noise needs {noise.needs}, but {data.names[column]!r} is "
                f"{run.x[row, column]:g} at {data.time_name} {run.t[row]:g}{where}. "
                'Use noise="normal", or leave the cell empty if it was not measured.'
            )


def suitable_noises(grid: Grid, starts: list[Any]) -> list[Family]:
    """The families that could have produced the data. Known error bars settle how the noise varies."""
    names = list(FAMILIES) if np.isnan(grid.errors).all() else ["normal", "student"]
    # A state that is absent from a run, and recorded as exactly zero, would pass for noise that shrinks with it.
    absent = any(
        (np.nansum(np.abs(grid.y[run]), axis=0) == 0)[grid.measured[run].any(axis=0)].any() for run in grid.runs
    )
    names = [name for name in names if name != "proportional" or not absent]
    families = [FAMILIES[name] for name in names if not FAMILIES[name].unsuitable(grid.y).any()]
    return [noise for noise in families if not noise.logarithmic or min(map(np.min, starts)) > 0]


def likely_noise(grid: Grid, candidates: list[Family]) -> Family:
    """Normal or log-normal: whichever scale makes the record smoother, with the Jacobian counted."""
    columns = [y for y, known in zip(grid.y.T, grid.measured.T, strict=True) if known.any()]

    def evidence(noise: Family) -> float:
        sizes = [
            max(float(rms(wiggles(grid, noise.link(y)))), noise.least_sigma * noise.sigma_unit(y)) for y in columns
        ]
        fit = -sum(np.isfinite(y).sum() * np.log(size) for y, size in zip(columns, sizes, strict=True))
        return float(fit - (np.nansum(np.log(grid.y)) if noise.logarithmic else 0) - noise.handicap)

    return max((noise for noise in candidates if noise.name in ("normal", "lognormal")), key=evidence)


def link_spread(grid: Grid, scales: Scales, noise: Family) -> np.ndarray:
    """How much each state varies, on the scale on which its noise acts."""
    pairs = zip(grid.y.T, grid.measured.T, scales.spread, strict=True)
    return np.array([np.nanstd(noise.link(y)) if known.any() else spread for y, known, spread in pairs])


def resolution(grid: Grid, scales: Scales, noise: Family, measured: np.ndarray | None = None) -> np.ndarray:
    """The noise of every state on the link's scale, given or guessed for the measured ones.

    A state that is not measured counts as known to the same share of its spread as the others.
    """
    spread = link_spread(grid, scales, noise)
    if measured is None:
        measured = np.array([noise_guess(grid, noise.link(y)) for y in grid.y.T[grid.measured.any(axis=0)]])
    share = np.maximum(measured / spread[: len(measured)], Family.least_sigma)
    return spread * np.append(share, np.full(len(spread) - len(share), np.exp(np.log(share).mean())))


def process_floor(grid: Grid, noise_sd: np.ndarray) -> np.ndarray:
    """A process noise that is far below the measurement noise, yet lets a chaotic record be followed."""
    return 0.003 * noise_sd / np.sqrt(grid.typical_step)


def steps_for_pace(grid: Grid, scales: Scales, steps_per_spread: float, most: int) -> np.ndarray:
    """Steps for each node, in proportion to how far the quickest state typically moves."""
    reach = grid.spans.length * np.max(scales.rate / scales.spread)
    return np.clip(np.ceil(steps_per_spread * reach - 1e-6), 1, most).astype(int)
