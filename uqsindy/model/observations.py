"""What an instrument sees of the states, and how its readings scatter about that."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import equinox as eqx
import numpy as np
import numpyro.distributions as dist
from scipy.special import log_ndtr

from ..library.basis import Evaluator
from ..numerics.compiled import Module
from .families import Censored, Family
from .grid import Grid

# A reading far beyond its limit says next to nothing. This keeps its row of a least-squares problem finite.
_LEAST_INFORMATION = 1e-12
_LEAST_LEVEL = 0.01  # Of a column's mean size.


@dataclass(frozen=True)
class Observation:
    """The value of each column, free of noise. It must be hashable, since compiled code is kept by it."""

    def mean(self, xp: Any, x: Any, inputs: Any, t: Any, parameters: Any) -> list[Any]:
        """A value for each column. The states, inputs and parameters run along their first axis."""
        raise NotImplementedError

    def table(self, xp: Any, x: Any, inputs: Any, t: Any, parameters: Any) -> Any:
        """`mean` as (..., column), for states, inputs and parameters that run along their last axis."""
        x, inputs, parameters = (xp.moveaxis(group, -1, 0) for group in (x, inputs, parameters))
        return xp.stack(xp.broadcast_arrays(x[0], *self.mean(xp, x, inputs, t, parameters))[1:], axis=-1)


@dataclass(frozen=True)
class Direct(Observation):
    """The columns are the first states. The search and the filter take a quicker path for it."""

    width: int

    def mean(self, xp: Any, x: Any, inputs: Any, t: Any, parameters: Any) -> list[Any]:
        return list(x[: self.width])

    def table(self, xp: Any, x: Any, inputs: Any, t: Any, parameters: Any) -> Any:
        return x[..., : self.width]


@dataclass(frozen=True)
class Expressions(Observation):
    """Each column is an expression in the states, the inputs, the time and the inner parameters."""

    evaluator: Evaluator

    def mean(self, xp: Any, x: Any, inputs: Any, t: Any, parameters: Any) -> list[Any]:
        return self.evaluator(xp, x, inputs, t, parameters)


class Readings(NamedTuple):
    """The record as (node, column), with a harmless stand-in wherever `measured` is false.

    Attributes:
        linked: The readings on the link's scale.
        errors: Known error bars on that scale, and 0 where there is none.
        side: -1 or +1 where a reading says only that it lies below or above its value; None if none does.
        t, inputs, run: At each node.
    """

    y: Any
    linked: Any
    measured: Any
    errors: Any
    side: Any
    t: Any
    inputs: Any
    run: Any = None


class Scores(NamedTuple):
    """The slope of each reading's log density by loc / sd and by log sd, each with its Fisher information."""

    by_loc: np.ndarray
    loc_information: Any
    by_log_sd: np.ndarray
    sd_information: Any


