"""Redraw every run's own unknowns at once. Given the shared ones the runs are independent, so each chooses alone.

A jump of the whole vector fails once many runs each add a slight error. This move does as well with any number.
"""

import numpy as np

from ..charts.chart import Chart
from ..density import Density

# Each run's tries are Student's t, which reaches a second mode or a plateau of that run's likelihood.
_DF = 3
_TRIES = 16


def sweep(
    density: Density, chart: Chart, z: np.ndarray, log_density: float, rng: np.random.Generator
) -> tuple[np.ndarray, float]:
    """A new z and its log density. Each run picks by weight between its own coordinates and fresh ones."""
    positions = density.positions
    (runs, own), count = positions.local.shape, min(_TRIES, density.batch)
    tries = rng.standard_normal((count, runs, own)) / np.sqrt(rng.chisquare(_DF, (count, runs, 1)) / _DF)
    tries[0] = z[positions.shared :].reshape(runs, own)
    points = np.hstack([np.tile(z[: positions.shared], (count, 1)), tries.reshape(count, -1)])
    theta = chart.apply(np, points)[0]
    (pointwise,) = density.outputs(theta, chart.switches, "pointwise")
    heights = np.add.reduceat(pointwise.sum(axis=2), [run.start for run in density.runs], axis=1)
    heights = np.nan_to_num(heights - (theta[:, positions.local] ** 2).sum(axis=2) / 2, nan=-np.inf)
    log_weights = heights + (_DF + own) / 2 * np.log1p((tries**2).sum(axis=2) / _DF)
    picked = (log_weights + rng.gumbel(size=log_weights.shape)).argmax(axis=0), np.arange(runs)

    # The weights took each prior for a standard normal. A Metropolis test makes up for any that is not.
    moved = np.append(z[: positions.shared], tries[picked])
    theta, log_weight = chart.apply(np, moved[None])
    height = float(log_weight[0] + density.log_joint(theta, chart.switches)[0])
    if height - log_density - (heights[picked] - heights[0]).sum() > -rng.exponential():
        return moved, height
    return z, log_density
