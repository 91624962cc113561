"""The shapes that wide priors on the noise give a posterior, and the maps that undo them.

Data bound a faint noise from above only, which skews its scale. A short record tells how far each row lies from
its forecast but hardly which noise is to blame, which makes an elbow in log sigma and log q. And where sigma is
small beside the process noise, a run's start is pinched to its first measurement.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr

from ...numerics.algebra import normalised
from ..density import Density
from .linearisation import Linearisation

# A skewed coordinate keeps at least the rest of its slope on its short side.
_MOST_LEAN = 0.7


def skewed(xp: Any, skew: Any, z: Any) -> tuple[Any, Any]:
    """Give the first coordinates of z the median, slope and lean in `skew`. Also returns the log determinant."""
    (median, slope, lean), first = skew, z[..., : skew.shape[1]]
    size = xp.sqrt(first**2 + 1)
    moved = xp.concatenate([median + slope * first + lean * (size - 1), z[..., len(median) :]], axis=-1)
    return moved, xp.log(slope + lean * first / size).sum(axis=-1)


def skew_for(points: np.ndarray, log_density: np.ndarray) -> tuple[float, float, float]:
    """The median, slope and lean that take -2, 0 and 2 to the like quantiles of a density on a grid."""
    fine = np.linspace(points[0], points[-1], 200)
    mass = normalised(np.interp(fine, points, np.maximum(log_density - log_density.max(), -50)))
    low, middle, high = np.interp(ndtr([-2, 0, 2]), np.cumsum(mass) - mass / 2, fine)
    slope, lean = (high - low) / 4, ((high + low) / 2 - middle) / (np.sqrt(5) - 1)
    return middle, slope, np.clip(lean, -_MOST_LEAN * slope, _MOST_LEAN * slope)


class Funnel(NamedTuple):
    """Bends the elbows and pinches the starts, about a chart's centre.

    Attributes:
        shares: (column, scale): the share of each column's one-row variance that each scale supplies.
        units: The change in the log of each scale for a unit of its θ.
        anchor, pinch: (parameter,) and (parameter, scale): the point that each start closes in on, and how fast.
    """

    shares: Any
    units: Any
    anchor: Any
    pinch: Any

    @classmethod
    def of(cls, density: Density, linear: Linearisation | None) -> "Funnel":
        """The maps that a linearisation calls for. Without one they change nothing."""
        positions, measured, count = density.positions, density.data.measured, len(density.positions.scales)
        shares, units = np.zeros((measured.shape[1], count)), np.ones(count)
        anchor, pinch = np.zeros(positions.size), np.zeros((positions.size, count))
        if linear is None:
            return cls(shares, units, anchor, pinch)
        slopes = np.pad(linear.scale_by_log_sd, ((0, 0), (0, 0), (positions.prior_scales, 0)))
        for role, site, where in density.space.unknowns.positions():
            if role in ("sigma", "process_noise"):
                units[where] = site.spread
                shares[:, where] = slopes[..., where].sum(axis=0) / measured.sum(axis=0)[:, None] / site.spread
        # Each scale belongs to the column that it matters most to.
        shares = np.maximum(shares, 0) * (shares.argmax(axis=0) == np.arange(len(shares))[:, None])
        shares /= np.maximum(shares.sum(axis=1, keepdims=True), 1e-300)
        for start, node, rows in _starts(density, linear):
            if (first := rows[0] @ rows[0]) > 0:
                anchor[start] = linear.theta[start] + rows[0] @ linear.residuals[node] / first
                pinch[start] = rows[0] ** 2 @ slopes[node] / (1 + (rows**2).sum())
        return cls(shares, units, anchor, pinch)

    def apply(self, xp: Any, theta: Any, centre: Any) -> tuple[Any, Any]:
        """The moved θ (..., parameter), and the log determinant. An elbow's is zero."""
        count = len(self.units)
        logs = (theta[..., :count] - centre[:count]) * self.units
        variance = 1 + xp.expm1(2 * logs) @ self.shares.T
        steps = (logs - (xp.log(variance) / 2 - logs @ self.shares.T) @ xp.sign(self.shares)) / self.units
        log_pinch = steps @ self.pinch.T
        theta = theta + (theta - self.anchor) * xp.expm1(log_pinch)
        return xp.concatenate([centre[:count] + steps, theta[..., count:]], axis=-1), log_pinch.sum(axis=-1)


def _starts(density: Density, linear: Linearisation) -> Iterator[tuple[int, int, np.ndarray]]:
    """Each unknown start's place in θ, its run's first node, and its whitened Jacobian (node, column) there on."""
    positions, width = density.positions, linear.loc.shape[1]
    for run, nodes in enumerate(density.runs):
        places = positions.local[run] if positions.local.size else linear.columns
        rows = (linear.local_rows if positions.local.size else linear.rows)[nodes, :width]
        for i in np.flatnonzero(np.isin(places, positions.roles["x0"])):
            yield places[i], nodes.start, rows[..., i]
