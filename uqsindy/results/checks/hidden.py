"""Whether the data fix the states that were not measured."""

from collections.abc import Iterator

import numpy as np

from ...library.distributions import is_default
from ...model.scales import rms
from .finding import Finding
from .record import FitRecord

_VAGUE = 0.2  # Of a state's size: the sd beyond which its start counts as unknown.
_POINTS, _NUDGE = 200, 1e-4


def hidden(fit: FitRecord) -> Iterator[Finding]:
    basis = fit.model.basis
    unanchored = [basis.states.index(name) for name in basis.hidden if not _is_anchored(fit, name)]
    effects = _effects_of_rescaling(fit, unanchored) if unanchored else np.zeros((0, 0))
    for column, state in enumerate(unanchored):
        if (name := basis.states[state]) in basis.accumulators:
            continue
        size = max(fit.model.scales.spread[state], rms(fit.states[:, state]) * (name in basis.sizes))
        vague = np.median(fit.values.x0[..., state].std(axis=0)) > _VAGUE * size
        if vague or _is_undone(effects[:, column], np.delete(effects, column, axis=1)):
            yield Finding(
                f"The hidden state {name} cannot be identified: the data do not fix its scale or its start, so the "
                "terms that involve it rest on the prior. Give its start or one of its coefficients with "
                "known=, or measure it.",
                True,
            )


def _is_anchored(fit: FitRecord, name: str) -> bool:
    """Whether a stated start or a dose gives a state its unit."""
    model = fit.model
    dosed = model.grid.jumps[:, 2, model.basis.states.index(name)].any()
    return bool(dosed or name in model.statement.x0_prior or np.nan_to_num(model.structure.x0.get(name, 0)).any())


def _effects_of_rescaling(fit: FitRecord, states: list[int]) -> np.ndarray:
    """How the rates and the columns respond to each of these states' unit, and to each unknown with a default prior."""
    basis, grid, structure = fit.model.basis, fit.model.grid, fit.model.structure
    rng = np.random.default_rng(0)
    rows = rng.integers(len(grid.t), size=_POINTS)
    # Points off the fitted path, so that only a symmetry of the equations themselves can hide a change.
    x = fit.states[rows] * rng.uniform(0.5, 1.5, (_POINTS, len(basis.states)))

    def outputs(
        units: np.ndarray | float = 1.0, xi: np.ndarray = fit.xi, factors: np.ndarray | float = 1.0
    ) -> np.ndarray:
        point = x * units, grid.inputs[rows], grid.t[rows], fit.inner * factors
        return np.hstack([np.nan_to_num(basis.design(*point), posinf=0, neginf=0) @ xi / units, basis.read(*point)])

    def nudged(count: int, index: int) -> np.ndarray:
        return np.exp(np.outer([_NUDGE, -_NUDGE], np.arange(count) == index))

    changes = [np.subtract(*(outputs(units) for units in nudged(len(basis.states), state))) for state in states]
    for i, prior in enumerate(basis.encoded_priors.values()):
        if is_default(prior):
            changes.append(np.subtract(*(outputs(factors=factors) for factors in nudged(len(fit.inner), i))))
    stated = [i for i, prior in structure.encoded_priors.items() if not is_default(prior)]
    for cells in np.delete(structure.matrix, stated, axis=1).T:
        if fit.xi.ravel()[cells != 0].all():
            changes.append(outputs(xi=cells.reshape(fit.xi.shape)) - outputs(xi=0 * fit.xi))
    sizes = rms(outputs(), 0)
    return np.nan_to_num(np.stack(changes, axis=-1) / np.where(sizes > 0, sizes, 1)[:, None]).reshape(-1, len(changes))


def _is_undone(change: np.ndarray, others: np.ndarray) -> bool:
    others = others[:, (sizes := np.linalg.norm(others, axis=0)) > 0] / sizes[sizes > 0]
    left = change - others @ np.linalg.lstsq(others, change, rcond=1e-6)[0]
    return bool(np.linalg.norm(left) <= 1e-5 * np.linalg.norm(change) + 1e-10)
