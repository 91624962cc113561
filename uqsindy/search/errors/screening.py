"""Weigh the error models roughly on the search's fits, so that only those that may matter are compiled."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...model.choices import resolution
from ...model.error_models import ErrorModel
from ...model.families import FAMILIES
from ...model.scales import rms
from ...numerics.algebra import log_sum_exp
from ..descent import CLOSED_RATIO, Stage
from ..shooting import Shooting
from .noise_fit import NoiseFit

# A rival that trails by this many nats is not worth more work.
_REACH = 6.0
_NEGLIGIBLE = -4.0  # Log odds at which a rival is not sampled.
_PLAIN = "normal", "lognormal"
_MOST_SWEEPS = 6
# Process noise starts from at least this share of the measurement noise in a row, where its evidence has a slope.
_FIRST_RATIO = 0.1
# Where proportional noise may stop shrinking, as a share of a column's root mean square.
_BACKGROUNDS = np.geomspace(0.01, 1, 13)


class Screened(NamedTuple):
    """An error model's fits, and the log of its prior probability."""

    fit: NoiseFit
    log_prior: float

    @property
    def error_model(self) -> ErrorModel:
        return self.fit.error_model

    @property
    def log_weight(self) -> float:
        return self.log_prior + self.fit.evidence


def screen(
    shooting: Shooting, closed: Stage, loosest: Stage, priors: Mapping[ErrorModel, float], log_share: float
) -> list[Screened]:
    """The error models, best first, from the search's fits with their defects closed and at their best.

    `log_share` is what the search's own family pays for any setting that was fitted.
    """
    rivals, own = _Rivals(priors), [each for each in priors if each.noise == shooting.model.noise]
    simplest = rivals.add(_first_fit(shooting, closed, loosest, own[0]), log_share)
    if _is_noiseless(shooting, closed, loosest):  # Nothing is left to tell error models apart.
        return [simplest]
    if own[1:] and not _is_plainly_white(simplest.fit, closed, loosest):
        for error_model in own[1:]:
            rivals.add(_first_fit(shooting, closed, loosest, error_model), log_share)

    # The other families are tried with each kind of error that is within reach, or that they might bring there.
    by_kind = {each.error_model.kind: each for each in rivals.ranked()}
    gains: dict[str, float] = {}
    for kind, source in by_kind.items():
        for error_model in priors:
            gain = gains.get(error_model.noise, np.inf)
            # Kicks on the log scale are another thing than added ones, whatever the measurement noise prefers.
            relinked = FAMILIES[error_model.noise].logarithmic != shooting.noise.logarithmic
            gain = max(gain, 0) if relinked and error_model.disturbed and error_model.noise in _PLAIN else gain
            hope = source.log_weight + gain > rivals.ranked()[0].log_weight - _REACH
            if error_model.kind == kind and error_model not in own and (hope or not any(kind)):
                gain = rivals.add(*_in_family(source.fit, error_model.noise)).log_weight - source.log_weight
                gains[error_model.noise] = np.fmax(gains.get(error_model.noise, -np.inf), gain)
    return rivals.ranked()


class _Rivals:
    """Gives each error model as much work as its chances deserve."""

    def __init__(self, priors: Mapping[ErrorModel, float]) -> None:
        self._priors = priors
        self._all: list[Screened] = []

    def ranked(self) -> list[Screened]:
        return sorted(self._all, key=lambda each: -each.log_weight)

    def add(self, fit: NoiseFit, log_share: float) -> Screened:
        new = Screened(fit, np.log(self._priors[fit.error_model]) + log_share)
        best = max((each.log_weight for each in self._all), default=-np.inf)
        # A fit that is carried over from another family starts near its best.
        carried = self._all and fit.error_model.noise != self._all[0].error_model.noise
        simplest = best if carried or not self._all else self._all[0].log_weight
        self._all.append(new)
        gain, plain = fit.tune(singly=False), not any(fit.error_model.kind)
        for sweep in range(0 if plain else _MOST_SWEEPS):
            # Until it has chosen its own terms, a rival to the simplest model is underrated.
            if new.log_weight + 2 * gain < (best if sweep > 1 else simplest) - _REACH or (sweep > 1 and gain < 0.5):
                break
            if sweep == 1 and len(self._priors) > 1:
                fit.choose_terms()
            gain = fit.tune(singly=sweep > 0 or new.log_weight > simplest - _REACH)
        if new.log_weight > best - _REACH and len(self._priors) > 1:
            fit.count_neighbours()
        return new


def _first_fit(shooting: Shooting, closed: Stage, loosest: Stage, error_model: ErrorModel) -> NoiseFit:
    """The search's fits, with their defects closed or at their best, under an error model of its own family."""
    model = shooting.model.with_choices(**error_model._asdict())
    if not error_model.disturbed:
        stage = closed._replace(estimates=closed.estimates + loosest.estimates[: error_model.correlated])
        return NoiseFit(Shooting(model, shooting.grid), stage, sigma=closed.level.sigma)
    stage = loosest._replace(estimates=[loosest.estimates[0], closed.estimates[0], *loosest.estimates[1:]])
    q = _first_kicks(shooting, loosest)
    return NoiseFit(Shooting(model, shooting.grid), stage, sigma=loosest.level.sigma, process_noise=q)


