"""Pieces of the posterior, each with a tested chart, and how one is split in two."""

from dataclasses import dataclass

import numpy as np

from ...numerics.algebra import log_sum_exp, normalised
from ..density import Density
from .chart import MOST_CUTS, Chart
from .charting import build_chart, soft_to_stiff
from .laplace import Mode, fit_mode
from .linearisation import Linearisation
from .proposals import Proposal, locate

# The width of a window's edge, in sds of the piece that it cuts.
_EDGE = 0.3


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
    proposal, ends = Proposal.of(density.positions, long_tails=False), np.full(count, mode.end)
    z = proposal.draw(rng, ends)
    log_weights = np.sort(locate(density, [chart], np.zeros(count, int), z).log_density - proposal.log_density(z, ends))
    log_weights = np.maximum(log_weights, mode.evidence - 1e4)
    # A chart that misses its ridge underrates its mass, and the Laplace approximation is then the better guess.
    log_mass = max(float(log_sum_exp(log_weights) - np.log(count)), mode.evidence - 3)
    efficiency = float(1 / (normalised(log_weights) ** 2).sum() / count)
    shortfall = np.clip(log_mass - log_weights[count // 16], 0, 40)
    misfit = float(min(log_weights[-1], log_mass + 2) - log_weights[count // 2])
    return Piece(mode, chart, log_mass, efficiency, float((1 + shortfall) ** -0.85), misfit, True)


def halves(density: Density, piece: Piece, rng: np.random.Generator) -> list[Piece] | None:
    """The piece cut across its softest direction, along which the ridge bends furthest. None if that fails."""
    mode, positions = piece.mode, density.positions
    if len(mode.cuts) == MOST_CUTS or not len(mode.columns):
        return None
    direction = np.zeros(positions.shared)
    direction[mode.columns] = np.linalg.inv(soft_to_stiff(positions, mode))[0] / _EDGE
    cut, parts = np.append(direction, direction @ mode.theta[: positions.shared]), []
    for side in (1, -1):
        z = piece.chart.origin()
        z[len(positions.scales)] += 0.7 * side
        found = fit_mode(density, piece.chart.apply(np, z)[0], mode.switches, np.vstack([mode.cuts, side * cut]), 5)
        if found is None:
            return None
        parts.append(tested_piece(density, *found, rng))
    return parts


def shares(pieces: list[Piece]) -> np.ndarray:
    """How often to draw from each piece. Poor charts need more draws, and rare pieces may be underrated."""
    return normalised(np.array([0.85 * piece.log_mass - np.log(piece.efficiency) / 2 for piece in pieces]))
