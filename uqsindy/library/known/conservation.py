"""Conserved totals, kept by making the free parameters transfers between equations.

A total w·x is constant if w·Ξ[term] = 0 for every term. The transfers are the null vectors of that
constraint with the fewest entries. Every solution is a sum of transfers that cancel nowhere, so sparse
models stay sparse and declared signs can be imposed on each transfer.
"""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components

from ...data.arrays import first_true
from ...errors import ModelError
from ..libraries import MAX_COEFFICIENTS
from .groups import Cell, Group, Grouping
from .linear import TermIndex

_ROUNDING = 1e-10
_MAX_SUBSETS = 20_000


def conserve(grouping: Grouping, conserved: Any) -> tuple[np.ndarray, list[Group]]:
    """The fixed part of Ξ and the groups that keep every total."""
    totals = _totals(grouping, conserved)
    offset, groups = grouping.offset.copy(), grouping.groups
    leaks = np.zeros((len(groups), len(offset) * len(totals)))
    for leak, group in zip(leaks, groups, strict=True):
        leak[:] = _leak(_dense(group, offset.shape), totals).ravel()
    touches = (leaks != 0).astype(float)
    count, labels = connected_components(touches @ touches.T, directed=False)

    kept: list[Group] = []
    for label in range(count):
        members = [groups[i] for i in np.flatnonzero(labels == label)]
        rows = touches[labels == label].any(axis=0)
        block = leaks[labels == label][:, rows].T
        if not rows.any():
            kept += members
        elif (owed := _leak(offset, totals).ravel()[rows]).any():
            offset += _balance(grouping, members, block, owed)
        else:
            kept += _transfers(grouping, members, block)
        if len(kept) > MAX_COEFFICIENTS:
            raise _too_many()
    if (term := first_true(_leak(offset, totals))) is not None:
        raise ModelError(
            f"The fixed values of {grouping.basis.names[term]!r} change a conserved total, and no open "
            "coefficient can make up for it. Correct them, or drop that total."
        )
    return offset, kept


def _totals(grouping: Grouping, conserved: Any) -> np.ndarray:
    """The weights (total, state)."""
    states = grouping.basis.states
    index = TermIndex(states, states, "the states")
    given = [conserved] if isinstance(conserved, str | Mapping) else list(conserved)
    totals = np.zeros((len(given), len(states)))
    for weights, total in zip(totals, given, strict=True):
        if isinstance(total, str) and "=" in total:
            raise ModelError(
                f"Write the conserved total {total!r} without its value. The data, or Known(x0=...), give that."
            )
        summands = dict.fromkeys(total, 1) if isinstance(total, list | tuple) else total
        for state, weight, _ in index.combination(summands):
            weights[state] += weight
        if np.count_nonzero(weights) < 2:
            raise ModelError(f'A conserved total needs two or more states, as in "S + I + R", not {total!r}.')
    return totals


def _dense(group: Group, shape: tuple[int, ...]) -> np.ndarray:
    xi = np.zeros(shape)
    for cell, weight in group.weights.items():
        xi[cell] = weight
    return xi


