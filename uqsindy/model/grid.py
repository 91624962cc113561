"""The rows of all runs end to end, as the likelihood and the search use them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..data.runs import Data, Run
from ..dynamics.arguments import input_signals, recorded_inputs
from ..dynamics.forcing.delays import History
from ..dynamics.forcing.events import event_times, jumps
from ..dynamics.forcing.signals import Signal, bezier
from ..dynamics.ode.cells import Forcing
from ..dynamics.ode.spans import Inputs, Jump, Span
from ..library.basis import Basis
from ..library.expressions import Call, name_of, nodes_in
from ..library.known.positivity import is_absent
from ..library.maps import every_step

_TURN = 0.01  # Of the time that the record takes to change. The solution's error is of the order of its square.


@dataclass(frozen=True, eq=False)
class Grid:
    """A node for each row that says something, and for each time at which a dose is given or a window opens.

    A map has a node at every step, and the length of its spans is counted in steps.

    Attributes:
        y: (node, state), the direct measurements, with NaN for unknown.
        readings, errors, censored: (node, column), likewise. Angles are unwrapped.
        jumps: (node, lost or shifted or added, state), the `Jump` on leaving each node.
        events: True at the nodes whose jump must not be skipped.
        source: The run of the data that each node is from. It differs from `run` in an excerpt.
        signals: The inputs of each run of the data.
        delayed: The position of each delayed input.
        step, lags: Those of a map, and otherwise 0.
        turn: How long a sign in a term takes to turn over, or None if no term holds one.
    """

    t: np.ndarray
    y: np.ndarray
    readings: np.ndarray
    errors: np.ndarray
    censored: np.ndarray
    inputs: np.ndarray
    jumps: np.ndarray
    events: np.ndarray
    source: np.ndarray
    run: np.ndarray
    signals: Sequence[Sequence[Signal]]
    delayed: Sequence[int]
    step: float
    lags: int
    turn: float | None = None

    @classmethod
    def from_data(cls, data: Data, basis: Basis) -> "Grid":
        signals = [input_signals(basis, recorded_inputs(data, run), run.t, data.between) for run in data.runs]
        runs = [_nodes(run, data, basis, own) for run, own in zip(data.runs, signals, strict=True)]
        run = np.repeat(np.arange(len(runs)), [len(nodes["t"]) for nodes in runs])
        tables: dict[str, Any] = {name: np.concatenate([nodes[name] for nodes in runs]) for name in runs[0]}
        y = np.full((len(run), len(basis.states)), np.nan)
        y[:, : len(basis.direct)] = tables["readings"][:, [data.names.index(name) for name in basis.direct]]
        delayed = [basis.inputs.index(name_of(delay.arguments[0])) for delay in basis.delays]
        lags = basis.time_order if basis.step else 0
        grid = cls(y=y, source=run, run=run, signals=signals, delayed=delayed, step=basis.step, lags=lags, **tables)
        signs = any(
            isinstance(node, Call) and node.function == "sign" for term in basis.terms for node in nodes_in(term)
        )
        return replace(grid, turn=_TURN * grid._quickest_change()) if signs else grid

    def _quickest_change(self) -> float:
        """The time in which the quickest column moves by its spread. Noise makes it shorter."""
        slopes = [
            np.concatenate([np.diff(y) / np.diff(t) for t, y in self.series(column)]) for column in self.readings.T
        ]
        paces = [np.abs(slope).mean() for slope in slopes] / np.nanstd(self.readings, axis=0)
        return float(1 / np.nanmax(paces))

    def take(self, nodes: np.ndarray, run: np.ndarray) -> "Grid":
        """These increasing nodes, grouped into new runs, and the events between them."""
        skipped = np.setdiff1d(np.flatnonzero(self.events), nodes)
        places = np.searchsorted(nodes, skipped)
        within = np.diff(run, prepend=-1, append=-1)[places] == 0
        skipped, places = skipped[within], places[within]
        nodes, run = np.insert(nodes, places, skipped), np.insert(run, places, run[places])
        by_node: dict[str, Any] = {
            name: value[nodes]
            for name in self.__dataclass_fields__
            if isinstance(value := getattr(self, name), np.ndarray)
        }
        by_node["run"] = run
        return replace(self, **by_node)

    @cached_property
    def measured(self) -> np.ndarray:
        return ~np.isnan(self.y)

    @cached_property
    def opens(self) -> np.ndarray:
        """True at the first node of each run."""
        return np.diff(self.run, prepend=-1) > 0

    @property
    def starts(self) -> np.ndarray:
        """When each run starts, which is where its x0 holds."""
        return self.t[self.opens]

    @cached_property
    def absent(self) -> np.ndarray:
        """(node, state). For a measured state, it is true throughout a run that lacks the state."""
        return self.jumps[[run.stop - 1 for run in self.runs], 0][self.run] > 0

    @cached_property
    def runs(self) -> list[slice]:
        edges = [*np.flatnonzero(self.opens), len(self.t)]
        return [slice(start, stop) for start, stop in zip(edges, edges[1:], strict=False)]

    @cached_property
    def previous(self) -> np.ndarray:
        """The node before each. A run's first node is its own."""
        return np.arange(len(self.t)) - ~self.opens

    @cached_property
    def spans(self) -> Span:
        """The stretch of time that ends at each node."""
        start, leaving = self.t[self.previous], self.jumps[self.previous] * ~self.opens[:, None, None]
        length, jump = self.t - start, Jump(*(part if part.any() else None for part in leaving.swapaxes(0, 1)))
        length = np.rint(length / self.step) if self.step else length
        turn = None if self.turn is None else np.full(len(start), self.turn)
        if not self.inputs.size:
            return Span(start, length, None, jump, turn=turn)
        inputs = Inputs(self._control_points(start), np.zeros(len(start)), 1 / np.where(length > 0, length, np.inf))
        pasts = [History.of([own[source] for own in self.signals]) for source in self.delayed]
        cells, histories = tuple(cells[self.source] for _, cells in pasts), tuple(history for history, _ in pasts)
        return Span(start, length, inputs, jump, cells, histories, turn=turn)

    def _control_points(self, start: np.ndarray) -> np.ndarray:
        degree = max(signal.degree for own in self.signals for signal in own)
        parts = [(self.signals[self.source[run.start]], start[run], self.t[run]) for run in self.runs]
        return np.concatenate([np.stack([_followed(u, a, b, degree) for u in own], axis=-1) for own, a, b in parts])

    def with_delayed(self, lags: Sequence[float]) -> np.ndarray:
        """`inputs`, and then each delayed input at its lag."""
        columns = [
            np.concatenate([self.signals[self.source[run.start]][source](self.t[run] - lag) for run in self.runs])
            for source, lag in zip(self.delayed, lags, strict=True)
        ]
        return np.column_stack([self.inputs, *columns])

    @cached_property
    def typical_step(self) -> float:
        return float(np.median(self.spans.length[self.spans.length > 0]))

    def series(self, values: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each run, the distinct times at which a column (node,) is known, and its values there."""
        pairs = []
        for run in self.runs:
            known = ~np.isnan(values[run])
            times, first = np.unique(self.t[run][known], return_index=True)
            pairs.append((times, values[run][known][first]))
        return pairs

    def interpolate(self, values: np.ndarray) -> np.ndarray:
        """A column (node,) with its blanks filled linearly, or by its mean in a run that has no value."""
        lines = [
            np.interp(self.t[run], times, known) if len(times) else np.full(len(self.t[run]), np.nanmean(values))
            for run, (times, known) in zip(self.runs, self.series(values), strict=True)
        ]
        return np.where(np.isnan(values), np.concatenate(lines), values)


def _nodes(run: Run, data: Data, basis: Basis, signals: Sequence[Signal]) -> dict[str, Any]:
    """One run's share of the grid."""
    breaks = np.concatenate([run.t[[0, -1]], *(signal.breaks for signal in signals)])
    rows = np.flatnonzero(~np.isnan(run.x).all(axis=1) | np.isin(run.t, breaks))
    events = event_times(run, basis)
    if basis.step:
        rows, events = np.arange(len(run.t)), np.union1d(events, every_step(np.append(run.t, events), basis.step))
    added = np.setdiff1d(events, run.t[rows])
    places = np.searchsorted(run.t[rows], added)

    def spread(table: np.ndarray | None, blank: Any) -> np.ndarray:
        return np.insert((np.full(run.x.shape, blank) if table is None else table)[rows], places, blank, axis=0)

    t, readings = spread(run.t, added), spread(run.x, np.nan)
    jump = np.stack(jumps(run, basis, t), axis=1)
    eventful = jump.any(axis=(1, 2))
    for column, name in enumerate(data.names):
        if name in data.angles:
            known = ~np.isnan(readings[:, column])
            readings[known, column] = np.unwrap(readings[known, column])
        # Zeros that stand for an absent state were not measured, and say nothing about the noise.
        if name in basis.absent and is_absent(run, column, name):
            readings[:, column], jump[:, 0, basis.states.index(name)] = np.nan, 1
    return {
        "t": t,
        "readings": readings,
        "errors": spread(run.errors, np.nan),
        "censored": spread(run.censored, np.int8(0)),
        "inputs": spread(run.inputs, Forcing(signals).inputs_at(added)),
        "jumps": jump,
        "events": eventful,
    }


def _followed(signal: Signal, starts: np.ndarray, ends: np.ndarray, degree: int) -> np.ndarray:
    """A signal's control points over spans. Where an excerpt has skipped some of its breaks, a line stands in."""
    points = signal.over(starts, ends, degree)
    if (broken := np.searchsorted(signal.breaks, ends) > np.searchsorted(signal.breaks, starts, side="right")).any():
        history, cells = History.of([signal])
        line = history.line(np, cells[0], starts[broken], (ends - starts)[broken])
        points[broken] = bezier(
            line[..., None].clip(signal.points.min(), signal.points.max()), np.linspace(0, 1, degree + 1)
        )
    return points
