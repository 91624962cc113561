"""Find the likely sets of terms: shrink the defects of multiple shooting while a beam of supports is kept."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..model.grid import Grid
from ..model.model import Model
from .coordinates import Guess
from .shooting import Level, Shooting
from .simulated import simulated_starts
from .smoother import Estimate, Smoother

_BEAM = 3
_MOST_NODES = 2500
_MOST_STAGES, _MOST_REFITS = 30, 8
_MOST_STEPS = 48
_FRUGAL_SIZE = 500_000
# Defects as a share of the noise. Sigma is held until they are small, because it would collapse otherwise.
RELEASE_RATIO = 0.4
_GAUSSIAN_RATIO = 0.03
_LAST_RATIO = 0.005
CLOSED_RATIO = 3e-4


class Stage(NamedTuple):
    """The best fits at one level, best first."""

    level: Level
    estimates: list[Estimate]

    @property
    def evidence(self) -> float:
        return self.estimates[0].evidence


def excerpt(model: Model) -> Grid:
    """The grid to search on. A long record is thinned as far as its pace allows, then cut to a few stretches."""
    grid = model.grid
    if len(grid.t) <= _MOST_NODES:
        return grid
    rows_per_spread = np.min(model.scales.spread / model.scales.rate) / grid.typical_step
    stride = int(
        np.clip(min(rows_per_spread / 10, len(grid.t) / len(grid.runs) / 20), 1, len(grid.t) / _MOST_NODES + 1)
    )

    def thinned(stride: int) -> list[np.ndarray]:
        return [np.arange(run.start, run.stop, stride) for run in grid.runs]

    # States that are measured on alternate rows must all survive the thinning.
    while (grid.measured[np.concatenate(thinned(stride))].mean(axis=0) < grid.measured.mean(axis=0) / 2).any():
        stride -= 1
    pieces = thinned(stride)
    pieces = [part for piece in pieces for part in np.array_split(piece, -(-5 * len(piece) // _MOST_NODES))]
    count = min(len(pieces), int(np.ceil(len(pieces) * _MOST_NODES / sum(map(len, pieces)))))
    pieces = [pieces[i] for i in np.linspace(0, len(pieces) - 1, count).round().astype(int)]
    return grid.take(np.concatenate(pieces), np.repeat(np.arange(count), list(map(len, pieces))))


def search(shooting: Shooting, guesses: Sequence[np.ndarray], fits: Sequence[Guess] = ()) -> list[Stage]:
    """Descend from loose defects to the nearly exact ODE, starting from no terms, all terms and `guesses` at Ξ.

    `fits` are known to be good, best first. They join at every level, and spare the search for inner parameters.
    """
    level, path = shooting.first_level(), shooting.rough_path()
    thetas = [shooting.coordinates.of_guess(fit) for fit in fits]
    simulated = [] if fits else simulated_starts(shooting, np.random.default_rng(0))
    # With nothing to discover, single shooting has already tried the inner parameters and the hidden states.
    solved = bool(simulated) and shooting.model.structure.required.all()
    if solved:
        level, path = shooting.with_steps(level, simulated[0], 0.1, _MOST_STEPS), simulated[0].path
    pool = list(simulated)
    if not (fits or solved):
        pool += _starts(shooting, shooting.smoother(level, path, True), path, guesses)
    stages: list[Stage] = []
    for _ in range(_MOST_STAGES):
        ratio = level.ratio.max()
        smoother = shooting.smoother(level, path, robust=ratio > _GAUSSIAN_RATIO)
        if fits:
            required = smoother.prior.probability == 1
            pool += [
                Estimate(path, each, required | (each != 0))
                for each in thetas[: 1 if ratio > _GAUSSIAN_RATIO else None]
            ]
        elif (
            stages
            and ratio <= RELEASE_RATIO < stages[-1].level.ratio.max()
            and shooting.model.basis.parameters
            and not solved
        ):
            # A weak term is dropped while defects are loose, and its inner parameters are lost with it.
            pool += _starts(shooting, smoother, path, [])
        estimates = improve(smoother, pool)
        stages.append(Stage(level, estimates[: 2 * _BEAM]))
        best, pool = estimates[0], estimates[:_BEAM]
        if ratio > RELEASE_RATIO / 2:
            pool += [estimate for estimate in estimates[_BEAM:] if estimate.support.all()][:1]
        path, sigma = best.path, level.sigma
        if ratio <= RELEASE_RATIO:
            sigma = np.maximum(shooting.fitted_sigma(best, ratio), sigma / 4)
        falling = (sigma < 0.6 * level.sigma).any()
        if ratio <= _LAST_RATIO and not falling:
            break
        level = shooting.with_variation(level, best)
        level = replace(level, sigma=sigma, ratio=level.ratio if falling else _next_ratio(level.ratio))
        level = shooting.with_steps(level, best, 0.1 * np.clip(level.ratio, 0.02, 1), 8 if ratio > 1 else _MOST_STEPS)
    # Loose defects can lead away from a start that was exact: in a population they absorb what sets the runs apart.
    exact = [_kept_exact(shooting, level, estimate) for estimate in simulated]
    return (
        stages
        + sorted(
            (stage for stage in exact if stage.evidence > stages[-1].evidence + 1), key=lambda stage: stage.evidence
        )[-1:]
    )


def _kept_exact(shooting: Shooting, level: Level, estimate: Estimate) -> Stage:
    """Refit until the noise and the variation between runs have settled."""
    level = replace(level, variation=0.0)
    for turn in range(_MOST_REFITS):
        before, level = level, replace(level, sigma=shooting.fitted_sigma(estimate, level.ratio.max()))
        level = shooting.with_variation(level, estimate)
        if turn > 1 and level.variation == before.variation and (level.sigma > 0.8 * before.sigma).all():
            break
        level = shooting.with_steps(level, estimate, 0.002, _MOST_STEPS)
        estimate = shooting.smoother(level, estimate.path, robust=False).fit(estimate)
    return Stage(level, improve(shooting.smoother(level, estimate.path, robust=False), [estimate]))


def close(shooting: Shooting, stages: list[Stage]) -> Stage:
    """The supports that the search liked at its last levels, refitted with defects that are all but closed."""
    last, closed = stages[-1], []
    starts: dict[bytes, Any] = {
        stage.estimates[0].support.tobytes(): (stage.estimates[0], (0.03, 3e-3, CLOSED_RATIO)) for stage in stages[-6:]
    }
    starts |= {
        estimate.support.tobytes(): (estimate, (CLOSED_RATIO,))
        for estimate in last.estimates
        if estimate.evidence >= last.evidence - 25
    }
    for estimate, ratios in starts.values():
        level = last.level
        for ratio in ratios:
            level = replace(level, sigma=shooting.fitted_sigma(estimate, ratio), ratio=np.full_like(level.ratio, ratio))
            estimate = shooting.smoother(level, estimate.path, robust=False).fit(estimate)
        level = replace(level, sigma=shooting.fitted_sigma(estimate, ratios[-1]))
        closed.append((shooting.smoother(level, estimate.path, robust=False).fit(estimate, iterations=3), level))
    closed.sort(key=lambda pair: -pair[0].evidence)
    return Stage(closed[0][1], [estimate for estimate, _ in closed])


def over_whole_record(shooting: Shooting, stage: Stage) -> tuple[Shooting, Stage]:
    """The best fit of an excerpt, refitted to every row."""
    whole = Shooting(shooting.model, shooting.model.grid)
    level = replace(stage.level, steps=whole.first_level().steps)
    estimate = stage.estimates[0]._replace(path=whole.rough_path(), offsets=0.0)
    for least in (0.3, 0.01):
        loose = replace(level, ratio=np.maximum(level.ratio, least))
        estimate = whole.smoother(loose, estimate.path, robust=False).fit(estimate, iterations=3)
    return whole, Stage(whole.with_steps(level, estimate, 0.002, _MOST_STEPS), [estimate])


def _next_ratio(ratio: np.ndarray) -> np.ndarray:
    if ratio.max() > RELEASE_RATIO:
        return np.maximum(ratio / np.where(ratio > 8, 4, 2.5), RELEASE_RATIO)
    return ratio / 3


def improve(smoother: Smoother, pool: list[Estimate]) -> list[Estimate]:
    """Refit the pool, then add, drop and swap terms on each fit's linearisation and refit the most promising."""
    fits: dict[bytes, Estimate] = {}
    # With a large library each fit is dear, so only those that may come close to the best are made.
    frugal = pool[0].path.size * len(pool[0].theta) > _FRUGAL_SIZE

    def keep(estimate: Estimate) -> None:
        key = estimate.support.tobytes()
        if key not in fits or estimate.evidence > fits[key].evidence:
            fits[key] = estimate

    def ranked() -> list[Estimate]:
        estimates = sorted(fits.values(), key=lambda estimate: -estimate.evidence)
        return [estimate for estimate in estimates if not frugal or estimate.evidence >= estimates[0].evidence - 3]

    for estimate in pool:
        keep(smoother.fit(estimate, 4 if frugal else 10))
    parents, explored = (
        [*ranked(), *(estimate for estimate in fits.values() if frugal and estimate.support.all())],
        set(),
    )
    for _ in range(4):
        for parent in parents:
            explored.add(parent.support.tobytes())
            thorough = bool(parent.support.all()) or (parent is parents[0] and not frugal)
            for child in _children(smoother, parent, fits, thorough):
                if not frugal or child.evidence > ranked()[0].evidence - 3:
                    keep(smoother.fit(child))
        if not (parents := [estimate for estimate in ranked()[:1] if estimate.support.tobytes() not in explored]):
            break
    return ranked()