class Measurements(Module):
    """The readings, the observation that predicts them, and the family of their noise."""

    readings: Readings
    background: Any
    noise: Family = eqx.field(static=True)
    observation: Observation = eqx.field(static=True)
    angles: tuple[bool, ...] = eqx.field(static=True, default=())

    @classmethod
    def of(
        cls, grid: Grid, noise: Family, background: np.ndarray, observation: Observation, angles: tuple[bool, ...]
    ) -> "Measurements":
        measured = ~np.isnan(grid.readings)
        stand_in = np.nanquantile(np.where(measured.any(axis=0), grid.readings, 1.0), 0.5, axis=0, method="nearest")
        y = np.where(measured, grid.readings, stand_in)
        errors = np.nan_to_num(grid.errors * noise.link_slope(y))
        side = 1.0 * grid.censored * measured if np.any(grid.censored) else None
        readings = Readings(y, noise.link(y), measured, errors, side, grid.t, grid.inputs, grid.run)
        return cls(readings, background, noise, observation, angles if any(angles) else ())

    @property
    def y(self) -> Any:
        return self.readings.y

    @property
    def measured(self) -> Any:
        return self.readings.measured

    def loc(self, xp: Any, states: Any, parameters: Any) -> Any:
        """Where the readings (node, column) are centred on the link's scale, given the states (node, state)."""
        readings = self.readings
        if not isinstance(self.observation, Direct):  # An expression need not be defined where it was not read.
            states = xp.where(readings.measured.any(axis=1, keepdims=True), states, 1.0)
        mean = self.observation.table(xp, states, readings.inputs, readings.t, parameters)
        if self.noise.logarithmic:
            mean = xp.log(xp.where(readings.measured | (mean > 0), mean, readings.y))
        return self.nearest_turn(xp, mean, readings.linked, np.array(self.angles))

    @staticmethod
    def nearest_turn(xp: Any, loc: Any, linked: Any, angles: Any) -> Any:
        """An angle moved by whole turns to lie next to its reading."""
        return loc - 2 * np.pi * angles * xp.round((loc - linked) / (2 * np.pi)) if np.any(angles) else loc

    def sd(self, xp: Any, loc: Any, sigma: Any) -> Any:
        errors = self.readings.errors
        return xp.where(errors > 0, errors, self.noise.sd(xp, loc, sigma, self.background))

    def local_level(self) -> np.ndarray:
        """The size (node, column) about each reading, for noise that grows with it. A lone 0 would have none."""
        size = np.abs(self.readings.linked)
        padded = np.pad(size, ((1, 1), (0, 0)), mode="edge")
        weights = np.pad(1.0 * self.measured, ((1, 1), (0, 0)), mode="edge") + 1e-9
        total, count = (each[:-2] + each[1:-1] + each[2:] for each in (weights * padded, weights))
        return np.maximum(total / count, _LEAST_LEVEL * size.mean(axis=0))

    def distribution(self, loc: Any, sd: Any) -> dist.Distribution:
        side = self.readings.side
        return self.noise.distribution(loc, sd) if side is None else Censored(self.noise, loc, sd, side)

    def residuals(self, loc: np.ndarray, sd: np.ndarray) -> np.ndarray:
        return self.measured * (self.readings.linked - loc) / sd

    def log_density(self, loc: np.ndarray, sd: np.ndarray) -> np.ndarray:
        """`distribution(loc, sd).log_prob(y)` in NumPy, and 0 where nothing was measured."""
        density = self.noise.log_density(self.y, loc, sd)
        if (side := self.readings.side) is not None:
            density = np.where(side, self.noise.log_tail(np, side * self.residuals(loc, sd)), density)
        return np.where(self.measured, density, 0)

    def penalty(self, residuals: np.ndarray) -> np.ndarray:
        """The part of minus the log density that depends on the residuals."""
        penalty, side = self.noise.penalty(residuals), self.readings.side
        return penalty if side is None else np.where(side, -self.noise.log_tail(np, side * residuals), penalty)

    def scores(self, residuals: np.ndarray) -> Scores:
        by_loc = self.noise.weight(residuals) * residuals
        scores = Scores(
            by_loc, self.noise.information[0], by_loc * residuals - self.measured, self.noise.information[1]
        )
        if (side := self.readings.side) is None:
            return scores
        hazard, curvature = tail_scores(np, log_ndtr, side * residuals)
        information = np.maximum([curvature, curvature * residuals**2], _LEAST_INFORMATION)
        beyond = Scores(side * hazard, information[0], side * hazard * residuals, information[1])
        return Scores(*(np.where(side, theirs, ours) for theirs, ours in zip(beyond, scores, strict=True)))

    def weights(self, residuals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weight of each reading in reweighted least squares, and the slope of its log density by loc / sd."""
        weight = self.measured * self.noise.weight(residuals)
        if (side := self.readings.side) is None:
            return weight, weight * residuals
        scores = self.scores(residuals)
        return np.where(side, scores.loc_information, weight), scores.by_loc


def tail_scores(xp: Any, log_cdf: Any, start: Any) -> tuple[Any, Any]:
    """The mean of a standard normal beyond `start`, and the share of its variance that the cut removes."""
    start = xp.minimum(start, 1e3)  # Further out, the difference below is lost to rounding.
    hazard = xp.exp(-(start**2) / 2 - log_cdf(-start)) / np.sqrt(2 * np.pi)
    return hazard, hazard * (hazard - start)
