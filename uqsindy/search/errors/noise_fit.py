"""The search's fits under one error model, with its noise scales integrated out. Nothing here is compiled anew."""

from dataclasses import replace
from typing import Any

import numpy as np

from ...model.error_models import ErrorModel
from ..descent import CLOSED_RATIO, Stage, improve
from ..population import Differences, differences
from ..shooting import Level, Shooting
from ..smoother import Estimate, Smoother
from ..subsets import LinearEvidence
from .correlated import with_correlation

_QUANTITIES = "sigma", "process_noise", "correlation_time", "white_ratio"
# A scale is probed this far to each side and moved this far at most, in sds of its prior.
_PROBE, _LONGEST_MOVE = 0.25, 1.5
# The arithmetic that the fits of one error model may take, and the most fits.
_WORK, _MOST_FITS = 2e7, 150
# On a path of so many values a change of scale moves the fit so little that one linear step finds it.
_LONG_PATH = 1000


class NoiseFit:
    """Climbs to the best noise scales and terms for the model of `shooting`, a line at a time.

    Attributes:
        best: The fit at the present scales. Its path has an added state for any correlated noise.
        others: Runners-up with other terms.
    """

    def __init__(self, shooting: Shooting, stage: Stage, **scales: np.ndarray) -> None:
        self.shooting, self._level, self.error_model = shooting, stage.level, ErrorModel.of(shooting.model.choices)
        self._unknowns, self._roles = shooting.model.priors.unknowns, shooting.positions.roles
        self._theta = self._unknowns.place(np.zeros(shooting.positions.size), **scales)
        self._scales = np.concatenate([self._roles[role] for role in ("sigma", "process_noise", "correlation")])
        self._precision, self._neighbours = np.ones(len(self._theta)), 0.0
        added = (0, 0), (0, shooting.data.y.shape[1] * self.error_model.correlated)
        start, *self.others = (each._replace(path=np.pad(each.path, added)) for each in stage.estimates)
        self.best = self._smoother(self._theta, start).fit(start)
        work = start.path.size * (start.path.shape[1] + start.support.sum())
        self._fits_left = min(_WORK / work, _MOST_FITS)

    @property
    def evidence(self) -> float:
        """The log evidence by Laplace's method, summed over the supports near the best."""
        return self._height(self._theta, self.best) - np.log(self._precision).sum() / 2 + self._neighbours

    @property
    def scales(self) -> dict[str, np.ndarray]:
        """The noise scales in the user's units, by their field in `Unknowns`."""
        values = self._unknowns.values(self._theta)
        return {name: getattr(values, name) for name in _QUANTITIES if getattr(values, name).size}

    @property
    def stage(self) -> Stage:
        """The fits without any added states, at a level that stands for their noise."""
        size, values = len(self._level.ratio), self._unknowns.values(self._theta)
        estimates = [each._replace(path=each.path[:, :size]) for each in (self.best, *self.others)]
        level = self._closed(values)
        if self.error_model.disturbed:
            noise = np.median(self.shooting.noise_sd(estimates[0].path, level.sigma), axis=0)
            ratio = values.process_noise * np.sqrt(self.shooting.grid.typical_step) / noise
            level = replace(level, ratio=np.maximum(ratio, CLOSED_RATIO))
        return Stage(level, estimates)

    @property
    def residuals(self) -> np.ndarray:
        """(node, column): how far the readings lie from the best fit's states, in sds of the noise."""
        level, (best, *_) = self.stage
        return self.shooting.smoother(level, best.path, robust=False).residuals(best.path, best.by_run)

    def _closed(self, values: Any) -> Level:
        return replace(self._level, sigma=values.sigma, ratio=np.full(len(self._level.ratio), CLOSED_RATIO))

    def _smoother(self, theta: np.ndarray, estimate: Estimate) -> Smoother:
        values, path = self._unknowns.values(theta), estimate.path[:, : len(self._level.ratio)]
        smoother = self.shooting.smoother(self._closed(values), path, robust=False)
        if self.error_model.disturbed:
            kicks = values.process_noise * np.sqrt(self.shooting.grid.spans.length[:, None])
            smoother = replace(smoother, q=np.hypot(smoother.q, kicks))
        if self.error_model.correlated:
            smoother = with_correlation(smoother, values.correlation_time, values.correlated_share)
        return smoother

    def _height(self, theta: np.ndarray, estimate: Estimate) -> float:
        return float(estimate.evidence - theta[self._scales] @ theta[self._scales] / 2)

    def _trial(self, move: np.ndarray) -> tuple[float, np.ndarray, Estimate]:
        self._fits_left -= 1
        theta = self._theta + move
        estimate = self._smoother(theta, self.best).fit(
            self.best, iterations=1 if self.best.path.size > _LONG_PATH else 2
        )
        return self._height(theta, estimate), theta, estimate

    def _climb(self, direction: np.ndarray, precision: float) -> float:
        """Move to the top of a parabola along a unit vector, given a guess at its curvature. Returns that curvature."""
        here, reach = (self._height(self._theta, self.best), self._theta, self.best), min(_PROBE, precision**-0.5)
        trials = [here, *(self._trial(side * reach * direction) for side in (1, -1))]
        (middle, *_), (ahead, *_), (behind, *_) = trials
        if np.isfinite(middle + ahead + behind):
            precision = max((2 * middle - ahead - behind) / reach**2, 1.0)
            move = np.clip((ahead - behind) / (2 * reach * precision), -_LONGEST_MOVE, _LONGEST_MOVE)
            if precision * move**2 > 0.1:
                trials.append(self._trial(move * direction))
            if abs(move) > 2 * reach and trials[-1][0] < max(ahead, behind):  # The parabola cannot see a cliff.
                trials.append(self._trial(move / 3 * direction))
        _, self._theta, self.best = max(trials, key=lambda trial: trial[0])
        return precision

    def tune(self, singly: bool) -> float:
        """One sweep over the scales, singly or with those of one kind together. Returns its gain in log density."""
        before, start = self._height(self._theta, self.best), self._theta
        time, ratio = np.split(self._roles["correlation"], 2)
        groups = [self._roles["process_noise"], time, ratio, self._roles["sigma"]]
        if singly and self._fits_left > 3 * len(self._scales):
            groups = list(np.concatenate(groups)[:, None])
        for group in filter(len, groups):
            direction = np.isin(range(len(start)), group) / np.sqrt(len(group))
            self._precision[group] = self._climb(direction, self._precision[group].mean())
        # Scales that trade against each other make a ridge, along which the whole sweep points.
        if singly and (length := np.linalg.norm(self._theta - start)) > _PROBE / 10:
            self._climb((self._theta - start) / length, length**-2.0)
        return float(np.nan_to_num(self._height(self._theta, self.best) - before))

    def choose_terms(self) -> None:
        """Add, drop and swap terms at the present scales."""
        smoother = self._smoother(self._theta, self.best)
        self.best, *self.others = improve(smoother, [self.best, *self.others[:2]])

    def linearised(self) -> LinearEvidence:
        """The evidence of every support near the best fit, at the present scales."""
        return self._smoother(self._theta, self.best).linearise(self.best)[0]

    def differences(self) -> Differences | None:
        """How the runs seem to differ near the best fit, at the present scales."""
        return differences(self._smoother(self._theta, self.best), self.best, self.shooting.may_vary)

    def count_neighbours(self) -> None:
        """Add the evidence of the supports near the best, as if each term came and went on its own."""
        if self.best.evidence > -np.inf and self.shooting.positions.has_switches:
            try:
                near = self.linearised().around(self.best.support)
            except np.linalg.LinAlgError:
                return
            self._neighbours = float(np.log1p(np.exp(np.minimum(near.flips, 0))).sum())
