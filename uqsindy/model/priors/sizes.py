"""The sizes of hidden states and named unknowns, on which their default priors are centred."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ...library import distributions
from ...library.basis import Basis
from ...library.dimensions import FIRM, LOOSE, USUAL, Dimensions
from ...library.expressions import Power, nodes_in, symbols_in
from ...library.known.structure import Structure
from ..grid import Grid
from ..scales import observed_time_scale, rms, typical_rate

# An exponent has no units, and is seldom beyond 0.1 to 10.
_EXPONENT_SD = 1.0


def with_sizes(
    grid: Grid, basis: Basis, structure: Structure, x0_prior: Mapping[str, Any], own_scale: bool
) -> tuple[Basis, Structure]:
    """The basis and the structure, with priors that span decades for the named unknowns that were given none.

    A named coefficient of unknown sign keeps the sparse prior's slab if every state is measured, since the data then
    show its size. All keep it if the user gave that prior its `own_scale`.
    """
    named = [
        i
        for i, name in enumerate(structure.names)
        if name.isidentifier() and structure.required[i] and i not in structure.encoded_priors and not own_scale
    ]
    named = [i for i in named if structure.sign[i] or basis.hidden]
    if not (
        named or basis.hidden or basis.observed or any(map(distributions.is_default, basis.encoded_priors.values()))
    ):
        return basis, structure
    sizes = _sizes(grid, basis, structure, x0_prior)
    powers = (
        node for term in (*basis.terms, *basis.observed.values()) for node in nodes_in(term) if isinstance(node, Power)
    )
    exponents = {name for power in powers for name in symbols_in(power.exponent)}

    def sized(name: str, sign: int) -> dict[str, Any]:
        sd = _EXPONENT_SD if name in exponents else distributions.DECADES_SD
        return distributions.decades(sign, float(sizes.get(name, 1)), sd)

    inner = {
        name: sized(name, prior["sign"]) if distributions.is_default(prior) else prior
        for name, prior in basis.encoded_priors.items()
    }
    own = {**structure.encoded_priors, **{i: sized(structure.names[i], int(structure.sign[i])) for i in named}}
    hidden = {name: float(sizes[name]) for name in basis.hidden if name in sizes}
    signs = np.where(np.isin(range(len(structure.sign)), named), 0, structure.sign)
    return replace(basis, encoded_priors=inner, sizes=hidden), replace(structure, encoded_priors=own, sign=signs)


def _sizes(grid: Grid, basis: Basis, structure: Structure, x0_prior: Mapping[str, Any]) -> dict[str, float]:
    columns, time_scale = dict(zip(basis.columns, rms(grid.readings, 0), strict=True)), observed_time_scale(grid)
    rates = {name: typical_rate(grid, y) for name, y in zip(basis.direct, grid.y.T, strict=False)}
    times = grid.t[~np.isnan(grid.readings).all(axis=1)]
    measured = {name: columns[name] for name in basis.direct} | dict(
        zip(basis.inputs, rms(grid.inputs, 0), strict=True)
    )
    measured |= {rate: rates[state] for state, rate in basis.rates.items()}
    dimensions = Dimensions(measured | {"t": np.ptp(times) / 2, "pi": np.pi})
    dimensions.balance(basis, structure, {name: rate for name, rate in rates.items() if rate > 0}, time_scale)
    for column, expression in basis.observed.items():
        dimensions.like(expression, columns[column], FIRM)
    for name, doses in zip(basis.states, grid.jumps[:, 2].T, strict=True):
        dimensions.like(name, np.abs(doses).max(), FIRM)
    stated = {structure.names[i]: prior for i, prior in structure.encoded_priors.items()} | dict(basis.encoded_priors)
    for name, prior in stated.items():
        if not distributions.is_default(prior):
            dimensions.like(name, abs(distributions.median(prior)), min(USUAL, 1 / distributions.log_spread(prior)))

    # A state may grow far beyond its start, but it is at least that large.
    starts = {name: abs(distributions.median(prior)) for name, prior in x0_prior.items()}
    starts |= {name: np.nanmax(np.abs(start)) for name, start in structure.x0.items()}
    fallback = dict.fromkeys(basis.hidden, np.exp(np.log(list(columns.values())).mean()))
    for name in set(starts) & set(dimensions.names):
        dimensions.like(name, starts[name], LOOSE)
    for name, size in dimensions.solve(fallback).items():
        if size < starts.get(name, 0):
            dimensions.like(name, starts[name], FIRM)
    return dimensions.solve(fallback)
