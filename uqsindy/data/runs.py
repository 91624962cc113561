"""Measured time series: one or several runs of the same states."""

import copy
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import DataError
from . import arrays, checks
from .doses import doses_by_run
from .inputs import choose_between, given_samples, input_samples, stated_between
from .limits import censor, stated_limits, with_shown_limits
from .names import as_list, default_names, identifiers, listed, position

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class Run:
    """One experiment, sorted by time.

    `x` is (time, state), with NaN where nothing was measured. `inputs` is (time, input), with no blanks.
    `errors` holds the known standard deviation of each cell of `x`, if any were given. `doses` maps a state,
    measured or hidden, to an array (dose, 2) of distinct rising times and of amounts; they may lie outside `t`.
    `censored` is -1 or +1 where `x` holds a limit that the value was at or below, or at or above, and else 0.
    """

    label: str
    t: np.ndarray
    x: np.ndarray
    inputs: np.ndarray
    errors: np.ndarray | None = None
    doses: Mapping[str, np.ndarray] = field(default_factory=dict)
    censored: np.ndarray | None = None

    @property
    def start(self) -> float:
        """The time of the first row, or of an earlier dose."""
        return float(min([self.t[0], *(doses[0, 0] for doses in self.doses.values() if len(doses))]))

    def shifted(self, offset: float) -> "Run":
        """The run on a clock that reads `offset` more."""
        doses = {name: pairs + np.array([offset, 0]) for name, pairs in self.doses.items()}
        return replace(self, t=self.t + offset, doses=doses)

    def take(self, rows: np.ndarray, states: list[int] | slice = slice(None)) -> "Run":
        """The run with only these rows and states, and all its doses."""
        errors, censored = (None if cells is None else cells[rows][:, states] for cells in (self.errors, self.censored))
        return Run(self.label, self.t[rows], self.x[rows][:, states], self.inputs[rows], errors, self.doses, censored)


