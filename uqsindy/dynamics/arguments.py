"""Times, starting states and inputs as users give them, turned into what `simulate` takes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..data.arrays import elapsed, numbers
from ..data.doses import dose_schedule
from ..data.inputs import input_samples
from ..data.names import listed, position
from ..data.runs import Data, Run
from ..errors import DataError, ModelError
from ..library.basis import Basis
from .forcing.signals import Signal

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
    """A value for each state, from a sequence in their order or from a mapping or Series by name.

    The user gives none for the states that accumulate an integral.
    """
    states = basis.physical
    if x0 is None:
        raise DataError(f"x0 is needed. Give a starting value for each of {listed(states)}.")
    if hasattr(x0, "keys") and all(isinstance(name, str) for name in dict(x0)):
        x0 = _in_order(_by_name(dict(x0), states, "state"), states, "state", "x0")
    start = np.atleast_1d(numbers(x0, "x0"))
    if start.shape != (len(states),):
        raise DataError(f"x0 has shape {start.shape}. Give one value for each of {listed(states)}.")
    if not np.isfinite(start).all():
        raise DataError(f"x0 is {start}. Give a finite value for each of {listed(states)}.")
    if below := [name for name in basis.positive if start[states.index(name)] < 0]:
        raise DataError(f"x0 is negative for {listed(below)}, which is never negative in this model. Give 0 or more.")
    return np.pad(start, (0, len(basis.accumulators)))


def dose_table(basis: Basis, doses: Mapping[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """A schedule as its distinct times and the amounts (time, state)."""
    times = np.unique(np.concatenate([np.zeros(0), *(pairs[:, 0] for pairs in doses.values())]))
    amounts = np.zeros((len(times), len(basis.states)))
    for name, pairs in doses.items():
        state = position(name, basis.physical, "state to dose called", ModelError)
        amounts[np.searchsorted(times, pairs[:, 0]), state] = pairs[:, 1]
    return times, amounts


def new_doses(doses: Any, data: Data | None, start: float) -> dict[str, np.ndarray]:
    """The schedule that a user gave for a simulation that begins at `start`."""
    schedule = dose_schedule(doses, data and data.time_origin, data and data.labels)  # type: ignore[arg-type]
    for name, pairs in schedule.items():
        if len(pairs) and pairs[0, 0] < start:
            raise DataError(
                f"A dose of {name!r} at {pairs[0, 0]:g} comes before the start at {start:g}. Start no later than "
                "the first dose, with x0 as it is before that dose."
            )
    return schedule


def inputs_by_name(inputs: Mapping[str, Any] | None, names: tuple[str, ...]) -> dict[str, Any]:
    """The inputs that the user gave, under the names that they have in the terms."""
    if not isinstance(inputs, Mapping | None):
        raise DataError('inputs must map each name to its values, as in inputs={"u": u}.')
    return _by_name(inputs or {}, names, "input")


def recorded_inputs(data: Data, run: Run) -> dict[str, Signal]:
    """A run's own inputs."""
    columns = zip(data.input_names, run.inputs.T, strict=True)
    return {name: Signal.through(run.t, values, data.between[name]) for name, values in columns}


def on_clock(inputs: Any, origin: str | None) -> Any:
    """The inputs, with any dates in their pairs (times, values) counted in days from the data's origin."""
    if origin is None or not isinstance(inputs, Mapping):
        return inputs
    return {
        name: (elapsed(value[0], origin, f"the times of {name!r}"), value[1]) if is_pair(value) else value
        for name, value in inputs.items()
    }


def is_pair(value: Any) -> bool:
    """Whether an input is given as (times, values)."""
    return isinstance(value, tuple | list) and len(value) == 2 and np.ndim(value[0]) == 1


def input_signals(
    basis: Basis, inputs: Mapping[str, Any] | None, t: np.ndarray, between: Mapping[str, str]
) -> list[Signal]:
    """Each input over the range of `t`.

    `inputs` maps each name to a constant, to samples at `t`, to a pair (times, values), to a `Signal`, or to a
    function of time, which is sampled at `t` and at 4001 even steps. Samples follow their rule in `between`.
    """
    given = _in_order(inputs_by_name(inputs, basis.inputs), basis.inputs, "input", "inputs")
    signals = [
        _signal(value, t, f"Input {name!r}", between.get(name, "linear"))
        for name, value in zip(basis.inputs, given, strict=True)
    ]
    return [
        each.above_zero() if name in basis.under_roots else each
        for name, each in zip(basis.inputs, signals, strict=True)
    ]


def _signal(value: Any, t: np.ndarray, what: str, between: str) -> Signal:
    if isinstance(value, Signal):
        _check_range(value.times[0], value.times[-1], t, what)
        return value
    times = t
    if callable(value):
        times, between = np.union1d(t, np.linspace(t.min(), t.max(), _FUNCTION_SAMPLES)), "linear"
        value = [value(time) for time in times]
    elif is_pair(value):
        times, value = output_times(value[0]), value[1]
    _check_range(times.min(), np.inf if between == "held" else times.max(), t, what)
    order = np.argsort(times, kind="stable")
    return Signal.through(times[order], input_samples(value, times, what, between)[order], between)


def _check_range(first: float, last: float, t: np.ndarray, what: str) -> None:
    """Inputs are never extrapolated."""
    slack = 1e-9 * np.ptp(t) + 4 * np.spacing(np.abs(t).max())
    if t.min() < first - slack or t.max() > last + slack:
        raise DataError(
            f"{what} is known from time {first:g} {'on' if last == np.inf else f'to {last:g}'}, but the simulation "
            f"runs from {t.min():g} to {t.max():g}. Pass inputs that cover this range, or stay inside theirs."
        )


def _by_name(given: Mapping[str, Any], names: tuple[str, ...], kind: str) -> dict[str, Any]:
    return {names[position(name, names, kind)]: value for name, value in given.items()}


def _in_order(values: Mapping[str, Any], names: tuple[str, ...], kind: str, argument: str) -> list[Any]:
    if missing := [name for name in names if name not in values]:
        raise DataError(f"There is no value for the {kind} {listed(missing)}. Give it by name in {argument}=.")
    return [values[name] for name in names]