def _leak(xi: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """How fast each (term, total) changes, with rounding errors set to zero."""
    net = xi @ totals.T
    return np.where(np.abs(net) > _ROUNDING * (np.abs(xi) @ np.abs(totals).T), net, 0.0)


def _balance(grouping: Grouping, members: list[Group], block: np.ndarray, owed: np.ndarray) -> np.ndarray:
    """The values that the totals force on these groups, where fixed terms leave no choice."""
    values, _, rank, _ = np.linalg.lstsq(block, -owed)
    names = ", ".join(group.name for group in members)
    if rank < len(members):
        raise ModelError(
            f"A fixed term changes a conserved total, and any of {names} could make up for it. "
            "Fix the term in the equation that receives it too, or ban it in the others."
        )
    values[np.abs(values) < _ROUNDING * np.abs(values).max()] = 0
    for value, group in zip(values, members, strict=True):
        if value * group.sign < 0 or group.prior or (group.required and not value):
            raise ModelError(
                f"The conserved totals force {group.name} to be {value:g}, against what else Known says of it. "
                "Remove one of the statements."
            )
    return np.tensordot(values, [_dense(group, grouping.offset.shape) for group in members], axes=1)


def _transfers(grouping: Grouping, members: list[Group], block: np.ndarray) -> list[Group]:
    signs = np.array([group.sign for group in members])
    circuits = [c for c in _circuits(block) if (c * signs >= 0).all() or (c * signs <= 0).all()]
    special = [i for i, group in enumerate(members) if group.named or group.required]
    for i in special:
        _check_one_route(members[i], sum(circuit[i] != 0 for circuit in circuits))
    return [_transfer(grouping, members, circuit) for circuit in circuits]


def _check_one_route(group: Group, routes: int) -> None:
    if routes == 0:
        raise ModelError(
            f"{group.name} changes a conserved total, and nothing can make up for it. "
            "Allow its term in another equation of the total, or drop the total."
        )
    if routes > 1:
        raise ModelError(
            f"{group.name} changes a conserved total, which several equations could make up for. Say where it "
            'goes, as in shared={"k": {"a": "-a", "b": "a"}}, required=["k"], or ban its term in the others.'
        )


def _circuits(block: np.ndarray) -> Iterator[np.ndarray]:
    """The null vectors whose support contains no other's."""
    columns = np.linalg.norm(block, axis=0)
    unit = block / columns
    sizes = range(2, np.linalg.matrix_rank(unit) + 2)
    if sum(math.comb(len(columns), size) for size in sizes) > _MAX_SUBSETS:
        raise _too_many()
    for size in sizes:
        for support in map(list, itertools.combinations(range(len(columns)), size)):
            _, singular, right = np.linalg.svd(unit[:, support])
            if np.sum(singular > _ROUNDING) == size - 1 and np.abs(right[-1]).min() > _ROUNDING:
                circuit = np.zeros(len(columns))
                circuit[support] = right[-1] / columns[support]
                yield circuit


def _transfer(grouping: Grouping, members: list[Group], circuit: np.ndarray) -> Group:
    """One group from several. It takes the value of the member about which most is known."""
    involved = [(group, share) for group, share in zip(members, circuit, strict=True) if share]
    if len(with_prior := [group.name for group, _ in involved if group.prior]) > 1:
        raise ModelError(f"A conserved total ties {' and '.join(with_prior)} together. Give only one a prior.")
    lead, unit = max(reversed(involved), key=lambda pair: (pair[0].prior is not None, pair[0].named))
    weights: dict[Cell, float] = {}
    for group, share in involved:
        for cell, weight in group.weights.items():
            # Fourteen digits turn the SVD's 0.9999999999999998 back into 1.
            weights[cell] = weights.get(cell, 0.0) + weight * float(f"{share / unit:.14g}")
    sign = next((int(np.sign(group.sign * share / unit)) for group, share in involved if group.sign), 0)
    name = lead.name if lead.named else _route(grouping, weights)
    transfer = Group(name, weights, lead.named, any(group.required for group, _ in involved), sign)
    if lead.prior:
        transfer.set_prior(lead.prior)
    return transfer


def _route(grouping: Grouping, weights: dict[Cell, float]) -> str:
    """A name such as "S -> I: S*I"."""
    losing, gaining = (
        ", ".join(grouping.basis.states[cell[1]] for cell, weight in weights.items() if side * weight > 0)
        for side in (-1, 1)
    )
    return f"{losing} -> {gaining}: {grouping.basis.names[next(iter(weights))[0]]}".strip()


def _too_many() -> ModelError:
    return ModelError(
        f"The conserved totals allow too many transfers between equations; the limit is {MAX_COEFFICIENTS:,}. "
        "Use a smaller library, ban terms, or write the possible transfers with shared=."
    )
