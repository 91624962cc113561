"""The states at each time of the record given the measurements so far, from which a plotted forecast carries on."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from ...inference.density import Density
from ...inference.draws import Draws
from ...model.state_space import Filtered
from ..draws import evenly_spaced
from ..forecasts.measuring import Lasting, add_noise

_MOST_VALUES = 200_000
_DRAWS = 40, 400  # The fewest and the most. The more rows a record has, the less each one's band can be seen.


def filtered_states(parts: Sequence[tuple[Density, Draws]], rng: np.random.Generator) -> xr.Dataset | None:
    """Draws (replicate, node, state) over all error models, without and with noise. None if none has a filter."""
    if not any(isinstance(density.space.likelihood, Filtered) for density, _ in parts):
        return None
    model, sizes = parts[0][0].model, np.array([draws.stats["lp"].size for _, draws in parts])
    grid, basis = model.grid, model.basis
    counts = np.ceil(np.clip(_MOST_VALUES / grid.y.size, *_DRAWS) * sizes / sizes.sum()).astype(int)
    pairs = [_draw(density, draws, count, rng) for (density, draws), count in zip(parts, counts, strict=True)]
    value, measurement = np.concatenate(pairs, axis=1)
    last_at_its_time = np.append((np.diff(grid.t) > 0) | grid.opens[1:], True)
    labels = np.array([run.label for run in model.data.runs])
    dims = "replicate", "node", "state"
    return xr.Dataset(
        {"value": (dims, value), "measurement": (dims, measurement)},
        {"state": list(basis.shown), "node_time": ("node", grid.t), "node_run": ("node", labels[grid.run])},
        {"process_noise": int(any(density.model.process_noise for density, _ in parts))},
    ).isel(node=last_at_its_time)


def _draw(density: Density, draws: Draws, count: int, rng: np.random.Generator) -> np.ndarray:
    model, likelihood, total = density.model, density.space.likelihood, draws.stats["lp"].size
    basis, grid, unknowns = model.basis, model.grid, density.space.unknowns
    theta, switches = (part.reshape(total, -1)[evenly_spaced(total, count)] for part in (draws.theta, draws.switches))
    values, lasting = unknowns.values(theta, switches), None
    if isinstance(likelihood, Filtered):
        states, noise = likelihood.filter.sample(density.outputs(theta, switches, "beliefs")[0], rng)
        lasting = Lasting(values.correlated_share[:, None], noise) if model.choices.correlated else None
    else:
        (states,) = density.outputs(theta, switches, "states")
    inner = values.parameters[:, None]
    if unknowns.variation is not None:
        change = values.run_values - values.population[:, None]
        inner = unknowns.variation.law(np, values.xi[:, None], inner, change)[1][:, grid.run]
    columns = model.observation.table(np, states, grid.inputs, grid.t, inner)
    others = states[..., [basis.states.index(name) for name in basis.shown[columns.shape[-1] :]]]
    noisy = add_noise(model, columns, values.sigma, rng, lasting)
    shown = np.stack([np.concatenate([each, others], axis=-1) for each in (columns, noisy)])
    for name in set(basis.absent) & set(basis.shown):
        shown[..., grid.absent[:, basis.states.index(name)], basis.shown.index(name)] = 0
    return shown
