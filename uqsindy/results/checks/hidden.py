"""Whether the data fix the states that were not measured."""

from collections.abc import Iterator

import numpy as np

from ...model.scales import rms
from .finding import Finding
from .record import FitRecord


def hidden(fit: FitRecord) -> Iterator[Finding]:
    for name in fit.model.basis.hidden:
        i = fit.model.basis.states.index(name)
        starts = fit.values.x0[..., i]
        vague = np.median(starts.std(axis=0)) > 0.2 * fit.model.scales.spread[i]
        anchored = name in fit.model.statement.x0_prior or np.any(fit.model.structure.x0.get(name, 0))
        if not anchored and (vague or _can_rescale(fit, i)):
            yield Finding(
                f"The hidden state {name} cannot be identified: the data do not fix its scale or its start, so the "
                "terms that involve it rest on the prior. Give its start or one of its coefficients with "
                "known=, or measure it.",
                True,
            )


def _can_rescale(fit: FitRecord, state: int) -> bool:
    """Whether the free coefficients can undo a change in a state's unit, and so leave the others as they were."""
    basis, grid, unit = fit.model.basis, fit.model.grid, np.eye(fit.xi.shape[1])[state]
    terms, scaled = (basis.design(fit.states * (1 + by * unit), grid.inputs, grid.t, fit.inner) for by in (0, 1))
    factors = (terms * scaled).sum(axis=0) / (terms**2).sum(axis=0)
    if (rms(scaled - factors * terms, 0) > 1e-6 * rms(scaled, 0))[fit.xi.any(axis=1)].any():
        return False
    change = np.nan_to_num((unit - np.log2(factors)[:, None]) * fit.xi / fit.model.scales.effect).ravel()
    moves = fit.model.structure.matrix / fit.model.scales.effect.reshape(-1, 1)
    moves = np.delete(moves / np.linalg.norm(moves, axis=0), list(fit.model.structure.encoded_priors), axis=1)
    return bool(np.linalg.norm(change - moves @ np.linalg.lstsq(moves, change)[0]) <= 1e-6 * np.linalg.norm(change))