def _children(smoother: Smoother, parent: Estimate, fits: dict[bytes, Estimate], thorough: bool) -> list[Estimate]:
    """Promising supports near a fit, each with its forecast states, coefficients and evidence."""
    if parent.evidence == -np.inf:
        return []
    try:
        linear, response = smoother.linearise(parent)
    except np.linalg.LinAlgError:
        return []
    starts = [] if parent.support.all() else [parent.support]
    starts += [linear.pruned(), linear.required] if thorough else []
    base, children = parent.evidence - linear.around(parent.support).evidence, []
    for near in linear.best_supports(starts, 4 if thorough else 2):
        known = fits.get(near.support.tobytes())
        # A support that was fitted already gets another try only if it seems to be stuck in a poor mode.
        if known is None or base + near.evidence > known.evidence + 10:
            path = parent.path + response @ np.append(near.mean - parent.theta, 1)
            children.append(Estimate(path, near.mean, near.support, base + near.evidence, parent.offsets))
    return children


def _starts(shooting: Shooting, smoother: Smoother, path: np.ndarray, guesses: Sequence[np.ndarray]) -> list[Estimate]:
    count, required = len(smoother.positive), smoother.prior.probability == 1
    blank = Estimate(path, np.zeros(count), np.ones(count, bool))
    thetas = [smoother.flow.coordinates(xi) for xi in guesses]
    starts = [blank, *(Estimate(path, theta, required | (theta != 0)) for theta in thetas)]
    rng, basis = np.random.default_rng(0), shooting.model.basis
    if basis.parameters:
        starts += _inner_starts(smoother, blank, len(basis.parameters), rng)
    if basis.hidden and basis.direct:
        starts += [blank._replace(path=_hidden_guess(shooting, path, rng)) for _ in range(6)]
    return starts


