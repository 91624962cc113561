"""Where a record's times are too far apart to interpolate between, or too close together to tell apart."""

import numpy as np

# Local polynomials rest on about five steps. Carried twice their span further, they give only magnified noise.
_STENCIL, _REACH = 5, 2.0
# Readings within this share of the usual distance between such groups may be repeats of one reading.
_INSTANT = 0.02


def stretches(t: np.ndarray, measured: np.ndarray) -> list[slice]:
    """The stretches of rows in which no state has a long gap. `measured` is (time, state)."""
    if measured.all() and len(t) > 1 and np.diff(t).max() < _REACH * np.diff(t).min():
        return [slice(None)]
    crossings = np.zeros(len(t), int)
    for seen in measured.T:
        rows = np.flatnonzero(seen)
        if len(rows) < 2:
            return []
        # Blanks before the first reading and after the last are gaps too.
        steps = np.diff(t[rows], prepend=t[0], append=t[-1])
        spans = t[rows[_STENCIL:]] - t[rows[:-_STENCIL]]
        unknown = np.full(len(steps) - len(spans), np.inf)
        beside = np.minimum(np.concatenate([unknown, spans]), np.concatenate([spans, unknown]))
        beside = np.clip(_STENCIL * np.median(steps[1:-1]), beside, 4 * beside)  # Random times bunch by chance.
        beside[[0, -1]] /= _STENCIL  # Nothing holds the far end of an extrapolation.
        ends, long = np.concatenate([[0], rows, [len(t) - 1]]), np.flatnonzero(steps > _REACH * beside)
        np.add.at(crossings, ends[long], 1)
        np.add.at(crossings, ends[long + 1], -1)
    bridged = np.cumsum(crossings)[:-1] == 0
    edges = np.flatnonzero(np.diff(bridged, prepend=False, append=False)).reshape(-1, 2)
    # A few stragglers cannot show their own error, and a stretch that is itself all gaps may be aliased.
    fewest, coarsest = min(_STENCIL + 2, np.diff(edges).max(initial=0)), _REACH * _STENCIL * np.median(np.diff(t))
    return [slice(a, b + 1) for a, b in edges if b - a >= fewest and np.median(np.diff(t[a : b + 1])) < coarsest]


def first_of_each_reading(t: np.ndarray, x: np.ndarray) -> np.ndarray:
    """The first row of each group of repeats: rows at one time, or in a burst too brief for the states to move."""
    steps = np.diff(t, prepend=-np.inf)
    distinct, ordered = np.flatnonzero(steps > 0), np.sort(steps[1:])
    if len(distinct) < _STENCIL or ordered[0] > _INSTANT * ordered[-1]:
        return distinct
    usual = ordered[np.searchsorted(np.cumsum(ordered), (t[-1] - t[0]) / 2)]
    bursts = np.flatnonzero(steps > _INSTANT * usual)
    sizes = np.diff(bursts, append=len(t))
    spans = t[bursts + sizes - 1] - t[bursts]
    if not _STENCIL <= len(bursts) <= 0.75 * len(distinct) or spans.max() > _INSTANT * usual:
        return distinct
    # Under noise alone, a burst's ends differ no more than its neighbouring readings do.
    inside = np.delete(np.diff(x, axis=0), bursts[1:] - 1, axis=0)
    across = (x[bursts + sizes - 1] - x[bursts])[sizes > 1]
    noise, moved, between = (np.ma.masked_invalid(d**2).mean(axis=0) for d in (inside, across, np.diff(x[bursts].T).T))
    return bursts if (moved <= 4 * noise + 4 * _INSTANT**2 * between).filled(True).all() else distinct
