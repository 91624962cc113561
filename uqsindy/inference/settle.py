"""From a statement to the models that are sampled. Every choice that needs a fit is made here."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..library.diffusion import with_diffusion
from ..model.error_models import ErrorModel, prior_probabilities
from ..model.model import Model
from ..model.priors.run_scales import unknown_names
from ..model.priors.stated import SpikeSlab
from ..numerics.algebra import normalised
from ..regression.ode.starts import starting_guesses
from ..search.coordinates import Guess
from ..search.descent import Stage, close, excerpt, over_whole_record, search
from ..search.errors.noise_fit import NoiseFit
from ..search.errors.screening import Screened, fit_background, screen
from ..search.errors.smooth_errors import floor_for_smooth_errors
from ..search.growth.library import Growth, grow
from ..search.population import SHARES, typical
from ..search.rescaling import widening, with_laplace_scale
from ..search.shooting import Shooting
from .charts.atlas import Atlas
from .density import Density
from .noise_laws import Start, charted_from, first_atlas
from .seeding import Seeds, is_chaotic, is_too_sensitive, run_values, slack, widen

# Each error model that is sampled must be compiled. The best of each kind needs this rough probability, and a
# further family of the same kind, which changes the answer far less, needs the second.
_LEAST_FOR_KIND, _LEAST_FOR_FAMILY = 0.05, 0.15
_MOST_RIVALS = 4
# A family that gains this many nats sees the data so differently that the search starts over under it.
_NEW_VIEW = 10.0
_MOST_SEARCHES = 4


class Searched(NamedTuple):
    """The last search, the error models as screened on it, best first, and any fits that it started from."""

    shooting: Shooting
    stages: list[Stage]
    closed: Stage
    screened: list[Screened]
    fits: Sequence[Guess] = ()

    def process_gain(self, sampled: float) -> float:
        """The log evidence that loose defects gained over the exact ODE, by the search or as `sampled`."""
        exact = max(self.closed.evidence, sampled) if self.shooting.is_whole else self.closed.evidence
        return max(stage.evidence for stage in self.stages) - exact

    @property
    def correlation_gain(self) -> float:
        """The log evidence that noise which is correlated in time adds, if it adds any."""
        white = [each.log_weight for each in self.screened if not each.error_model.correlated]
        return self.screened[0].log_weight - white[0] if white else 0.0


class Rival(NamedTuple):
    """One error model: an atlas of its best starts, the log of its prior probability, and its rough probability."""

    atlas: Atlas
    log_prior: float
    share: float = 1.0


class Settled(NamedTuple):
    """The error models to sample, the likeliest first.

    Attributes:
        considered: All that were open to the data.
        library_note: What was tried, if the library was free to grow.
    """

    rivals: list[Rival]
    considered: tuple[ErrorModel, ...]
    found: Searched | None = None
    library_note: str = ""


def settle(
    model: Model, open_ended: bool, rng: np.random.Generator, grows: bool = False, found: Searched | None = None
) -> Settled:
    """Search, and chart the error models that hold weight.

    If `open_ended`, the data settle what the statement leaves open. If not, the model changes in its solver alone.
    If it `grows`, its library takes in the terms that the evidence pays for. `found` spares a search that was made.
    """
    if model.system is not None:
        return Settled([Rival(_chart_system(model, open_ended, rng), 0.0)], ())
    if model.basis.noise_terms:
        return _settle_noise_law(model, open_ended, grows, rng)
    found, note = found or searched(model, open_ended), ""
    if grows:
        keep_rivals = isinstance(model.prior, SpikeSlab)
        note, grown, fits = grow(found.shooting, found.stages, keep_rivals, found.correlation_gain)
        found = found if grown is None else searched(grown, open_ended, fits)
    return charted(model, open_ended, found, rng)._replace(found=found, library_note=note)


def _open_to(model: Model, open_ended: bool) -> dict[ErrorModel, float]:
    if not open_ended:
        return {ErrorModel(model.noise, model.process_noise, model.choices.correlated): 1.0}
    if model.choices.noise_floor:  # A floor is for white noise, and the others would slip under it.
        return prior_probabilities(replace(model.statement, noise="normal", noise_correlation="off"))
    return prior_probabilities(model.statement)


def searched(model: Model, open_ended: bool, fits: Sequence[Guess] = ()) -> Searched:
    """Search, and again whenever what it finds changes the default prior or the family of noise."""
    priors, grid = _open_to(model, open_ended), excerpt(model)
    guesses = [] if fits else starting_guesses(model.data, model.basis)
    if not isinstance(model.prior, SpikeSlab):  # Sparse fits are the best starts under every prior.
        model = model.with_prior(SpikeSlab(scale=getattr(model.prior, "scale", None)))
    if not open_ended:
        model = model.insisting_on_variation()
    earlier: list[Screened] = []
    for turn in range(_MOST_SEARCHES):
        shooting, last = Shooting(model, grid), turn == _MOST_SEARCHES - 1
        stages = search(shooting, guesses, fits)
        loosest = max(stages, key=lambda stage: stage.evidence)
        if not last and (rescaled := _rescaled(shooting, loosest, stages[-1])) is not None:
            model, earlier = rescaled, []
            continue
        closed, log_share = close(shooting, stages), 0.0
        if open_ended and model.noise == "proportional":
            background, log_share = fit_background(shooting, loosest)
            shooting = Shooting(model.with_choices(background=background), grid)
        screened = screen(shooting, closed, loosest, priors, log_share)
        if not last and (featureless := _still_featureless(screened[0].fit)).sum() < model.choices.featureless.sum():
            model, earlier = model.with_choices(featureless=featureless), []
            continue
        own = max(each.log_weight for each in screened if each.error_model.noise == model.noise)
        if last or earlier or not screened[0].log_weight > own + _NEW_VIEW:
            break
        preferred = screened[0].fit.shooting.model.choices
        model, earlier = model.with_choices(noise=preferred.noise, background=preferred.background), screened
    best = {each.error_model: each for each in sorted(screened + earlier, key=lambda each: each.log_weight)}
    screened = sorted(best.values(), key=lambda each: -each.log_weight)
    if not shooting.is_whole:  # Thinned rows hide a correlation, and short stretches a slight process noise.
        leader = screened[0].fit
        whole, stage = over_whole_record(leader.shooting, leader.stage)
        kinds = {each: chance for each, chance in priors.items() if each.noise == leader.error_model.noise}
        screened = screen(whole, stage, stage, kinds, screened[0].log_prior - np.log(priors[leader.error_model]))
    return Searched(shooting, stages, closed, screened, fits)


def _rescaled(shooting: Shooting, best: Stage, last: Stage) -> Model | None:
    """The model under a default prior that suits the search's fits, or None if it has one."""
    model, before = shooting.model, shooting.model.choices
    # Sparse samples of a quick oscillation look like white noise too, until a fit explains them.
    left = np.median(shooting.noise_sd(last.estimates[0].path, last.level.sigma), axis=0) / shooting.spread
    featureless = before.featureless & (left > 0.5)
    wider = widening(model, shooting.xi(best.level, best.estimates[0]))
    if (wider == 1).all() and (featureless == before.featureless).all():
        return None
    return model.with_choices(widening=before.widening * wider, featureless=featureless)