def _inner_starts(smoother: Smoother, blank: Estimate, inner: int, rng: np.random.Generator) -> list[Estimate]:
    """Screen the inner parameters' prior, where a frequency has many narrow modes, by one linear step each."""
    trials = []
    for _ in range(300 * min(inner, 3)):
        theta = blank.theta.copy()
        theta[:inner] = 1.2 * rng.standard_normal(inner)
        trials.append(smoother.fit(blank._replace(theta=theta), iterations=1, held=inner))
    best = sorted(trials, key=lambda estimate: -estimate.evidence)[:5]
    return [
        child
        for estimate in map(smoother.fit, best)
        for child in [estimate, *_children(smoother, estimate, {}, True)[:1]]
    ]


def _hidden_guess(shooting: Shooting, path: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Hidden states as random mixtures of the others and of their integrals, which is how they tend to look."""
    grid, seen = shooting.grid, path.shape[1] - len(shooting.model.basis.hidden)
    centred = path[:, :seen] - path[:, :seen].mean(axis=0)
    totals = np.cumsum(np.hstack([centred, path[:, :seen]]) * grid.spans.length[:, None], axis=0)
    shapes = np.hstack([centred, totals - totals[grid.opens][grid.run]])
    mixed = shapes / (shapes.std(axis=0) + 1e-300) @ rng.standard_normal((3 * seen, path.shape[1] - seen)) ** 3
    guess = path.copy()
    guess[:, seen:] += 0.7 * shooting.spread[seen:] * (mixed - mixed[0]) / mixed.std(axis=0)
    return guess
