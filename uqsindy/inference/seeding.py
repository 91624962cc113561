"""Carry the search's fits over to the model's own likelihood, as the first charts of an atlas."""

from dataclasses import replace
from itertools import islice

import numpy as np

from ..model.choices import process_floor
from ..model.model import Model
from ..search.descent import Stage
from ..search.rescaling import with_laplace_scale
from ..search.shooting import Level, Shooting
from ..search.smoother import Estimate
from .charts.atlas import Atlas
from .charts.laplace import fit_mode
from .density import Density

MOST_STEPS = 1024


class Seeds:
    """The fits of some stages. The first stage's best fit settles the solver and the scales of `model`."""

    def __init__(self, shooting: Shooting, stages: list[Stage], asked: Model, process_noise: bool) -> None:
        self._shooting, self._stages, self._flow = shooting, stages, shooting.flow(stages[0].level.stiff)
        whole, level, self._best = _over_whole_record(shooting, stages[0])
        self.noise_sd = np.median(whole.noise_sd(self._best.path, level.sigma), axis=0)
        self.model = asked if asked.choices.searched else shooting.model.with_prior(asked.prior)
        grid = whole.grid
        if not self.model.choices.searched:
            # Errors that repeat at each step add up, so a longer run needs smaller ones.
            share = min(0.001, 0.15 * min(len(grid.t) / len(grid.runs), 200) ** -1.5)
            share *= np.maximum(1, 30 * process_noise * level.ratio)
            level = whole.with_steps(level, self._best, share, MOST_STEPS)
            floor = process_floor(grid, self.noise_sd) if process_noise else None
            model = self.model.with_choices(steps=level.steps, stiff=level.stiff, process_floor=floor, searched=True)
            self.model = with_laplace_scale(model, shooting.xi(level, stages[0].estimates[0]))
            if process_noise and isinstance(self.model.statement.process_noise, str):
                self.model = self._with_narrow_process_prior(Density(self.model))

    def _with_narrow_process_prior(self, density: Density) -> Model:
        """Fit q and sigma under wide priors, then centre narrow ones there.

        Where the data only bound one of them from above, a wide prior makes a funnel and adds nothing.
        """
        starts = {
            stage.estimates[0].support.tobytes(): (stage.level, stage.estimates[0]) for stage in self._stages[::-1]
        }
        fits = (
            fit_mode(density, *self._start(density, *start), iterations=15, rough=True) for start in starts.values()
        )
        if not (modes := [found[0] for found in fits if found]):
            return self.model
        fitted = density.space.unknowns.values(max(modes, key=lambda mode: mode.evidence).theta)
        return self.model.with_choices(
            process_centre=np.array(fitted.process_noise), sigma_centre=np.array(fitted.sigma)
        )

    def _start(self, density: Density, level: Level, estimate: Estimate) -> tuple[np.ndarray, np.ndarray]:
        """A fit as θ and switches."""
        model, positions, sought = density.model, density.positions, self._shooting.model.coefficient_prior
        theta = np.zeros(positions.size)
        theta[positions.dynamic] = estimate.theta
        theta[positions.roles["slab"]] *= (sought.scale / model.coefficient_prior.scale)[sought.order]
        q = np.maximum(level.ratio, 0.01) * self.noise_sd / np.sqrt(self._shooting.grid.typical_step)
        scales = {"sigma": np.pad(level.sigma, (0, len(q) - len(level.sigma))), "process_noise": q}
        x0 = self._flow.unlink((estimate if self._shooting.is_whole else self._best).path[model.grid.opens])
        if (settled := model.choices).process_centre is not None:
            scales = {"sigma": settled.sigma_centre, "process_noise": settled.process_centre}
        theta = model.space.unknowns.place(theta, x0=x0, **scales)
        return theta, estimate.support[len(estimate.support) - len(positions.switched) :]

    def atlas(self, rng: np.random.Generator) -> Atlas:
        atlas = Atlas(Density(self.model), rng)
        best: dict[bytes, tuple[Level, Estimate]] = {}
        starts = [
            (stage.level, estimate)
            for stage in self._stages
            for estimate in stage.estimates
            if estimate.evidence >= stage.evidence - 12
        ]
        for level, estimate in sorted(starts, key=lambda start: -start[1].evidence):
            best.setdefault(estimate.support.tobytes(), (level, estimate))
        count, iterations = (8, 40) if atlas.density.is_cheap else (3 if atlas.density.cost < 1500 else 1, 15)
        for start in islice(best.values(), count):
            atlas.add(*self._start(atlas.density, *start), iterations)
        return atlas


def widen(atlas: Atlas) -> Atlas:
    """Move to any better support in sight, and score having no terms at all."""
    atlas.require_fit().climb()
    if 0 < atlas.best.mode.switches.sum() <= 3:
        atlas.add(atlas.best.mode.theta, atlas.positions.slab_prior.probability == 1)
    return atlas


def _over_whole_record(shooting: Shooting, stage: Stage) -> tuple[Shooting, Level, Estimate]:
    if shooting.is_whole:
        return shooting, stage.level, stage.estimates[0]
    whole = Shooting(shooting.model, shooting.model.grid)
    level = replace(stage.level, steps=whole.first_level().steps)
    estimate = stage.estimates[0]._replace(path=whole.rough_path())
    for least in (0.3, 0.01):
        loose = replace(level, ratio=np.maximum(level.ratio, least))
        estimate = whole.smoother(loose, estimate.path, robust=False).fit(estimate, iterations=3)
    return whole, level, estimate
