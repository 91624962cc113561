"""The default priors of the measurement noise, its correlation in time, and the process noise."""

from typing import Any

import numpy as np

from ..choices import Choices, link_spread
from ..families import FAMILIES, Family
from ..grid import Grid
from ..scales import Scales, rms
from ..statement import Statement
from .sites import Block, Site, stated_sites

# sigma is log-normal about this share of the data's spread, with this log sd.
_SIGMA_SHARE, _SIGMA_SPREAD = 0.1, 2.0
# While a state crosses its spread, process noise moves it by about this share of that spread, with this log sd.
_PROCESS_SHARE, _PROCESS_SPREAD = 0.2, 1.5
# The white part of correlated noise over its correlated part: from a smoothing filter's 0.05 to a slight drift's 3.
_WHITE_RATIO, _WHITE_SPREAD = 0.4, 1.1


def of_record(statement: Statement, scales: Scales, choices: Choices) -> dict[str, Block]:
    """The blocks of a time series' noise, by their field in `Unknowns`."""
    blocks = {"sigma": _measurement_sigma(statement, choices)}
    if choices.disturbed:
        blocks["process_noise"] = _process_noise(statement, scales, choices)
    return blocks | (_correlation(statement.grid) if choices.correlated else {})


def of_regression(statement: Statement, system: Any) -> Block:
    """sigma for a weak or strong system, about what its sparse solution leaves."""
    left = rms(system.target - np.einsum("erk,ke->er", system.design, system.guess), 1)
    unit = np.maximum(left, 1e-9 * rms(system.target, 1)) / _SIGMA_SHARE
    return _sigma(statement, Family.least_sigma, np.zeros(len(left)), unit, np.ones(len(left), bool))


def _measurement_sigma(statement: Statement, choices: Choices) -> Block:
    grid, noise = statement.grid, FAMILIES[choices.noise]
    unit = np.array([noise.sigma_unit(y) for y in grid.readings.T])
    errors = np.where(np.isnan(grid.readings), np.nan, np.nan_to_num(grid.errors * noise.link_slope(grid.readings)))
    free = (errors == 0).any(axis=0)
    return _sigma(statement, max(noise.least_sigma, choices.noise_floor), np.where(free, 0, rms(errors, 0)), unit, free)


def _sigma(statement: Statement, least: float, known: np.ndarray, unit: np.ndarray, free: np.ndarray) -> Block:
    names = statement.data.names
    default = np.flatnonzero(free & np.array([name not in statement.sigma_prior for name in names]))
    floor = least * unit[default]
    site = Site("noise", np.log(_SIGMA_SHARE * unit[default]), np.full(len(default), _SIGMA_SPREAD), floor)
    return Block.of(known, [(site, default), *stated_sites("noise", names, statement.sigma_prior, free, (1,))])


def _process_noise(statement: Statement, scales: Scales, choices: Choices) -> Block:
    if isinstance(statement.process_noise, np.ndarray):
        return Block.of(statement.process_noise, [])
    free = np.flatnonzero(statement.open_equations & ~np.isin(statement.basis.states, statement.basis.accumulators))
    if choices.slack is not None:
        return Block.of(choices.slack * np.isin(range(len(choices.slack)), free), [])
    spread = link_spread(statement.grid, scales, FAMILIES[choices.noise])
    centre = _PROCESS_SHARE * spread * np.sqrt(scales.rate / scales.spread)
    site = Site("process", np.log(centre[free]), np.full(len(free), _PROCESS_SPREAD), np.zeros(len(free)))
    return Block.of(np.zeros(len(centre)), [(site, free)])


def _correlation(grid: Grid) -> dict[str, Block]:
    """The correlation time lies between one row and one run, within about 1.5 sds."""
    width = grid.readings.shape[1]
    row, run = np.log([grid.typical_step, max(grid.spans.length[each].sum() for each in grid.runs)])

    def log_normal(name: str, centre: float, spread: float) -> Block:
        site = Site(name, np.full(width, centre), np.full(width, spread), np.zeros(width))
        return Block.of(np.zeros(width), [(site, range(width))])

    return {
        "correlation_time": log_normal("noise_time", (2 * row + run) / 3, max((run - row) / 4, 0.7)),
        "white_ratio": log_normal("noise_whiteness", np.log(_WHITE_RATIO), _WHITE_SPREAD),
    }
