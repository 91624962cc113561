"""Run several chains on threads until they have converged, or plainly will not."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager

import numpy as np

from ...numerics.threads import usable_cores
from ..charts.atlas import Atlas
from ..charts.moments import by_moments, suits_moments
from ..draws import Draws
from ..importance import affordable, weighted_draws
from .chain import Chain, needs_sweeps, tries_for
from .diagnostics import LEAST_ESS, MOST_DIVERGENT, WORST_RHAT, Diagnostics
from .nuts import Nuts

# The most work, in microseconds by count, or in evaluations of the density if those take longer.
_MOST_WORK, _MOST_EVALUATIONS = 8e7, 60_000
# Chains give up once they have had this share of it, if they would need so many times all of it.
_FAIR_TRIAL, _HOPELESS = 0.15, 2.0
# NUTS takes about this many microseconds to compile, so jumps alone may take as long.
_PATIENCE = 3e6
_MOST_RESTARTS = 2
# NUTS cannot leave a support, so among this many it is the last resort.
_MANY_SUPPORTS = 100
# Jumps alone may do where a turn's tries are worth this many good draws. NUTS then needs only one turn in so many.
_GOOD_TRIES, _NUTS_PERIOD = 4, 4
# Long chains are thinned to at most this many draws each.
_MOST_KEPT = 2000
_WARM_UP, _MOST_WARM_UPS = 40, 6

Record = dict[str, np.ndarray]


def jumps_suffice(atlas: Atlas) -> bool:
    """Whether a turn's tries seem mostly to find a good draw, so that the chains can start without NUTS."""
    if needs_sweeps(atlas):
        return False
    enough = 1 if len(atlas.supports) >= _MANY_SUPPORTS else _GOOD_TRIES
    return atlas.efficiency > 0.4 or atlas.efficiency * tries_for(atlas) > enough


