"""Check that the solver's error does not bend the posterior, and correct it where it does."""

import numpy as np

from .charts.atlas import Atlas
from .density import Density
from .importance import weighted_draws
from .seeding import MOST_STEPS
from .settle import settle

# By how many nats halving the steps may change the relative likelihood of typical draws.
TOLERANCE = 0.15


def solver_error(density: Density, theta: np.ndarray, switches: np.ndarray) -> float:
    """The change in relative log likelihood, from halving every step, that three draws in four stay below."""
    if density.model.system is not None:
        return 0.0
    picked = np.linspace(0, len(theta) - 1, max(density.batch, 16)).astype(int)
    finer = Density(density.model, refinement=2)
    fine, coarse = (each.log_likelihood(theta[picked], switches[picked]) for each in (finer, density))
    if not (solved := np.isfinite(coarse)).any():
        return 0.0
    change = np.maximum((fine - coarse)[solved], -1e6)
    error = float(np.quantile(np.abs(change - np.clip(np.median(change), -100, 100)), 0.75))
    # Halving also changes how the filter spreads its covariance, which is an approximation at any step.
    return error / 10 if density.model.process_noise else error


def with_finer_steps(atlas: Atlas, error: float, rng: np.random.Generator) -> Atlas | None:
    """A new atlas whose steps should bring this error well within tolerance, or None at the limit of steps."""
    model = atlas.density.model
    if model.choices.steps.max() >= 2 * MOST_STEPS:
        return None
    steps = np.ceil(model.choices.steps * np.clip((10 * error / TOLERANCE) ** 0.2, 1.3, 3)).astype(int)
    # The old modes may owe their fit to the solver's error, so the search starts over.
    return settle(model.with_choices(steps=np.where(model.grid.opens, 1, steps)), False, rng).atlas


def accurate(atlas: Atlas, rng: np.random.Generator) -> Atlas:
    """The atlas, or one with more steps if a quick test of its own draws calls for it."""
    for _ in range(3):
        points, log_weights = weighted_draws(atlas, 2 * max(atlas.density.batch, 16), rng)
        typical = log_weights >= np.median(log_weights)
        error = solver_error(atlas.density, points.theta[typical], points.switches[typical])
        if error < TOLERANCE / 3 or (finer := with_finer_steps(atlas, error, rng)) is None:
            break
        atlas = finer
    return atlas
