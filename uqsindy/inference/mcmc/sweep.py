"""Redraw the runs' own unknowns and the shared ones in turn, as a Gibbs sampler does.

A jump of the whole vector fails once many runs each add a slight error. Given the shared unknowns the runs are
independent, so each can choose alone, and that does as well with any number of them.
"""

import numpy as np

from ..charts.chart import Chart
from ..charts.proposals import locate
from ..density import Density

# Each run's tries are Student's t, which reaches a second mode or a plateau of that run's likelihood.
_DF = 3
_TRIES = 16
# The shares of a standard normal's sd by which the shared coordinates are renewed.
_REACHES = (0.35, 0.7, 1.0)


def sweep_runs(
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
    height = float(locate(density, [chart], np.zeros(1, int), moved[None]).log_density[0])
    if height - log_density - (heights[picked] - heights[0]).sum() > -rng.exponential():
        return moved, height
    return z, log_density


def sweep_shared(density: Density, chart: Chart, z: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, float]:
    """The same for the shared coordinates. The tries scatter about a centre that z is as likely to have come from."""
    shared, reach = density.positions.shared, rng.choice(_REACHES)
    centre = np.sqrt(1 - reach**2) * z[:shared] + reach * rng.standard_normal(shared)
    points = np.tile(z, (min(_TRIES, density.batch), 1))
    points[1:, :shared] = np.sqrt(1 - reach**2) * centre + reach * rng.standard_normal((len(points) - 1, shared))
    heights = locate(density, [chart], np.zeros(len(points), int), points).log_density
    picked = (heights + (points[:, :shared] ** 2).sum(axis=1) / 2 + rng.gumbel(size=len(points))).argmax()
    return points[picked], float(heights[picked])
