"""Terms that the data cannot tell apart."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from scipy import linalg

from ...model.scales import rms
from .dependence import dependent_sets
from .finding import Finding, listed
from .record import FitRecord

# With more members than this, the other choice of terms is so much longer that nobody would prefer it.
_MOST_IN_IDENTITY = 4


def dependences(fit: FitRecord) -> Iterator[Finding]:
    """Relations among the states or the terms, where they leave the equations in doubt."""
    model, basis, structure = fit.model, fit.model.basis, fit.model.structure
    free = structure.matrix[:, ~structure.required].any(axis=1).reshape(basis.allowed.shape)
    exact = 0.0
    if model.system is not None:
        tables, tolerance = model.system.design, 0.02
    elif fit.empty or not free.any():
        return
    else:
        grid = model.grid
        noise = (
            np.median(fit.sd, axis=0) / np.nanstd(np.where(fit.data.measured, fit.data.readings.linked, np.nan), 0)
        ).max()
        tolerance = float(np.clip(8 * noise / np.sqrt(len(grid.t)), 3e-4, 0.015))
        rows = slice(None, None, 1 + len(grid.t) // 2000)
        inputs = grid.with_delayed(basis.evaluator.lags(np, fit.inner) if basis.delays else [])
        tables = [basis.design(fit.states[rows], inputs[rows], grid.t[rows], fit.inner)] * free.shape[1]
        totals = list(_constant_totals(fit, tolerance))
        yield from islice((_constraint(fit, total) for total in totals if not _is_declared(fit, total)), 2)
        exact = 0.0 if totals else tolerance / 4  # A constant total, named or declared, implies many identities.
    by_degree = np.argsort(basis.degrees, kind="stable")
    sets: dict[tuple[int, ...], None] = {}
    distinct = {column.tobytes(): (column, table) for column, table in zip(free.T, tables, strict=True)}
    for candidates, table in distinct.values():
        for members, weights in islice(dependent_sets(table, by_degree[candidates[by_degree]].tolist(), tolerance), 12):
            parts = table[:, members] * weights
            identity = len(members) <= _MOST_IN_IDENTITY and rms(parts.sum(axis=1)) < exact * parts.std(axis=0).max()
            if identity or _in_doubt(fit.inclusion[members][:, free[members].all(axis=0)]):
                sets[tuple(sorted(members))] = None
    for named in sorted(sets, key=len)[:2]:
        yield Finding(
            f"The terms {listed([basis.names[i] for i in named])} cannot be told apart here: on these data one "
            "is a combination of the rest, so the prior chooses between them. Add a run from another start, or "
            "remove one from the library."
        )


def _in_doubt(inclusion: np.ndarray) -> bool:
    """Whether an equation could trade one of these dependent terms (term, equation) for another at no cost.

    It can if it holds all but one of them, or if the posterior is already split between them.
    """
    swappable = (inclusion < 0.5).sum(axis=0) <= 1
    split = ((inclusion > 0.1) & (inclusion < 0.9)).sum(axis=0) >= np.maximum(len(inclusion) / 2, 2)
    return bool((swappable | split).any())


def _constant_totals(fit: FitRecord, tolerance: float) -> Iterator[np.ndarray]:
    """Weights, on 1 and then on two or more states, whose sum stays at zero."""
    table = np.column_stack([np.ones(len(fit.states)), fit.states])
    for members, weights in dependent_sets(table, range(1 + len(fit.model.basis.physical)), tolerance):
        total = np.zeros(table.shape[1])
        total[members] = weights / weights[np.flatnonzero(members)[0]]
        if np.count_nonzero(total[1:]) > 1:
            yield total


def _is_declared(fit: FitRecord, total: np.ndarray) -> bool:
    """Whether the equations must conserve this total, but for states that are too small to show in it."""
    feeds = fit.model.structure.matrix.reshape(*fit.xi.shape, -1).transpose(0, 2, 1).reshape(-1, fit.xi.shape[1])
    feeds = feeds[feeds.any(axis=1)]
    spread = fit.states.std(axis=0)
    conserved = linalg.null_space(np.unique(feeds / abs(feeds).max(axis=1, keepdims=True), axis=0)) * spread[:, None]
    wanted = total[1:] * spread
    return bool(
        np.linalg.norm(wanted - conserved @ np.linalg.lstsq(conserved, wanted)[0]) < 0.1 * np.linalg.norm(wanted)
    )


def _constraint(fit: FitRecord, total: np.ndarray) -> Finding:
    sides = " ".join(_signed(w, name) for w, name in zip(total[1:], fit.model.basis.states, strict=True) if w)
    return Finding(
        f"The states obey a linear constraint, {sides.removeprefix('+ ')} = {0 - total[0]:.3g}, so many "
        "sets of terms fit equally well. Declare it with Known(conserved=...), or leave one state out."
    )


def _signed(weight: float, name: str) -> str:
    return f"{'+' if weight > 0 else '-'} {'' if abs(abs(weight) - 1) < 0.05 else f'{abs(weight):.2g}*'}{name}"
