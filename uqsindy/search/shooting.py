"""A model's record, set up for multiple shooting under one kind of noise."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..dynamics.ode.moments import EMPTY
from ..model import choices
from ..model.grid import Grid
from ..model.model import Model
from ..model.observations import Direct
from ..model.priors.run_scales import unknown_names
from ..model.scales import rough_states
from .coordinates import Coordinates
from .flow import Flow, eigenvalues
from .population import PopulationSmoother, differences
from .smoother import Anchors, Estimate, Smoother

_STABILITY_MARGIN = 1.4

_LEAST_LEVEL = 0.01  # Of a reading, where the path predicts nothing.
_STEPS_FOR_KICKS = 8


@dataclass(frozen=True, eq=False)
class Level:
    """A stage of the search: the noise `sigma`, each state's defect as a `ratio` to its noise, and the steps.

    `variation` is the sd between runs of each unknown that may vary, as a share of its size.
    """

    sigma: np.ndarray
    ratio: np.ndarray
    steps: np.ndarray
    stiff: bool
    variation: float = 0.0


class Shooting:
    """Builds smoothers for a model on `grid`, which is the model's own or a part of it.

    Attributes:
        width: How many states are measured directly.
    """

    def __init__(self, model: Model, grid: Grid) -> None:
        self.model, self.grid, self.positions, self.noise = model, grid, model.positions, model.family
        self.data, self.coordinates = model.measurements(grid), Coordinates(model)
        self._direct = choices.direct_columns(model.basis)
        self.width, self.spread = len(self._direct), choices.link_spread(model.grid, model.scales, self.noise)
        self._units = np.array([self.noise.sigma_unit(y) for y in model.grid.readings.T])
        self._column_spread = np.nanstd(self.noise.link(model.grid.readings), axis=0)
        self._flows: dict[bool, Flow] = {}
        self._anchors = self._start_priors()

    @property
    def is_whole(self) -> bool:
        return np.array_equal(self.grid.run, self.model.grid.run)

    def flow(self, stiff: bool) -> Flow:
        if stiff not in self._flows:
            self._flows[stiff] = Flow(self.model, self.grid, stiff)
        return self._flows[stiff]

    def link(self, x: np.ndarray) -> np.ndarray:
        return np.where(self.model.log_states, np.log(np.maximum(x, EMPTY)), x)

    def xi(self, level: Level, estimate: Estimate) -> np.ndarray:
        return self.coordinates.law(estimate.theta)[0][0]

    def rough_path(self) -> np.ndarray:
        """The states as the data show them."""
        hidden_mean = self.model.scales.mean[len(self.spread) - len(self.model.basis.hidden) :]
        states = rough_states(self.grid, self.model.basis, hidden_mean)
        if self.is_whole:
            known = self.model.priors.unknowns.x0.known
            states[self.grid.opens] = np.where(np.isnan(known), states[self.grid.opens], known)
        return self.link(states)

    def _start_priors(self) -> Anchors:
        grid, unknowns, size = self.grid, self.model.priors.unknowns, self.positions.size
        centre, precision = self.rough_path(), np.zeros(grid.y.shape)
        precision[grid.opens] = (3 * self.spread) ** -2.0
        if self.is_whole:
            low, middle, high = self.link(unknowns.values(np.outer([-2, 0, 2], np.ones(size))).x0)
            centre[grid.opens] = np.where(self.model.log_states & (low == np.log(EMPTY)), centre[grid.opens], middle)
            precision[grid.opens] = np.maximum((high - low) / 4, 1e-6 * self.spread) ** -2.0
        return Anchors(centre, precision, (100 * self.spread) ** -2.0)

    def first_level(self) -> Level:
        """Noise from the record's roughness, and defects as large as a fair share of each interval's change."""
        grid, scales, path = self.grid, self.model.scales, self.rough_path()
        noise = choices.resolution(self.model.statement, scales, self.noise)
        per_sigma = np.median(self.noise.sd(np, self._rough_loc(path), 1.0, self.data.background), axis=0)
        sigma = choices.column_noise(self.model.grid, self.noise) / per_sigma
        moves = np.where(path[grid.previous] == np.log(EMPTY), 0, path - path[grid.previous])
        change = np.sqrt((moves[~grid.opens] ** 2).mean(axis=0))
        pace = scales.rate / scales.spread
        change[self.width :] = (self.spread * np.minimum(pace * grid.typical_step, 1))[self.width :]
        stiff = bool(pace.max() * grid.spans.length.max() > 100)
        steps = choices.steps_for_pace(grid, scales, 2, 4)
        return Level(sigma, np.maximum(0.3 * change / noise, 1), steps, stiff)

    def _rough_loc(self, path: np.ndarray) -> np.ndarray:
        """Near enough to size a noise that grows with the signal."""
        if isinstance(self.data.observation, Direct):
            return path[:, : self.width]
        # Any gain in the observation is not at hand, so each column is scaled to its readings.
        level, measured = self.data.local_level(), self.data.measured
        columns = np.abs(self.model.basis.read(self.coordinates.unlink(path), self.grid.inputs, self.grid.t))
        columns = np.where(np.isfinite(columns), columns, 0) + _LEAST_LEVEL * level
        return columns * (level * measured).sum(axis=0) / np.maximum((columns * measured).sum(axis=0), 1e-300)

    def column_sd(self, path: np.ndarray, sigma: np.ndarray) -> np.ndarray:
        """The noise (node, column)."""
        known = self.model.priors.unknowns.sigma.known
        return self.data.sd(np, self._rough_loc(path), np.where(known > 0, known, sigma))

    def noise_sd(self, path: np.ndarray, sigma: np.ndarray) -> np.ndarray:
        """The noise (node, state), with a like share of their spread for the states that are not measured."""
        sd = self.column_sd(path, sigma)
        share = np.exp(np.log(np.median(sd, axis=0) / self._column_spread).mean())
        return np.hstack([sd[:, self._direct], np.tile(share * self.spread[self.width :], (len(path), 1))])

    def smoother(self, level: Level, path: np.ndarray, robust: bool) -> Smoother:
        flow, sd = self.flow(level.stiff), self.noise_sd(path, level.sigma)
        # An equation that is given in full must bind from the start, or its hidden states would drift free.
        ratio = np.where(self.model.open_equations, level.ratio, np.minimum(level.ratio, 0.3))
        prior, positive = self.positions.support_prior(flow.columns), np.isin(flow.columns, self.positions.signed)
        arrays = level.steps, level.sigma, self.column_sd(path, level.sigma), ratio * sd
        parts: Any = flow, self.data, self._anchors, prior, positive, *arrays, robust
        return (
            PopulationSmoother(*parts, shares=level.variation * self.may_vary) if level.variation else Smoother(*parts)
        )

    @cached_property
    def may_vary(self) -> np.ndarray:
        """True for the unknowns that the statement lets differ between runs."""
        statement = self.model.statement
        names = unknown_names(statement, self.model.coefficient_prior)
        return np.isin(names, statement.varying) | (statement.varying == "auto")

    def with_variation(self, level: Level, estimate: Estimate) -> Level:
        """The level, with the variation between runs that suits the fit."""
        if not self.may_vary.any():
            return level
        if (found := differences(self.smoother(level, estimate.path, robust=False), estimate, self.may_vary)) is None:
            return level
        differ = found.likely or self.model.statement.varying != "auto"
        return replace(level, variation=found.share if differ else 0.0)

    def fitted_sigma(self, estimate: Estimate, ratio: float) -> np.ndarray:
        """The noise that best explains a fit's residuals, corrected for what the fit has absorbed."""
        data, counts = self.data, self.data.measured.sum(axis=0)
        loc = self.coordinates.loc(data, estimate.path, estimate.by_run)
        least = max(self.noise.least_sigma, self.model.choices.noise_floor) * self._units
        sigma = np.sqrt(least * self._units)
        for reach in (7.0, 1.2, 0.2):
            trials = np.maximum(sigma * np.exp(np.linspace(-reach, reach, 13))[:, None], least)
            densities = data.log_density(loc, data.sd(np, loc, trials[:, None]))
            best = np.nan_to_num(densities.sum(axis=1), nan=-np.inf).argmax(axis=0)
            sigma = trials[best, np.arange(len(counts))]
        spent = (
            estimate.support.sum() + np.count_nonzero(estimate.offsets) + estimate.path[self.grid.opens].size
        ) / len(counts)
        left = (1 - ratio / np.sqrt(4 + ratio**2)) ** 1.5 - spent / counts
        return sigma / np.sqrt(np.maximum(left, 0.3))

    def with_steps(self, level: Level, estimate: Estimate, share: float | np.ndarray, most: int) -> Level:
        """The level, with a solver and steps that keep the fit's error below this share of the noise."""
        if not self.model.transition(level.stiff).divisible:
            return level
        flow = self.flow(level.stiff)
        decays = eigenvalues(self.model.basis, self.grid, flow.unlink(estimate.path), *flow.values(estimate.by_run))
        stable_steps = -decays.real.min(axis=1, initial=0) / 3
        stiff = bool(stable_steps.mean() > (5 if level.stiff else 15) or stable_steps.max() > most)
        if exact := self.model.basis.is_affine and not self.model.process_noise:
            # An exact step costs about as much as three explicit ones for each state, and accuracy asks for more of
            # those than stability does.
            stiff |= level.stiff or bool(stable_steps.mean() > len(self.spread) / 3)
        if exact and stiff:
            return replace(level, stiff=True, steps=np.ones_like(level.steps))
        tolerance = share * self.noise_sd(estimate.path, level.sigma)
        steps = self.flow(stiff).steps_for(estimate.path, estimate.by_run, level.steps, tolerance, most)
        # A state that has died away hides an unstable step from the error estimate, until the fit moves a little.
        least = np.minimum(np.ceil(_STABILITY_MARGIN * stable_steps), most).astype(int)
        if stiff:  # Exact steps must still be short enough for the filter to add up its kicks.
            least = np.minimum(least, _STEPS_FOR_KICKS * self.model.basis.is_affine)
        return replace(level, stiff=stiff, steps=np.maximum(steps, least))
