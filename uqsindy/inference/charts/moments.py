"""One plain chart for a whole posterior, from the mean and covariance of its draws.

Process noise widens the ridge until its bend hardly matters. On a short record with no term switched off, the
posterior then reaches far beyond where local charts hold, and NUTS does better with neither bends nor windows.
"""

from copy import copy

import numpy as np

from ...numerics.algebra import log_sum_exp
from .atlas import Atlas
from .chart import padded_cuts
from .funnels import no_skew
from .pieces import Piece
from .supports import Support

# Such a chart is too rough for jumps, and suits NUTS steps of this size.
_EFFICIENCY, _PACE = 0.02, 0.25


def suits_moments(atlas: Atlas) -> bool:
    chart = atlas.pieces[0].chart
    plain = not (len(chart.switches) or len(chart.wall) or chart.local_centre.size or atlas.positions.has_noise_law)
    return plain and chart.funnel is not None and len(atlas.best.modes) == 1


def by_moments(atlas: Atlas, theta: np.ndarray) -> Atlas:
    """An atlas of one chart, fitted to the draws θ (..., parameter)."""
    theta, old = theta.reshape(-1, theta.shape[-1]), max(atlas.pieces, key=lambda piece: piece.log_mass).chart
    assert old.funnel is not None
    theta, _ = old.funnel._replace(pinch=-old.funnel.pinch).apply(np, theta, theta.mean(axis=0))
    covariance = np.cov(theta.T)
    frame = np.linalg.cholesky(covariance + 1e-9 * np.diag(np.diag(covariance)))
    chart = old._replace(
        centre=theta.mean(axis=0),
        frame=frame,
        log_det=np.log(np.diag(frame)).sum(),
        skew=no_skew(atlas.positions),
        shift=0 * old.shift,
        stretch=0 * old.stretch,
        bend=0 * old.bend,
        curves=None if old.curves is None else 0 * old.curves,
        cuts=padded_cuts(old.cuts[:0]),
    )
    mode, log_mass = atlas.best.mode, float(log_sum_exp(np.array([piece.log_mass for piece in atlas.pieces])))
    plain = copy(atlas)
    piece = Piece(mode, chart, log_mass, _EFFICIENCY, _PACE)
    plain.supports = {mode.switches.tobytes(): Support([mode], [piece], 0.0 * mode.switches)}
    return plain
