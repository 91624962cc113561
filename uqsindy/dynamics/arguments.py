"""Times, starting states and inputs as users give them, turned into what `simulate` takes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..data.arrays import numbers
from ..data.names import listed, position
from ..data.runs import Run, input_samples
from ..errors import DataError
from ..library.basis import Basis
from .ode.cells import check_range

_FUNCTION_SAMPLES = 4001


def output_times(t: Any) -> np.ndarray:
    """The times at which to report, checked."""
    times = numbers(t, "t")
    if times.ndim != 1 or not len(times) or not np.isfinite(times).all():
        raise DataError(
            "t must be a flat array of finite times whose first is the start, such as np.linspace(0, 10, 200)."
        )
    return times


def start_state(basis: Basis, x0: Any) -> np.ndarray:
    """A value for each state, from a sequence in their order or from a mapping or Series by name."""
    if x0 is None:
        raise DataError(f"x0 is needed. Give a starting value for each of {listed(basis.states)}.")
    if hasattr(x0, "keys") and all(isinstance(name, str) for name in dict(x0)):
        x0 = _in_order(_by_name(dict(x0), basis.states, "state"), basis.states, "state", "x0")
    start = np.atleast_1d(numbers(x0, "x0"))
    if start.shape != (len(basis.states),):
        raise DataError(f"x0 has shape {start.shape}. Give one value for each of {listed(basis.states)}.")
    if not np.isfinite(start).all():
        raise DataError(f"x0 is {start}. Give a finite value for each of {listed(basis.states)}.")
    return start


def inputs_by_name(inputs: Mapping[str, Any] | None, names: tuple[str, ...]) -> dict[str, Any]:
    """The inputs that the user gave, under the names that they have in the terms."""
    if not isinstance(inputs, Mapping | None):
        raise DataError('inputs must map each name to its values, as in inputs={"u": u}.')
    return _by_name(inputs or {}, names, "input")


def recorded_inputs(run: Run, names: tuple[str, ...]) -> dict[str, Any]:
    """A run's own inputs, each as a pair (times, values)."""
    return {name: (run.t, values) for name, values in zip(names, run.inputs.T, strict=True)}


def is_pair(value: Any) -> bool:
    """Whether an input is given as (times, values)."""
    return isinstance(value, tuple | list) and len(value) == 2 and np.ndim(value[0]) == 1


def input_series(basis: Basis, inputs: Mapping[str, Any] | None, t: Any) -> tuple[np.ndarray, np.ndarray] | None:
    """All inputs on one grid of times, as (times, values), or None if the equations have none.

    `inputs` maps each name to a constant, to samples at `t`, to a pair (times, values), or to a function
    of time, which is sampled at `t` and at 4001 even steps.
    """
    t, given = output_times(t), _in_order(inputs_by_name(inputs, basis.inputs), basis.inputs, "input", "inputs")
    series = [_one_series(value, t, f"Input {name!r}") for name, value in zip(basis.inputs, given, strict=True)]
    if len(series) < 2:
        return (series[0][0], series[0][1][:, None]) if series else None
    # Each time stands twice, with the limits from the left and from the right, so that jumps survive.
    times = np.unique(np.concatenate([own for own, _ in series]))
    columns = [np.column_stack([np.interp(-times, -own[::-1], u[::-1]), np.interp(times, own, u)]) for own, u in series]
    values = np.stack(columns, axis=-1)
    kept = np.column_stack([(values[:, 0] != values[:, 1]).any(axis=1), np.ones(len(times), dtype=bool)])
    return np.repeat(times, kept.sum(axis=1)), values[kept]


def _one_series(value: Any, t: np.ndarray, what: str) -> tuple[np.ndarray, np.ndarray]:
    times = t
    if callable(value):
        times = np.union1d(t, np.linspace(t.min(), t.max(), _FUNCTION_SAMPLES))
        value = [value(time) for time in times]
    elif is_pair(value):
        times, value = output_times(value[0]), value[1]
    order = np.argsort(times, kind="stable")
    check_range(times[order], t, f"{what} is")
    return times[order], input_samples(value, times, what)[order]


def _by_name(given: Mapping[str, Any], names: tuple[str, ...], kind: str) -> dict[str, Any]:
    return {names[position(name, names, kind)]: value for name, value in given.items()}


def _in_order(values: Mapping[str, Any], names: tuple[str, ...], kind: str, argument: str) -> list[Any]:
    if missing := [name for name in names if name not in values]:
        raise DataError(f"There is no value for the {kind} {listed(missing)}. Give it by name in {argument}=.")
    return [values[name] for name in names]
