"""From the rows of a DataFrame to runs."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ...errors import DataError
from .. import checks
from ..arrays import is_sequence
from . import cells, times
from .roles import Roles, assign_roles
from .schedules import schedules


class _Rows(NamedTuple):
    """The rows that have a time, as numbers."""

    series: list[np.ndarray]  # each row's run and, in a long table, what it measures
    t: np.ndarray
    values: np.ndarray  # see `_blocks`
    amounts: pd.DataFrame


def frame_arguments(
    frame: pd.DataFrame, *, decimal: str | None, date_format: str | None, declared: Mapping[str, Any], **chosen: Any
) -> dict[str, Any]:
    """The arguments for `Data`; see `Data.from_frame`. `declared` is passed on, under the columns' new names."""
    roles = assign_roles(frame, **chosen)
    rows = _read(roles, decimal, frame.attrs.get("usual_decimal", "."), date_format)
    for labels in rows.series:
        _check_spellings(labels, rows.t)
    _, x, u, _ = _blocks(rows.values, roles)
    _check_no_run_column(rows, dict(zip(roles.inputs, u.T, strict=True)), least=3)  # two rows state a jump
    if chosen["states"] is None:
        _check_no_run_column(rows, dict(zip(roles.states, x.T, strict=True)), least=2)

    runs, t, values = (rows.series[0], rows.t, rows.values) if roles.kinds is None else _merge_rows(rows)
    groups = pd.Series(t).groupby(runs, sort=False).indices
    checks.check_size(len(groups))
    sides, states, inputs, bars = zip(*(_blocks(values[index], roles) for index in groups.values()), strict=True)
    doses = {state: schedules(plan, rows.amounts, rows.series[0], rows.t) for state, plan in roles.doses.items()}
    doses_by_run = {state: [each[label] for label in groups] for state, each in doses.items()}
    names = {str(column.name): label for label, column in (roles.states | roles.inputs).items()}
    return {
        "x": states,
        "t": [t[index] for index in groups.values()],
        "inputs": {name: [part[:, i] for part in inputs] for i, name in enumerate(roles.inputs)},
        "errors": bars if roles.bars else None,
        "censored": list(map(np.nan_to_num, sides)),
        "names": list(roles.states),
        "time_name": str(roles.clock.name),
        "run_labels": list(groups),
    } | {option: _renamed(value, names) for option, value in {**declared, "doses": doses_by_run}.items()}


def _read(roles: Roles, decimal: str | None, usual: str | None, date_format: str | None) -> _Rows:
    if decimal not in (None, ".", ","):
        raise DataError(f'decimal must be "." or ",", not {decimal!r}.')
    clock, dated = roles.clock, date_format is not None or times.holds_dates(roles.clock)
    states, signs = zip(*map(cells.split_bounds, roles.states.values()), strict=True)
    columns = [*states, *roles.inputs.values(), *roles.bars]
    decimal = decimal or cells.decimal_mark([*columns, *roles.amounts.values(), *[clock] * (not dated)], usual)
    values = np.column_stack([*signs, *(cells.read_numbers(column, decimal) for column in columns)])
    amounts = pd.DataFrame({key: cells.read_numbers(each, decimal) for key, each in roles.amounts.items()}, clock.index)
    sides, x, u, bars = _blocks(values, roles)
    for block in (sides, bars) if roles.bars else (sides,):
        block[np.isnan(x)] = np.nan

    timed, holds_values = ~cells.blank(clock), ~np.isnan(np.hstack([x, u, amounts.to_numpy(float)])).all(axis=1)
    if len(untimed := clock.index[holds_values & ~timed]):
        place = f"{untimed.name or 'row'} {untimed[0]}"
        raise DataError(f"The time {clock.name!r} is missing in {place}. Fill it in, or remove that row.")
    if not timed.any():
        raise DataError("Every row of the table is blank, which is too few points. Add measurements.")
    series = [_run_labels([key[timed] for key in roles.keys], timed.sum())]
    series += [] if roles.kinds is None else [roles.kinds[timed].to_numpy()]
    if dated:
        t = times.read_dates(clock[timed], date_format, series)
    else:
        t = cells.read_numbers(clock[timed], decimal)
        times.check_not_packed_dates(t, clock[timed])
    return _Rows(series, t, values[timed], amounts[timed])


def _blocks(values: np.ndarray, roles: Roles) -> list[np.ndarray]:
    """Views of the columns that hold the sides of limits, the states, the inputs and the error bars."""
    return np.split(values, np.cumsum([len(roles.states), len(roles.states), len(roles.inputs)]), axis=1)


def _renamed(value: Any, names: Mapping[str, str]) -> Any:
    if isinstance(value, Mapping):
        return {names.get(str(header), header): item for header, item in value.items()}
    return [names.get(str(header), header) for header in value] if is_sequence(value) else names.get(value, value)


def _run_labels(keys: list[pd.Series], count: int) -> np.ndarray:
    if not keys:
        return np.full(count, "0", dtype=object)
    labels = [cells.as_labels(key) for key in keys]
    for text in labels:
        reason = "so that row belongs to no run. Fill the label down every row; a merged cell holds it only once."
        cells.refuse(text.isin(["", '"', "''", "〃"]), text, reason)
    combinations = list(zip(*(text.tolist() for text in labels), strict=True))
    names = {parts: ", ".join(parts) for parts in set(combinations)}
    if len(set(names.values())) < len(names):  # labels that hold commas themselves
        names = {parts: str(parts) for parts in names}
    return np.array([names[parts] for parts in combinations], dtype=object)


def _merge_rows(rows: _Rows) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One row for each time of a long table. Repeated measurements keep separate rows."""
    (runs, kinds), t, frame = rows.series, rows.t, pd.DataFrame(rows.values)
    repeat = frame.groupby([runs, t, kinds]).cumcount().to_numpy()
    groups = frame.groupby([runs, t, repeat], sort=False)
    merged = groups.min()
    if len(clashes := merged.index[(groups.max() > merged).any(axis=1)]):
        raise DataError(f"The rows at time {clashes[0][1]} give an input different values. Give it one at each time.")
    return merged.index.get_level_values(0).to_numpy(), merged.index.get_level_values(1).to_numpy(), merged.to_numpy()


def _check_no_run_column(rows: _Rows, columns: dict[str, np.ndarray], least: int) -> None:
    """A column that numbers the repeats of each time would otherwise pass for a state, or for an input that jumps."""
    keys = pd.DataFrame(dict(enumerate([*rows.series, rows.t])))
    repeats = keys.value_counts().max() if columns else 0
    for label, column in columns.items():
        if least <= repeats == len(np.unique(column)) <= len(keys) / 3 and not keys.assign(x=column).duplicated().any():
            raise DataError(
                f"Column {label!r} seems to tell runs apart: the times repeat once for each of its values. "
                "Name it in run=, where it may be an input too, or list it in states= if it is a measurement."
            )


def _check_spellings(labels: np.ndarray, t: np.ndarray) -> None:
    """Labels that differ only in case or spacing, and never share a time, are one label mistyped."""
    first: dict[str, str] = {}
    for label in pd.unique(labels):
        other = first.setdefault("".join(label.casefold().split()), label)
        if other != label and not np.isin(t[labels == label], t[labels == other]).any():
            raise DataError(
                f"The labels {other!r} and {label!r} differ only in case or spacing. "
                "Spell them alike if they are the same, or else more differently."
            )
