"""A filter's log likelihood as ArviZ needs it: each reading given all the others, and not only those before it."""

import numpy as np

from ..inference.density import Density

# Readings this many rows apart are left out together. Where the filter remembers that far back, each reading
# weighs so little that the others' absence hardly shows.
_ROWS_APART = 7
_MICROSECONDS = 5e4  # What the evaluations may cost, by `Density.cost`.


def leave_one_out(density: Density, theta: np.ndarray, switches: np.ndarray, one_step: np.ndarray) -> np.ndarray:
    """log p(y_i | the other readings, θ) as (draw, observation), from the `one_step` terms of the same shape.

    It is the log likelihood less that without the reading, which needs no new compiled code. Where that is too
    costly for every draw, the rest take their own one-step terms, moved to the mean and spread of those evaluated.
    """
    measured, total = density.data.measured, len(theta)
    nodes, columns = np.nonzero(measured)
    rank = (np.cumsum(measured, axis=0) - 1)[nodes, columns]
    fold = np.unique(columns * _ROWS_APART + rank % _ROWS_APART, return_inverse=True)[1]
    count = int(min(max(_MICROSECONDS / density.cost / (fold.max() + 1), 2 * density.batch), total))
    chosen = np.arange(count) * total // count
    exact = np.empty((count, len(nodes)))
    for members in (np.flatnonzero(fold == k) for k in range(fold.max() + 1)):
        kept = measured.copy()
        kept[nodes[members], columns[members]] = False
        (without,) = density.given(kept).outputs(theta[chosen], switches[chosen], "pointwise")
        # Each reading that was left out answers for its own term, and for the change in those up to the next.
        exact[:, members] = np.add.reduceat(one_step[chosen] - without[:, nodes, columns], members, axis=1)
    exact = np.where(np.isfinite(exact), exact, one_step[chosen])

    spread = one_step[chosen].std(axis=0)
    slope = np.divide(exact.std(axis=0), spread, out=np.ones_like(spread), where=spread > 0)
    terms = exact.mean(axis=0) + slope * (one_step - one_step[chosen].mean(axis=0))
    terms[chosen] = exact
    return terms


def summing_to(terms: np.ndarray, joint: np.ndarray) -> np.ndarray:
    """The terms (draw, term), each nudged so that their sum is the `joint` log likelihood but for a constant.

    ArviZ's power scaling takes that sum. The nudges have mean zero, and shrink with the number of terms.
    """
    excess = joint - terms.sum(axis=1)
    return terms + (excess - excess.mean())[:, None] / terms.shape[1]
