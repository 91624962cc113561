"""Pieces of the posterior, each with a tested chart, and how one is split in two."""

from dataclasses import dataclass

import numpy as np

from ...numerics.algebra import log_sum_exp, normalised
from ..density import Density
from .chart import MOST_CUTS, Chart
from .charting import build_chart
from .laplace import Mode, fit_mode
from .linearisation import Linearisation
from .proposals import Proposal, locate

# The width of a window's edge, in sds of the piece that it cuts.
_EDGE = 0.3
# How many sds from its centre a piece's tail is cut off.
_SHOULDER = 1.2
_FEW_RUNS = 8


@dataclass(eq=False)
class Piece:
    """A chart, and what test draws have shown of it.

    Attributes:
        efficiency: The effective share of importance draws.
        pace: A NUTS step size that suits the chart. It falls as more draws miss the posterior's ridge.
        misfit: How far, in nats, the typical draw falls below the good ones.
    """

    mode: Mode
    chart: Chart
    log_mass: float
    efficiency: float = 0.5
    pace: float = 0.15
    misfit: float = 0.0
    splittable: bool = False


def tested_piece(density: Density, mode: Mode, linear: Linearisation, rng: np.random.Generator) -> Piece:
    chart, count = build_chart(density, mode, linear), 80 if density.cost < 200 else 32
    proposal, ends = Proposal(density.positions, 0.15, long_tails=False), np.full(count, mode.end)
    z = proposal.draw(rng, ends)
    log_weights = np.sort(locate(density, [chart], np.zeros(count, int), z).log_density - proposal.log_density(z, ends))
    log_weights = np.maximum(log_weights, mode.evidence - 1e4)
    # A chart that misses its ridge underrates its mass, and the Laplace approximation is then the better guess.
    log_mass = max(float(log_sum_exp(log_weights) - np.log(count)), mode.evidence - 3)
    efficiency = float(1 / (normalised(log_weights) ** 2).sum() / count)
    # Where runs differ, each adds an error of its own. Those call for no shorter steps, and no cut would mend them.
    runs = 1 if chart.pooling is None else len(density.runs)
    shortfall = np.clip((log_mass - log_weights[count // 16]) / runs**0.75, 0, 40)
    misfit = float(min(log_weights[-1], log_mass + 2) - log_weights[count // 2]) / runs
    return Piece(mode, chart, log_mass, efficiency, float((1 + shortfall) ** -0.85), misfit, runs <= _FEW_RUNS)


def halves(
    density: Density, piece: Piece, rng: np.random.Generator, far: np.ndarray | None = None
) -> list[Piece] | None:
    """The piece cut in two, or None if that fails.

    The cut runs across the softest direction, along which the ridge bends furthest. Given a point z that the chart
    serves badly, it runs across the axis on which that lies `far` out, and the outer half starts there.
    """
    mode, positions, chart = piece.mode, density.positions, piece.chart
    if len(mode.cuts) == MOST_CUTS or not len(mode.columns):
        return None
    scales, axis = len(positions.scales), len(positions.scales) if far is None else np.abs(far[: mode.end]).argmax()
    unit, origin = np.eye(positions.size)[axis], chart.origin()
    block, first = (positions.scales, 0) if axis < scales else (mode.columns, scales)
    direction = np.zeros(positions.shared)
    direction[block] = np.linalg.inv(chart.frame[block, first : first + len(block)])[axis - first] / _EDGE
    if far is None:
        middle, starts = mode.theta, chart.apply(np, origin + np.outer([0.7, -0.7], unit))[0]
    else:
        direction *= np.sign(far[axis])
        middle, outer = chart.apply(np, np.array([origin + np.sign(far[axis]) * _SHOULDER * unit, far]))[0]
        starts = outer, mode.theta
    cut, parts = np.append(direction, direction @ middle[: positions.shared]), []
    for side, start in zip((1, -1), starts, strict=True):
        if (found := fit_mode(density, start, mode.switches, np.vstack([mode.cuts, side * cut]), 5)) is None:
            return None
        parts.append(tested_piece(density, *found, rng))
    return parts


def shares(pieces: list[Piece]) -> np.ndarray:
    """How often to draw from each piece. Poor charts need more draws, and rare pieces may be underrated."""
    return normalised(np.array([0.85 * piece.log_mass - np.log(piece.efficiency) / 2 for piece in pieces]))
