"""A filter's log likelihood as ArviZ needs it: each reading given all the others, and not only those before it."""

from collections.abc import Callable

import numpy as np

from ...inference.density import Density
from ..draws import evenly_spaced

# Readings this many rows apart are left out together. Where the filter remembers that far back, each reading
# weighs so little that the others' absence hardly shows.
_ROWS_APART = 7
_MICROSECONDS = 3e4  # What the evaluations may cost, by `Density.cost`.


def leave_one_out(
    density: Density,
    theta: np.ndarray,
    switches: np.ndarray,
    one_step: np.ndarray,
    in_blocks: Callable[[np.ndarray], np.ndarray],
) -> np.ndarray:
    """log p(y_i | the other readings, θ) as (draw, term), in place of the `one_step` terms of that shape.

    Where that is too costly for every draw, the rest take their own one-step terms, moved to the mean and spread
    of those that were evaluated. `in_blocks` turns values by reading into values by term.
    """
    measured = density.data.measured
    nodes, columns = np.nonzero(measured)
    rank = (np.cumsum(measured, axis=0) - 1)[nodes, columns]
    fold = columns * _ROWS_APART + rank % _ROWS_APART
    folds = [np.flatnonzero(fold == each) for each in np.unique(fold)]
    chosen = evenly_spaced(len(theta), max(int(_MICROSECONDS / density.cost / len(folds)), 2 * density.batch))

    def pointwise(density: Density) -> np.ndarray:
        return density.outputs(theta[chosen], switches[chosen], "pointwise")[0][:, measured]

    whole = pointwise(density)
    exact = np.empty_like(whole)
    for members in folds:
        kept = measured.copy()
        kept[nodes[members], columns[members]] = False
        # A reading's term is the log likelihood less that without it: the change in the terms up to the next one.
        exact[:, members] = np.add.reduceat(whole - pointwise(density.given(kept)), members, axis=1)
    exact = in_blocks(np.where(np.isfinite(exact), exact, whole))

    spread = one_step[chosen].std(axis=0)
    slope = np.divide(exact.std(axis=0), spread, out=np.ones_like(spread), where=spread > 0)
    terms = exact.mean(axis=0) + slope * (one_step - one_step[chosen].mean(axis=0))
    terms[chosen] = exact
    return _summing_to(terms, one_step.sum(axis=1))


def _summing_to(terms: np.ndarray, joint: np.ndarray) -> np.ndarray:
    """The terms (draw, term), each nudged so that their sum is the `joint` log likelihood but for a constant.

    ArviZ's power scaling takes that sum. The nudges have mean zero, and shrink with the number of terms.
    """
    excess = joint - terms.sum(axis=1)
    return terms + (excess - excess.mean())[:, None] / terms.shape[1]
