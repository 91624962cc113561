"""Measurements of forecast states under a model's noise: simulating them, and scoring real ones."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ...model.families import FAMILIES

if TYPE_CHECKING:
    from ...model.model import Model


def add_noise(model: Model, states: np.ndarray, sigma: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Simulated measurements of the measured states (draw, time, ..., state), for sigma (draw, state)."""
    with np.errstate(all="ignore"):
        noisy = FAMILIES[model.noise].sample(*_spread_about(model, states, sigma), rng)
    # Noise on the log scale is undefined where a forecast has crossed zero, and negligible near it.
    return np.where(np.isnan(noisy), states[..., : noisy.shape[-1]], noisy)


def log_density(model: Model, y: np.ndarray, states: np.ndarray, sigma: np.ndarray, errors: Any) -> np.ndarray:
    """The log density (draw, time, state) of measurements y (time, state) given each draw's states."""
    noise = FAMILIES[model.noise]
    with np.errstate(all="ignore"):
        loc, sd = _spread_about(model, states, sigma)
        if errors is not None:
            sd = np.where(np.isnan(errors), sd, errors / (y if noise.logarithmic else 1))
        return noise.log_density(y, loc, sd)


def _spread_about(model: Model, states: np.ndarray, sigma: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    noise, width = FAMILIES[model.noise], len(model.data.names)
    sigma = sigma[:, :width].reshape(len(sigma), *[1] * (states.ndim - 2), width)
    loc = noise.link(states[..., :width])
    return loc, noise.sd(np, loc, sigma, model.choices.background)
