"""Data with no noise but a small smooth error, as a solver leaves at its usual tolerance.

Such an error is worth only a few independent readings. Taken for noise, it buys a tiny false term for each of its
wiggles.
"""

import numpy as np

from ...numerics.noise import roughness
from ..descent import Stage
from ..rescaling import effects
from ..shooting import Shooting

# As shares of a column's spread: the largest error that counts as small (and term, of its rate), and the highest floor.
_SMALL, _HIGHEST_FLOOR = 0.02, 0.1
# Fourth differences over first ones, each scaled to 1 for white noise. Even a random walk has 0.75.
_SMOOTH = 0.3
_WORTH_READINGS = 3
_LEAST_ROWS, _MOST_DIGITS = 20, 9


def floor_for_smooth_errors(shooting: Shooting, closed: Stage, xi: np.ndarray) -> float:
    """The sigma, as a share of the spread, at which the whole error is worth a few readings.

    It is 0 for data that were measured, and where the best fit `xi` has no tiny term to explain away.
    """
    statement, data, best = shooting.model.statement, shooting.data, closed.estimates[0]
    stated = statement.sigma_prior or statement.insists_on_process_noise or statement.noise_correlation == "infer"
    if stated or statement.noise not in ("auto", "normal") or data.readings.errors.any():
        return 0.0
    sizes = effects(shooting.model, xi)
    if not ((sizes > 0) & (sizes < _SMALL)).any() or _are_rounded(data.y[data.measured]):
        return 0.0
    y = np.where(data.measured, data.y, np.nan)
    errors = (y - shooting.noise.unlink(shooting.coordinates.loc(data, best.path, best.by_run))) / np.nanstd(y, axis=0)
    sizes = np.sqrt(np.nanmean(errors**2, axis=0))
    if not 10 * shooting.noise.least_sigma < sizes.max() < _SMALL:
        return 0.0
    for column in errors.T:
        series = [pair for pair in shooting.grid.series(column) if len(pair[0]) >= _LEAST_ROWS]
        if not series:
            return 0.0
        first, fourth = (np.median(np.abs(np.hstack([roughness(*pair, k) for pair in series]))) for k in (1, 4))
        if not fourth < _SMOOTH * first:
            return 0.0
    return float(min(sizes.max() * np.sqrt(data.measured.sum() / _WORTH_READINGS), _HIGHEST_FLOOR))


def _are_rounded(values: np.ndarray) -> bool:
    """A precise instrument's errors can be as smooth as a solver's, but it writes down fewer digits."""
    return all(float(f"{value:.{_MOST_DIGITS}g}") == value for value in values[:: 1 + len(values) // 50])