def sample(
    atlas: Atlas,
    chains: int,
    draws: int | None,
    rng: np.random.Generator,
    report: Callable[[str, int, int], None],
    share: float = 1.0,
) -> Draws:
    """Take `draws` in each chain or, if that is None, as many as a part with this `share` needs to converge."""
    first = -(-int(np.sqrt(share) * affordable(atlas, 4e5, 640, 1400)) // chains)
    first = goal = expected = min(first, draws or first)
    most_work = np.inf if draws else np.sqrt(share) * max(_MOST_WORK, _MOST_EVALUATIONS * atlas.density.cost)
    most_work *= 2 if atlas.positions.only_shrinks else 1  # NUTS is slow along their long ridge.
    # One long stay at a heavy draw spoils the diagnostics for a while, so hope rests on the best that they have been.
    least_needed = np.inf
    with _Chains(atlas, chains, rng, report) as walkers:
        while True:
            record = walkers.extend_to(goal, draws or expected, most_work)
            done = record["lp"].shape[1]
            divergent, kept = _divergent_share(record), slice(None, None, 1 if draws else -(-done // _MOST_KEPT))
            record = {name: values[:, kept] for name, values in record.items()}
            diagnostics = _diagnose(atlas, record, divergent)
            if done == draws or (diagnostics.suffice(share) and not draws):
                break
            expected = int(min(diagnostics.shortfall(share), 1e3) * done)
            more_work = (expected / done - 1) * walkers.work
            least_needed = min(least_needed, more_work + walkers.work)
            # Starting afresh costs a compilation, and the draws so far.
            slow = expected > draws if draws else more_work > walkers.work + _PATIENCE > 2 * _PATIENCE
            if slow and walkers.restarts < _MOST_RESTARTS and walkers.work < most_work / 2:
                most_work -= walkers.work
                walkers.restart(record)
                goal = expected = first
                continue
            spent = walkers.work / most_work
            if spent >= 1 or (spent > _FAIR_TRIAL and least_needed > _HOPELESS * most_work):
                break
            goal = draws or int(np.clip((done + expected) / 2, 1.2 * done + 1, 2 * done))
            expected = draws or max(min(expected, int(done / spent)), goal)
    evidence = weighted_draws(atlas, affordable(atlas, 3e4, 64, 4000), rng).evidence
    theta, switches = record.pop("theta"), record.pop("switches")
    failure = None if diagnostics.suffice(share) else _advice(diagnostics, done, expected, draws is None)
    return Draws(theta, switches, record, evidence | diagnostics._asdict(), failure)


def _divergent_share(record: Record) -> float:
    """Among the turns that took a NUTS step."""
    return float(record["diverging"].sum() / max(np.count_nonzero(record["n_steps"]), 1))


def _diagnose(atlas: Atlas, record: Record, divergent_share: float) -> Diagnostics:
    values = atlas.density.space.unknowns.values(record["theta"], record["switches"])
    series = np.concatenate([value.reshape(*record["lp"].shape, -1) for value in values], axis=-1)
    return Diagnostics.of(series, divergent_share)


class _Chains(AbstractContextManager):
    """Chains that advance together, a stretch at a time, on as many threads as there are cores."""

    def __init__(
        self, atlas: Atlas, count: int, rng: np.random.Generator, report: Callable[[str, int, int], None]
    ) -> None:
        self._atlas, self._count, self._rng, self._report = atlas, count, rng, report
        self._pool, self._stop = ThreadPoolExecutor(min(count, usable_cores())), threading.Event()
        self.restarts = 0
        self._start(with_nuts=not jumps_suffice(atlas))

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._pool.shutdown(wait=False, cancel_futures=True)

    @property
    def work(self) -> float:
        return sum(chain.work for chain in self._chains)

    def _start(self, with_nuts: bool) -> None:
        atlas = self._atlas
        nuts = Nuts(atlas.density, atlas.pieces[0].chart) if with_nuts else None
        period = _NUTS_PERIOD if atlas.efficiency * tries_for(atlas) > 1 else 1
        self._chains = [Chain(atlas, nuts, period, stream) for stream in self._rng.spawn(self._count)]
        self._parts: list[Record] = []
        self._done = 0

    def restart(self, record: Record) -> None:
        """Chart the places where the chains have lingered, and start afresh. The draws so far count as warm-up.

        NUTS now joins, except that among many supports better charts get a try first.
        """
        atlas, self.restarts = self._atlas, self.restarts + 1
        if suits_moments(atlas):
            self._atlas = by_moments(atlas, record["theta"])
            self._start(with_nuts=True)
            return
        with_nuts = self.restarts > 1 or len(atlas.supports) < _MANY_SUPPORTS or not jumps_suffice(atlas)
        if with_nuts:
            Nuts(atlas.density, atlas.pieces[0].chart)  # It compiles meanwhile.
        self._report("charting", 0, 0)
        for piece, z, *_ in (chain.heaviest for chain in self._chains):
            atlas.split(piece, z)
        atlas.adopt(record["theta"], record["switches"])
        self._start(with_nuts)

    def extend_to(self, goal: int, expected: int, most_work: float) -> Record:
        """All draws since warm-up, once each chain has `goal` of them or the work has run out."""
        if not self._parts:
            self._report("warming up", 0, goal)
            for _ in range(_MOST_WARM_UPS):
                if _divergent_share(self._advance(_WARM_UP, tune=True)) <= MOST_DIVERGENT or self.work > most_work / 4:
                    break
        # Short stretches keep the progress bar moving and the memory for proposals small.
        stretch = affordable(self._atlas, 2e4, 25, 250)
        while self._done < goal and (self.work < most_work or not self._parts):
            self._report("sampling", self._done, expected)
            self._parts.append(self._advance(count := min(stretch, goal - self._done)))
            self._done += count
        return {name: np.concatenate([part[name] for part in self._parts], axis=1) for name in self._parts[0]}

    def _advance(self, count: int, tune: bool = False) -> Record:
        run = np.errstate(all="ignore")(lambda chain: chain.run(count, self._stop, tune))
        records = list(self._pool.map(run, self._chains))
        record = {name: np.stack([each[name] for each in records]) for name in records[0]}
        self._atlas.forget_visitors([chain.state.piece for chain in self._chains])
        if _divergent_share(record) > 0.7 * MOST_DIVERGENT:
            for chain in self._chains:
                chain.step_scale = max(0.7 * chain.step_scale, 0.02)
        return record


def _advice(diagnostics: Diagnostics, draws: int, expected: int, capped: bool) -> str:
    rhat, ess, divergent = diagnostics
    remedy = (
        f"Pass draws={int(np.clip(2 * expected, 4 * draws, 100_000))} to run longer, or narrow the problem with a "
        "smaller library, known= or more data."
        if capped
        else "Leave draws out, so that the fit runs until it converges, or raise it."
    )
    return (
        f"The chains have not converged after {draws} draws each: R-hat is {rhat:.3f} (at most {WORST_RHAT} is good), "
        f"the least effective sample size is {ess:.0f} (at least {LEAST_ESS}), and {divergent:.1%} of steps diverged "
        f"(at most {MOST_DIVERGENT:.0%}). {remedy}"
    )
