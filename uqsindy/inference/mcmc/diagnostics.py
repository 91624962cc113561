"""Rank-normalised R-hat and effective sample sizes (Vehtari et al., 2021).

They equal ArviZ's, for many quantities at once. Importing ArviZ would take a fifth of a first fit.
"""

from typing import NamedTuple

import numpy as np
from numpyro.diagnostics import autocovariance, gelman_rubin
from scipy.special import ndtri

from ..draws import Record

WORST_RHAT, LEAST_ESS, MOST_DIVERGENT = 1.01, 400, 0.01
_TAILS = 0.05, 0.95  # The ends of the 90% intervals that results quote.


class Diagnostics(NamedTuple):
    """The worst over Ξ, x0, the noise scales and the inner parameters. `min_ess` is over bulk and tails."""

    max_rhat: float
    min_ess: float
    divergent_share: float

    @classmethod
    def of(cls, series: np.ndarray, divergent_share: float) -> "Diagnostics":
        """From the draws (chain, draw, quantity)."""
        series, half = series[..., np.ptp(series, axis=(0, 1)) > 0], series.shape[1] // 2
        if not series.size or half < 4:
            return cls(np.inf, 0.0, divergent_share)
        halves = np.concatenate([series[:, :half], series[:, -half:]])
        bulk, folded = _normal_scores(halves), _normal_scores(np.abs(halves - np.median(halves, axis=(0, 1))))
        tails = (1.0 * (halves <= end) for end in np.quantile(series, _TAILS, axis=(0, 1)))
        with np.errstate(all="ignore"):
            rhats, sizes = [gelman_rubin(bulk), gelman_rubin(folded)], [_ess(each) for each in (bulk, *tails)]
        return cls(float(np.nanmax(rhats)), float(np.nanmin(sizes)), divergent_share)

    def shortfall(self, share: float) -> float:
        """About how many times longer the chains must be, for a part that holds this share of the posterior."""
        return share * max((self.max_rhat - 1) / (WORST_RHAT - 1), LEAST_ESS / max(self.min_ess, 1))

    def suffice(self, share: float) -> bool:
        return self.shortfall(share) <= 1 and share * self.divergent_share <= MOST_DIVERGENT


def divergent_share(record: Record) -> float:
    """Among the turns that took a NUTS step."""
    return float(record["diverging"].sum() / max(np.count_nonzero(record["n_steps"]), 1))


def _normal_scores(series: np.ndarray) -> np.ndarray:
    """Each draw replaced by the normal quantile of its rank. Ties share their mean rank."""
    scores = []
    for values in series.reshape(-1, series.shape[-1]).T:
        _, place, counts = np.unique(values, return_inverse=True, return_counts=True)
        scores.append(ndtri((np.cumsum(counts) - counts / 2 + 1 / 8) / (len(values) + 1 / 4))[place])
    return np.transpose(scores).reshape(series.shape)


def _ess(series: np.ndarray) -> np.ndarray:
    """By Geyer's initial monotone sequence. NumPyro's own drops the last even lag, and can read higher."""
    (chains, draws, count), covariance = series.shape, autocovariance(series, axis=1).mean(axis=0)
    total = covariance[0] + series.mean(axis=1).var(axis=0, ddof=1)
    correlation = 1 - (covariance[0] * draws / (draws - 1) - covariance) / total
    correlation[0] = 1
    pairs = correlation[: (draws - 3) // 2 * 2].reshape(-1, 2, count).sum(axis=1)
    pairs = np.minimum.accumulate(np.maximum(pairs, 0))
    time = 2 * pairs.sum(axis=0) - 1 + np.maximum(correlation[2 * (pairs > 0).sum(axis=0), np.arange(count)], 0)
    return chains * draws / np.maximum(time, 1 / np.log10(chains * draws))
