"""The rows of all runs end to end, as the likelihood and the search use them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..data.runs import Data
from ..dynamics.ode.spans import Span


@dataclass(frozen=True, eq=False)
class Grid:
    """One node for each row. `y` and `errors` are (node, state) over all states, with NaN for unknown."""

    t: np.ndarray
    y: np.ndarray
    errors: np.ndarray
    inputs: np.ndarray
    run: np.ndarray

    @classmethod
    def from_data(cls, data: Data, states: int) -> "Grid":
        def stacked(tables: list[np.ndarray]) -> np.ndarray:
            return np.pad(np.concatenate(tables), ((0, 0), (0, states - len(data.names))), constant_values=np.nan)

        return cls(
            t=np.concatenate([run.t for run in data.runs]),
            y=stacked([run.x for run in data.runs]),
            errors=stacked([run.x * np.nan if run.errors is None else run.errors for run in data.runs]),
            inputs=np.concatenate([run.inputs for run in data.runs]),
            run=np.repeat(np.arange(len(data.runs)), [len(run.t) for run in data.runs]),
        )

    def take(self, nodes: np.ndarray, run: np.ndarray) -> "Grid":
        """These nodes alone, grouped into new runs."""
        return replace(self, **{name: getattr(self, name)[nodes] for name in ("t", "y", "errors", "inputs")}, run=run)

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
