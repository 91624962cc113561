"""A frame's columns, chosen by header and each given one role."""

import re
from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ...errors import DataError
from .. import checks
from ..names import as_list, listed, matching_headers
from . import cells
from .schedules import amount_headers


class Roles(NamedTuple):
    """Which column is what. States and inputs go by their labels, and amounts by the headers that `doses` gives."""

    clock: pd.Series
    kinds: pd.Series | None  # what each row of a long table measures
    keys: list[pd.Series]  # that tell the runs apart
    states: dict[str, pd.Series]
    inputs: dict[str, pd.Series]
    bars: list[pd.Series]  # one for each state, or none
    doses: Mapping[str, Any]
    amounts: dict[str, pd.Series]


def assign_roles(
    frame: pd.DataFrame, *, time: str, states: Any, inputs: Any, run: Any, errors: Any, doses: Any, long: Any
) -> Roles:
    """The columns that the options of `Data.from_frame` name."""
    table = _Columns(frame)
    clock, kinds = table.take(time), table.spread(long) if long else None
    forcing, keys = table.take_all(inputs), list(table.take_all(run, again=True).values())
    amounts = {header: table.take(header, again=True) for header in amount_headers(doses)}
    given = errors if isinstance(errors, Mapping) else {} if errors is None else {None: errors}
    bars = {state: table.error_bars(bar) for state, bar in given.items()}
    measured = table.rest() if states is None else table.take_all(states)
    if not measured:
        raise DataError("No column is left to be a state. Name at least one in states=.")
    if states is None and not long:
        _check_no_text_column(measured)
    return Roles(clock, kinds, keys, measured, forcing, _bars_in_order(bars, measured), doses or {}, amounts)


class _Columns:
    """A frame's columns by header, remembering which have been given a role."""

    def __init__(self, frame: pd.DataFrame) -> None:
        if not isinstance(frame, pd.DataFrame):
            raise DataError(f"from_frame needs a DataFrame, not {type(frame).__name__}. For a file use read_table.")
        if frame.empty:
            raise DataError("The table has no rows of data, which is too few points. Add measurements.")
        self.index = frame.index
        self.columns = [column.rename(str(header)) for header, column in frame.items()]
        self.candidates = range(len(self.columns))
        for name in frame.index.names:
            if not isinstance(name, cells.Numbering | None) and name not in frame.columns:
                self.columns.append(pd.Series(frame.index.get_level_values(name), frame.index, name=str(name)))
        self.taken: set[int] = set()

    def take(self, header: Any, *, again: bool = False) -> pd.Series:
        """The column with this header. Only `again` may it have another role already."""
        headers = [str(column.name) for column in self.columns]
        found = matching_headers(str(header), headers)
        if len(found) > 1:
            raise DataError(f"{len(found)} columns answer to {header!r}. Give them different headers.")
        if not found:
            raise DataError(
                f"There is no column {header!r}. The columns are: {listed(headers)}. If the table has one "
                "measurement a row, pass long=(column of names, column of values)."
            )
        if found[0] in self.taken and not again:
            raise DataError(f"The column {header!r} is used twice. Give it one role.")
        self.taken.add(found[0])
        return self.columns[found[0]]

    def take_all(self, headers: Any, *, again: bool = False) -> dict[str, pd.Series]:
        """Several columns by their labels: their own headers, or the new names in a mapping."""
        chosen = [self.take(header, again=again) for header in as_list(() if headers is None else headers)]
        return _by_label(chosen, list(headers.values()) if isinstance(headers, Mapping) else None)

    def error_bars(self, bar: str | float) -> pd.Series:
        """The column that a header names, or one that repeats a number."""
        if not isinstance(bar, str | Real) and np.shape(bar) != self.index.shape:
            raise DataError(
                f"errors holds {bar!r}. Give a column's header or a number, or a mapping of these by state."
            )
        return self.take(bar, again=True) if isinstance(bar, str) else pd.Series(bar, self.index, name="errors")

    def rest(self) -> dict[str, pd.Series]:
        """The columns that have no role yet, apart from the row numbers that some programs add."""
        columns = [self.columns[i] for i in self.candidates if i not in self.taken]
        return _by_label([column for column in columns if not _is_filler(column)])

    def spread(self, long: Any) -> pd.Series:
        """Add a column for each thing that a long table measures, and return what each row measures."""
        if not isinstance(long, tuple | list) or len(long) != 2:
            raise DataError(f'long must name two columns, as in long=("variable", "value"), not {long!r}.')
        kinds, values = cells.as_labels(self.take(long[0])), self.take(long[1])
        given = ~cells.blank(values)
        cells.refuse((kinds == "") & given, kinds, "beside a value. Say what was measured.")
        names = kinds[given].unique()
        checks.check_size(1, states=len(names))
        self.candidates = range(len(self.columns), len(self.columns) + len(names))
        self.columns += [values.where(kinds == name).rename(name) for name in names]
        return kinds


def _by_label(columns: list[pd.Series], labels: list[str] | None = None) -> dict[str, pd.Series]:
    labels = labels or [str(column.name) for column in columns]
    if repeated := [label for label in labels if labels.count(label) > 1]:
        raise DataError(f"Several columns are called {repeated[0]!r}. Give them different headers.")
    return dict(zip(labels, columns, strict=True))


def _is_filler(column: pd.Series) -> bool:
    if not re.fullmatch(r"(Unnamed: \d+)?", str(column.name).strip()):
        return False
    text = cells.as_text(cells.as_labels(column))
    if not (text.str.isdecimal().all() and (np.diff(text.astype(float)) == 1).all()):
        cells.refuse(text != "", column, "but has no header. Give it one, or choose the columns with states=.")
    return True


def _bars_in_order(bars: dict[str | None, pd.Series], measured: dict[str, pd.Series]) -> list[pd.Series]:
    if not bars or None in bars:
        return [*bars.values()] * len(measured)
    ordered, states = [], list(map(str, bars))
    for label, column in measured.items():
        found = matching_headers(label, states) or matching_headers(str(column.name), states)
        if not found:
            raise DataError(f"errors has no entry for {label!r}. Give error bars for each of {listed(measured)}.")
        ordered.append(list(bars.values())[found[0]])
    return ordered


def _check_no_text_column(measured: dict[str, pd.Series]) -> None:
    for label, column in measured.items():
        sample = [cell for cell in cells.as_text(column.iloc[:50]) if cell]
        if sample and column.dtype.kind not in "biufc" and not any(map(cells.is_number, sample)):
            values = next((other for other in reversed(measured) if other != label), "value")
            raise DataError(
                f"Column {label!r} holds text such as {sample[0]!r}, not numbers. If it tells runs apart, pass "
                f"run={label!r}. If it says what each row measures (long format), pass "
                f"long=({label!r}, {values!r}). Otherwise choose the columns with states=."
            )
