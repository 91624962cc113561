"""A chart: a map from nearly standard normal z to θ, for one piece of the posterior.

    v = skewed(z + shift),   u = v exp(stretch v),   θ = centre + frame (u + bend(u, u) + curves(v))

Coordinates run from the scales, through soft directions to stiff ones, to absent terms. Each is stretched and
bent only by earlier ones, so the map is triangular and its determinant is known.
"""

from typing import Any, NamedTuple

import numpy as np

from .funnels import Funnel, hinges, skewed
from .pooling import Pooling

MOST_CUTS = 14


class Chart(NamedTuple):
    """The arrays of one chart. All charts of a model have the same shapes.

    Attributes:
        centre, frame: Of the shared parameters.
        skew: (row, scale): the offset, the slope and the leans of each scale's own coordinate.
        shift, stretch, bend: (lead,), (parameter, lead) and (parameter, lead²).
        local_centre, local_slope, local_frame: Each run's own parameters, given the shared ones.
        local_order: Puts those in θ's order.
        signed: (signed coefficient, shared) picks each coefficient that must be positive.
        fold, wall: Where one comes out negative it is mirrored, and `fold` moves the other parameters with it.
            The two preimages of a point share its mass by the window Φ(wall θ).
        cuts: The windows of a tile, padded with open ones.
        pooling: Where runs differ, a map of θ to suit the spread between them.
        curves: With several kinds of noise, how the scales follow those that are vaguer.
        funnel: Under process noise, a last map of θ.
    """

    centre: Any
    frame: Any
    skew: Any
    shift: Any
    stretch: Any
    bend: Any
    local_centre: Any
    local_slope: Any
    local_frame: Any
    local_order: Any
    signed: Any
    fold: Any
    wall: Any
    cuts: Any
    switches: Any
    log_det: Any
    pooling: Pooling | None
    funnel: Funnel | None
    curves: Any

    def origin(self) -> np.ndarray:
        """A z that maps to the middle of the piece."""
        return -np.pad(self.shift, (0, len(self.stretch) - len(self.shift)))

    def apply(self, xp: Any, z: Any) -> tuple[Any, Any]:
        """θ for z (..., parameter), and the log of the determinant times the piece's windows."""
        batch, lead, shared = z.shape[:-1], len(self.shift), len(self.centre)
        z, log_skew = skewed(xp, self.skew, z + xp.concatenate([self.shift, xp.zeros(z.shape[-1] - lead)]))
        log_stretch = z[..., :lead] @ self.stretch.T
        u = z * xp.exp(log_stretch)
        u = u + (u[..., :lead, None] * u[..., None, :lead]).reshape(*batch, -1) @ self.bend.T
        if self.curves is not None:
            count = len(self.curves)
            followed = hinges(xp, z[..., :count]).reshape(*batch, -1) @ self.curves.reshape(-1, count)
            u = xp.concatenate([u[..., :count] + followed, u[..., count:]], axis=-1)
        theta = self.centre + u[..., :shared] @ self.frame.T
        log_weight = self.log_det + log_skew + log_stretch.sum(axis=-1)
        if len(self.wall):
            signed = theta @ self.signed.T
            theta = theta + (xp.abs(signed) - signed) @ self.fold
            log_weight += log_window(xp, self.wall * signed)
        if self.local_centre.size:
            own = (self.local_frame * u[..., shared:].reshape(*batch, len(self.local_frame), 1, -1)).sum(axis=-1)
            local = self.local_centre + (theta - self.centre) @ self.local_slope.T + own.reshape(*batch, -1)
            if self.pooling is not None:
                theta, local, log_det = self.pooling.apply(xp, theta, local.reshape(own.shape))
                local, log_weight = local.reshape(*batch, -1), log_weight + log_det
            theta = xp.concatenate([theta, local[..., self.local_order]], axis=-1)
        if self.funnel is not None:
            theta, log_det = self.funnel.apply(xp, theta, self.centre)
            log_weight += log_det
        return theta, log_weight + log_window(xp, theta[..., :shared] @ self.cuts[:, :-1].T - self.cuts[:, -1])


def padded_cuts(cuts: np.ndarray) -> np.ndarray:
    """A piece's windows, and open ones to make up the count."""
    padded = np.zeros((MOST_CUTS, cuts.shape[1]))
    padded[:, -1], padded[: len(cuts)] = -10, cuts
    return padded


def log_window(xp: Any, inside: Any) -> Any:
    """Σ log w for a cheap w close to the normal Φ. It has w(a) + w(-a) = 1, so opposite windows lose nothing."""
    return -xp.logaddexp(0, -inside * (1.5976 + 0.070566 * inside**2)).sum(axis=-1)