class Data:
    """Measurements of a system's states over time.

    Args:
        x: Values as (time, state), or flat for one state; NaN means not measured. A DataFrame or a
            mapping brings its own names. A list of these is several runs.
        t: The time of each row, in any order, or a list with one array for each run. Dates count in days
            from the earliest, and durations in seconds.
        names: The states' names. The default is x, y, z, or x0, x1, ... for more than three.
        inputs: Maps the name of a known forcing to its samples at `t`, or to a constant. With several
            runs, each name takes a list with an entry for each; a list of mappings will do too.
        errors: Known standard deviations: anything that broadcasts against `x`, or a mapping by state.
            With several runs, a list with one such entry for each.
        doses: Maps a state, measured or hidden, to a list of (time, amount): it jumps by the amount, just
            after any measurement at that time. With several runs, one list for all or a list of lists.
        limits: Maps a state to its (low, high) limits, with None for no limit. A value at or beyond
            a limit says only that.
        censored: For limits that differ from cell to cell: shaped as `x`, with -1 where the true value
            is at or below the one given, +1 where it is at or above, and else 0.
        angles: The states that are measured modulo 2π.
        between: Maps an input to what it does between samples: "held", "linear" or "smooth". By default
            its samples decide.
        time_name: What the time is called in plots and messages.
        run_labels: A label for each run. The default is "0", "1", ...

    Attributes:
        names, input_names: The names used in terms and equations.
        labels: Maps each of those names to the header that it came from.
        time_origin: The date at time 0 if the times were dates, else None.
        limits, angles: As above, under those names.
        between: The rule of every input, whether it was stated or chosen.
        runs: A `Run` for each experiment.
    """

    def __init__(
        self,
        x: Any,
        t: Any,
        *,
        names: Sequence[str] | None = None,
        inputs: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
        errors: Any = None,
        doses: Mapping[str, Any] | Sequence[Mapping[str, Any] | None] | None = None,
        limits: Mapping[str, tuple[float | None, float | None]] | None = None,
        censored: Any = None,
        angles: str | Sequence[str] = (),
        between: Mapping[str, str] | str | None = None,
        time_name: str = "t",
        run_labels: Sequence[Any] | None = None,
    ) -> None:
        tables, times, several = arrays.split_runs(x, t)
        checks.check_size(len(tables))
        run_names = _run_names(run_labels, len(tables))
        places = [f" in run {label!r}" if len(tables) > 1 else "" for label in run_names]
        times, self.time_origin = arrays.time_vectors(times)
        own_names = arrays.column_names(tables[0])
        values = [
            arrays.state_matrix(table, len(time), own_names, where)
            for table, time, where in zip(tables, times, places, strict=True)
        ]
        checks.check_size(len(values), sum(map(len, values)), values[0].shape[1])
        states, inputs = _state_labels(own_names if names is None else names, values), _by_name(inputs, len(values))
        labels = [*states, *map(str, inputs)]
        self.labels = dict(zip(identifiers(labels), labels, strict=True))
        self.names, self.input_names = tuple(self.labels)[: len(states)], tuple(self.labels)[len(states) :]
        self.time_name = str(time_name)

        self.angles = tuple(
            self.names[position(name, self.names, "state")] for name in as_list(() if angles is None else angles)
        )
        self.limits = stated_limits(limits, self.names)
        for time, where in zip(times, places, strict=True):
            checks.check_times(time, where)

        self.between = stated_between(between, self.input_names)
        given = [arrays.for_each_run(value, len(times), several) for value in inputs.values()]
        forcing = self._filled_inputs(given, times, places)
        bars = _errors_by_run(errors, len(values), several)
        marks = arrays.for_each_run(censored, len(values), several)
        schedules = doses_by_run(doses, len(values), self.labels, self.time_origin)
        runs = []
        for i, where in enumerate(places):
            x, sides = censor(values[i], marks[i], self.limits, self.names)
            checks.check_finite(x, times[i], states, self.time_name, where)
            if bars[i] is not None:
                bars[i] = _error_bars(bars[i], x, self.names, where)
                checks.check_error_bars(bars[i], x, states, where)
            run = Run(run_names[i], times[i], x, forcing[i], bars[i], schedules[i], sides)
            runs.append(run.take(np.argsort(run.t, kind="stable")))
        sides = np.concatenate([run.censored for run in runs])
        self.limits = with_shown_limits(self.limits, np.concatenate([run.x for run in runs]), sides, self.names)
        self.runs = tuple(runs if sides.any() else (replace(run, censored=None) for run in runs))
        checks.check_information([run.t for run in runs], [run.x for run in runs], states)

    def _filled_inputs(self, given: list[list[Any]], times: list[np.ndarray], places: list[str]) -> list[np.ndarray]:
        """Each run's (time, input) from each input's entry for each run. This settles the rules not yet stated."""
        filled = [np.empty((len(time), len(given))) for time in times]
        for column, (name, entries) in enumerate(zip(self.input_names, given, strict=True)):
            what = [f"Input {self.labels[name]!r}{where}" for where in places]
            samples = list(map(given_samples, entries, times, what))
            self.between[name] = self.between.get(name) or choose_between(times, samples)
            for i, time in enumerate(times):
                filled[i][:, column] = input_samples(samples[i], time, what[i], self.between[name])
        return filled

    @classmethod
    def from_frame(
        cls,
        frame: "pd.DataFrame",
        *,
        time: str,
        states: str | Sequence[str] | Mapping[str, str] | None = None,
        inputs: str | Sequence[str] | Mapping[str, str] = (),
        run: str | Sequence[str] | None = None,
        errors: str | float | Mapping[str, str | float] | None = None,
        doses: Mapping[str, str | Sequence[tuple[Any, float | str]]] | None = None,
        limits: Mapping[str, tuple[float | None, float | None]] | None = None,
        angles: str | Sequence[str] = (),
        between: Mapping[str, str] | str | None = None,
        long: tuple[str, str] | None = None,
        decimal: str | None = None,
        date_format: str | None = None,
    ) -> "Data":
        """Data from a pandas DataFrame. Columns are chosen by their headers.

        Args:
            frame: The table.
            time: The column, or the index, that holds numbers, dates or durations.
            states: The measured columns; the default is every column not used otherwise. A mapping from
                header to name renames them.
            inputs: The columns of known forcing, in the same way.
            run: The column or columns that tell the runs apart. They may be inputs too.
            errors: A column of standard deviations or one number, or a mapping of these by state.
            doses: Maps a state to the column of its amounts, which is blank or 0 in rows with no dose. Or to
                a list of (time, amount) for every run, where an amount may be a column with each run's own.
            limits: As for `Data`. Cells such as "<0.5" and ">10" state their own limits.
            angles: As for `Data`.
            between: As for `Data`.
            long: For a table with one measurement a row, the column that says what was measured and
                the column of values.
            decimal: "." or ",", where numbers stored as text leave it open.
            date_format: A `strptime` format such as "%d/%m/%Y", where dates stored as text leave it open.
        """
        from .tables.frames import frame_arguments

        roles = {"time": time, "states": states, "inputs": inputs, "run": run, "errors": errors, "doses": doses}
        declared = {"limits": limits, "angles": angles, "between": between}
        return cls(
            **frame_arguments(frame, decimal=decimal, date_format=date_format, declared=declared, long=long, **roles)
        )

    def select(
        self,
        *,
        runs: int | str | Sequence[int | str] | None = None,
        states: str | Sequence[str] | None = None,
        start: Any = None,
        end: Any = None,
    ) -> "Data":
        """Part of the data: runs by label or position, states by name, and times with start <= t <= end.

        `start` and `end` may be dates if the times were. Runs with fewer than two times in the window are
        left out. The time origin and each run's doses stay as they were.
        """
        first = -np.inf if start is None else arrays.elapsed([start], self.time_origin, "start")[0]
        last = np.inf if end is None else arrays.elapsed([end], self.time_origin, "end")[0]
        if np.ndim(first) or np.ndim(last):
            raise DataError("start and end must each be one time. Select each window on its own.")
        chosen = self.runs if runs is None else [self.runs[self.run_index(run)] for run in as_list(runs)]
        if len(set(chosen)) < len(chosen):
            raise DataError(f"runs={runs!r} names a run twice. Choose each once, by its label.")
        columns = [position(name, self.names, "state") for name in as_list(states or self.names)]
        cut = [run.take((run.t >= first) & (run.t <= last), columns) for run in chosen]
        kept = [run for run in cut if len(run.t) and run.t[-1] > run.t[0]]
        if not kept:
            raise DataError(f"No chosen run has two times in the window {start=}, {end=}. Widen it.")
        names = [self.names[column] for column in columns]
        checks.check_information([run.t for run in kept], [run.x for run in kept], names)
        part = with_runs(self, kept)
        part.names = tuple(names)
        part.labels = {name: self.labels[name] for name in (*names, *self.input_names)}
        part.limits = {name: pair for name, pair in self.limits.items() if name in names}
        part.angles = tuple(name for name in self.angles if name in names)
        return part

    def run_index(self, run: int | str) -> int:
        """The position of a run, given its label. A whole number that is no run's label is a position."""
        labels = [each.label for each in self.runs]
        spellings = [str(run), f"{run:.15g}", str(float(run))] if isinstance(run, Real) else [str(run)]
        if found := [labels.index(spelling) for spelling in spellings if spelling in labels]:
            return found[0]
        if isinstance(run, int | np.integer) and -len(labels) <= run < len(labels):
            if run >= 0 and {str(i) for i, label in enumerate(labels) if label != str(i)} & set(labels):
                warnings.warn(
                    f"No run is labelled {run}, so it is taken as a position: run {labels[run]!r}. Other numbers "
                    "are labels here, so do not count through the runs: use the labels in data.runs.",
                    stacklevel=3,
                )
            return int(run) % len(labels)
        raise DataError(
            f"There is no run {run!r}. Give a position from 0 to {len(labels) - 1}, or a label: {listed(labels)}."
        )

    def to_frame(self) -> "pd.DataFrame":
        """The states and inputs as a DataFrame, indexed by run and time."""
        import pandas as pd

        columns = [*self.names, *self.input_names]
        frames = {run.label: pd.DataFrame(np.hstack([run.x, run.inputs]), run.t, columns) for run in self.runs}
        return pd.concat(frames, names=["run", self.time_name])

    def to_dict(self) -> dict[str, Any]:
        """Plain values and arrays, for storage."""
        return {
            "names": list(self.names),
            "input_names": list(self.input_names),
            "labels": dict(self.labels),
            "time_name": self.time_name,
            "time_origin": self.time_origin,
            "limits": dict(self.limits),
            "angles": list(self.angles),
            "between": dict(self.between),
            "runs": [dict(vars(run)) for run in self.runs],
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Data":
        """The inverse of `to_dict`."""
        data = cls.__new__(cls)
        data.names, data.input_names = tuple(stored["names"]), tuple(stored["input_names"])
        data.labels = {name: stored["labels"][name] for name in (*data.names, *data.input_names)}
        data.time_name, data.time_origin = stored["time_name"], stored["time_origin"]
        data.limits = {name: (low, high) for name, (low, high) in stored.get("limits", {}).items()}
        data.angles = tuple(stored.get("angles", ()))
        data.between = dict.fromkeys(data.input_names, "linear") | stored.get("between", {})
        data.runs = tuple(Run(**run) for run in stored["runs"])
        return data

    def __repr__(self) -> str:
        first, last = min(run.t[0] for run in self.runs), max(run.t[-1] for run in self.runs)
        rows, blank = sum(len(run.t) for run in self.runs), sum(np.isnan(run.x).sum() for run in self.runs)
        doses = sum(len(pairs) for run in self.runs for pairs in run.doses.values())
        censored = sum(np.count_nonzero(run.censored) for run in self.runs if run.censored is not None)
        parts = [
            f"states {', '.join(self.names)}",
            self.angles and f"angles {', '.join(self.angles)}",
            self.input_names and "inputs " + ", ".join(f"{name} ({self.between[name]})" for name in self.input_names),
            doses and f"{doses} dose{'s' * (doses > 1)} of {', '.join(self.runs[0].doses)}",
            f"{rows} rows" + f" in {len(self.runs)} runs" * (len(self.runs) > 1),
            blank and f"{blank} blank cells",
            censored and f"{censored} at a limit",
            f"{self.time_name} {first:g} to {last:g}" + f" days from {self.time_origin}" * bool(self.time_origin),
        ]
        return f"Data({'; '.join(str(part) for part in parts if part)})"


def input_rules(data: object) -> list[str]:
    """A sentence on what the inputs do between their samples, or none if no input changes within a run."""
    if not isinstance(data, Data):
        return []
    changes = np.any([np.ptp(run.inputs, axis=0) > 0 for run in data.runs], axis=0)
    rules = [f"{name} is {data.between[name]}" for name in compress(data.input_names, changes)]
    return [f"Between samples, the input {', '.join(rules)}."] if rules else []


def with_runs(data: Data, runs: Iterable[Run]) -> Data:
    """The same names and clock with other runs, which are not checked."""
    other = copy.copy(data)
    other.runs = tuple(runs)
    return other


def _run_names(labels: Sequence[Any] | None, count: int) -> list[str]:
    names = [str(label) for label in (range(count) if labels is None else as_list(labels))]
    if len(names) != count or len(set(names)) != count:
        raise DataError(f"run_labels must hold {count} distinct labels, one for each run: got {listed(names)}.")
    return names


def _state_labels(names: Sequence[str] | None, values: list[np.ndarray]) -> list[str]:
    widths = sorted({x.shape[1] for x in values})
    if len(widths) > 1:
        raise DataError(
            f"The runs have different numbers of states: {widths}. Give each run every column, "
            "with NaN for a state that it did not measure."
        )
    labels = [str(name) for name in as_list(default_names(widths[0]) if names is None else names)]
    if len(labels) != widths[0]:
        raise DataError(f"x has {widths[0]} states but names has {len(labels)}. Give one name for each column.")
    return labels


def _by_name(inputs: Any, runs: int) -> dict[str, Any]:
    """The inputs as one mapping, also where each run has its own."""
    if isinstance(inputs, Mapping | None):
        return dict(inputs or {})
    by_run = isinstance(inputs, list | tuple) and len(inputs) == runs
    if not (by_run and all(isinstance(own, Mapping) and set(own) == set(inputs[0]) for own in inputs)):
        raise DataError(
            'inputs must map each name to its samples, as in inputs={"u": u}. With several runs, write '
            'inputs={"u": [first, second]}, or give a list of such mappings with the same names.'
        )
    return {name: [own[name] for own in inputs] for name in inputs[0]} if runs > 1 else dict(inputs[0])


def _errors_by_run(errors: Any, count: int, several: bool) -> list[Any]:
    if not isinstance(errors, Mapping):
        return arrays.for_each_run(errors, count, several)
    by_state = {name: arrays.for_each_run(value, count, several) for name, value in errors.items()}
    return [{name: runs[i] for name, runs in by_state.items()} for i in range(count)]


def _error_bars(errors: Any, x: np.ndarray, names: Sequence[str], where: str) -> np.ndarray:
    if isinstance(errors, Mapping):
        bars = np.full(x.shape, np.nan)
        for name, value in errors.items():
            column = position(name, names, "state")
            bars[:, [column]] = _error_bars(value, x[:, [column]], [name], where)
        return bars
    bars = arrays.numbers(errors, f"errors{where}")
    try:
        return np.broadcast_to(bars[:, None] if bars.ndim == 1 and x.shape[1] == 1 else bars, x.shape)
    except ValueError:
        raise DataError(
            f"errors{where} has shape {bars.shape}, which does not fit values of shape {x.shape}. "
            "Give one number, one for each state, or one for each value."
        ) from None
