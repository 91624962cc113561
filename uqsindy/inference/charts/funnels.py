"""The shapes that wide priors on the noise give a posterior, and the maps that undo them.

Data bound a faint noise from above only, which skews its scale. And where sigma is small beside the process noise,
a run's start is pinched to its first measurement.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr

from ...numerics.algebra import normalised
from ..density import Density
from .linearisation import Drag, Linearisation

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
    """The point (parameter,) that each start closes in on, and how fast (parameter, scale) as the scales change."""

    anchor: Any
    pinch: Any
    drag: Drag | None = None

    @classmethod
    def of(cls, density: Density, linear: Linearisation | None, frame: np.ndarray) -> "Funnel":
        """The map that a linearisation calls for. Without one it changes nothing."""
        positions = density.positions
        anchor, pinch = np.zeros(positions.size), np.zeros((positions.size, len(positions.scales)))
        drag = Drag(0 * pinch, np.ones(pinch.shape[1])) if positions.has_noise_law else None
        if linear is None:
            return cls(anchor, pinch, drag)
        for start, node, rows in _starts(density, linear):
            if (first := rows[0] @ rows[0]) > 0:
                anchor[start] = linear.theta[start] + rows[0] @ linear.residuals[node] / first
                pinch[start, positions.prior_scales :] = (
                    rows[0] ** 2 @ linear.scale_by_log_sd[node] / (1 + (rows**2).sum())
                )
        return cls(anchor, pinch, drag and linear.drag(frame))

    def apply(self, xp: Any, theta: Any, centre: Any) -> tuple[Any, Any]:
        """The moved θ (..., parameter), and the log determinant."""
        count = self.pinch.shape[1]
        change = theta[..., :count] - centre[:count]
        log_pinch, theta = change @ self.pinch.T, theta if self.drag is None else theta + self.drag(xp, change)
        return theta + (theta - self.anchor) * xp.expm1(log_pinch), log_pinch.sum(axis=-1)


def _starts(density: Density, linear: Linearisation) -> Iterator[tuple[int, int, np.ndarray]]:
    """Each unknown start's place in θ, its run's first node, and its whitened Jacobian (node, column) there on."""
    positions, width = density.positions, linear.loc.shape[1]
    for run, nodes in enumerate(density.runs):
        places = positions.local[run] if positions.local.size else linear.columns
        rows = (linear.local_rows if positions.local.size else linear.rows)[nodes, :width]
        for i in np.flatnonzero(np.isin(places, positions.roles["x0"])):
            yield places[i], nodes.start, rows[..., i]
