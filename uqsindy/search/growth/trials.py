"""Fit a model with some offered terms added, under the prior that they would have in a grown library."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple, cast

import numpy as np
from scipy.linalg import block_diag

from ...library.offers import Offer
from ...model.model import Model
from ...model.priors.coefficients import FEATURELESS
from ...model.priors.switches import SwitchPrior
from ...numerics.algebra import invert, log_sum_exp, triangle
from ..descent import RELEASE_RATIO
from ..flow import Flow
from ..population import PopulationSmoother, differences
from ..shooting import Level, Shooting
from ..smoother import Estimate, Smoother
from ..subsets import LinearEvidence
from .flow import Added, Substeps, TrialFlow, stretches

# Noise counts as at least this share of a state's spread, so that no term is grown to fit a solver's error.
_LEAST_NOISE = 1e-3
# The steps double, up to a limit, until their error is this share of the noise.
_STEP_ERROR, _MOST_STEPS = 0.02, 8
# Defects have heavy tails above the first ratio to the noise, and are as good as closed at the second.
_ROBUST_RATIO, _CLOSED_RATIO = 0.03, 0.006
# Roughly what a further source of spread pays in prior odds and for its unknown size, in nats.
_SPREAD_COST = 3.0
_NEIGHBOURS = 12
# The posterior sd of the logarithm of an inner unknown, beyond which its ridge bends too far to sample well.
_VAGUE = 0.3
# A term is slight if what the other terms cannot mimic of it is below this share of its state's typical move.
_SLIGHT = 0.01


class Trial(NamedTuple):
    """A fit with added terms, whose unknowns follow the model's own. It has a `level` once it is fitted."""

    added: tuple[Added, ...]
    estimate: Estimate
    level: Level | None = None

    @property
    def evidence(self) -> float:
        return self.estimate.evidence

    @property
    def is_exact(self) -> bool:
        """Whether it was fitted with its defects closed."""
        return self.level is not None and _is_closed(self.level)

    def own(self, vector: np.ndarray) -> np.ndarray:
        """The model's own part of θ, or of any vector like it."""
        return stretches(self.added, vector)[0]

    def parts(self, vector: np.ndarray) -> list[tuple[Added, np.ndarray, np.ndarray]]:
        """Each added term, with the entries of such a vector for its inner unknowns and for its coefficients."""
        pairs = zip(self.added, stretches(self.added, vector)[1:], strict=True)
        return [(each, *each.split(part)) for each, part in pairs]

    def key(self, twins_alike: bool = False) -> Hashable:
        """What two trials with the same terms share, in whichever order these were added."""
        support = self.estimate.support
        terms = ((a.offer.twin if twins_alike else a.offer.name, on.tobytes()) for a, _, on in self.parts(support))
        return self.own(support).tobytes(), *sorted(terms)

    def without_idle_terms(self) -> "Trial":
        """The trial without the added terms that are in no equation."""
        index = np.arange(len(self.estimate.theta))
        used = [part for part in self.parts(index) if self.estimate.support[part[2]].any()]
        kept = np.concatenate([self.own(index), *(at for _, *places in used for at in places)])
        return Trial(tuple(part[0] for part in used), taken(self.estimate, kept))


def _is_closed(level: Level) -> bool:
    return bool(level.ratio.max() <= _CLOSED_RATIO)


def taken(estimate: Estimate, kept: np.ndarray) -> Estimate:
    """The estimate with only these of its unknowns."""
    offsets = np.take(estimate.offsets, kept, axis=-1) if np.ndim(estimate.offsets) else 0.0
    return estimate._replace(theta=estimate.theta[kept], support=estimate.support[kept], offsets=offsets)


