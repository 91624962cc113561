"""The rows of all runs end to end, as the likelihood and the search use them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..data.runs import Data
from ..dynamics.ode.spans import Span
from ..library.basis import Basis


@dataclass(frozen=True, eq=False)
class Grid:
    """One node for each row, with NaN for what is unknown.

    Attributes:
        y: (node, state), the direct measurements, with angles unwrapped.
        readings, errors, censored: (node, column), as the data hold them.
    """

    t: np.ndarray
    y: np.ndarray
    readings: np.ndarray
    errors: np.ndarray
    censored: np.ndarray
    inputs: np.ndarray
    run: np.ndarray

    @classmethod
    def from_data(cls, data: Data, basis: Basis) -> "Grid":
        def stacked(name: str, blank: Any = np.nan) -> np.ndarray:
            tables = [(getattr(run, name), run.x.shape) for run in data.runs]
            return np.concatenate([np.full(shape, blank) if table is None else table for table, shape in tables])

        if isinstance(basis, int):  # Until the model passes its basis.
            basis = Basis(
                (*data.names, *"_" * (basis - len(data.names))),
                (),
                (),
                np.zeros(0),
                {},
                1,
                ("_",) * (basis - len(data.names)),
            )
        readings = stacked("x")
        y = np.full((len(readings), len(basis.states)), np.nan)
        for i, name in enumerate(basis.direct):
            columns = [run.x[:, data.names.index(name)] for run in data.runs]
            y[:, i] = np.concatenate([_unwrapped(column) if name in data.angles else column for column in columns])
        return cls(
            t=stacked("t"),
            y=y,
            readings=readings,
            errors=stacked("errors"),
            censored=stacked("censored", np.int8(0)),
            inputs=stacked("inputs"),
            run=np.repeat(np.arange(len(data.runs)), [len(run.t) for run in data.runs]),
        )

    def take(self, nodes: np.ndarray, run: np.ndarray) -> "Grid":
        """These nodes alone, grouped into new runs."""
        by_node = ("t", "y", "readings", "errors", "censored", "inputs")
        return replace(self, **{name: getattr(self, name)[nodes] for name in by_node}, run=run)

    @cached_property
    def measured(self) -> np.ndarray:
        return ~np.isnan(self.y)

    @cached_property
    def opens(self) -> np.ndarray:
        """True at the first node of each run."""
        return np.diff(self.run, prepend=-1) > 0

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
        length, inputs = self.t - self.t[self.previous], self.inputs[self.previous]
        slopes = (self.inputs - inputs) / np.where(length > 0, length, np.inf)[:, None]
        return Span(self.t[self.previous], length, inputs, slopes)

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


def _unwrapped(angle: np.ndarray) -> np.ndarray:
    known, unwrapped = ~np.isnan(angle), angle.copy()
    unwrapped[known] = np.unwrap(angle[known])
    return unwrapped
