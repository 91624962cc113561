"""The times at which a simulation reports, and at which its forcing changes course."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...library.known.windows import snapped
from ..forcing.delays import History
from ..forcing.signals import ROUNDING, Signal, control_points

# Draws differ in their delays. A delayed input's breaks get a node at each of this many quantiles of them.
_LAG_QUANTILES = 9


@dataclass(frozen=True)
class Forcing:
    """What drives a simulation.

    Attributes:
        signals: One for each input.
        doses: Their sorted times, and the amounts (dose, state).
    """

    signals: Sequence[Signal] = ()
    doses: tuple[np.ndarray, np.ndarray] = (np.zeros(0), np.zeros((0, 1)))

    def inputs_at(self, t: np.ndarray) -> np.ndarray:
        """(time, input)."""
        return np.reshape([signal(t) for signal in self.signals], (len(self.signals), len(t))).T


class Cells:
    """Nodes in one `direction` from `origin`, between which every input is one polynomial and no dose is given.

    `delays` pairs the position of each delayed input with its lag in each draw.

    Attributes:
        nodes: The time elapsed, increasing from 0.
        breaks: True at the nodes where the forcing has a kink or a jump. Process noise breaks at every node.
        doses: By node, what is added to the states on leaving it.
    """

    def __init__(
        self,
        origin: float,
        direction: int,
        elapsed: np.ndarray,
        forcing: Forcing,
        delays: Sequence[tuple[int, np.ndarray]],
        noise_step: float | None,
    ) -> None:
        self._origin, self._direction, self._signals = origin, direction, forcing.signals
        self._delays = [(*History.of([forcing.signals[source]]), lags) for source, lags in delays]
        breaks = [forcing.doses[0], *(signal.breaks for signal in forcing.signals)]
        for source, lags in delays:
            shifts = np.unique(np.quantile(lags, np.linspace(0, 1, _LAG_QUANTILES)))
            breaks.append(np.add.outer(forcing.signals[source].breaks, shifts).ravel())
        nodes = np.union1d(0.0, elapsed)
        kinks = snapped(direction * (np.concatenate(breaks) - origin), nodes, ROUNDING * (abs(origin) + nodes[-1]))
        nodes = np.union1d(nodes, kinks[(kinks > 0) & (kinks < nodes[-1])])
        self.nodes = nodes if noise_step is None else _refine(nodes, noise_step)
        self.breaks = np.isin(self.nodes, kinks) | (noise_step is not None)
        # The state at a dose's time is the one before the dose, so going back undoes a dose on arriving.
        self.doses = {
            int(np.searchsorted(self.nodes, time)): direction * amounts
            for time, amounts in zip(kinks, forcing.doses[1], strict=False)
            if (0 <= time < nodes[-1] if direction > 0 else 0 < time <= nodes[-1])
        }

    def stretches(self, most: int) -> list[tuple[int, int]]:
        """The first and last node of consecutive stretches, which have at most `most` cells and end at each dose."""
        edges = sorted({0, *self.doses, len(self.nodes) - 1})
        pairs = zip(edges, edges[1:], strict=False)
        return [(first, min(first + most, stop)) for start, stop in pairs for first in range(start, stop, most)]

    def inputs(self, nodes: np.ndarray) -> np.ndarray | None:
        """The control points (cell, point, input) between these nodes."""
        return control_points(self._signals, *self._ends(nodes))[:, :: self._direction] if self._signals else None

    def delayed(self, nodes: np.ndarray) -> np.ndarray | None:
        """The delayed inputs (cell, delay, end, draw) between these nodes."""
        start, end = (times[:, None] for times in self._ends(nodes))
        lines = [history.line(np, cells[0], start - lags, end - start) for history, cells, lags in self._delays]
        return np.moveaxis(np.stack(lines)[:, :: self._direction], 2, 0) if lines else None

    def _ends(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        times = self._origin + self._direction * self.nodes[nodes]
        return np.minimum(times[:-1], times[1:]), np.maximum(times[:-1], times[1:])


def _refine(nodes: np.ndarray, step: float) -> np.ndarray:
    counts = np.concatenate([[0], np.cumsum(np.ceil(np.diff(nodes) / step))])
    return np.interp(np.arange(counts[-1] + 1), counts, nodes)
