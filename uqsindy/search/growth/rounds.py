"""Screen the offers, refit the most promising, and go on from the best, until nothing more pays."""

from collections.abc import Hashable, Iterable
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

_MOST_ROUNDS, _FORCED_ROUNDS, _REFITS = 12, 4, 6
# Defects shrink no further once the best trial trails one with looser defects by this many nats.
_HOPELESS = 6.0
# A trial within this many nats of the best is a rival. A forecast may be this much too low, and more so from a
# grid of inner unknowns, which is worth allowing for once the library is to grow in any case.
_TIE, _FORECAST_ERROR, _GRID_ERROR = 3.0, 1.5, 8.0
# How many rivals are screened in turn, in case one of them leads further.
_DETOURS = 2
# A trial with more slight terms than this is not taken further, unless they have made its equations exact.
_MOST_SLIGHT = 1
# The most noise that a starting fit may have, as a multiple of what the roughness of the record shows.
_MOST_NOISE = 3
# The most that nodes, states, offers and equations may multiply to, which takes a few seconds to screen.
_MOST_ENTRIES = 10**8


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
    basis = shooting.model.basis
    if basis.noise_terms or basis.delays or not len(directions) or not np.isfinite(stage.evidence):
        return None
    trials = Trials(shooting, stage.level, stage.estimates[0], directions)
    pool = _Pool(trials, trials.fit(Trial((), stage.estimates[0]), iterations=3))
    if not np.isfinite(pool.best.evidence):
        return None
    offered = _new_offers(trials)
    screen = Screen(trials, offered)
    pool.tighten()
    _descend(screen, pool, _MOST_ROUNDS)
    # Runs that cover different states can mimic a missing term by each having their own coefficients.
    alike = [each for each in faithful if not each.level.variation]
    if trials.level.variation and shooting.model.statement.varying == "auto" and alike:
        stage = max(alike, key=lambda stage: stage.evidence)
        trials.begin(stage.level, stage.estimates[0], runs_may_differ=False)
        pool.restart(trials.fit(Trial((), stage.estimates[0]), iterations=3))
        _descend(screen, pool, _FORCED_ROUNDS + 1)
    try:
        return Outcome(offered, *_weighed(trials, list(pool.records.values())))
    except np.linalg.LinAlgError:
        return None


def _weighed(trials: Trials, fitted: list[Trial]) -> tuple[list[Trial], float]:
    """The rivals, and the log odds of those with added terms against all sets of the model's own terms."""
    # No real system follows its equations exactly. On a precise record, slight terms would patch that without end.
    if not _rivals(fitted)[0].is_exact:
        fitted = [trial for trial in fitted if not trials.slight_terms(trial)]
    rivals, plain = _rivals(fitted), _rivals(trial for trial in fitted if not trial.added)[0]
    # The Laplace approximation overrates a vague trial, and any rival that is not vague will bend in much the same way.
    rivals = [trial for trial in rivals if not trials.is_vague(trial)] or rivals[:1]
    log_odds = log_sum_exp(np.array([-np.inf, *(trial.evidence for trial in rivals if trial.added)])) - plain.evidence
    return rivals, float(log_odds - (trials.log_neighbours(plain) if abs(log_odds) < 2 * _TIE else 0))


