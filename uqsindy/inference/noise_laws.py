"""The first charts of a model with a noise law.

The search takes every state's kicks to be of one size, so it finds the drift alone, and roughly. The terms of g²
are found on the filter's own likelihood, whose linearisation has rows for the log of each reading's sd.
"""

from typing import NamedTuple

import numpy as np

from ..model.model import Model
from ..model.scales import rough_states
from ..search.descent import Stage
from ..search.flow import eigenvalues
from ..search.shooting import Shooting
from .charts.atlas import Atlas
from .charts.laplace import Mode, fit_mode
from .charts.supports import LocalEvidence
from .density import Density

# A step's share of the quickest time scale. A kick's variance is then off by a third of its square.
_RESOLUTION = 0.15
_MOST_STEPS = 256
# A fit that asks for this share more steps than it had is charted again with them.
_MORE_STEPS = 0.1
_ITERATIONS, _SURVEY_ITERATIONS = 20, 8


class Start(NamedTuple):
    """A fit in the user's units, from which a model of any family can start.

    Attributes:
        curved: The θ of the inner parameters, and of the coefficients that have their own prior.
        states: (node, state).
    """

    xi: np.ndarray
    inner: np.ndarray
    curved: np.ndarray
    states: np.ndarray
    stiff: bool

    @classmethod
    def of_search(cls, shooting: Shooting, stage: Stage) -> "Start":
        """The search's drift, with ample kicks from each state's simplest term that keeps its sign."""
        model, estimate = shooting.model, stage.estimates[0]
        basis, grid, first = model.basis, model.grid, -model.basis.noise_terms
        xi, inner = shooting.coordinates.law(estimate.theta)[0]
        states = rough_states(grid, basis, model.scales.mean[len(basis.states) - len(basis.hidden) :])
        if shooting.is_whole:
            states[:, shooting.width :] = shooting.coordinates.unlink(estimate.path)[:, shooting.width :]
        terms = np.nan_to_num(basis.noise_basis.design(states, grid.inputs, grid.t, inner))
        merit = np.round(np.abs(np.sign(terms).mean(axis=0)), 2) - 1e-3 * basis.degrees[first:]
        xi[first:] = 0
        for state in np.flatnonzero(basis.allowed[first:].any(axis=0)):
            term = np.argmax(np.where(basis.allowed[first:, state], merit, -np.inf))
            sign = np.copysign(1, np.median(terms[:, term]))
            xi[first + term, state] = sign * model.scales.variance[state] / (np.abs(terms[:, term]).mean() or 1)
        return cls(xi, inner, estimate.theta[: len(_curved(model))], states, stage.level.stiff)

    def at(self, density: Density, mode: Mode) -> "Start":
        """The start moved to a mode."""
        values = density.space.unknowns.values(mode.theta, mode.switches)
        states = density.outputs(mode.theta[None], mode.switches, "states")[0][0]
        return Start(values.xi, values.parameters, mode.theta[_curved(density.model)], states, self.stiff)

    def with_steps(self, model: Model) -> Model:
        """Steps that resolve the drift where each span begins and, as kicks carry the states off, on average."""
        grid = model.grid
        reach = np.abs(eigenvalues(model.basis, grid, self.states[grid.previous], self.xi, self.inner)).max(axis=1)
        usual = np.sqrt((reach**2).sum() / (grid.spans.length**2).sum()) * grid.spans.length
        steps = np.clip(np.ceil(np.maximum(reach, usual) / _RESOLUTION), 1, 1 if grid.step else _MOST_STEPS)
        return model.with_solver(steps.astype(int), self.stiff)

    def fitted(self, density: Density) -> Mode | None:
        """The nearest mode that has these terms."""
        model, positions = density.model, density.positions
        shooting, theta = Shooting(model, model.grid), np.zeros(positions.size)
        theta[positions.dynamic] = shooting.coordinates.coordinates(self.xi)
        theta[_curved(model)] = self.curved
        sigma = shooting.first_level().sigma / 2  # The kicks explain the rest of the record's roughness.
        theta = model.space.unknowns.place(theta, x0=self.states[model.grid.opens], sigma=sigma)
        present = (positions.slab_prior.probability == 1) | (theta[positions.roles["slab"]] != 0)
        found = fit_mode(density, theta, present[: len(positions.switched)], iterations=_ITERATIONS, rough=True)
        return found and found[0]


def _curved(model: Model) -> np.ndarray:
    return np.setdiff1d(model.positions.dynamic, model.positions.roles["slab"])


def _surveyed(density: Density, mode: Mode) -> Mode:
    """The best support as seen from a rough fit of every term, if it beats this mode.

    One linear step from kicks of one size could take g² below zero, where nothing leads back.
    """
    if mode.switches.all():
        return mode
    if (whole := fit_mode(density, mode.theta, np.ones_like(mode.switches), None, _SURVEY_ITERATIONS, True)) is None:
        return mode
    nearby = LocalEvidence(density, *whole)
    switches = nearby.best_switches(from_afar=True)
    found = fit_mode(density, nearby.theta(switches), switches, iterations=_ITERATIONS, rough=True)
    return found[0] if found and found[0].evidence > mode.evidence else mode


def charted_from(density: Density, mode: Mode | None, rng: np.random.Generator) -> Atlas:
    """An atlas that has climbed from a mode to the best support in sight."""
    atlas = Atlas(density, rng)
    if mode is not None:
        atlas.add(mode.theta, mode.switches, _ITERATIONS)
    if atlas.supports:
        atlas.climb(from_afar=True)
    return atlas


def first_atlas(model: Model, start: Start, rng: np.random.Generator) -> Atlas:
    """The best terms that can be reached from a start, in steps that suit them."""
    density = Density(start.with_steps(model))
    mode = start.fitted(density)
    atlas = charted_from(density, mode and _surveyed(density, mode), rng).require_fit()
    finer = start.at(density, atlas.best.mode).with_steps(model)
    if np.maximum(finer.choices.steps / density.model.choices.steps - 1, 0).mean() < _MORE_STEPS:
        return atlas
    return charted_from(Density(finer), atlas.best.mode, rng).require_fit()