def _still_featureless(fit: NoiseFit) -> np.ndarray:
    """A short record can pass for white noise by a test, and yet have errors that plainly last from row to row."""
    shooting, (level, (best, *_)), scales = fit.shooting, fit.stage, fit.scales
    fresh = 1.0
    if fit.error_model.correlated:
        memory = np.exp(-shooting.grid.typical_step / scales["correlation_time"])
        fresh = 1 - memory / (1 + scales["white_ratio"] ** 2)
    white = np.median(shooting.noise_sd(best.path, level.sigma * np.sqrt(fresh)), axis=0) / shooting.spread
    return shooting.model.choices.featureless & ((white**2 > 0.5) | (not any(fit.error_model.kind)))


def charted(asked: Model, open_ended: bool, found: Searched, rng: np.random.Generator) -> Settled:
    """The first charts of the error models that hold weight."""
    leader = found.screened[0].fit
    xi = leader.shooting.xi(leader.stage.level, leader.best)
    unfloored = open_ended and not found.shooting.model.choices.noise_floor
    if unfloored and (floor := floor_for_smooth_errors(found.shooting, found.closed, xi)):
        floored = found.shooting.model.with_choices(noise="normal", noise_floor=floor)
        return charted(asked, open_ended, searched(floored, open_ended, found.fits), rng)
    may_disturb, between_runs = open_ended and asked.statement.allows_process_noise, _between_runs(leader)

    def seeds_of(each: Screened, chaos: bool) -> Seeds:
        own = each.fit.shooting.model.with_prior(asked.prior).with_choices(**between_runs)
        own = own.with_choices(disturbed=True, slack=slack(each.fit)) if chaos else own
        return Seeds(each.fit, with_laplace_scale(own, xi) if open_ended else asked)

    chosen, rivals = _worth_sampling(found.screened), []
    # All are made before any is used, so that they compile side by side.
    seeds = [seeds_of(each, may_disturb and is_chaotic(each.fit)) for each, _ in chosen]
    for (each, share), own in zip(chosen, seeds, strict=True):
        atlas = own.atlas(share, rng)
        if may_disturb and is_too_sensitive(own, atlas):
            # The stand-in is another model, so it must make the ridge clearly easier to chart.
            loose = seeds_of(each, chaos=True).atlas(share, rng)
            if loose.supports and (not own.is_followed_by(atlas) or loose.misfit < 0.6 * atlas.misfit):
                atlas = loose
        if atlas.supports:
            rivals.append(Rival(widen(atlas), each.log_prior, share))
    if not rivals:
        atlas.require_fit()
    return Settled(rivals, tuple(prior_probabilities(asked.statement)) if open_ended else ())


