"""Carry the search's fits over to the model's own likelihood, as the first charts of an atlas."""

import numpy as np

from ..model.model import Model
from ..search.errors.noise_fit import NoiseFit
from ..search.population import typical
from ..search.smoother import Estimate
from .charts.atlas import Atlas
from .density import Density
from .mcmc.walkers import suits_walkers

MOST_STEPS = 1024
# How much the equations magnify a change in the start. Beyond the chaotic growth, only a few rows are worth a try.
_MILD_GROWTH, _CHAOTIC_GROWTH, _FEW_ROWS = 30.0, 1e4, 500
# The misfit of a chart that is accepted outright, and the one that is accepted where chaos cannot be to blame.
_SLIGHT_MISFIT, _BEARABLE_MISFIT = 2.0, 25.0
# As a share of the measurement noise in a row.
_SLACK = 0.01
# Fits that trail the best by more nats than this are no starts.
_TRAILING = 12.0
# Where a fit shows no spread between runs, a chart starts from this share of a typical one.
_LEAST_SPREAD = 1e-3


class Seeds:
    """The fits under one error model, and `model` with a solver that suits the best. It starts to compile at once."""

    def __init__(self, fit: NoiseFit, model: Model) -> None:
        self.fit, self._stage, grid = fit, fit.stage, model.grid
        level, (best, *_) = self._stage
        # Errors that repeat at each step add up, so a longer run needs smaller ones.
        share = min(0.001, 0.15 * min(len(grid.t) / len(grid.runs), 200) ** -1.5) * np.maximum(1, 30 * level.ratio)
        level = fit.shooting.with_steps(level, best, share, MOST_STEPS)
        self._density = Density(model.with_solver(level.steps, level.stiff))

    def _start(self, estimate: Estimate) -> tuple[np.ndarray, np.ndarray]:
        """A fit as θ and switches."""
        shooting, model, positions = self.fit.shooting, self._density.model, self._density.positions
        theta, sought = np.zeros(positions.size), shooting.model.coefficient_prior
        theta[positions.dynamic] = estimate.theta
        theta[positions.roles["slab"]] *= (sought.scale / model.coefficient_prior.scale)[sought.order]
        x0 = shooting.coordinates.unlink(estimate.path[model.grid.opens])
        theta = model.space.unknowns.place(theta, x0=x0, **self.fit.scales)
        if (variation := model.priors.variation) is not None:
            sought_model = shooting.model.with_choices(varying=model.choices.varying)
            deviations = variation.deviation(
                *(run_values(sought_model, at) for at in (estimate.theta, estimate.by_run))
            )
            spread = np.maximum(typical(deviations), _LEAST_SPREAD * variation.scale)
            theta[positions.roles["run_spread"]] = variation.raw(spread)
            theta[positions.local[:, : len(spread)]] = deviations / spread
        return theta, estimate.support[len(estimate.support) - len(positions.switched) :]

    def atlas(self, effort: float, rng: np.random.Generator) -> Atlas:
        atlas, estimates = Atlas(self._density, rng, effort), self._stage.estimates
        best: dict[bytes, Estimate] = {}
        for estimate in estimates:
            if not estimate.evidence < estimates[0].evidence - _TRAILING:
                best.setdefault(estimate.support.tobytes(), estimate)
        count, iterations = (8, 40) if atlas.density.is_cheap else (3 if atlas.density.cost < 1500 else 1, 15)
        for estimate in list(best.values())[:count]:
            atlas.add(*self._start(estimate), iterations)
        return atlas

    def is_followed_by(self, atlas: Atlas) -> bool:
        """Whether one solve from the start comes as close to the record as multiple shooting did."""
        if not atlas.supports:
            return False
        mode = atlas.best.mode
        (loc, sd), data = atlas.density.outputs(mode.theta[None], mode.switches, "loc", "sd"), atlas.density.data
        misses = np.median(np.abs(data.residuals(loc[0], sd[0]))[data.measured])
        excess = np.nanmedian(np.where(data.measured, sd[0] / data.sd(np, loc[0], self._stage.level.sigma), np.nan), 0)
        return bool((excess <= 1.5).all() and (misses < 1.5 or misses < self._misses()))

    def _misses(self) -> float:
        return float(1.5 * np.median(np.abs(self.fit.residuals)[self.fit.shooting.data.measured]))


def run_values(model: Model, dynamic: np.ndarray) -> np.ndarray:
    """The values (..., varying) of the unknowns that may vary, for the search's unknowns (..., unknown)."""
    theta = np.zeros((*dynamic.shape[:-1], model.positions.size))
    theta[..., model.positions.dynamic] = dynamic
    return model.priors.unknowns.values(theta, np.ones(len(model.positions.switched))).population


def widen(atlas: Atlas) -> Atlas:
    """Move to any better support in sight, score having no terms at all, and look for other modes."""
    atlas.climb()
    if 0 < atlas.best.mode.switches.sum() <= 3:
        atlas.add(atlas.best.mode.theta, atlas.positions.slab_prior.probability == 1)
    atlas.seek_modes()
    return atlas


def is_chaotic(fit: NoiseFit) -> bool:
    """Whether it is hopeless to follow the record by one solve. Linear equations magnify their start without chaos."""
    if fit.shooting.model.process_noise or len(fit.shooting.grid.t) < _FEW_ROWS:
        return False
    nonlinear = fit.shooting.xi(fit.stage.level, fit.best)[fit.shooting.model.basis.degrees > 1].any()
    return bool(nonlinear) and _growth(fit) > _CHAOTIC_GROWTH


def is_too_sensitive(seeds: Seeds, atlas: Atlas) -> bool:
    """Whether an exact ODE has lost the record, or lies on a ridge that is too thin to chart."""
    if atlas.density.model.process_noise:
        return False
    if not seeds.is_followed_by(atlas):
        return True
    # Where runs differ, a chart's misfit is mostly their own errors added up, and says little of chaos.
    if not atlas.density.model.choices.varying and _growth(seeds.fit) > _MILD_GROWTH:
        return atlas.misfit > _SLIGHT_MISFIT
    return atlas.misfit > _BEARABLE_MISFIT and not suits_walkers(atlas)  # Their steps need no good chart.


def slack(fit: NoiseFit) -> np.ndarray:
    """A process noise that is far below the measurement noise, yet lets a filter follow a chaotic record."""
    shooting, (level, (best, *_)) = fit.shooting, fit.stage
    return _SLACK * np.median(shooting.noise_sd(best.path, level.sigma), axis=0) / np.sqrt(shooting.grid.typical_step)


def _growth(fit: NoiseFit) -> float:
    """The most by which the fitted equations magnify a change in a run's start."""
    shooting, (level, (estimate, *_)), growth = fit.shooting, fit.stage, 1.0
    arrival = shooting.flow(level.stiff)(estimate.path, estimate.by_run, level.steps)
    jacobians = arrival.by_state() * shooting.spread / shooting.spread[:, None]
    for run in shooting.grid.runs:
        carried = np.eye(len(shooting.spread))
        for jacobian in jacobians[run]:
            carried = jacobian @ carried
            growth = np.fmax(growth, np.abs(carried).max())
    return float(growth)
