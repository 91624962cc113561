"""The shapes that wide priors on the noise give a posterior, and the maps that undo them.

Data bound a faint noise from above only, which skews its scale. As one noise gives way the others take over, along a
curve. And where sigma is small beside the process noise, a run's start is pinched to its first measurement.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr

from ...model.priors.positions import Positions
from ...numerics.algebra import normalised
from ..density import Density
from .linearisation import Drag, Linearisation

# A skewed coordinate keeps at least the rest of its slope on its short side.
_MOST_LEAN = 0.7
# Some scales lean at many knots, each rounded off over this width, because they can have a narrow peak beside a wide
# plateau: sigma where a noise law's kicks explain everything, and the spread between runs where there may be none.
_KNOTS, _ROUNDING = np.linspace(-3.5, 3.5, 29), 0.06
# The outermost hinges of a curve lie beyond any scan, where they act as a straight line.
_HINGES, _HINGE_WIDTH = np.array([-12, -4.5, -3, -1.5, 0, 1.5, 3, 4.5, 12]), 0.8
_FLATTENING, _STIFFNESS = 20.0, 0.02


def skewed(xp: Any, skew: Any, z: Any) -> tuple[Any, Any]:
    """Give the first coordinates of z the offset, slope and leans in `skew`. Also returns the log determinant."""
    count = skew.shape[-1]
    moved, slope = _leaning(xp, skew, z[..., :count])
    return xp.concatenate([moved, z[..., count:]], axis=-1), xp.log(slope).sum(axis=-1)


def _leaning(xp: Any, skew: Any, z: Any) -> tuple[Any, Any]:
    offset, slope, leans = skew[..., 0, :], skew[..., 1, :], skew[..., 2:, :]
    knots, width = (0.0, 1.0) if leans.shape[-2] == 1 else (_KNOTS[:, None], _ROUNDING)
    beyond = z[..., None, :] - knots
    size = xp.sqrt(beyond**2 + width**2)
    return offset + slope * z + (leans * (size - width)).sum(axis=-2), slope + (leans * beyond / size).sum(axis=-2)


def unskewed(skew: np.ndarray, moved: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The scales' coordinates (..., scale) before `skewed`, and its log determinant, by bisection and then Newton."""
    z = np.zeros_like(moved)
    for step in 4 / 2 ** np.arange(9):
        z += step * np.sign(moved - _leaning(np, skew, z)[0])
    for _ in range(4):
        reached, slope = _leaning(np, skew, z)
        z += (moved - reached) / slope
    return z, np.log(slope).sum(axis=-1)


def hinges(xp: Any, v: Any) -> Any:
    """Features (..., scale, hinge) of the scales' coordinates, from which the curves that they follow are made."""
    return xp.sqrt((v[..., None] - _HINGES) ** 2 + _HINGE_WIDTH**2) - np.hypot(_HINGES, _HINGE_WIDTH)


def no_curves(positions: Positions) -> np.ndarray | None:
    """(scale that leads, hinge, scale that follows), or None for a model with one kind of noise."""
    if has_knots(positions) or not len(positions.roles["process_noise"]) + len(positions.roles["correlation"]):
        return None
    return np.zeros((len(positions.scales), len(_HINGES), len(positions.scales)))


def curve_through(points: np.ndarray, values: np.ndarray, log_density: np.ndarray) -> np.ndarray:
    """The weights (hinge, scale) of a smooth curve through values (point, scale), closest where the density is."""
    trust = np.exp((log_density - log_density.max()) / _FLATTENING)[:, None]
    design = trust * hinges(np, points)
    return np.linalg.solve(design.T @ design + _STIFFNESS * np.eye(len(_HINGES)), design.T @ (trust * values))


def has_knots(positions: Positions) -> bool:
    return positions.has_noise_law or len(positions.roles["run_spread"]) > 0


def no_skew(positions: Positions) -> np.ndarray:
    """The `skew` that changes nothing."""
    rows = 2 + (len(_KNOTS) if has_knots(positions) else 1)
    return np.outer(np.arange(rows) == 1, np.ones(len(positions.scales)))


def knotted_skew_for(points: np.ndarray, log_density: np.ndarray) -> np.ndarray:
    """The offset, slope and leans that take each knot to the like quantile of a density on an uneven grid."""
    from scipy.interpolate import PchipInterpolator

    points, distinct = np.unique(points, return_index=True)
    fine = np.interp(np.linspace(0, len(points) - 1, 40 * len(points)), np.arange(len(points)), points)
    heights = PchipInterpolator(points, np.maximum(log_density[distinct] - log_density.max(), -200))(fine)
    mass = normalised(heights + np.log(np.gradient(fine)))
    quantiles = np.interp(ndtr(_KNOTS), np.cumsum(mass) - mass / 2, fine)
    slopes = np.diff(quantiles) / np.diff(_KNOTS)
    skew = np.concatenate([[0, (slopes[0] + slopes[-1]) / 2, 0], np.diff(slopes) / 2, [0]])
    skew[0] = np.median(quantiles - skewed(np, skew[:, None], _KNOTS[:, None])[0][:, 0])
    return skew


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
