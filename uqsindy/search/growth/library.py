"""From the best trials to a grown model, or to advice on a library that must stay as it is."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...errors import ModelError
from ...library.expressions import name_of, normal_form
from ...library.grown import Grown
from ...library.offers import Offer
from ...model.model import Model
from ..coordinates import Guess
from ..descent import Stage
from ..shooting import Shooting
from .rounds import Outcome, try_offers
from .trials import Trial, open_directions

# The library grows once the added terms have these log odds between them, which is about a quarter.
_WORTH_COMPILING = -1.0
# In a record with fewer rows than this, a slight flaw in the error model can give a term a few nats. It needs more.
_FEW_ROWS, _CLEAR = 50, 3.0
# A missing term looks like correlated noise too, so beyond these log odds the whole fit is to judge between them.
_MOST_HANDICAP = 10.0
# What the rivals may add to the best trial's terms and inner unknowns, all of which every draw pays for.
_RIVAL_TERMS, _RIVAL_UNKNOWNS = 4, 4
# The log odds beyond which terms are said to mend a library.
_MENDS = 5.0


class Growth(NamedTuple):
    """What was tried, in words. If the library grew, also the new model and some fits of it, best first."""

    note: str
    model: Model | None = None
    guesses: Sequence[Guess] = ()


def grow(shooting: Shooting, stages: list[Stage], keep_rivals: bool, handicap: float = 0.0) -> Growth:
    """Add to the default library the terms that the search's fits lack, and if asked those that fit as well.

    `handicap` is the log evidence that these fits would gain from a better account of their errors.
    """
    model = shooting.model
    if (outcome := try_offers(shooting, stages, open_directions(model))) is None:
        return Growth("")
    offers, trials = _affordable(outcome.rivals if keep_rivals else outcome.rivals[:1])
    needed = _CLEAR if len(shooting.grid.t) < _FEW_ROWS else _WORTH_COMPILING
    if not offers or outcome.log_odds - min(handicap, _MOST_HANDICAP) < needed:
        return Growth(f"{_tried(outcome)} The evidence keeps none of them.")
    library = Grown(offers, _names_in_use(model))
    kept = ", ".join(map(name_of, library.added))
    try:
        # Terms that mimic a missing one are large and nearly cancel, and may have widened the prior.
        grown = model.with_library(library).with_choices(widening=np.ones_like(model.choices.widening))
    except ModelError as error:
        return Growth(f"{_tried(outcome)} The evidence asks for {kept}, which could not be added. {error}")
    guesses = [_guess(shooting, grown, library, offers, trial) for trial in trials]
    return Growth(f"{_tried(outcome)} The evidence keeps {kept}.", grown, guesses)


def mending_terms(shooting: Shooting, stages: list[Stage]) -> str:
    """A sentence that names the terms which would mend a misfit, or nothing if none is found."""
    model, basis = shooting.model, shooting.model.basis
    if not len(directions := open_directions(model)):
        stated = [name in basis.physical and name not in (*basis.rates, *basis.earlier) for name in basis.states]
        directions = np.eye(len(stated))[stated]
    if (outcome := try_offers(shooting, stages, directions)) is None or outcome.log_odds < _MENDS:
        return ""
    best, phrases = outcome.rivals[0], []
    library, parts = Grown([each.offer for each in best.added], _names_in_use(model)), best.parts(best.estimate.theta)
    for (each, inner, coefficients), term, names in zip(parts, library.added, library.unknowns, strict=True):
        equations = " and ".join(name + basis.mark for name in np.array(basis.states)[coefficients @ each.slabs != 0])
        values = [f"{n} near {u.value(v):.3g}" for n, u, v in zip(names, each.offer.shape.unknowns, inner, strict=True)]
        phrases.append(f"{name_of(term)} in {equations}" + f" ({', '.join(values)})" * bool(values))
    return f"The data ask for {'; '.join(phrases)}, which would raise the log evidence by about {outcome.log_odds:.0f}."


def _names_in_use(model: Model) -> list[str]:
    basis = model.basis
    return [*basis.states, *basis.inputs, *basis.columns, *basis.parameters, *model.structure.names]


def _tried(outcome: Outcome) -> str:
    families = ", ".join(dict.fromkeys(offer.shape.family for offer in outcome.offered))
    return f"The library began as the terms up to degree 2, and {len(outcome.offered)} more were tried: {families}."


def _affordable(rivals: list[Trial]) -> tuple[list[Offer], list[Trial]]:
    """The best trials whose terms are few enough between them, and those terms. One may be needed twice."""

    def unknowns(offers: Counter[Offer]) -> int:
        return sum(len(offer.shape.unknowns) for offer in offers.elements())

    best = offers = Counter(each.offer for each in rivals[0].added)
    kept = []
    for trial in rivals:
        together = offers | Counter(each.offer for each in trial.added)
        if (together - best).total() <= _RIVAL_TERMS and unknowns(together - best) <= _RIVAL_UNKNOWNS:
            offers = together
            kept.append(trial)
    return list(offers.elements()), kept


def _guess(shooting: Shooting, grown: Model, library: Grown, offers: list[Offer], trial: Trial) -> Guess:
    """A trial as the coefficients and inner parameters of the grown model."""
    old, new = shooting.model.basis, grown.basis
    rows = {key: (row, multiplier) for row, (multiplier, key) in enumerate(map(normal_form, new.terms))}
    (own_xi, own_inner), xi = shooting.coordinates.values(trial.own(trial.estimate.theta)), np.zeros(new.allowed.shape)
    terms = list(zip(old.terms, own_xi, strict=True))
    inner = dict(zip(new.parameters, new.parameter_guess, strict=True)) | dict(
        zip(old.parameters, own_inner, strict=True)
    )
    unused: list[Offer | None] = list(offers)
    for each, values, coefficients in trial.parts(trial.estimate.theta):
        place = unused.index(each.offer)
        unused[place] = None
        terms.append((library.added[place], coefficients @ each.slabs))
        named = zip(library.unknowns[place], each.offer.shape.unknowns, values, strict=True)
        inner |= {name: unknown.value(value) for name, unknown, value in named}
    for term, row in terms:
        multiplier, key = normal_form(term)
        xi[rows[key][0]] += row * multiplier / rows[key][1]
    return Guess(xi, np.array(list(inner.values())))
