"""Measurements of forecast states under a model's noise: simulating them, and scoring real ones."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import xarray as xr

if TYPE_CHECKING:
    from ...data.runs import Run
    from ...model.model import Model


class Lasting(NamedTuple):
    """The correlated part of the noise: its share (draw, 1, column) of the variance, and its unit values."""

    share: np.ndarray
    values: np.ndarray


def lasting_noise(
    draws: xr.Dataset, t: np.ndarray, rng: np.random.Generator, end: tuple[float, np.ndarray] | None = None
) -> Lasting:
    """Correlated noise (draw, time, column) at any times. From the time in `end` on, it continues those values."""
    times, place = np.unique(t if end is None else np.append(t, end[0]), return_inverse=True)
    duration = draws["noise_time"].values[:, None]
    memory = np.exp(-np.diff(times, prepend=-np.inf)[:, None] / duration)
    values = np.sqrt(1 - memory**2) * rng.standard_normal(memory.shape)
    for k in range(1, len(times)):
        values[:, k] += memory[:, k] * values[:, k - 1]
    if end is not None:
        last = place[-1]
        fading = np.exp(-(times[last:, None] - end[0]) / duration)
        values[:, last:] += fading * (end[1] - values[:, last])[:, None]
    return Lasting(draws["noise_share"].values[:, None], values[:, place[: len(t)]])


def add_noise(
    model: Model, states: np.ndarray, sigma: np.ndarray, rng: np.random.Generator, lasting: Lasting | None = None
) -> np.ndarray:
    """Simulated measurements of the columns' values (draw, time, ..., column), for sigma (draw, column)."""
    with np.errstate(all="ignore"):
        loc, sd = _spread_about(model, states, sigma)
        if lasting is not None:
            loc, sd = loc + sd * np.sqrt(lasting.share) * lasting.values, sd * np.sqrt(1 - lasting.share)
        noisy = model.family.sample(loc, sd, rng)
    # Noise on the log scale is undefined where a forecast has crossed zero, and negligible near it.
    return np.where(np.isnan(noisy), states[..., : noisy.shape[-1]], noisy)


def log_density(model: Model, run: Run, states: np.ndarray, sigma: np.ndarray) -> np.ndarray:
    """The log density (draw, time, column) of a run's measurements, given each draw's values of the columns."""
    noise, y, errors, side = model.family, run.x, run.errors, run.censored
    with np.errstate(all="ignore"):
        loc, sd = _spread_about(model, states, sigma)
        if errors is not None:
            sd = np.where(np.isnan(errors), sd, errors * noise.link_slope(y))
        density = noise.log_density(y, loc, sd)
        return (
            density if side is None else np.where(side, noise.log_tail(np, side * (noise.link(y) - loc) / sd), density)
        )


def _spread_about(model: Model, states: np.ndarray, sigma: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    noise, width = model.family, len(model.data.names)
    sigma = sigma[:, :width].reshape(len(sigma), *[1] * (states.ndim - 2), width)
    loc = noise.link(states[..., :width])
    return loc, noise.sd(np, loc, sigma, model.choices.background)
