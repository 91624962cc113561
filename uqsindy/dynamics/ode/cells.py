"""The times at which a simulation reports, and at which its forcing changes course."""

from dataclasses import dataclass

import numpy as np

from ...errors import DataError

_ROUNDING = 1e-12  # times that differ by less than this share of their size are the same time


@dataclass(frozen=True)
class Grid:
    """Nodes, counted as time elapsed from the start. The forcing is linear within each cell between them.

    Attributes:
        nodes: Increasing, from 0.
        breaks: True at the nodes where the forcing has a kink or a jump.
        inputs: (cell, 2, input), the inputs at each cell's start and end.
    """

    nodes: np.ndarray
    breaks: np.ndarray
    inputs: np.ndarray


def build_grid(elapsed: np.ndarray, inputs: tuple[np.ndarray, np.ndarray] | None, noise_step: float | None) -> Grid:
    """A grid through the given times and the inputs' kinks. Process noise breaks at every node."""
    nodes = np.union1d(0.0, elapsed)
    kinks = np.empty(0) if inputs is None else _snap(_kinks(*inputs), nodes)
    nodes = np.union1d(nodes, kinks[(kinks > 0) & (kinks < nodes[-1])])
    if noise_step is not None:
        nodes = _refine(nodes, noise_step)
    ends = np.empty((len(nodes) - 1, 2, 0)) if inputs is None else _at_cell_ends(nodes, *inputs)
    return Grid(nodes, np.isin(nodes, kinks) | (noise_step is not None), ends)


def check_range(times: np.ndarray, t: np.ndarray, what: str) -> None:
    """Inputs are never extrapolated."""
    slack = 1e-9 * np.ptp(t) + 4 * np.spacing(np.abs(t).max())
    if t.min() < times[0] - slack or t.max() > times[-1] + slack:
        raise DataError(
            f"{what} known from time {times[0]:g} to {times[-1]:g}, but the simulation runs from "
            f"{t.min():g} to {t.max():g}. Pass inputs that cover this range, or stay inside theirs."
        )


def _kinks(times: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The samples that do not lie on the line through their neighbours."""
    step, rise = np.diff(times)[:, None], np.diff(values, axis=0)
    bend = np.abs(rise[1:] * step[:-1] - rise[:-1] * step[1:])
    bent = bend > _ROUNDING * np.abs(values).max(axis=0) * np.minimum(step[:-1], step[1:])
    return times[1:-1][bent.any(axis=1) | (step[1:, 0] == 0)]


def _snap(times: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    nearest = nodes[np.rint(np.interp(times, nodes, np.arange(len(nodes)))).astype(int)]
    return np.where(np.abs(times - nearest) <= _ROUNDING * nodes[-1], nearest, times)


def _refine(nodes: np.ndarray, step: float) -> np.ndarray:
    counts = np.concatenate([[0], np.cumsum(np.ceil(np.diff(nodes) / step))])
    return np.interp(np.arange(counts[-1] + 1), counts, nodes)


def _at_cell_ends(nodes: np.ndarray, times: np.ndarray, values: np.ndarray) -> np.ndarray:
    # Two points inside each cell fix its line, whatever jumps lie at its ends.
    early, late = (
        np.stack([np.interp(nodes[:-1] + share * np.diff(nodes), times, u) for u in values.T], axis=-1)
        for share in (1 / 3, 2 / 3)
    )
    # Rounding must not take an input below zero, where its square root is undefined.
    return np.clip(np.stack([2 * early - late, 2 * late - early], axis=1), values.min(axis=0), values.max(axis=0))
