"""The inputs and doses of a forecast: a run's own, with the changes that the user asks for."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ...data.inputs import input_samples
from ...data.runs import Run
from ...dynamics.arguments import (
    dose_table,
    input_signals,
    inputs_by_name,
    is_pair,
    new_doses,
    output_times,
    recorded_inputs,
)
from ...dynamics.forcing.signals import Signal
from ...dynamics.ode.cells import Forcing

if TYPE_CHECKING:
    from ...model.model import Model

_RESAMPLING = 0.01  # Of an input's range: a mean change below this leaves the record as it was.


class Changes(NamedTuple):
    """The inputs and the doses that replace a run's own, as the user gave them."""

    inputs: Mapping[str, Any] | None = None
    doses: Mapping[str, Any] | None = None


def fresh_forcing(model: Model, record: Run, origin: float, t: np.ndarray, changes: Changes) -> Forcing:
    """The forcing of a new run that starts at `origin`."""
    signals = input_signals(model.basis, _given_or_own(model, record, changes), t, model.data.between)
    doses = _schedule(model, record, min(origin, t.min()), changes)
    return Forcing(signals, dose_table(model.basis, doses))


def continued_forcing(model: Model, index: int, t: np.ndarray, changes: Changes) -> Forcing:
    """The forcing of a run of the data, up to the times `t`.

    If `t` begins with or after the record's end, new inputs and later doses take over from the recorded ones there.
    If it begins earlier they ask what would have happened, so they hold from the start.
    """
    record = model.data.runs[index]
    last, later = record.t[-1], t.min() >= record.t[-1]
    needed = np.append(last if later else record.t[0], np.maximum(t, record.t[0]))
    signals = input_signals(model.basis, _joined_to_record(model, record, t, changes), needed, model.data.between)
    doses = _schedule(model, record, model.grid.starts[index], changes)
    if later and changes.inputs:
        signals = [own.then(last, new) for own, new in zip(model.grid.signals[index], signals, strict=True)]
    if later:
        for name, own in record.doses.items():
            if not len(_before(new := doses.get(name, own[:0]), last)):
                doses[name] = np.vstack([_before(own, last), new])
    return Forcing(signals, dose_table(model.basis, doses))


def follows_record(model: Model, index: int, t: np.ndarray, changes: Changes) -> bool:
    """Whether a forecast leaves the run's recorded history as it was, but for resampling."""
    record = model.data.runs[index]
    if not changes.inputs and changes.doses is None:
        return True
    asked, shared = continued_forcing(model, index, t, changes), record.take(record.t <= max(t.max(), record.t[0]))
    ours, theirs = (
        _before(np.column_stack(doses), shared.t[-1]) for doses in (asked.doses, dose_table(model.basis, record.doses))
    )
    moved = np.abs(asked.inputs_at(shared.t) - shared.inputs)[: len(shared.t) - (t.min() >= record.t[-1])]
    same_inputs = np.all(
        moved.mean(axis=0) <= _RESAMPLING * np.ptp(record.inputs, axis=0) + 1e-12 * np.abs(record.inputs[0])
    )
    return bool(same_inputs and ours.shape == theirs.shape and np.allclose(ours, theirs, 1e-9, 0))


def _before(doses: np.ndarray, time: float) -> np.ndarray:
    return doses[doses[:, 0] < time]


def _schedule(model: Model, record: Run, start: float, changes: Changes) -> dict[str, np.ndarray]:
    """New doses replace the whole schedule."""
    return dict(record.doses) if changes.doses is None else new_doses(changes.doses, model.data, start)


def _given_or_own(model: Model, record: Run, changes: Changes) -> dict[str, Any]:
    """The given inputs, and the run's own for the rest. One that never changed, such as a drug level, lasts."""
    own = recorded_inputs(model.data, record)
    lasting = {name: values[0] for name, values in zip(own, record.inputs.T, strict=True) if np.ptp(values) == 0}
    return own | lasting | inputs_by_name(changes.inputs, model.data.input_names)


def _joined_to_record(model: Model, record: Run, t: np.ndarray, changes: Changes) -> dict[str, Any]:
    """`_given_or_own`, with the record in front of any samples that begin later than it does."""
    driving = _given_or_own(model, record, changes)
    for (name, value), recorded in zip(driving.items(), record.inputs.T, strict=True):
        if isinstance(value, Signal) or callable(value) or np.isscalar(value) or getattr(value, "ndim", 1) == 0:
            continue
        times, samples = (output_times(value[0]), value[1]) if is_pair(value) else (t, value)
        values = input_samples(samples, times, f"Input {name!r}", model.data.between[name])
        # The input's rule may bridge a gap like those within the record; across a longer one it is unknown.
        bridged = times.min() - record.t[-1] <= 2 * np.diff(record.t).max(initial=0)
        before = (record.t < times.min()) & bridged
        driving[name] = (np.append(record.t[before], times), np.append(recorded[before], values))
    return driving
