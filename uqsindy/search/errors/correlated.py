"""Multiple shooting under correlated noise, whose lasting part is one added state for each column."""

from dataclasses import dataclass, replace
from typing import Any

import equinox as eqx
import numpy as np

from ...model.observations import Measurements, Observation
from ..flow import Arrival, Flow
from ..smoother import Anchors, Smoother

# Readings at one time share their lasting noise, but for this much.
_LEAST_RENEWAL = 1e-3


def with_correlation(smoother: Smoother, time: np.ndarray, share: np.ndarray) -> Smoother:
    """The smoother for paths (node, state + column), given each column's correlation time and share of variance."""
    grid, data, white = smoother.flow.grid, smoother.data, np.sqrt(1 - share)
    memory = np.exp(-grid.spans.length[:, None] / time)
    flow: Any = _Augmented(smoother.flow, data, memory, smoother.sd * np.sqrt(share))
    # As error bars, the white part keeps the size that the states give it, wherever the lasting part moves a reading.
    readings = data.readings._replace(errors=smoother.sd * white)
    added = Anchors(0 * memory, grid.opens[:, None] + 0 * memory, np.zeros(len(time)))
    return replace(
        smoother,
        flow=flow,
        data=eqx.tree_at(lambda each: each.readings, replace(data, observation=Observation()), readings),
        anchors=Anchors(*(np.concatenate(pair, axis=-1) for pair in zip(smoother.anchors, added, strict=True))),
        sd=smoother.sd * white,
        q=np.hstack([smoother.q, np.maximum(np.sqrt(1 - memory**2), _LEAST_RENEWAL)]),
    )


@dataclass(frozen=True, eq=False)
class _Augmented:
    """Stands in for a `Flow`. Each added state keeps `memory` of itself, and adds `weight` times itself to a column."""

    flow: Flow
    data: Measurements
    memory: np.ndarray
    weight: np.ndarray

    @property
    def grid(self) -> Any:
        return self.flow.grid

    def sizes(self, theta: np.ndarray) -> np.ndarray:
        return self.flow.sizes(theta)

    def _parts(self, path: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return path[:, : -self.memory.shape[1]], path[:, -self.memory.shape[1] :]

    def __call__(self, path: np.ndarray, theta: np.ndarray, steps: np.ndarray) -> "_Arrival":
        states, added = self._parts(path)
        return _Arrival(self.flow(states, theta, steps), self.memory, added[self.grid.previous])

    def loc(self, _: Measurements, path: np.ndarray, theta: np.ndarray) -> np.ndarray:
        states, added = self._parts(path)
        return self.flow.loc(self.data, states, theta) + self.weight * added

    def loc_slopes(
        self, _: Measurements, path: np.ndarray, theta: np.ndarray, chosen: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        by_state, by_unknowns = self.flow.loc_slopes(self.data, self._parts(path)[0], theta, chosen)
        return np.concatenate([by_state, _diagonals(self.weight)], axis=-1), by_unknowns


class _Arrival:
    def __init__(self, arrival: Arrival, memory: np.ndarray, before: np.ndarray) -> None:
        self.path, self._arrival, self._memory = np.hstack([arrival.path, memory * before]), arrival, memory

    def by_state(self) -> np.ndarray:
        slopes, size = np.zeros((*self.path.shape, self.path.shape[1])), self._arrival.path.shape[1]
        slopes[:, :size, :size], slopes[:, size:, size:] = self._arrival.by_state(), _diagonals(self._memory)
        return slopes

    def by_unknowns(self, chosen: np.ndarray) -> np.ndarray:
        slopes = self._arrival.by_unknowns(chosen)
        return np.concatenate([slopes, np.zeros((*self._memory.shape, len(chosen)))], axis=1)


def _diagonals(values: np.ndarray) -> np.ndarray:
    return values[..., None] * np.eye(values.shape[-1])