def _new_offers(trials: Trials) -> list[Offer]:
    """The offers that suit the fitted states and that some open equation lacks, or the likeliest of too many."""
    basis = trials.shooting.model.basis
    everywhere = basis.allowed[:, trials.directions.any(axis=0)].all(axis=1)
    held = {normal_form(term)[1] for term in compress(basis.terms, everywhere)}
    unscaled = [name for name in basis.hidden if name not in basis.sizes]
    suited = offers(trials.variables, unscaled, bool(basis.step))
    new = [offer for offer in suited if normal_form(offer.term)[1] not in held]
    most = max(_MOST_ENTRIES // (trials.shooting.grid.y.size * len(trials.directions)), 100)
    likeliest = set(sorted(new, key=lambda offer: -offer.probability)[:most])
    return [offer for offer in new if offer in likeliest]


def _descend(screen: Screen, pool: "_Pool", rounds: int) -> None:
    _climb(screen, pool, rounds)
    # Loose defects can hide a missing term, and be likelier than any exact ODE that lacks it.
    while not pool.is_closed and pool.shortfall < _HOPELESS and pool.tighten(forced=True):
        _climb(screen, pool, _FORCED_ROUNDS)


def _climb(screen: Screen, pool: "_Pool", rounds: int) -> None:
    screened: set[Hashable] = set()
    detours = 0
    for _ in range(rounds):
        leader = pool.best
        if (parent := next((trial for trial in pool.rivals() if trial.key() not in screened), None)) is None:
            return
        detours += parent is not leader
        if detours > _DETOURS * bool(leader.added and pool.shortfall < _TIE):
            return
        if not parent.is_exact and pool.trials.slight_terms(parent) > _MOST_SLIGHT:
            return
        screened.add(parent.key())
        pool.refit(screen.proposals(parent, _REFITS))
        if pool.best is leader and leader.added and parent is leader:
            pool.refit(screen.polynomials(leader, 2))
        if pool.best is not leader:
            pool.tighten()


def _rivals(trials: Iterable[Trial]) -> list[Trial]:
    """The trials that come near the best. Of two that spell the same equations, only the likelier counts."""
    ranked = sorted(trials, key=lambda trial: -trial.evidence)
    distinct: dict[Hashable, Trial] = {}
    for trial in ranked:
        distinct.setdefault(trial.key(twins_alike=True), trial)
    return [trial for trial in distinct.values() if trial.evidence >= ranked[0].evidence - _TIE]


class _Pool:
    """The trials that were fitted at the present level.

    Attributes:
        records: Each set of terms at the level that suited it best, whose prior its evidence includes.
    """

    def __init__(self, trials: Trials, first: Trial) -> None:
        self.trials = trials
        self._fitted: dict[Hashable, Trial] = {}
        self.records: dict[Hashable, Trial] = {}
        self._add(first)

    def restart(self, *trials: Trial) -> None:
        """Hold these trials alone, as fitted at a new level."""
        self._fitted.clear()
        for trial in trials:
            self._add(trial)

    @property
    def is_closed(self) -> bool:
        return self.trials.is_closed

    def _add(self, trial: Trial) -> None:
        self._fitted[key := trial.key()], evidence = trial, trial.evidence + self.trials.log_prior
        if key not in self.records or evidence > self.records[key].evidence:
            self.records[key] = trial._replace(estimate=trial.estimate._replace(evidence=evidence))

    @property
    def best(self) -> Trial:
        return max(self._fitted.values(), key=lambda trial: trial.evidence)

    @property
    def shortfall(self) -> float:
        """How far the best at this level trails the best at any."""
        return max(trial.evidence for trial in self.records.values()) - self.best.evidence - self.trials.log_prior

    def rivals(self) -> list[Trial]:
        return _rivals(self._fitted.values())

    def refit(self, proposals: list[Trial]) -> None:
        """Fit the first few new proposals whose forecasts come near the best fit."""
        most = len(self._fitted) + _REFITS
        for trial in proposals:
            on_grid = self.best.added and any(each.offer.shape.unknowns for each in trial.added)
            least = self.best.evidence - _TIE - (_GRID_ERROR if on_grid else _FORECAST_ERROR)
            if len(self._fitted) < most and trial.evidence > least and trial.key() not in self._fitted:
                self._add(self.trials.fit(trial))

    def tighten(self, forced: bool = False) -> bool:
        """Move to the level that suits the best trial, and take its rivals along. False if the level stays."""
        others = self.rivals()[1:_REFITS]
        if (best := self.trials.tighten(self.best, forced)) is None:
            return False
        self.restart(best, *(self.trials.fit(other, iterations=4) for other in others))
        return bool(np.isfinite(self.best.evidence))
