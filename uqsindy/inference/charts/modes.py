"""Several modes within one set of terms: where to look for them, and the windows that part them."""

from itertools import combinations

import numpy as np

from ..density import Density
from .laplace import Mode

# Two modes are one unless each lies this many of its sds from the other.
_APART = 5.0
# At the mode nearest to it, a window is open to this many widths of its edge.
_OPEN = 5.0
# Draws of the prior are a fair search only in few dimensions.
_MOST_UNKNOWNS = 12
_TRIES, _STARTS = 600, 12


def are_apart(one: Mode, other: Mode) -> bool:
    gap = (one.theta - other.theta)[one.columns]
    return len(gap) > 0 and all(np.linalg.norm(np.linalg.solve(mode.frame, gap)) > _APART for mode in (one, other))


def partition(modes: list[Mode]) -> list[Mode]:
    """The modes in their order, each with windows. These sum to one everywhere, so no mass is counted twice."""
    if len(modes) == 1:
        return modes
    sides, cut = max((_between(*pair, modes) for pair in combinations(modes, 2)), key=lambda found: abs(found[0]).min())
    parted = list(modes)
    for side in (1, -1):
        members = np.flatnonzero((sides > 0) == (side > 0))
        within = partition([modes[i]._replace(cuts=np.vstack([modes[i].cuts, side * cut])) for i in members])
        for i, mode in zip(members, within, strict=True):
            parted[i] = mode
    return parted


def _between(one: Mode, other: Mode, modes: list[Mode]) -> tuple[np.ndarray, np.ndarray]:
    """Fisher's discriminant of two modes as a window, and how many of its own sds each mode lies inside it."""
    columns, centres = one.columns, np.array([mode.theta[one.columns] for mode in modes])
    frames = np.hstack([one.frame, other.frame])
    inverse = np.linalg.pinv(frames)
    direction = inverse.T @ inverse @ (one.theta - other.theta)[columns]
    reach = np.linalg.norm(direction @ one.frame), np.linalg.norm(direction @ other.frame)
    offset = np.average([direction @ one.theta[columns], direction @ other.theta[columns]], weights=reach[::-1])
    inside, cut = centres @ direction - offset, np.zeros(one.cuts.shape[1])
    cut[columns], cut[-1] = direction, offset
    return inside / [np.linalg.norm(direction @ mode.frame) for mode in modes], cut * _OPEN / np.abs(inside).min()


def prior_starts(density: Density, mode: Mode, rng: np.random.Generator) -> np.ndarray:
    """Promising draws of the prior, as θ (start, parameter), for a model in which other modes may hide.

    Where every state is measured and the library is searched, multiple shooting has seen to that.
    """
    positions, model = density.positions, density.model
    stated = not (positions.slab_prior.probability < 1).any()
    unseen = bool(model.basis.hidden or model.basis.parameters)
    if model.system is not None or not density.is_cheap or len(mode.columns) > _MOST_UNKNOWNS or not (stated or unseen):
        return np.zeros((0, positions.size))
    thetas = np.tile(mode.theta, (_TRIES, 1))
    thetas[:, mode.columns] = rng.standard_normal((_TRIES, len(mode.columns)))
    thetas[::2, positions.roles["x0"]] = mode.theta[positions.roles["x0"]]
    thetas[:, positions.signed] = np.abs(thetas[:, positions.signed])
    # With noise as large as the prior expects, the likelihood is broad enough to rank rough fits.
    noise = positions.roles["sigma"]
    thetas[:, noise] = np.maximum(thetas[:, noise], 0.5)
    log_joint = density.log_joint(thetas, mode.switches)
    best = np.argsort(-log_joint, kind="stable")[: min(np.isfinite(log_joint).sum(), 5 * _STARTS)]
    return thetas[_spread_out(thetas[best][:, mode.columns], mode.theta[mode.columns], best)]


def _spread_out(points: np.ndarray, known: np.ndarray, labels: np.ndarray) -> list[int]:
    """Pick by turns the best point and the one furthest from all that were picked."""
    distance, picked = np.linalg.norm(points - known, axis=1), []
    for turn in range(min(_STARTS, len(points))):
        i = distance.argmax() if turn % 2 else (distance > 0).argmax()
        picked.append(labels[i])
        distance = np.minimum(distance, np.linalg.norm(points - points[i], axis=1))
    return picked
