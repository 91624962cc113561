"""Multiple shooting for runs that differ: each has its own value of every unknown that is present.

While terms are sought, all unknowns vary by one share of their size. A term that is absent then has no variation,
and one that is false gains next to none, so the terms are shared by the whole population.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ..model.priors.variation import DIFFERING_CHANCE, THRESHOLD, TYPICAL_SPREAD
from ..numerics.algebra import log_sum_exp, normalised, triangle, with_target
from ..numerics.random_effects import best_deviations, log_evidence, summed_out
from .banded import Reduced
from .smoother import Estimate, Smoother

# The shares that are tried, and their weights under the prior of `Variation`.
_ROOTS = np.geomspace(0.06, 3, 12)
SHARES, _LOG_WEIGHTS = TYPICAL_SPREAD * _ROOTS**2, np.log(normalised(np.log(_ROOTS) - (_ROOTS + THRESHOLD) ** 2 / 2))
# Trying each unknown alone takes time as the fourth power of their number, so beyond this many only all are tried.
_MOST_SINGLES = 12


@dataclass(frozen=True, eq=False)
class PopulationSmoother(Smoother):
    """Its unknowns are (1 + run, unknown): the population's, then each run's deviation in its `sds`.

    Attributes:
        shares: For each unknown, its sd between runs as a share of its size.
    """

    shares: np.ndarray = field(kw_only=True)
    sds: np.ndarray = field(kw_only=True, default_factory=lambda: np.zeros(0))

    def _about(self, estimate: Estimate) -> "PopulationSmoother":
        return replace(self, sds=self.shares * estimate.support * typical(self.flow.sizes(estimate.by_run)))

    def fit(self, estimate: Estimate, iterations: int = 10, held: int = 0) -> Estimate:
        return Smoother.fit(self._about(estimate), estimate, iterations, held)

    def _unknowns(self, estimate: Estimate) -> np.ndarray:
        offsets = np.broadcast_to(estimate.offsets, (len(self.flow.grid.runs), len(self.sds)))
        return np.vstack([super()._unknowns(estimate), offsets / np.where(self.sds > 0, self.sds, np.inf)])

    def _estimate(self, path: np.ndarray, unknowns: np.ndarray, support: np.ndarray, evidence: float) -> Estimate:
        return Estimate(path, unknowns[0], support, evidence, self.sds * unknowns[1:])

    def _by_run(self, unknowns: np.ndarray) -> np.ndarray:
        return unknowns[0] + self.sds * unknowns[1:]

    def _newton(
        self, reduced: Reduced, unknowns: np.ndarray, chosen: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, float]:
        sds, step = self.sds[chosen], np.zeros_like(unknowns)
        systems = _run_systems(self, reduced, sds * unknowns[1:, chosen])
        root, target = systems[..., :-1], systems[..., -1]
        rows, own_volume = summed_out(root, systems, sds)
        step[0, chosen], volume = self._step(rows, unknowns[0, chosen], self.positive[chosen])
        step[1:, chosen] = best_deviations(root, target - root @ step[0, chosen], sds) - unknowns[1:, chosen]
        by_node = with_target(self._by_run(step)[:, chosen], np.ones(len(root)))[self.flow.grid.run]
        return step, (reduced.response @ by_node[..., None])[..., 0], volume + float(own_volume)

    def _shared_system(self, reduced: Reduced, estimate: Estimate) -> np.ndarray:
        systems = _run_systems(self, reduced, estimate.offsets)
        return triangle(summed_out(systems[..., :-1], systems, self._about(estimate).sds)[0])[:-1]


def typical(by_run: np.ndarray) -> np.ndarray:
    """The root mean square over the runs, of values that may be the same for all."""
    return np.sqrt((np.atleast_2d(by_run) ** 2).mean(axis=0))


def _run_systems(smoother: Smoother, reduced: Reduced, offsets: np.ndarray | float) -> np.ndarray:
    """Each run's [root, target] for a step in the population's unknowns plus its whole offset."""
    systems = np.array([reduced.system(run) for run in smoother.flow.grid.runs])
    systems[..., -1] += (systems[..., :-1] * np.expand_dims(np.atleast_1d(offsets), -2)).sum(axis=-1)
    return systems


class Differences(NamedTuple):
    """How the runs seem to differ near one fit.

    Attributes:
        chosen: The unknowns that were tried.
        chances: (chosen unknown, share): the probability that it varies by each of `SHARES`.
        probability: That any does.
    """

    chosen: np.ndarray
    chances: np.ndarray
    probability: float

    @property
    def likely(self) -> bool:
        return self.probability > 0.5

    @property
    def share(self) -> float:
        """The most probable share, given that the runs differ."""
        return float(SHARES[self.chances.sum(axis=0).argmax()])


def differences(smoother: Smoother, estimate: Estimate, may_vary: np.ndarray) -> Differences | None:
    """Weigh identical runs against runs in which one unknown differs, and runs in which all do.

    None if no unknown that is present may vary, or if the fit is too poor to tell.
    """
    if not may_vary[estimate.support].any() or estimate.evidence == -np.inf:
        return None
    try:
        return _weigh(smoother, estimate, may_vary)
    except np.linalg.LinAlgError:
        return None


def _weigh(smoother: Smoother, estimate: Estimate, may_vary: np.ndarray) -> Differences:
    present = np.flatnonzero(estimate.support)
    tried = np.eye(len(present))[may_vary[present]]
    reduced = smoother.reduced_at(estimate, present)
    systems = _run_systems(smoother, reduced, (estimate.by_run - estimate.theta)[..., present])
    root, sizes = systems[..., :-1], typical(smoother.flow.sizes(estimate.by_run))[present]
    prior = with_target(np.eye(len(present)), -estimate.theta[present])
    identical = log_evidence(root, systems, 0 * sizes, prior) + np.log1p(-DIFFERING_CHANCE)
    singly = len(present) <= _MOST_SINGLES
    patterns = np.vstack([tried.sum(axis=0), tried[: len(tried) * singly]])
    logs = np.array([log_evidence(root, systems, np.outer(SHARES, each * sizes), prior) for each in patterns])
    weights = np.append(1, np.full(len(patterns) - 1, 1 / len(tried)))
    logs += _LOG_WEIGHTS + np.log(DIFFERING_CHANCE * weights / weights.sum())[:, None]
    chances = np.exp(logs - np.logaddexp(identical, log_sum_exp(logs.ravel())))
    by_unknown = chances[0] + (chances[1:] if singly else np.zeros((len(tried), 1)))
    return Differences(present[may_vary[present]], by_unknown, float(chances.sum()))
