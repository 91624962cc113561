"""Doses: the times at which a state jumps, and by how much."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..errors import DataError
from .arrays import elapsed, is_sequence, numbers
from .names import identifier

EXAMPLE = 'as in doses={"gut": [(0, 100), (12, 50)]}'


def doses_by_run(doses: Any, count: int, labels: Mapping[str, str], origin: str | None) -> list[dict[str, np.ndarray]]:
    """Each run's `dose_schedule`, from one that all share, a list of them, or a list under each state.

    Every run has an entry for every dosed state.
    """
    if is_sequence(doses) and all(isinstance(each, Mapping | None) for each in doses):
        states = dict.fromkeys(name for each in doses for name in each or {})
        doses = {name: [(each or {}).get(name) for each in doses] for name in states}
    lists = {name: _for_each_run(pairs, count, name) for name, pairs in _by_state(doses).items()}
    return [dose_schedule({name: runs[i] for name, runs in lists.items()}, origin, labels) for i in range(count)]


def dose_schedule(doses: Any, origin: str | None, labels: Mapping[str, str] | None = None) -> dict[str, np.ndarray]:
    """For each state an array (dose, 2) of time and amount, sorted, with doses at one time added up.

    Dates count in days from `origin`. `labels` maps names to the headers that may stand for them.
    """
    names = {label: name for name, label in (labels or {}).items()}
    schedule = {
        names.get(state) or identifier(state): _pairs(pairs, origin, f"the doses of {state!r}")
        for state, pairs in _by_state(doses).items()
    }
    if len(schedule) < len(doses or {}):
        raise DataError("doses names one state twice. Give each state one list of doses.")
    return schedule


def are_pairs(rows: Any) -> bool:
    """Whether a value has the shape of a list of (time, amount)."""
    return is_sequence(rows) and all(is_sequence(row) and len(row) == 2 for row in rows)


def _by_state(doses: Any) -> Mapping[str, Any]:
    if not isinstance(doses, Mapping | None):
        raise DataError(f"doses must map each state to its times and amounts, {EXAMPLE}.")
    return doses or {}


def _for_each_run(pairs: Any, count: int, state: str) -> Sequence[Any]:
    def is_schedule(entry: Any) -> bool:
        return entry is None or (is_sequence(entry) and all(map(is_sequence, getattr(entry, "values", entry))))

    if not isinstance(pairs, list | tuple | np.ndarray) or not len(pairs) or not all(map(is_schedule, pairs)):
        return [pairs] * count
    if len(pairs) != count:
        raise DataError(
            f"The doses of {state!r} are given for {len(pairs)} runs, but there are {count}. "
            "Give one list for each run, empty if it had none, or one list for all."
        )
    return list(pairs)


def _pairs(pairs: Any, origin: str | None, what: str) -> np.ndarray:
    rows = [] if pairs is None else pairs.to_numpy() if hasattr(pairs, "to_numpy") else pairs
    if not are_pairs(rows):
        raise DataError(f"Give {what} as a list of (time, amount), {EXAMPLE}.")
    times, amounts = elapsed([row[0] for row in rows], origin, what), numbers([row[1] for row in rows], what)
    if times.ndim != 1 or amounts.ndim != 1 or not np.isfinite([times, amounts]).all():
        raise DataError(f"A time or an amount among {what} is not one finite number. Correct it, or remove that dose.")
    times, index = np.unique(times, return_inverse=True)
    return np.column_stack([times, np.bincount(index, amounts, len(times))])
