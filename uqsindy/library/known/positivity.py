"""States that are never negative, and states that a run lacks.

A state cannot cross zero if every term that does not vanish with it feeds it. It stays at zero in a run if no
term feeds it there. Both are judged by evaluating the terms at a few scattered points.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...data.runs import Run
from ...errors import ModelError
from ..basis import Basis
from ..distributions import support
from .structure import Structure

_PROBES = 64
_LEAST_ZEROS = 3  # One or two zeros may be chance readings of a small count.


def is_absent(run: Run, column: int, name: str) -> bool:
    """Whether a run records a state as exactly zero throughout, and gives no dose of it."""
    values = run.x[~np.isnan(run.x[:, column]), column]
    exact = run.censored is None or not run.censored[:, column].any()
    return len(values) >= _LEAST_ZEROS and not values.any() and exact and not len(run.doses.get(name, ()))


def with_absences(basis: Basis, structure: Structure, runs: Sequence[Run]) -> tuple[Basis, Structure]:
    """Start at zero the states that some runs lack, and drop the candidate terms that would feed them there."""
    lacking = {name: where for name in basis.direct if (where := _runs_lacking(name, basis, structure, runs)).any()}
    feeds = np.zeros(basis.allowed.shape, bool)
    for index in np.flatnonzero(np.any(list(lacking.values()), axis=0)).tolist():
        missing = [name for name, where in lacking.items() if where[index]]
        empty = [name for name in basis.hidden if _starts(structure, name, runs)[index] == 0]
        empty = [name for name in empty if not len(runs[index].doses.get(name, ()))]
        terms = _probe(basis, [*missing, *empty], runs[index].inputs)
        feeds |= (np.nan_to_num(terms) != 0).any(axis=0)[:, None] & np.isin(basis.states, missing)
    # Where Known says that something feeds a state, its zeros are measurements of a small amount.
    certain = (structure.offset != 0) | structure.matrix[:, structure.required].any(axis=1)
    fed = (feeds & certain.reshape(feeds.shape)).any(axis=0)
    if not (absent := [name for name in lacking if not fed[basis.states.index(name)]]):
        return basis, structure
    starts = {name: np.where(lacking[name], 0, _starts(structure, name, runs)) for name in absent}
    structure = structure.without(structure.matrix[(feeds & ~fed).ravel()].any(axis=0))
    basis = replace(basis, positive=tuple(dict.fromkeys([*basis.positive, *absent])), absent=tuple(absent))
    return basis, replace(structure, x0={**structure.x0, **starts})


def check_absences(basis: Basis, structure: Structure, runs: Sequence[Run]) -> None:
    """Refuse other data for a model whose starts came from the zeros in the first."""
    for name in basis.absent:
        column = basis.columns.index(name)
        shown = [np.nan_to_num(run.x[:, column]).any() and not len(run.doses.get(name, ())) for run in runs]
        if ((_starts(structure, name, runs) == 0) & shown).any():
            raise ModelError(f"This model lacks {name!r} in a run in which these data show it. Build a new Model.")


def _starts(structure: Structure, name: str, runs: Sequence[Run]) -> np.ndarray:
    return np.resize(structure.x0.get(name, np.nan), len(runs))


def _runs_lacking(name: str, basis: Basis, structure: Structure, runs: Sequence[Run]) -> np.ndarray:
    column, starts = basis.columns.index(name), _starts(structure, name, runs)
    lacking = np.array([is_absent(run, column, name) for run in runs], bool) & ~(np.abs(starts) > 0)
    others = [
        (run.x[~np.isnan(run.x[:, column]), column], run, x0)
        for run, x0, gone in zip(runs, starts, lacking, strict=True)
        if not gone
    ]
    # A state that rises from zero in another run is fed by something, perhaps too weakly to show in these.
    rises = any(
        values.any() and 0 in (values[0], x0) and not len(run.doses.get(name, ())) for values, run, x0 in others
    )
    plausible = name in basis.positive or all((values >= 0).all() for values, _, _ in others)
    return lacking & plausible & (not rises) & any(values.any() for values, _, _ in others)


def kept_positive(basis: Basis, structure: Structure) -> Structure:
    """The structure in which no candidate term drains a positive state that is empty."""
    sign, dropped = structure.sign.copy(), np.zeros(len(structure.sign), bool)
    for name in basis.positive:
        if np.any(structure.x0.get(name, 0) < np.zeros(1)):
            raise ModelError(f"{name!r} is declared positive, but its x0 is negative. Correct one of them.")
        terms = np.nan_to_num(_probe(basis, [name], None))
        direction = 1 * (terms > 0).any(axis=0) - (terms < 0).any(axis=0)
        cells = np.arange(len(direction)) * len(basis.states) + basis.states.index(name)
        active = terms.any(axis=0)
        effects = (direction[:, None] * structure.matrix[cells])[active]
        if np.any(active & (direction * structure.offset[cells] < 0)) or np.any(
            effects * sign * structure.required < 0
        ):
            _check_fed(name, basis, structure, cells[active], direction[active])
        wanted = np.sign(effects.sum(axis=0)).astype(int) * (np.abs(effects.sum(axis=0)) == np.abs(effects).sum(axis=0))
        wanted[structure.required] = 0  # In a stated equation another term may outweigh one that drains.
        dropped |= sign * wanted < 0
        sign = np.where(wanted, wanted, sign)
    return replace(structure, sign=sign).without(dropped)


def _check_fed(name: str, basis: Basis, structure: Structure, cells: np.ndarray, direction: np.ndarray) -> None:
    """Refuse an equation that drains an empty state, and holds nothing that could make up for it."""
    offset, matrix = structure.offset[cells], structure.matrix[cells]
    may_feed = (offset != 0) & (direction * offset >= 0)
    may_feed |= ((matrix != 0) & (direction[:, None] * matrix * structure.sign >= 0)).any(axis=1)
    if not may_feed.any():
        term = basis.names[cells[(offset != 0) | matrix.any(axis=1)][0] // len(basis.states)]
        raise ModelError(
            f"{name!r} is declared positive, but the term {term!r} drains it even when it is zero. Let the term vanish "
            f"with it, as by a factor {name}/(K + {name}), or do not declare it positive."
        )


def _probe(basis: Basis, zero: Sequence[str], inputs: np.ndarray | None) -> np.ndarray:
    """The terms (point, term) where these states are zero, and the rest have any size and any sign that they may."""
    rng = np.random.default_rng(0)

    def scattered(names: Sequence[str], signed: Any) -> np.ndarray:
        sizes = 10 ** rng.uniform(-3, 6, (_PROBES, len(names)))
        return sizes * np.where(signed, rng.choice([-1, 1], sizes.shape), 1)

    x = scattered(basis.states, ~np.isin(basis.states, basis.positive)) * ~np.isin(basis.states, zero)
    u = scattered(basis.inputs, True) * (1 if inputs is None else inputs.any(axis=0))
    p = scattered(basis.parameters, [_may_change_sign(prior) for prior in basis.encoded_priors.values()])
    return basis.design(x, u, scattered("t", False)[:, 0], p * np.where(basis.parameter_guess < 0, -1, 1))


def _may_change_sign(prior: Mapping[str, Any]) -> bool:
    low, high = support(prior)
    return bool(low < 0 < high)
