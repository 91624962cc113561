"""The normal approximation of one piece of the posterior: one support, seen through any windows."""

from typing import NamedTuple

import numpy as np

from ...numerics.algebra import log_det
from ..density import Density
from .factors import Factors, Normal
from .linearisation import Linearisation, Local

_SHARES = np.array([0, 1, 0.7, 0.5, 0.35, 0.2, 0.1, 0.05, 0.02, 0.005, 0.001])


class Mode(NamedTuple):
    """A piece's centre in θ, and its spread.

    Attributes:
        cuts: (window, shared + 1): the direction and offset of each window Φ(direction · θ - offset).
        columns: The shared parameters that are present, apart from the scales.
        frame, scale_frame: Square roots of the covariance of θ[columns], and of the scales.
        evidence: The Laplace approximation of the piece's log mass.
    """

    theta: np.ndarray
    switches: np.ndarray
    cuts: np.ndarray
    columns: np.ndarray
    frame: np.ndarray
    scale_frame: np.ndarray
    local: Local
    evidence: float

    @property
    def end(self) -> int:
        """How many of its chart's coordinates belong to the scales and the columns."""
        return len(self.scale_frame) + len(self.columns)


def fit_mode(
    density: Density,
    theta: np.ndarray,
    switches: np.ndarray,
    cuts: np.ndarray | None = None,
    iterations: int = 12,
    rough: bool = False,
) -> tuple[Mode, Linearisation] | None:
    """Gauss-Newton from θ, alternating between locations and scales. None if the model cannot be solved there."""
    positions = density.positions
    cuts = np.zeros((0, positions.shared + 1)) if cuts is None else cuts
    present = positions.present(switches)
    theta, columns = theta * present, positions.locations[present[positions.locations]]
    factors, scale_factors = Factors(density, columns, cuts), Factors(density, positions.scales, cuts)
    found = None
    for _ in range(iterations):
        linear = Linearisation(density, theta, columns)
        if not linear.finite:
            break
        normal = factors.combine(linear.system, theta)
        move = linear.move(normal.mean - theta[columns])
        scale_system = np.concatenate([linear.scale_system(move, normal.frame), factors.hyper_system(theta)])
        scales = scale_factors.combine(scale_system, theta)
        distance = _distance(normal, theta[columns]) + _distance(scales, theta[positions.scales])
        distance += (
            ((linear.local_rows @ _by_node(density, linear.local.step)) ** 2).sum() if positions.local.size else 0
        )
        if not np.isfinite(distance):
            break
        centre = theta.copy()
        theta = theta.copy()
        theta[positions.scales] += np.clip(scales.mean - theta[positions.scales], -0.5, 0.5)
        move += linear.drag(normal.frame)(np, (theta - centre)[positions.scales])
        if distance < (1.5 if rough else 0.2):
            theta[positions.roles["run_spread"]] = centre[positions.roles["run_spread"]]  # The chart is made for these.
            found = theta + move, normal, scales, linear
            break
        found = centre, normal, scales, linear
        theta, move = linear.carried(theta), linear.carried(theta + move) - linear.carried(theta)
        theta = _line_search(density, linear, factors, normal, theta, move)
        if (
            np.abs(theta - centre)[positions.scales].max(initial=0) < 1e-2
            and (theta == centre)[len(positions.scales) :].all()
        ):
            break
    if found is None:
        return None
    theta, normal, scales, linear = found
    volume = log_det(normal.frame) + log_det(scales.frame) + np.linalg.slogdet(linear.local.frame)[1].sum()
    evidence = density.log_joint(theta[None], switches)[0] + volume + positions.size * np.log(2 * np.pi) / 2
    # A folded prior is twice as high as a whole one, which matters only where the term is present.
    evidence -= np.log(2) * np.count_nonzero(~present[positions.signed])
    if not np.isfinite(evidence):
        return None
    return Mode(theta, switches, cuts, columns, normal.frame, scales.frame, linear.local, float(evidence)), linear


def _by_node(density: Density, by_run: np.ndarray) -> np.ndarray:
    return by_run[density.model.grid.run, :, None]


def _distance(normal: Normal, point: np.ndarray) -> float:
    return float((np.linalg.solve(normal.frame, normal.mean - point) ** 2).sum())


def _line_search(
    density: Density, linear: Linearisation, factors: Factors, normal: Normal, theta: np.ndarray, move: np.ndarray
) -> np.ndarray:
    """The best point along the move. If it falls short, trial points are also pulled back onto the ridge."""

    def judge(trials: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        pointwise, loc = density.outputs(trials, 1, "pointwise", "loc")
        own = (trials[:, density.positions.shared :] ** 2).sum(axis=1) / 2
        merit = pointwise.sum(axis=(1, 2)) - factors.penalty(trials[:, linear.columns]) - own
        return np.where(np.isfinite(merit), merit, -np.inf), loc

    shares = _SHARES[: density.batch]
    trials = theta + shares[:, None] * move
    merit, loc = judge(trials)
    if merit.argmax() == 1:
        return trials[1]
    expected = np.multiply.outer(shares, linear.residuals - linear.residuals_after(move))
    surprise = np.nan_to_num((loc - loc[0]) / linear.sd - expected, posinf=0, neginf=0).reshape(len(shares), -1)
    corrections = -surprise @ linear.whitened(normal.frame)[0].reshape(surprise.shape[1], -1) @ normal.frame.T
    corrected = trials + np.array([linear.move(step) - linear.move(0 * step) for step in corrections])
    return np.concatenate([trials, corrected])[np.append(merit, judge(corrected)[0]).argmax()]