def _first_kicks(shooting: Shooting, stage: Stage) -> np.ndarray:
    """The process noise that a stage's defects stand for."""
    noise = np.median(shooting.noise_sd(stage.estimates[0].path, stage.level.sigma), axis=0)
    return np.maximum(stage.level.ratio, _FIRST_RATIO) * noise / np.sqrt(shooting.grid.typical_step)


def _is_noiseless(shooting: Shooting, closed: Stage, loosest: Stage) -> bool:
    """Whether the exact ODE leaves no more than the least noise that a model allows, and not by its defects."""
    noise = np.median(shooting.noise_sd(closed.estimates[0].path, closed.level.sigma), axis=0)
    slight = (noise < 10 * shooting.noise.least_sigma * shooting.spread).all()
    return bool(slight) and closed.evidence > loosest.evidence - closed.estimates[0].path.size / 2


def _is_plainly_white(fit: NoiseFit, closed: Stage, loosest: Stage) -> bool:
    """Whether a long record's residuals leave lasting errors of any kind too little to gain to pay for their scales.

    Such errors would inflate the sums over blocks of some length, and the likelihood ratio of that is their gain.
    """
    needs_kicks = loosest.evidence > closed.evidence + _REACH or closed.level.ratio.max() > CLOSED_RATIO
    if any(fit.error_model.kind) or needs_kicks:
        return False
    log_odds = 0.0
    for column, seen in zip(fit.residuals.T, fit.shooting.data.measured.T, strict=True):
        sums, gain = column[seen] / rms(column[seen]), 0.0
        while len(sums) > 1:
            sums = (sums[:-1:2] + sums[1::2]) / np.sqrt(2)
            excess = max(np.mean(sums**2), 1)
            gain = max(gain, len(sums) * (excess - 1 - np.log(excess)) / 2)
        log_odds += gain - (np.log(seen.sum()) / 2 - 1)
    return bool(log_odds < _NEGLIGIBLE)


def _in_family(source: NoiseFit, noise: str) -> tuple[NoiseFit, float]:
    """A fit carried over to another family, and the log share of the prior that any setting of that family holds."""
    origin, stage, scales = source.shooting, source.stage, source.scales
    model, log_share = origin.model.with_choices(noise=noise), 0.0
    if noise == "proportional":
        background, log_share = fit_background(origin, stage)
        model = model.with_choices(background=background)
    shooting = Shooting(model, origin.grid)
    rough, estimates = shooting.rough_path(), []
    for estimate in stage.estimates[:3]:
        # On the log scale a fit that strays towards zero is a hopeless start, and the data are a better one.
        path = shooting.link(origin.coordinates.unlink(estimate.path))
        estimates.append(estimate._replace(path=np.where(model.log_states & (path < rough - 1), rough, path)))

    scales["sigma"] = scales["sigma"] * shooting.first_level().sigma / origin.first_level().sigma
    if "process_noise" in scales:
        new, old = (resolution(model.statement, model.scales, each.noise) for each in (shooting, origin))
        scales["process_noise"] = scales["process_noise"] * new / old
    elif "white_ratio" not in scales:
        for _ in range(2):
            level = replace(stage.level, sigma=shooting.fitted_sigma(estimates[0], 0.0))
            estimates[0] = shooting.smoother(level, estimates[0].path, robust=False).fit(estimates[0], iterations=4)
        scales["sigma"] = shooting.fitted_sigma(estimates[0], 0.0)
    return NoiseFit(shooting, Stage(stage.level, estimates), **scales), log_share


def fit_background(shooting: Shooting, stage: Stage) -> tuple[np.ndarray, float]:
    """Where each column's proportional noise stops shrinking, and the log share of the trials that do as well."""
    estimate, data = stage.estimates[0], shooting.data
    x = shooting.noise.unlink(shooting.coordinates.loc(data, estimate.path, estimate.by_run))
    y = np.where(data.measured, data.y, np.nan)
    trials = rms(y, 0) * _BACKGROUNDS[:, None]
    variance = x**2 + trials[:, None] ** 2
    cost = np.log(np.nanmean((y - x) ** 2 / variance, axis=1)) + np.nanmean(np.log(variance) + 0 * y, axis=1)
    log_ratios = np.nan_to_num(cost.min(axis=0) - cost) * data.measured.sum(axis=0) / 2
    log_share = (log_sum_exp(log_ratios, axis=0) - np.log(len(trials))).sum()
    return trials[cost.argmin(axis=0), np.arange(y.shape[1])], float(log_share)
