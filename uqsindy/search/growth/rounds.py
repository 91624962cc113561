"""Screen the offers, refit the most promising, and go on from the best, until nothing more pays."""

from collections.abc import Hashable
from itertools import compress
from typing import NamedTuple

import numpy as np

from ...library.expressions import normal_form
from ...library.offers import Offer, offers
from ...numerics.algebra import log_sum_exp
from ..descent import Stage
from ..shooting import Shooting
from .screen import Screen
from .trials import Trial, Trials

_MOST_ROUNDS, _REFITS = 12, 6
# A trial within this many nats of the best is a rival. A forecast may be this much too low, and more so from a
# grid of inner unknowns, which is worth allowing for once the library is to grow in any case.
_TIE, _FORECAST_ERROR, _GRID_ERROR = 3.0, 1.5, 8.0
# How many rivals are screened in turn, in case one of them leads further.
_DETOURS = 2
# The most noise that a starting fit may have, as a multiple of what the roughness of the record shows.
_MOST_NOISE = 3


class Outcome(NamedTuple):
    """What was on offer, the best trials with the best first, and the log odds for adding any term at all."""

    offered: list[Offer]
    rivals: list[Trial]
    log_odds: float


def try_offers(shooting: Shooting, stages: list[Stage], directions: np.ndarray) -> Outcome | None:
    """Look for terms that the search's best fit lacks in these (direction, equation). None if nothing can be tried."""
    # A fit that takes much of the signal for noise has a path that no longer follows the data.
    faithful = [stage for stage in stages if (stage.level.sigma <= _MOST_NOISE * stages[0].level.sigma).all()]
    stage = max(faithful, key=lambda stage: stage.evidence)
    if not len(directions) or shooting.model.basis.delays or not np.isfinite(stage.evidence):
        return None
    trials = Trials(shooting, stage.level, stage.estimates[0], directions)
    pool = _Pool(trials, trials.fit(Trial((), stage.estimates[0]), iterations=3))
    if not np.isfinite(pool.plain):
        return None
    pool.tighten()
    start, offered = pool.best, _new_offers(trials)
    _climb(Screen(trials, offered), pool)
    rivals = pool.rivals()
    grown = log_sum_exp(np.array([-np.inf, *(trial.evidence for trial in rivals if trial.added)]))
    plain = pool.plain + (trials.log_neighbours(start) if abs(grown - pool.plain) < 2 * _TIE else 0)
    return Outcome(offered, rivals, float(grown - plain))


def _new_offers(trials: Trials) -> list[Offer]:
    """The offers that suit the fitted states, but for those that every open equation has already."""
    basis = trials.shooting.model.basis
    everywhere = basis.allowed[:, trials.directions.any(axis=0)].all(axis=1)
    held = {normal_form(term)[1] for term in compress(basis.terms, everywhere)}
    return [offer for offer in offers(trials.variables, basis.hidden) if normal_form(offer.term)[1] not in held]


def _climb(screen: Screen, pool: "_Pool") -> None:
    screened: set[Hashable] = set()
    detours = 0
    for _ in range(_MOST_ROUNDS):
        leader = pool.best
        if (parent := next((trial for trial in pool.rivals() if trial.key() not in screened), None)) is None:
            return
        detours += parent is not leader
        if detours > _DETOURS * bool(leader.added):
            return
        screened.add(parent.key())
        pool.refit(screen.proposals(parent, _REFITS))
        if pool.best is not leader:
            pool.tighten()


class _Pool:
    """The trials that were fitted at the present level, and `plain`, the best log evidence with no added term."""

    def __init__(self, trials: Trials, first: Trial) -> None:
        self._trials, self._fitted, self.plain = trials, {first.key(): first}, first.evidence

    def _add(self, trial: Trial) -> None:
        self._fitted[trial.key()] = trial
        self.plain = self.plain if trial.added else max(self.plain, trial.evidence)

    @property
    def best(self) -> Trial:
        return max(self._fitted.values(), key=lambda trial: trial.evidence)

    def rivals(self) -> list[Trial]:
        """The trials that come near the best. Of two that spell the same equations, only the likelier counts."""
        ranked = sorted(self._fitted.values(), key=lambda trial: -trial.evidence)
        distinct: dict[Hashable, Trial] = {}
        for trial in ranked:
            distinct.setdefault(trial.key(twins_alike=True), trial)
        return [trial for trial in distinct.values() if trial.evidence >= ranked[0].evidence - _TIE]

    def refit(self, proposals: list[Trial]) -> None:
        """Fit the first few new proposals whose forecasts come near the best fit."""
        most = len(self._fitted) + _REFITS
        for trial in proposals:
            on_grid = self.best.added and any(each.offer.shape.unknowns for each in trial.added)
            least = self.best.evidence - _TIE - (_GRID_ERROR if on_grid else _FORECAST_ERROR)
            if len(self._fitted) < most and trial.evidence > least and trial.key() not in self._fitted:
                self._add(self._trials.fit(trial))

    def tighten(self) -> None:
        """Move to the level that suits the best trial, and take its rivals along."""
        others = self.rivals()[1:_REFITS]
        if (best := self._trials.tighten(self.best)) is not None:
            self._fitted.clear()
            for trial in (best, *(self._trials.fit(other, iterations=4) for other in others)):
                self._add(trial)
