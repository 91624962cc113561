"""From θ back to a chart's z, which gives any point the weight that it would have had as an importance draw."""

from collections.abc import Sequence

import numpy as np

from ...numerics.algebra import times
from .atlas import Atlas
from .chart import Chart, log_window
from .funnels import hinges, unskewed
from .pieces import Piece, shares


class Weigher:
    """The log importance weight of any point under an atlas. It is infinite where the atlas would never draw."""

    def __init__(self, atlas: Atlas) -> None:
        self._supports, self._switched, self._proposal = atlas.supports, atlas.positions.switched, atlas.proposal
        self._log_share = dict(zip(atlas.pieces, np.log(shares(atlas.pieces)).tolist(), strict=True))

    def __call__(
        self, theta: np.ndarray, present: np.ndarray, log_joint: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        pieces, log_weights = self._pieces(theta, present[:, self._switched], rng), np.full(len(theta), np.inf)
        # Charts are inverted all at once, except those with parameters by run, which are large and few.
        groups: dict[Piece | None, list[int]] = {}
        for row, piece in pieces.items():
            groups.setdefault(piece if piece.chart.local_centre.size else None, []).append(row)
        for common, rows in groups.items():
            z, log_det = invert([common.chart] if common else [pieces[row].chart for row in rows], theta[rows], rng)
            log_proposal = self._proposal.log_density(z, np.array([pieces[row].mode.end for row in rows]))
            log_weights[rows] = log_joint[rows] + log_det - log_proposal - [self._log_share[pieces[r]] for r in rows]
        return np.where(np.isnan(log_weights), np.inf, log_weights)

    def _pieces(self, theta: np.ndarray, switches: np.ndarray, rng: np.random.Generator) -> dict[int, Piece]:
        """By row, one of the pieces of that row's support, drawn by their windows."""
        by_support: dict[bytes, list[int]] = {}
        for row, each in enumerate(switches):
            by_support.setdefault(each.tobytes(), []).append(row)
        found: dict[int, Piece] = {}
        for key, rows in by_support.items():
            pieces = self._supports[key].pieces if key in self._supports else []
            chosen = np.zeros(len(rows), int)
            if len(pieces) > 1:
                cuts = np.concatenate([piece.mode.cuts for piece in pieces])
                windows = log_window(np, (theta[rows, : cuts.shape[1] - 1] @ cuts[:, :-1].T - cuts[:, -1])[..., None])
                starts = np.cumsum([0, *(len(piece.mode.cuts) for piece in pieces[:-1])])
                chosen = (np.add.reduceat(windows, starts, axis=1) + rng.gumbel(size=(len(rows), len(pieces)))).argmax(
                    1
                )
            found |= {row: pieces[i] for row, i in zip(rows, chosen, strict=True) if pieces}
        return found


def invert(charts: Sequence[Chart], theta: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The z that gives each row of θ, and the log weight that `Chart.apply` gives there.

    There is a chart for each row, or one for all. A point has two preimages for each wall, of which one is drawn.
    """

    def stacked(name: str, of: Sequence = charts) -> np.ndarray:
        return np.array([getattr(each, name) for each in of])

    first, centre, cuts = charts[0], stacked("centre"), stacked("cuts")
    shared, scales = len(first.centre), first.skew.shape[1]
    log_weight = stacked("log_det") + log_window(np, times(cuts[..., :-1], theta[:, :shared]) - cuts[..., -1])
    if first.funnel is not None:
        anchor, pinch = (stacked(name, [each.funnel for each in charts]) for name in ("anchor", "pinch"))
        log_pinch = times(pinch, theta[:, :scales] - centre[:, :scales])
        theta, log_weight = anchor + (theta - anchor) * np.exp(-log_pinch), log_weight + log_pinch.sum(axis=1)
    theta, own = np.split(theta, [shared], axis=1)
    if own.size:
        theta, own, log_det = _unpooled(first, theta, own)
        log_weight = log_weight + log_det
    if len(first.wall):
        size, wall = theta @ first.signed.T, stacked("wall")
        mirrored = log_window(np, (wall * size)[..., None]) < -rng.exponential(size=size.shape)
        theta = theta - times(stacked("fold").mT, 2 * size * mirrored)
        log_weight += log_window(np, wall * size * (1 - 2 * mirrored))
    u = np.hstack([np.linalg.solve(stacked("frame"), (theta - centre)[..., None])[..., 0], own])
    if first.curves is not None:  # Each pass settles one more of the scales, from the vaguest down.
        followed, curves = u[:, :scales].copy(), stacked("curves").reshape(len(charts), -1, scales).mT
        for _ in range(scales - 1):
            u[:, :scales] = followed - times(curves, hinges(np, u[:, :scales]).reshape(len(u), -1))
    z, log_stretch = _straightened(u, stacked("bend"), stacked("stretch"), scales)
    z[:, :scales], log_skew = unskewed(stacked("skew"), z[:, :scales])
    z[:, : len(first.shift)] -= stacked("shift")
    return z, log_weight + log_stretch + log_skew


def _unpooled(chart: Chart, theta: np.ndarray, own: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray | float]:
    """The shared θ before any pooling, each run's own coordinates, and the pooling's log determinant."""
    shape, log_det = (len(theta), *chart.local_frame.shape[:2]), 0.0
    own = own[:, np.argsort(chart.local_order)].reshape(shape)
    if chart.pooling is not None:
        theta, own, log_det = chart.pooling.apply(np, theta, own, back=True)
    own = own - (chart.local_centre + (theta - chart.centre) @ chart.local_slope.T).reshape(shape)
    return theta, times(np.linalg.inv(chart.local_frame), own).reshape(len(theta), -1), -log_det


def _straightened(u: np.ndarray, bend: np.ndarray, stretch: np.ndarray, scales: int) -> tuple[np.ndarray, np.ndarray]:
    """Undo the bend and the stretch, one leading coordinate after another. Also returns the stretch's logarithm."""
    lead, v = stretch.shape[-1], u.copy()
    for rows in [*(slice(i, i + 1) for i in range(scales, lead)), slice(lead, None)]:
        u[:, rows] -= times(bend[:, rows], (u[:, :lead, None] * u[:, None, :lead]).reshape(len(u), -1))
        v[:, rows] = u[:, rows] * np.exp(-times(stretch[:, rows], v[:, :lead]))
    return v, times(stretch, v[:, :lead]).sum(axis=1)
