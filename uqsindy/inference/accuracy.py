"""Check that the solver does not shape the posterior, and give it more steps where it does."""

from typing import NamedTuple

import numpy as np

from ..model.model import Model
from ..search.flow import eigenvalues
from .charts.atlas import Atlas
from .density import Density
from .draws import Draws
from .importance import weighted_draws
from .seeding import MOST_STEPS

# By how many nats halving the steps may change the relative likelihood of typical draws.
TOLERANCE = 0.15
_MOVES_MODES, _COLLAPSE = 1.0, 20.0
# Tsit5 explodes once a step spans 3.5 time constants. That puts a wall in the posterior, which no draw crosses.
_WALL, _CLEAR_OF_WALL = 3.3, 2.5
# Beyond this many explicit steps in all, and so many a row, implicit ones are cheaper.
_MANY_STEPS, _MANY_A_ROW = 1500, 15
# The Jacobians' entries that the search for a wall may look at.
_ENTRIES = 40_000


class Accuracy(NamedTuple):
    """The solver's error in nats, and a model with a better solver if one is needed and can be had."""

    error: float
    finer: Model | None = None


def judge(density: Density, theta: np.ndarray, switches: np.ndarray, caution: float = 1.0) -> Accuracy:
    """Judge the solver at these draws and beyond them, and more strictly with more `caution`."""
    model = density.model
    if model.system is not None:
        return Accuracy(0.0)
    steps, error = model.choices.steps, solver_error(density, theta, switches)
    wanted = steps
    if error * caution > TOLERANCE:
        wanted = np.ceil(steps * np.clip((10 * error / TOLERANCE) ** 0.2, 1.3, 3))
    if (
        not model.choices.stiff
        and ((reach := _time_constants(density, theta, switches, caution)) > _WALL * steps).any()
    ):
        stable = np.maximum(wanted, np.ceil(reach / _CLEAR_OF_WALL))
        if model.basis.is_affine and not model.process_noise and stable.mean() > len(model.basis.states):
            return Accuracy(error, model.with_solver(np.ones_like(steps), True))
        if stable.sum() > max(_MANY_STEPS, _MANY_A_ROW * len(steps)):
            return Accuracy(error, model.with_solver(steps, True))
        wanted = stable
    if wanted is steps or steps.max() >= 2 * MOST_STEPS:
        return Accuracy(error)
    return Accuracy(error, model.with_solver(np.where(model.grid.opens, 1, wanted).astype(int), model.choices.stiff))


def solver_error(density: Density, theta: np.ndarray, switches: np.ndarray) -> float:
    """The change in relative log likelihood, from halving every step, that three draws in four stay below."""
    picked = np.linspace(0, len(theta) - 1, max(density.batch, 16)).astype(int)
    finer = Density(density.model, refinement=2)
    fine, coarse = (each.log_likelihood(theta[picked], switches[picked]) for each in (finer, density))
    if not (solved := np.isfinite(coarse)).any():
        return 0.0
    change = np.maximum((fine - coarse)[solved], -1e6)
    error = float(np.quantile(np.abs(change - np.clip(np.median(change), -100, 100)), 0.75))
    # Halving also changes how the filter spreads its covariance, which is an approximation at any step.
    return error / 10 if density.model.process_noise else error


def without_artefacts(density: Density, draws: Draws) -> Draws:
    """The draws, with a neighbour in place of any that fits only by the solver's error.

    Beyond the wall an unstable step turns a quick decay into any growth, and a walker can land there. Halved steps
    give such a draw no weight. Where they are more than a few, `judge` has asked for a finer solver.
    """
    if density.model.system is not None or not density.is_cheap:
        return draws
    fine, coarse = (each.log_likelihood(*draws.pooled) for each in (Density(density.model, refinement=2), density))
    if (real := fine > coarse - _COLLAPSE).all() or real.mean() < 0.5:
        return draws
    places = np.flatnonzero(real)
    return draws.at(places[np.minimum(places.searchsorted(np.arange(len(real))), len(places) - 1)])


def _time_constants(density: Density, theta: np.ndarray, switches: np.ndarray, caution: float) -> np.ndarray:
    """How many of the quickest time constants each interval spans, somewhat beyond the edge of the draws."""
    model, grid = density.model, density.model.grid
    count = int(np.clip(_ENTRIES / grid.y.size / grid.y.shape[1], 4, 100))
    picked = np.linspace(0, len(theta) - 1, count).astype(int)
    (states,) = density.outputs(theta[picked], switches[picked], "states")
    values = density.space.unknowns.values(theta[picked], switches[picked])
    laws = density.space.unknowns.law_by_run(np, values) or (values.xi, values.parameters)
    spans = [
        np.abs(eigenvalues(model.basis, grid, x, xi, inner)).max(axis=1)
        for x, xi, inner in zip(states, *laws, strict=True)
        if np.isfinite(x).all()
    ]
    middle, edge = np.quantile(spans or [0 * grid.t], [0.5, 0.98], axis=0)
    return edge + caution * (edge - middle) / 2


def with_solver(atlas: Atlas, finer: Model, error: float) -> Atlas:
    """The atlas under a better solver. Its modes are fitted anew if they may owe their place to the old one's error."""
    density = Density(finer)
    redrawn = atlas.redrawn(density) if error > _MOVES_MODES else None
    return redrawn if redrawn is not None and redrawn.supports else atlas.under(density)


def accurate(atlas: Atlas, rng: np.random.Generator) -> Atlas:
    """The atlas, or one with a better solver if a quick test of its own draws calls for it."""
    for _ in range(4):
        points, log_weights, *_ = weighted_draws(atlas, 200 if atlas.density.is_cheap else 32, rng)
        typical = log_weights >= np.median(log_weights)
        finer = judge(atlas.density, points.theta[typical], points.switches[typical], caution=3).finer
        if finer is None:
            break
        atlas = with_solver(atlas, finer, np.inf)
    return atlas
