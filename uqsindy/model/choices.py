"""What a model settles beyond the user's statements, and first guesses at it from the data alone."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..errors import DataError, ModelError
from ..library.basis import Basis
from .families import FAMILIES, Family
from .grid import Grid
from .priors.sites import Site
from .scales import Scales, is_featureless, measure_scales, noise_guess, rms, wiggles
from .statement import Statement

# The families whose noise does not depend on the size of the state.
_ADDITIVE = ("normal", "student")


@dataclass(frozen=True, eq=False)
class Choices:
    """The settled details of a model.

    Attributes:
        noise: The name of the noise family.
        background: For each measured state, where proportional noise stops shrinking.
        steps: How many solver steps lead to each node.
        stiff: Whether the solver is implicit.
        disturbed: Whether the states have process noise.
        widening: For each equation, the factor by which its default prior scales were widened.
        featureless: True for a state that looks like white noise. Its terms get low prior odds.
        correlated: Whether the measurement noise is correlated in time.
        slack: The fixed process noise of each state, where it only stands in for an exact ODE under chaos.
        noise_floor: The least sigma as a share of the data's spread, where their errors are smooth.
        varying: The unknowns that may differ between runs, each with its typical size, or 0 if none is known.
        differences: Where the runs seem identical, each unknown's (2, trial): sds between runs, and their chances.
    """

    noise: str
    background: np.ndarray
    steps: np.ndarray
    stiff: bool
    disturbed: bool
    widening: np.ndarray
    featureless: np.ndarray
    correlated: bool = False
    slack: np.ndarray | None = None
    noise_floor: float = 0.0
    varying: Mapping[str, float] = field(default_factory=dict)
    differences: Mapping[str, np.ndarray] = field(default_factory=dict)


def of_record(statement: Statement) -> tuple[Scales, Choices]:
    """The scales of a time series, and the simplest choices that its statement and its raw values allow."""
    grid, basis, auto = statement.grid, statement.basis, statement.noise == "auto"
    noise = likely_noise(grid, suitable_noises(statement)) if auto else FAMILIES[statement.noise]
    _check_noise_suits(noise, statement)
    scales = record_scales(statement)
    origins = {rate: state for state, rate in basis.rates.items()}
    origins |= {name: state for name, (state, _) in basis.earlier.items()}
    sources = [basis.states.index(origins.get(name, name)) for name in basis.states]
    return scales, Choices(
        noise=noise.name,
        background=0.1 * rms(grid.readings, 0),
        steps=steps_for_pace(grid, scales, 8, 32),
        stiff=False,
        disturbed=statement.insists_on_process_noise,
        widening=np.ones(len(basis.states)),
        featureless=np.array([is_featureless(grid, grid.y[:, i]) for i in sources]),
        correlated=statement.noise_correlation == "infer",
        varying={} if isinstance(statement.varying, str) else dict.fromkeys(statement.varying, 0.0),
    )


def of_regression(system: Any) -> tuple[Scales, Choices]:
    """The same for a weak or strong system."""
    ones = np.ones(len(system.rate))
    return Scales(0 * ones, ones, system.rate, system.size, system.size), Choices(
        noise="normal",
        background=ones,
        steps=np.zeros(0, int),
        stiff=False,
        disturbed=False,
        widening=ones,
        featureless=np.zeros(len(ones), bool),
    )


def record_scales(statement: Statement) -> Scales:
    hidden = {name: law for name, law in statement.x0_prior.items() if name in statement.basis.hidden}
    hints = {name: Site.with_law(name, law).constrain(np, np.zeros(1))[0] for name, law in hidden.items()}
    hints |= dict(statement.structure.x0)
    return measure_scales(statement.grid, statement.basis, {name: float(np.nanmean(x)) for name, x in hints.items()})


def direct_columns(basis: Basis) -> list[int]:
    """The columns that measure a state directly. They belong to the first states, in order."""
    return [basis.columns.index(name) for name in basis.direct]


def logged_states(basis: Any, noise: Family) -> np.ndarray:
    """True for the states that are measured directly with noise on the log scale."""
    return np.arange(len(basis.states)) < (len(basis.direct) if noise.logarithmic else 0)


def _check_noise_suits(noise: Family, statement: Statement) -> None:
    data, grid, sigma_prior = statement.data, statement.grid, statement.sigma_prior
    if noise.name == "counts" and statement.grid.censored.any():
        raise ModelError('Counts cannot have limits. Use noise="proportional", or leave the limits out.')
    if noise.name == "counts" and statement.noise_correlation == "infer":
        raise ModelError('Counts cannot have correlated noise. Use process_noise="infer", or noise="proportional".')
    if noise.name not in _ADDITIVE and data.angles:
        raise ModelError(f'An angle has no natural zero, so its noise cannot be {noise.title}. Use noise="normal".')
    for name in _nil_at_start(statement) if noise.logarithmic else ():
        raise ModelError(
            f"Log-normal noise needs positive states, but by x0 {name!r} starts at or below 0. Use "
            'noise="normal", or, if it is 0 there, leave the measurement at the start out.'
        )
    if (bars := data.runs[0].errors) is not None:
        if noise.name in ("counts", "proportional"):
            raise ModelError(f'Error bars and {noise.name} noise both say how the noise varies. Use noise="normal".')
        if clash := [
            name for name, column in zip(data.names, bars.T, strict=True) if name in sigma_prior and (column > 0).any()
        ]:
            raise ModelError(f"{clash[0]!r} has error bars, so it has no sigma. Leave it out of sigma_prior.")
    if (bad := noise.unsuitable(grid.readings)).any():
        node, column = np.argwhere(bad)[0]
        where = f" in run {data.runs[grid.run[node]].label!r}" if len(data.runs) > 1 else ""
        raise DataError(
            f"{noise.title} noise needs {noise.needs}, but {data.names[column]!r} is "
            f"{grid.readings[node, column]:g} at {data.time_name} {grid.t[node]:g}{where}. "
            'Use noise="normal", or leave the cell empty if it was not measured.'
        )


def _nil_at_start(statement: Statement) -> list[str]:
    """The columns that the known starts put below zero, or at zero where they were measured."""
    basis, grid = statement.basis, statement.grid
    x0 = np.column_stack([np.resize(statement.structure.x0.get(name, np.nan), len(grid.runs)) for name in basis.states])
    columns = basis.read(x0, grid.inputs[grid.opens], grid.starts)
    nil = (columns < 0) | ((columns == 0) & ~np.isnan(grid.readings[grid.opens]))
    return [name for name, flags in zip(basis.columns, nil.T, strict=True) if flags.any()]


def suitable_noises(statement: Statement) -> list[Family]:
    """The families that could have produced the data. Known error bars settle how the noise varies."""
    grid, y = statement.grid, statement.grid.readings
    names = list(FAMILIES) if np.isnan(grid.errors).all() and not statement.data.angles else list(_ADDITIVE)
    # A state that is absent from a run, and recorded as exactly zero, would pass for noise that shrinks with it.
    absent = any((np.nansum(np.abs(y[run]), axis=0) == 0)[np.isfinite(y[run]).any(axis=0)].any() for run in grid.runs)
    barred = {"proportional": absent, "counts": grid.censored.any()}
    families = [FAMILIES[name] for name in names if not barred.get(name) and not FAMILIES[name].unsuitable(y).any()]
    return [noise for noise in families if not noise.logarithmic or not _nil_at_start(statement)]


def likely_noise(grid: Grid, candidates: list[Family]) -> Family:
    """Normal or log-normal: whichever scale makes the record smoother, with the Jacobian counted."""
    columns = list(grid.readings.T)

    def evidence(noise: Family) -> float:
        sizes = [
            max(float(rms(wiggles(grid, noise.link(y)))), noise.least_sigma * noise.sigma_unit(y)) for y in columns
        ]
        fit = -sum(np.isfinite(y).sum() * np.log(size) for y, size in zip(columns, sizes, strict=True))
        return float(fit - (np.nansum(np.log(grid.readings)) if noise.logarithmic else 0))

    return max((noise for noise in candidates if noise.name in ("normal", "lognormal")), key=evidence)


def link_spread(grid: Grid, scales: Scales, noise: Family) -> np.ndarray:
    """How much each state varies, on the scale on which its noise acts."""
    pairs = zip(grid.y.T, grid.measured.T, scales.spread, strict=True)
    return np.array([np.nanstd(noise.link(y)) if known.any() else spread for y, known, spread in pairs])


def column_noise(grid: Grid, noise: Family) -> np.ndarray:
    """A guess at the noise in each column, on the link's scale."""
    guesses = [noise_guess(grid, y) for y in noise.link(grid.readings).T]
    return np.maximum(guesses, Family.least_sigma * np.nanstd(noise.link(grid.readings), axis=0))


def noise_shares(grid: Grid, noise: Family, by_column: np.ndarray) -> float:
    """The typical size of the columns' noise, as a share of their spread."""
    return float(np.exp(np.log(by_column / np.nanstd(noise.link(grid.readings), axis=0)).mean()))


def resolution(statement: Statement, scales: Scales, noise: Family) -> np.ndarray:
    """A guess at how well each state is known, on the link's scale.

    A state that is not measured counts as known to the same share of its spread as the columns.
    """
    grid, direct = statement.grid, direct_columns(statement.basis)
    by_column = column_noise(grid, noise)
    unmeasured = noise_shares(grid, noise, by_column) * link_spread(grid, scales, noise)[len(direct) :]
    return np.append(by_column[direct], unmeasured)


def steps_for_pace(grid: Grid, scales: Scales, steps_per_spread: float, most: int) -> np.ndarray:
    """Steps for each node, in proportion to how far the quickest state typically moves."""
    reach = grid.spans.length * np.max(scales.rate / scales.spread)
    return np.clip(np.ceil(steps_per_spread * reach - 1e-6), 1, 1 if grid.step else most).astype(int)
