"""Pareto-smoothed importance sampling from an atlas (Vehtari et al., 2024)."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..numerics.algebra import log_sum_exp, normalised
from .charts.atlas import Atlas
from .charts.pieces import shares
from .charts.proposals import Located, locate
from .draws import Draws

RESAMPLED_DRAWS = 2000
_WORST_PARETO_K = 0.7
_LARGEST_SHARE = 0.01
_MOST_UNEXPLORED = 0.35
_LEAST_ESS = 100
_WANTED_ESS = 1500
# The draws in a survey of the atlas, and how many times the mean weight makes one heavy.
_SURVEY, _HEAVY = 3000, 25.0
_MOST_SURVEYS, _CUTS_A_SURVEY = 8, 6

# Improves on the charts' standard normal: from piece indices and base draws to z and the log determinants.
Warp = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


class Weighted(NamedTuple):
    """Draws with their log weights, and the index of each one's piece and its z there."""

    points: Located
    log_weights: np.ndarray
    which: np.ndarray
    z: np.ndarray

    @property
    def ess(self) -> float:
        return float(1 / (normalised(self.log_weights) ** 2).sum())

    @property
    def evidence(self) -> dict[str, float]:
        count = len(self.log_weights)
        error = np.sqrt(max(1 / self.ess - 1 / count, 0))
        return {
            "log_evidence": float(log_sum_exp(self.log_weights) - np.log(count)),
            "log_evidence_error": float(error),
        }


def draws_from(atlas: Atlas, which: np.ndarray, rng: np.random.Generator, warp: Warp | None = None) -> Weighted:
    """A draw from each of these pieces, with a weight whose mean is its piece's mass."""
    proposal = atlas.proposal
    base = proposal.draw(rng, ends := atlas.ends[which])
    z, log_det = (base, 0.0) if warp is None else warp(which, base)
    points = locate(atlas.density, [piece.chart for piece in atlas.pieces], which, z)
    return Weighted(points, np.fmax(points.log_density + log_det - proposal.log_density(base, ends), -1e300), which, z)


def weighted_draws(atlas: Atlas, count: int, rng: np.random.Generator, warp: Warp | None = None) -> Weighted:
    """Draws from the whole atlas, with weights whose mean is the evidence."""
    chances = shares(atlas.pieces)
    draws = draws_from(atlas, rng.choice(len(chances), count, p=chances), rng, warp)
    return draws._replace(log_weights=draws.log_weights - np.log(chances[draws.which]))


def affordable(atlas: Atlas, microseconds: float, least: int, most: int) -> int:
    """How many draws fit into about this much time."""
    return int(np.clip(microseconds / atlas.density.draw_cost, least, most))


def mend(atlas: Atlas, rng: np.random.Generator) -> None:
    """Cut off the tails in which heavy draws lie, where draws are cheap. A chart's few test draws seldom reach them."""
    if atlas.positions.only_shrinks and atlas.pieces[0].chart.funnel is None:
        return  # The tails lie along a thin, bent ridge, and flat cuts there make the charts worse.
    count = affordable(atlas, 2e4, 0, _SURVEY)
    for _ in range(round(_MOST_SURVEYS * atlas.effort) if count > _SURVEY / 4 else 0):
        pieces, survey = atlas.pieces, weighted_draws(atlas, count, rng)
        weights = normalised(survey.log_weights)
        if not (heavy := [i for i in np.argsort(-weights)[:_CUTS_A_SURVEY] if weights[i] * count > _HEAVY]):
            return
        for i in heavy:
            atlas.split(pieces[survey.which[i]], survey.z[i])


def importance_sample(
    atlas: Atlas, shape: tuple[int, int], rng: np.random.Generator, warp: Warp | None = None, share: float = 1.0
) -> Draws:
    """Draw until enough draws count, then resample to equal weights in the `shape` (chain, draw).

    A part that holds only a `share` of the posterior needs only that share of the effective draws.
    """
    batches = [weighted_draws(atlas, affordable(atlas, 5e5, 400, 2 * int(np.prod(shape)) + 2000), rng, warp)]
    most = affordable(atlas, 2e5, 200, 30_000)
    while True:
        points = Located(*map(np.concatenate, zip(*(batch.points for batch in batches), strict=True)))
        sample = Weighted(points, *map(np.concatenate, zip(*(batch[1:] for batch in batches), strict=True)))
        smoothed, pareto_k = _smooth(sample.log_weights)
        ess, count, largest = float(1 / (smoothed @ smoothed)), len(smoothed), normalised(sample.log_weights).max()
        # A heavy tail does no harm while it carries next to no weight.
        tame = pareto_k <= _WORST_PARETO_K or (pareto_k <= 1 and share * largest <= _LARGEST_SHARE)
        if (ess > share * _WANTED_ESS and tame) or count >= most * (1 if tame else 3):
            break
        batches.append(weighted_draws(atlas, min(count, most), rng, warp))

    failure, size = None, int(np.prod(shape))
    if ess < share * _LEAST_ESS or not tame:
        failure = (
            f"The approximation is too rough to trust: its importance weights have Pareto k {pareto_k:.2f} (at most "
            f"{_WORST_PARETO_K} is good) and an effective size of {ess:.0f} (at least {_LEAST_ESS}), and one draw "
            f'carries {largest:.1%} of them. Use method="nuts".'
        )
    elif share * (unreached := atlas.unexplored) > _MOST_UNEXPLORED:
        failure = (
            f"Too many models fit for this approximation: {unreached:.0%} of the evidence lies in ones that "
            'the search did not reach. Use method="nuts", or a smaller library.'
        )
    elif size < _LEAST_ESS:
        failure = (
            f"Only {size} draws were kept, too few for probabilities and intervals (at least {_LEAST_ESS}). "
            "Leave draws out, or raise it."
        )
    # Weights that rest on a handful of draws would hide all the spread, so they are flattened until they do not.
    while 1 / (smoothed @ smoothed) < 20 and np.count_nonzero(smoothed) > 40:
        smoothed = np.sqrt(smoothed) / np.sqrt(smoothed).sum()
    # Copies of a draw stay side by side. Shuffled, they would pass for independent draws in ArviZ's diagnostics.
    picked = np.searchsorted(np.cumsum(smoothed)[:-1], (np.arange(size) + rng.random()) / size).reshape(shape)
    stats = {"diverging": np.zeros(shape, bool), "lp": points.log_joint[picked]}
    facts = sample.evidence | {"pareto_k": pareto_k, "importance_ess": ess}
    return Draws(points.theta[picked], points.switches[picked], stats, facts, failure)


def _smooth(log_weights: np.ndarray) -> tuple[np.ndarray, float]:
    from arviz_stats.base import array_stats  # It is slow to import, and the default method does without it.

    with np.errstate(all="ignore"):
        # ArviZ takes log likelihoods, whose negatives are its log weights.
        smoothed, pareto_k = array_stats.psislw(np.minimum(log_weights.max() - log_weights, 700))
    return normalised(smoothed), float(np.nan_to_num(pareto_k, nan=np.inf, posinf=np.inf))