def _between_runs(fit: NoiseFit) -> dict[str, Any]:
    """The choices on how the runs differ. If they may, so may each unknown that the best fit holds."""
    model, by_run = fit.shooting.model, fit.best.by_run
    if (found := fit.differences()) is None:
        return {}
    names = np.array(unknown_names(model.statement, model.coefficient_prior))[found.chosen].tolist()
    differing = model.with_choices(varying=dict.fromkeys(names, 0.0))
    assert differing.priors.variation is not None
    sizes = typical(run_values(differing, by_run))
    if found.likely or model.statement.varying != "auto":
        return {"varying": dict(model.choices.varying) | dict(zip(names, sizes.tolist(), strict=True))}
    sds = np.outer(np.where(differing.priors.variation.linear, sizes, 1), SHARES)
    return {"differences": dict(zip(names, np.stack([sds, found.chances], axis=1), strict=True))}


def _worth_sampling(screened: list[Screened]) -> list[tuple[Screened, float]]:
    """The error models that may hold weight, with their rough probabilities."""
    chances = normalised(np.maximum([each.log_weight for each in screened], -1e300))
    chosen, kinds = [(screened[0], chances[0])], [each.error_model.kind for each in screened]
    for i, (each, chance) in enumerate(zip(screened, chances, strict=True)):
        of_kind = chances[[kind == kinds[i] for kind in kinds]].sum()
        if i and (chance > _LEAST_FOR_FAMILY if kinds[i] in kinds[:i] else of_kind > _LEAST_FOR_KIND):
            chosen.append((each, chance))
    chosen = chosen[:_MOST_RIVALS]
    return [(each, float(chance / sum(chance for _, chance in chosen))) for each, chance in chosen]


def _settle_noise_law(model: Model, open_ended: bool, grows: bool, rng: np.random.Generator) -> Settled:
    """Families are weighed on the filter. The search, whose kicks are of one size, would mistake g² for them."""
    priors, (note, grown, fits) = _open_to(model, open_ended), _grown_drift(model) if grows else Growth("")
    model = grown or model
    shooting = Shooting(model.with_prior(SpikeSlab(scale=getattr(model.prior, "scale", None))), excerpt(model))
    stages = search(shooting, [] if fits else starting_guesses(model.data, model.basis), fits)
    start = Start.of_search(shooting, max(stages, key=lambda stage: stage.evidence))
    atlas, own = first_atlas(model, start, rng), ErrorModel.of(model.choices)
    start, model = start.at(atlas.density, atlas.best.mode), atlas.density.model
    others = {each: Density(model.with_choices(**each._asdict())) for each in priors if each != own}
    modes = {own: atlas.best.mode} | {each: mode for each in others if (mode := start.fitted(others[each]))}
    chances = normalised(np.array([np.log(priors[each]) + mode.evidence for each, mode in modes.items()]))
    rivals = [
        Rival(atlas if each == own else charted_from(others[each], mode, rng), np.log(priors[each]), chance)
        for chance, (each, mode) in zip(chances, modes.items(), strict=True)
        if chance > _LEAST_FOR_FAMILY
    ]
    rivals = sorted((rival for rival in rivals if rival.atlas.supports), key=lambda rival: -rival.share)
    return Settled(rivals or [Rival(atlas, 0.0)], tuple(priors) if open_ended else (), library_note=note)


def _grown_drift(model: Model) -> Growth:
    """The drift's library grows under kicks of one size. The noise law then weighs each added term anew."""
    stated = model.statement
    even = replace(stated, diffusion=None, process_noise="infer", noise=model.noise, noise_correlation="off")
    fit = searched(model.with_statement(replace(even, varying="off").with_library(None)), True).screened[0].fit
    note, grown, fits = grow(fit.shooting, [fit.stage], isinstance(model.prior, SpikeSlab))
    if grown is None:
        return Growth(note)
    basis, structure = with_diffusion(grown.basis, grown.structure, stated.diffusion)
    rows, inner = ((0, basis.noise_terms), (0, 0)), basis.parameter_guess[len(grown.basis.parameters) :]
    fits = [Guess(np.pad(xi, rows), np.append(own, inner)) for xi, own in fits]
    return Growth(note, model.with_statement(replace(stated, basis=basis, structure=structure)), fits)


def _chart_system(model: Model, open_ended: bool, rng: np.random.Generator) -> Atlas:
    """A linear system needs no search for its states, and its one linearisation is exact."""
    if open_ended:
        model = model.with_choices(widening=widening(model, model.system.guess))
        model = with_laplace_scale(model, model.system.guess)
    atlas = Atlas(Density(model), rng)
    atlas.add(np.zeros(atlas.positions.size), np.ones(len(atlas.positions.switched), bool), 40)
    atlas.require_fit().climb(from_afar=True)
    return atlas