class Trials:
    """Fits trials on one record, at a `level` that tightens as they improve.

    Attributes:
        directions: (direction, equation): the ways in which what is known lets a new term enter the equations,
            each as large as the slab of a term of unit size.
        handicaps: For each direction, the log odds that a term loses if it feeds a state that looks like white noise.
        variables: The states and inputs at the nodes, in the fit that the trials start from.
    """

    def __init__(self, shooting: Shooting, level: Level, start: Estimate, directions: np.ndarray) -> None:
        self.shooting, model, basis = shooting, shooting.model, shooting.model.basis
        self._scale_is_stated = isinstance(scale := getattr(model.prior, "scale", None), float)
        if not self._scale_is_stated:
            scale = model.prior.default_scale * model.scales.rate * model.choices.widening
        self.directions = directions * (scale / np.abs(directions)).min(axis=1, keepdims=True)
        self.handicaps = FEATURELESS * directions[:, model.choices.featureless].any(axis=1)
        values = np.hstack([shooting.coordinates.unlink(start.path), shooting.grid.inputs]).T
        named = zip((*basis.states, *basis.inputs), values, strict=True)
        self.variables = {name: column for name, column in named if name not in basis.accumulators}
        self.begin(level, start, runs_may_differ=True)
        self._substeps = cache(partial(Substeps.of, shooting.grid))
        self._steps, self._least_defect = 1, np.zeros(start.path.shape)

    def begin(self, level: Level, start: Estimate, runs_may_differ: bool) -> None:
        """Go to the level of one of the search's fits."""
        self.level = self._with_noise(level, level.sigma, start.path, keep_defects=True)
        self._runs_may_differ = runs_may_differ

    def _with_noise(self, level: Level, sigma: np.ndarray, path: np.ndarray, keep_defects: bool = False) -> Level:
        shooting = self.shooting
        share = np.median(shooting.column_sd(path, sigma), axis=0) / shooting.data.readings.linked.std(axis=0)
        raised = sigma * np.maximum(_LEAST_NOISE / share, 1)
        change = np.median(shooting.noise_sd(path, raised) / shooting.noise_sd(path, sigma), axis=0)
        return replace(level, sigma=raised, ratio=np.maximum(level.ratio / change**keep_defects, _CLOSED_RATIO))

    def _refine_steps(self, trial: Trial) -> bool:
        """Double the steps until they suit this trial, and loosen any interval that they still get wrong."""
        shooting, path, theta, before = self.shooting, trial.estimate.path, trial.estimate.by_run, self._steps
        tolerance = _STEP_ERROR * shooting.noise_sd(path, self.level.sigma)
        coarse = self._flow(trial.added, self._steps)(path, theta).path
        while True:
            fine = self._flow(trial.added, 2 * self._steps)(path, theta).path
            error = np.fmin(np.abs(fine - coarse), shooting.spread)
            if (error < tolerance).all() or self._steps >= _MOST_STEPS:
                break
            self._steps, coarse = min(2 * self._steps, _MOST_STEPS), fine
        if loosened := ((error > tolerance) & (error > self._least_defect)).any():
            self._least_defect = np.maximum(self._least_defect, np.where(error > tolerance, 3 * error, 0))
        return bool(loosened) or self._steps > before

    def _refit_variation(self, trial: Trial) -> bool:
        """Runs that seemed to differ may only have lacked a term, and a better fit may show that they do differ."""
        may_vary, before = self._may_vary(len(trial.estimate.theta)), self.level.variation
        may_vary &= self._runs_may_differ
        if found := differences(self.smoother(trial.added, trial.estimate.path), trial.estimate, may_vary):
            differ = found.likely or self.shooting.model.statement.varying != "auto"
            self.level = replace(self.level, variation=found.share if differ else 0.0)
        return self.level.variation != before

    def _flow(self, added: Sequence[Added], steps: int) -> TrialFlow:
        return TrialFlow(self.shooting, added, self._substeps(steps))

    def slab(self, offer: Offer) -> float:
        """The slab that the model's prior would give an offer, as a multiple of `directions`."""
        return 1.0 if self._scale_is_stated else 1 / offer.size(self.variables)

    def smoother(self, added: Sequence[Added], path: np.ndarray, level: Level | None = None) -> Smoother:
        level = level or self.level
        base = self.shooting.smoother(level, path, robust=level.ratio.max() > _ROBUST_RATIO)
        prior = _joined([base.prior, *(self._prior(each) for each in added)])
        positive = np.pad(base.positive, (0, len(prior.probability) - len(base.positive)))
        flow = cast(Flow, self._flow(added, self._steps))
        if isinstance(base, PopulationSmoother):
            base = replace(base, shares=level.variation * self._may_vary(len(positive)))
        return replace(base, flow=flow, prior=prior, positive=positive, q=np.maximum(base.q, self._least_defect))

    def _may_vary(self, size: int) -> np.ndarray:
        own = self.shooting.may_vary
        return np.pad(own, (0, size - len(own)), constant_values=self.shooting.model.statement.varying == "auto")

    def _prior(self, added: Added) -> SwitchPrior:
        count, plain = len(added.slabs), self.handicaps == 0
        peers = np.outer(plain, plain) * (1 - np.eye(count))
        switches = SwitchPrior(added.offer.probability * np.exp(self.handicaps), peers)
        return switches.among(np.arange(added.size - count, added.size), added.size)

    def fit(self, trial: Trial, level: Level | None = None, iterations: int = 8) -> Trial:
        smoother, estimate = self.smoother(trial.added, trial.estimate.path, level), trial.estimate
        if any(each.offer.shape.unknowns for each in trial.added):
            # Until the states suit the unknowns, any step would lower the cost, and the first could overshoot.
            estimate = smoother.fit(estimate, 1, held=len(estimate.theta))
        return Trial(trial.added, smoother.fit(estimate, iterations), level or self.level)

    def _linearised(self, trial: Trial) -> LinearEvidence:
        return self.smoother(trial.added, trial.estimate.path, trial.level).linearise(trial.estimate)[0]

    def is_vague(self, trial: Trial) -> bool:
        """Whether the data leave an inner unknown so open that its term only stands for some curvature or other."""
        spreads = np.zeros(len(support := trial.estimate.support))
        for each, inner, _ in trial.parts(np.arange(len(support))):
            spreads[inner] = [unknown.log_spread for unknown in each.offer.shape.unknowns]
        if not spreads.any():
            return False
        frame = invert(triangle(self._linearised(trial).system[:, :-1][:, support], np.eye(support.sum())))
        return bool((spreads[support] * np.linalg.norm(frame, axis=1) > _VAGUE).any())

    def slight_terms(self, trial: Trial) -> int:
        """How many added terms could be dropped, and the rest refitted, with hardly a change in any interval's move."""
        if not trial.added:
            return 0
        (path, theta, support, *_), grid = trial.estimate, self.shooting.grid
        parts, linear = trial.parts(np.arange(len(theta))), support.copy()
        linear[np.concatenate([inner for _, inner, _ in parts])] = False
        arrival = self._flow(trial.added, self._steps)(path, trial.estimate.by_run)
        moves = np.median(np.abs(arrival.path - path[grid.previous])[~grid.opens], axis=0)
        effects = arrival.by_unknowns(np.flatnonzero(linear)) / np.maximum(moves, 1e-9 * self.shooting.spread)[:, None]
        effects = np.nan_to_num(effects, posinf=0, neginf=0).reshape(path.size, -1) * theta[linear]
        # A row of the pseudo-inverse is as long as one over what its term does that the others cannot.
        matters = np.zeros_like(linear)
        matters[linear] = np.linalg.norm(np.linalg.pinv(effects), axis=1) * _SLIGHT * np.sqrt(len(path)) < 1
        return sum(not matters[coefficients].any() for *_, coefficients in parts)

    def log_neighbours(self, trial: Trial) -> float:
        """The log of the evidence for the best sets of the same terms, as a multiple of this trial's own."""
        linear = self._linearised(trial)
        near = [each.evidence for each in linear.best_supports([trial.estimate.support], _NEIGHBOURS, _NEIGHBOURS)]
        return float(log_sum_exp(np.array(near)) - max(near))

    @property
    def is_closed(self) -> bool:
        return _is_closed(self.level)

    @property
    def log_prior(self) -> float:
        """That of the level. Defects that matter are process noise, and runs that differ have a spread."""
        return -_SPREAD_COST * (int(self.level.ratio.max() > _ROBUST_RATIO) + bool(self.level.variation))

    def _tighter(self, trial: Trial) -> Level:
        """The next level, with the noise that this trial leaves once its defects are small."""
        level, ratio = self.level, self.level.ratio.max()
        own = taken(trial.estimate, np.arange(len(self.shooting.coordinates.columns)))
        sigma = level.sigma if ratio > RELEASE_RATIO else self.shooting.fitted_sigma(own, ratio)
        least = RELEASE_RATIO if ratio > RELEASE_RATIO else _CLOSED_RATIO
        tighter = replace(level, ratio=np.maximum(level.ratio / 4, least))
        return self._with_noise(tighter, np.maximum(sigma, level.sigma / 4), trial.estimate.path)

    def tighten(self, trial: Trial, forced: bool = False) -> Trial | None:
        """Suit the level and the steps to this trial, and return it refitted, or None if they stay.

        If `forced`, the defects shrink at least once.
        """
        moved = None
        if self._refine_steps(trial) | self._refit_variation(trial):
            moved = trial = self.fit(trial)
        best = trial.evidence
        while np.isfinite(trial.evidence):
            tighter = self._tighter(trial)
            if self.is_closed and np.allclose(tighter.sigma, self.level.sigma, rtol=0.03, atol=0):
                break
            trial = self.fit(trial, tighter, iterations=4)
            if not forced and not trial.evidence > best - _SPREAD_COST * (not self.is_closed):
                break
            self.level, best, moved, forced = tighter, max(best, trial.evidence), trial, False
        return moved


def open_directions(model: Model) -> np.ndarray:
    """(direction, equation): the optional coefficients of the term that `known` leaves freest."""
    structure = model.structure
    feeds = structure.matrix[:, ~structure.required].reshape(*model.basis.allowed.shape, -1)
    touched = feeds.any(axis=1)
    alone = touched & (touched.sum(axis=0) == 1)
    freest = len(alone) - 1 - alone.sum(axis=1)[::-1].argmax()
    return feeds[freest][:, alone[freest]].T


def _joined(priors: Iterable[SwitchPrior]) -> SwitchPrior:
    probabilities, peers, weights = zip(*priors, strict=True)
    return SwitchPrior(np.concatenate(probabilities), block_diag(*peers), weights[0])
