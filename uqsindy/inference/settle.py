"""From a model to its first charts: search, and settle the choices that need a fit."""

from typing import NamedTuple

import numpy as np

from ..model.model import Model
from ..model.priors.stated import SpikeSlab
from ..regression.ode.starts import starting_guesses
from ..search.descent import RELEASE_RATIO, Stage, close, excerpt, search
from ..search.noise_choice import choose_noise, fit_background
from ..search.rescaling import widening, with_laplace_scale
from ..search.shooting import Shooting
from .charts.atlas import Atlas
from .density import Density
from .seeding import Seeds, widen

# The gain in log evidence beyond which the exact ODE is given up, and the gain that a plain random walk needs.
_DECISIVE_GAIN, _RANDOM_WALK_GAIN = 15.0, 2.0
# How much the equations magnify a change in the start. Beyond the chaotic growth, only a few rows are worth a try.
_MILD_GROWTH, _CHAOTIC_GROWTH, _FEW_ROWS = 30.0, 1e4, 500
# The misfit of a chart that is accepted outright, and the one that is accepted where chaos cannot be to blame.
_SLIGHT_MISFIT, _BEARABLE_MISFIT = 2.0, 25.0


class Settled(NamedTuple):
    """An atlas of the best starts, why it has process noise if that was not asked for, and what that gains."""

    atlas: Atlas
    reason: str | None = None
    process_gain: float = 0.0


def settle(model: Model, choose_family: bool, rng: np.random.Generator) -> Settled:
    """Search, then chart the exact ODE if it explains the record and can follow it, and else add process noise."""
    if model.system is not None:
        return Settled(_chart_system(model, rng))
    shooting, stages = settled_search(model, choose_family)
    closed, loosest = close(shooting, stages), max(stages, key=lambda stage: stage.evidence)
    gain, reason, exact = loosest.evidence - closed.evidence, None, None
    if not model.process_noise:
        if model.choices.searched or not model.statement.allows_process_noise:
            return Settled(widen(Seeds(shooting, [closed], model, False).atlas(rng)), None, gain)
        aimless = not loosest.estimates[0].support.any() and not model.structure.offset.any()
        reason = "chaos" if gain < (_RANDOM_WALK_GAIN if aimless else _DECISIVE_GAIN) else "model error"
        if reason == "chaos":
            growth = _growth(shooting, closed)
            if growth < _CHAOTIC_GROWTH or _is_linear(shooting, closed) or len(shooting.grid.t) < _FEW_ROWS:
                exact = _exact_atlas(model, shooting, closed, rng)
            if exact and _misfit(exact) < (_SLIGHT_MISFIT if growth > _MILD_GROWTH else _BEARABLE_MISFIT):
                return Settled(widen(exact), None, gain)
    noisy = Seeds(shooting, [loosest, closed][: 1 + (gain < _DECISIVE_GAIN)], model, True).atlas(rng)
    # Process noise is a different model, so it must make the ridge clearly easier to chart.
    if exact and (not noisy.supports or _misfit(noisy) > 0.6 * _misfit(exact)):
        return Settled(widen(exact), None, gain)
    return Settled(widen(noisy), reason, gain)


def _misfit(atlas: Atlas) -> float:
    """How far test draws fall short of the posterior. Under chaos the exact ODE's ridge is too thin to chart."""
    return atlas.best.pieces[0].misfit


def settled_search(model: Model, choose_family: bool) -> tuple[Shooting, list[Stage]]:
    """Search, and again whenever what it finds changes the noise or the default prior."""
    grid, guesses = excerpt(model), starting_guesses(model.data, model.basis)
    if not isinstance(model.prior, SpikeSlab):  # Sparse fits are the best starts under every prior.
        model = model.with_prior(SpikeSlab(scale=getattr(model.prior, "scale", None)))
    for _ in range(4):
        shooting = Shooting(model, grid)
        stages = search(shooting, guesses)
        if model.choices.searched:
            break
        before, best, last = model.choices, max(stages, key=lambda stage: stage.evidence), stages[-1]
        judge = max(
            stages, key=lambda stage: stage.evidence + _DECISIVE_GAIN * (stage.level.ratio.max() <= RELEASE_RATIO)
        )
        if choose_family:
            model, choose_family = choose_noise(shooting, judge), False
        elif model.noise == "proportional":
            model = model.with_choices(background=fit_background(shooting, judge))
        # Sparse samples of a quick oscillation look like white noise too, until a fit explains them.
        left = np.median(shooting.noise_sd(last.estimates[0].path, last.level.sigma), axis=0) / shooting.spread
        featureless = before.featureless & (left > 0.5)
        wider = widening(model, shooting.xi(best.level, best.estimates[0]))
        if model.noise == before.noise and (wider == 1).all() and (featureless == before.featureless).all():
            return Shooting(model, grid), stages
        model = model.with_choices(widening=before.widening * wider, featureless=featureless)
    return shooting, stages


def _exact_atlas(model: Model, shooting: Shooting, closed: Stage, rng: np.random.Generator) -> Atlas | None:
    """The exact ODE's atlas, if one solve from the start can follow the record."""
    seeds = Seeds(shooting, [closed], model, False)
    if not (atlas := seeds.atlas(rng)).supports:
        return None
    best = atlas.best
    sd = np.median(atlas.density.outputs(best.mode.theta[None], best.mode.switches, "sd")[0][0], axis=0)
    return atlas if (sd < 1.5 * seeds.noise_sd[: len(sd)]).all() else None


def _is_linear(shooting: Shooting, stage: Stage) -> bool:
    """Linear equations can magnify their start enormously without chaos."""
    return not shooting.xi(stage.level, stage.estimates[0])[shooting.model.basis.degrees > 1].any()


def _growth(shooting: Shooting, stage: Stage) -> float:
    """The most by which the fitted equations magnify a change in a run's start."""
    estimate, spread, growth = stage.estimates[0], shooting.spread, 1.0
    arrival = shooting.flow(stage.level.stiff)(estimate.path, estimate.theta, stage.level.steps)
    jacobians = arrival.by_state() * spread / spread[:, None]
    for run in shooting.grid.runs:
        carried = np.eye(len(spread))
        for jacobian in jacobians[run]:
            carried = jacobian @ carried
            growth = np.fmax(growth, np.abs(carried).max())
    # A stretch of a long record shows only its share of the growth.
    whole, part = (max(np.ptp(grid.t[run]) for run in grid.runs) for grid in (shooting.model.grid, shooting.grid))
    return float(growth ** (whole / part if growth > 100 else 1))


def _chart_system(model: Model, rng: np.random.Generator) -> Atlas:
    """A linear system needs no search for its states, and its one linearisation is exact."""
    if not model.choices.searched:
        model = model.with_choices(widening=widening(model, model.system.guess), searched=True)
        model = with_laplace_scale(model, model.system.guess)
    atlas = Atlas(Density(model), rng)
    atlas.add(np.zeros(atlas.positions.size), np.ones(len(atlas.positions.switched), bool), 40)
    atlas.require_fit().climb(from_afar=True)
    return atlas
