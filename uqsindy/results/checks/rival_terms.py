"""Terms that the data cannot tell apart."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from .dependence import dependent_sets
from .finding import Finding, listed
from .record import FitRecord


def dependences(fit: FitRecord) -> Iterator[Finding]:
    model, basis, structure = fit.model, fit.model.basis, fit.model.structure
    free = structure.matrix[:, ~structure.required].any(axis=1).reshape(basis.allowed.shape)
    if model.system is not None:
        tables, tolerance = model.system.design, 0.02
    elif fit.empty or not free.any():
        return
    else:
        grid, width = model.grid, fit.sd.shape[1]
        noise = (np.median(fit.sd, axis=0) / fit.spread[:width]).max()
        tolerance = float(np.clip(8 * noise / np.sqrt(len(grid.t)), 3e-4, 0.015))
        rows = slice(None, None, 1 + len(grid.t) // 2000)
        tables = [basis.design(fit.states[rows], grid.inputs[rows], grid.t[rows], fit.inner)] * free.shape[1]
        yield from islice(_constraints(fit, tolerance), 2)
    by_degree = np.argsort(basis.degrees, kind="stable")
    sets: dict[tuple[int, ...], None] = {}
    distinct = {column.tobytes(): (column, table) for column, table in zip(free.T, tables, strict=True)}
    for candidates, table in distinct.values():
        found = dependent_sets(table, by_degree[candidates[by_degree]].tolist(), tolerance)
        sets |= {tuple(sorted(members)): None for members, _ in islice(found, 4)}
    # Many terms of a field's library nearly agree, which matters only among those that may be present.
    plausible = (fit.inclusion.max(axis=1) > 0.05) | (model.system is None)
    for members in sorted((each for each in sets if plausible[list(each)].any()), key=len)[:2]:
        yield Finding(
            f"The terms {listed([basis.names[i] for i in members])} cannot be told apart here: on these data one "
            "is a combination of the rest, so the prior chooses between them. Add a run from another start, or "
            "remove one from the library."
        )


def _constraints(fit: FitRecord, tolerance: float) -> Iterator[Finding]:
    names, table = fit.model.basis.states, np.column_stack([np.ones(len(fit.states)), fit.states])
    for members, weights in dependent_sets(table, range(table.shape[1]), tolerance):
        total = np.zeros(table.shape[1])
        total[members] = weights / weights[np.flatnonzero(members)[0]]
        feeds = fit.model.structure.matrix.reshape(*fit.xi.shape, -1).transpose(0, 2, 1)
        declared = (np.abs(feeds @ total[1:]) <= 0.1 * np.abs(feeds) @ np.abs(total[1:])).all()
        if np.count_nonzero(total[1:]) > 1 and not declared:
            sides = " ".join(_signed(w, name) for w, name in zip(total[1:], names, strict=True) if w)
            yield Finding(
                f"The states obey a linear constraint, {sides.removeprefix('+ ')} = {0 - total[0]:.3g}, so many "
                "sets of terms fit equally well. Declare it with Known(conserved=...), or leave one state out."
            )


def _signed(weight: float, name: str) -> str:
    return f"{'+' if weight > 0 else '-'} {'' if abs(abs(weight) - 1) < 0.05 else f'{abs(weight):.2g}*'}{name}"
