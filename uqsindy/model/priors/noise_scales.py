"""The default priors of the measurement noise, its correlation in time, and the process noise."""

from typing import Any

import numpy as np

from ..choices import Choices
from ..families import FAMILIES, Family
from ..grid import Grid
from ..scales import rms
from ..statement import Statement
from .sites import Block, Site, stated_sites

# sigma is log-normal about this share of the data's spread, with this log sd.
_SIGMA_SHARE, _SIGMA_SPREAD = 0.1, 2.0
# The log sd of a noise scale's prior once a first fit has centred it.
_FITTED_SPREAD = 0.5
# The same for process noise near its floor, where the data show none and it only lets the filter follow chaos.
_IDLE_SPREAD = 0.15
# The white part of correlated noise over its correlated part: from a smoothing filter's 0.05 to a slight drift's 3.
_WHITE_RATIO, _WHITE_SPREAD = 0.4, 1.1


def of_record(statement: Statement, choices: Choices) -> dict[str, Block]:
    """The blocks of a time series' noise, by their field in `Unknowns`."""
    blocks = {"sigma": _measurement_sigma(statement, choices)}
    if choices.process_floor is not None:
        blocks["process_noise"] = _process_noise(statement, choices, choices.process_floor)
    return blocks | (_correlation(statement.grid) if choices.correlated else {})


def of_regression(statement: Statement, system: Any) -> Block:
    """sigma for a weak or strong system, about what its sparse solution leaves."""
    left = rms(system.target - np.einsum("erk,ke->er", system.design, system.guess), 1)
    unit = np.maximum(left, 1e-9 * rms(system.target, 1)) / _SIGMA_SHARE
    return _sigma(statement, Family(), np.zeros(len(left)), unit, np.ones(len(left), bool), None)


def _measurement_sigma(statement: Statement, choices: Choices) -> Block:
    grid, noise = statement.grid, FAMILIES[choices.noise]
    unit = np.array([noise.sigma_unit(y) for y in grid.readings.T])
    errors = np.where(np.isnan(grid.readings), np.nan, np.nan_to_num(grid.errors * noise.link_slope(grid.readings)))
    free = (errors == 0).any(axis=0)
    return _sigma(statement, noise, np.where(free, 0, rms(errors, 0)), unit, free, choices.sigma_centre)


def _sigma(
    statement: Statement,
    noise: Family,
    known: np.ndarray,
    unit: np.ndarray,
    free: np.ndarray,
    fitted: np.ndarray | None,
) -> Block:
    names = statement.data.names
    default = np.flatnonzero(free & np.array([name not in statement.sigma_prior for name in names]))
    floor = noise.least_sigma * unit[default]
    centre, spread = _SIGMA_SHARE * unit[default], _SIGMA_SPREAD
    if fitted is not None:
        centre, spread = np.maximum(fitted[default] - floor, 0.1 * floor), _FITTED_SPREAD
    site = Site("noise", np.log(centre), np.full(len(default), spread), floor)
    return Block.of(known, [(site, default), *stated_sites("noise", names, statement.sigma_prior, free, (1,))])


def _process_noise(statement: Statement, choices: Choices, floor: np.ndarray) -> Block:
    if isinstance(statement.process_noise, np.ndarray):
        return Block.of(statement.process_noise, [])
    free = np.flatnonzero(statement.open_equations & ~np.isin(statement.basis.states, statement.basis.accumulators))
    if (centre := choices.process_centre) is None:
        site = Site("process", np.log(3 * floor[free]), np.full(len(free), 2.5), floor[free])
    else:
        spread = np.where(centre < 3 * floor, _IDLE_SPREAD, _FITTED_SPREAD)
        site = Site("process", np.log(centre[free]), spread[free], np.zeros(len(free)))
    return Block.of(np.zeros(len(floor)), [(site, free)])


def _correlation(grid: Grid) -> dict[str, Block]:
    """The correlation time lies between one row and one run, within about 1.5 sds."""
    width = grid.readings.shape[1]
    row, run = np.log([grid.typical_step, max(np.ptp(grid.t[each]) for each in grid.runs)])

    def log_normal(name: str, centre: float, spread: float) -> Block:
        site = Site(name, np.full(width, centre), np.full(width, spread), np.zeros(width))
        return Block.of(np.zeros(width), [(site, range(width))])

    return {
        "correlation_time": log_normal("noise_time", (2 * row + run) / 3, max((run - row) / 4, 0.7)),
        "white_ratio": log_normal("noise_whiteness", np.log(_WHITE_RATIO), _WHITE_SPREAD),
    }
