"""Build the NumPyro model from a `Model`'s settled choices, with the default priors of x0, sigma and q."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ..dynamics.ode.stepping import schedule
from ..dynamics.ode.transitions import Ode
from .families import FAMILIES, Counts, Family
from .grid import Grid
from .likelihoods import ExactODE, Likelihood, LinearSystem, Measurements, NoisyODE, StateSpace
from .priors.sites import Block, Site
from .priors.unknowns import Unknowns
from .scales import rms

if TYPE_CHECKING:
    from .model import Model

# The log sd of a noise scale's prior once a first fit has centred it.
_FITTED_SPREAD = 0.5
# The same for process noise near its floor, where the data show none and it only lets the filter follow chaos.
_IDLE_SPREAD = 0.15
_NOTHING = Block.of(np.zeros(0), [])


def assemble(model: "Model", refinement: int = 1) -> StateSpace:
    """The NumPyro model, with each solver step cut into `refinement` parts."""
    coefficients = model.coefficient_prior.coefficients()
    if (system := model.system) is not None:
        everywhere = np.ones(system.target.T.shape, bool)
        data = Measurements(system.target.T, everywhere, 0.0 * everywhere, np.zeros(len(system.sigma)), Family())
        left = rms(system.target - np.einsum("erk,ke->er", system.design, system.guess), 1)
        sigma = _sigma(
            model,
            np.zeros(len(left)),
            10 * np.maximum(left, 1e-9 * rms(system.target, 1)),
            np.ones(len(system.sigma), bool),
        )
        unknowns = Unknowns(coefficients, _NOTHING, Block.of(np.zeros((0, 0)), []), sigma, _NOTHING)
        return StateSpace(unknowns, LinearSystem(data, system.design.transpose(1, 2, 0)))

    grid, noise = model.grid, FAMILIES[model.noise]
    data = measurements(grid, noise, model.choices.background)
    laws = model.basis.encoded_priors.values()
    inner = [(Site.with_law(f"parameter_{i}", law), [i]) for i, law in enumerate(laws)]
    unknowns = Unknowns(
        coefficients,
        Block.of(np.zeros(len(inner)), inner),
        _x0(model),
        _measurement_sigma(model, data),
        _process_noise(model),
    )
    return StateSpace(unknowns, _trajectory(model, data, refinement))


def measurements(grid: Grid, noise: Family, background: np.ndarray) -> Measurements:
    width = len(background)
    y, measured = grid.y[:, :width], grid.measured[:, :width]
    errors = grid.errors[:, :width] / (y if noise.logarithmic else 1)
    stand_in = np.nanquantile(np.where(measured.any(axis=0), y, 1.0), 0.5, axis=0, method="nearest")
    return Measurements(np.where(measured, y, stand_in), measured, np.nan_to_num(errors), background, noise)


def _trajectory(model: "Model", data: Measurements, refinement: int) -> Likelihood:
    grid, motion = model.grid, Ode(model.basis.evaluator, model.choices.stiff)
    if not model.process_noise:
        return ExactODE(data, schedule(grid.spans, grid.run, model.choices.steps, refinement), motion)
    readings = (data.noise.link(data.y), 1.0 * data.measured, data.errors)
    return NoisyODE(data, schedule(grid.spans, grid.run, model.choices.steps, refinement, readings), motion)


def _own_sites(prefix: str, model: "Model", laws: Mapping[str, Any], free: np.ndarray, shape: Any) -> list[Any]:
    columns = {model.basis.states.index(name): law for name, law in laws.items()}
    return [(Site.with_law(f"{prefix}_{i}", law, shape), [i]) for i, law in sorted(columns.items()) if free[i]]


def _x0(model: "Model") -> Block:
    grid, scales, states = model.grid, model.scales, model.basis.states
    known = np.full((len(grid.runs), len(states)), np.nan)
    for name, value in model.structure.x0.items():
        known[:, states.index(name)] = value
    free, seen = np.isnan(known[0]), grid.measured.any(axis=0)
    default = free & np.array([name not in model.x0_prior for name in states])

    centre, spread = scales.mean.copy(), 3 * scales.spread
    counts = isinstance(FAMILIES[model.noise], Counts)
    positive = model.log_states | (seen & counts)
    for i in np.flatnonzero(seen):
        y = grid.y[grid.measured[:, i], i]
        y = np.log(y + counts / 2) if positive[i] else y
        centre[i], spread[i] = y.mean(), max(3 * y.std(), np.abs(y - y.mean()).max())

    def site(name: str, chosen: np.ndarray, lower: Any) -> tuple[Site, np.ndarray]:
        rows = np.ones((len(known), 1))
        return Site(name, rows * centre[chosen], rows * spread[chosen], lower), np.flatnonzero(chosen)

    parts = [site("start", default & ~positive, None), site("positive_start", default & positive, np.zeros(1))]
    return Block.of(known, parts + _own_sites("start", model, model.x0_prior, free, (len(known), 1)))


def _measurement_sigma(model: "Model", data: Measurements) -> Block:
    hidden = len(model.basis.states) - data.y.shape[1]
    unit = np.array([data.noise.sigma_unit(y) for y in model.grid.y.T[: data.y.shape[1]]])
    free = (data.measured & (data.errors == 0)).any(axis=0)
    known = np.where(free, 0, rms(np.where(data.measured, data.errors, np.nan), 0))
    return _sigma(model, np.pad(known, (0, hidden), constant_values=np.nan), unit, np.pad(free, (0, hidden)))


def _sigma(model: "Model", known: np.ndarray, unit: np.ndarray, free: np.ndarray) -> Block:
    default = np.flatnonzero(free & np.array([name not in model.sigma_prior for name in model.basis.states]))
    floor = FAMILIES[model.noise].least_sigma * unit[default]
    centre, spread = 0.1 * unit[default], 2.0
    if (fitted := model.choices.sigma_centre) is not None:
        centre, spread = np.maximum(fitted[default] - floor, 0.1 * floor), _FITTED_SPREAD
    site = Site("noise", np.log(centre), np.full(len(default), spread), floor)
    return Block.of(known, [(site, default), *_own_sites("noise", model, model.sigma_prior, free, (1,))])


def _process_noise(model: "Model") -> Block:
    if (floor := model.choices.process_floor) is None:
        return _NOTHING
    if isinstance(model.process_setting, np.ndarray):
        return Block.of(model.process_setting, [])
    free = np.flatnonzero(model.open_equations)
    if (centre := model.choices.process_centre) is None:
        site = Site("process", np.log(3 * floor[free]), np.full(len(free), 2.5), floor[free])
    else:
        spread = np.where(centre < 3 * floor, _IDLE_SPREAD, _FITTED_SPREAD)
        site = Site("process", np.log(centre[free]), spread[free], np.zeros(len(free)))
    return Block.of(np.zeros(len(floor)), [(site, free)])
