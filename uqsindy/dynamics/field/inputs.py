"""Known fields and their derivatives, tabulated for a simulation."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ...data.field import Field, input_on_grid
from ...errors import DataError
from ...library.field.library import FieldBasis
from ...numerics.smoothing import Smoother, survey
from ..arguments import inputs_by_name, output_times

_MOST_FUNCTION_VALUES = 20_000_000


class InputTable(NamedTuple):
    """Values (time, x[, y]) on the data's grid, at rising times. A steady input has one time."""

    times: np.ndarray
    values: np.ndarray


def input_tables(
    basis: FieldBasis, xi: np.ndarray, field: Field, given: Mapping[str, Any] | None, first: float, t: np.ndarray
) -> dict[str, InputTable]:
    """Each input, or derivative of one, that the draws `xi` use between `first` and the times `t`.

    `given` maps an input to a number, a steady array, samples at `t`, a pair (times, samples) or a function of
    (t, x[, y]). One that it leaves out is the data's own.
    """
    given = inputs_by_name(given, basis.inputs)
    tables: dict[str, InputTable] = {}
    jets, space = basis.subset(np.flatnonzero(xi.any(axis=(0, 2)))).jets, [field.grids[axis] for axis in field.space]
    for k, name in enumerate(basis.inputs, start=len(basis.states)):
        if not (wanted := {symbol: jet.orders for symbol, jet in jets.items() if jet.field == k}):
            continue
        times, values = _stated(name, given[name], field, first, t) if name in given else _recorded(name, field)
        slack = 1e-9 * np.ptp(times)
        if len(times) > 1 and (t.min() < times[0] - slack or t.max() > times[-1] + slack):
            raise DataError(
                f"Input {name!r} is known from t = {times[0]:g} to {times[-1]:g}, but is needed from {t.min():g} to "
                f"{t.max():g}. Give it for those times in inputs=."
            )
        values = np.broadcast_to(values, (len(times), *map(len, space)))
        through = Smoother(space, map(len, space), np.max(list(wanted.values()), axis=0).tolist())
        derivatives = through.derivatives(values, list(wanted.values()))
        tables |= {symbol: InputTable(times, each) for symbol, each in zip(wanted, derivatives, strict=True)}
    return tables


def _recorded(name: str, field: Field) -> InputTable:
    values, grids = field.inputs[name], list(field.grids.values())
    if 1 not in values.shape:  # It may have been measured, with noise.
        smoother = Smoother(grids, 1.3 * np.array(survey(values[None], grids, 1e-6).sizes), [0] * len(grids))
        values = smoother.derivative(smoother.fit(values))
    return InputTable(field.t[: len(values)], values)


def _stated(name: str, value: Any, field: Field, first: float, t: np.ndarray) -> InputTable:
    times = t
    if callable(value):
        count = min(
            4 * (t.max() - first) / np.median(np.diff(field.t)), _MOST_FUNCTION_VALUES / field.values[0, 0].size
        )
        times = np.linspace(first, t.max(), max(int(count), len(t)) + 1)
        value = value(*np.ix_(times, *(field.grids[axis] for axis in field.space)))
    elif isinstance(value, tuple) and len(value) == 2:
        times, value = output_times(value[0]), value[1]
    values = input_on_grid(name, value, field.grids | {"t": times})
    if np.isnan(values).any():
        raise DataError(f"Input {name!r} has blank cells. A new input needs a value at every point.")
    times, rows = np.unique(times[: len(values)], return_index=True)
    return InputTable(times, values[rows])
