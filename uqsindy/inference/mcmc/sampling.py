"""Run several chains on threads until they have converged."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from arviz_stats.base import array_stats

from ...numerics.threads import usable_cores
from ..charts.atlas import Atlas
from ..charts.pieces import Piece
from ..draws import Draws
from ..importance import RESAMPLED_DRAWS, affordable, importance_sample, mend, weighted_draws
from .chain import Chain
from .nuts import Nuts

WORST_RHAT, LEAST_ESS, MOST_DIVERGENT = 1.01, 400, 0.01
_STUCK_RHAT, _HOPELESS_RHAT = 1.1, 1.5
_MOST_REGROWTHS = 2
# Where the density is cheap, a turn of a chain takes as long as a hundred weighted draws. After this many turns,
# or if twice as many are in prospect, those are tried instead.
_PATIENCE = 4000
_TAILS = 0.05, 0.95  # The ends of the 90% intervals that results quote.

Record = dict[str, np.ndarray]


class Diagnostics(NamedTuple):
    """The worst over Ξ, x0, the noise scales and the inner parameters. `min_ess` is over bulk and tails."""

    max_rhat: float
    min_ess: float
    divergent_share: float

    def suffice(self, share: float) -> bool:
        """Whether the draws have converged well enough for a part that holds this share of the posterior."""
        mixed = share * (self.max_rhat - 1) <= WORST_RHAT - 1 and self.min_ess >= share * LEAST_ESS
        return mixed and share * self.divergent_share <= MOST_DIVERGENT


def _divergent_share(record: Record) -> float:
    """Among the turns that took a NUTS step."""
    return float(record["diverging"].sum() / max(np.count_nonzero(record["n_steps"]), 1))


def _series(atlas: Atlas, theta: np.ndarray, switches: np.ndarray) -> np.ndarray:
    """Every unknown in the user's units, as (unknown, chain, draw)."""
    values = atlas.density.space.unknowns.values(theta, switches)
    return np.concatenate([value.reshape(*theta.shape[:2], -1) for value in values], axis=-1).transpose(2, 0, 1)


def diagnose(atlas: Atlas, record: Record) -> Diagnostics:
    series = _series(atlas, record["theta"], record["switches"])
    series, divergent = series[np.ptp(series, axis=(1, 2)) > 0], _divergent_share(record)
    if not len(series) or series.shape[-1] < 8:
        return Diagnostics(np.inf, 0.0, divergent)
    # R-hat needs two chains, so a lone one is compared with itself.
    apart = series if series.shape[1] > 1 else series[..., : series.shape[-1] // 2 * 2].reshape(len(series), 2, -1)
    sizes = array_stats.ess(series), array_stats.ess(series, method="tail", prob=_TAILS)
    return Diagnostics(float(np.nanmax(array_stats.rhat(apart))), float(np.nanmin(sizes)), divergent)


def sample(
    atlas: Atlas,
    nuts: Nuts,
    chains: int,
    draws: int | None,
    rng: np.random.Generator,
    report: Callable[[str, int, int], None],
    share: float = 1.0,
) -> Draws:
    """Take `draws` in each chain or, if that is None, as many as convergence needs, up to a cap."""
    goal = draws or -(-int(np.sqrt(share) * affordable(atlas, 4e5, 640, 1400)) // chains)
    cap = draws or -(-affordable(atlas, 2e6, 4000, 40_000) // chains)
    with _Chains(atlas, nuts, chains, rng, report) as walkers:
        regrowths, may_switch = 0, draws is None and atlas.density.is_cheap
        while True:
            record = walkers.extend_to(goal)
            diagnostics = diagnose(atlas, record)
            far_off = diagnostics.max_rhat > _HOPELESS_RHAT or diagnostics.min_ess * cap / goal < share * LEAST_ESS / 4
            hopeless = goal >= cap / 8 and far_off
            if diagnostics.suffice(share):
                break
            needed = chains * goal * share * LEAST_ESS / max(diagnostics.min_ess, 1)
            if may_switch and max(needed / 2, chains * goal) > _PATIENCE:
                if (weighted := _weighted_instead(atlas, record, diagnostics, share, rng)) is not None:
                    return weighted
                may_switch = False
                walkers.restart()
            # Chains that dwell outside the atlas have found what the search missed. Chart that, and start afresh.
            elif regrowths < _MOST_REGROWTHS and atlas.adopt(record["theta"], record["switches"]):
                regrowths += 1
                walkers.restart()
            elif regrowths < _MOST_REGROWTHS and draws is None and diagnostics.max_rhat > _STUCK_RHAT:
                # A chain is stuck where its chart is poor. Improve the charts that the chains are in.
                for piece in walkers.pieces:
                    if piece in atlas.pieces:
                        atlas.split(piece)
                regrowths += 1
                walkers.restart()
                walkers.lean_on_nuts()
            elif hopeless or goal >= cap:
                break
            else:
                if diagnostics.min_ess < 0.05 * chains * goal:
                    walkers.lean_on_nuts()
                goal = min(goal + goal // 3 + 1, cap)
    evidence = weighted_draws(atlas, affordable(atlas, 3e4, 64, 4000), rng).evidence
    theta, switches = record.pop("theta"), record.pop("switches")
    failure = None if diagnostics.suffice(share) else _advice(diagnostics, goal, draws is None)
    return Draws(theta, switches, record, evidence | diagnostics._asdict(), failure)


def _weighted_instead(
    atlas: Atlas, record: Record, diagnostics: Diagnostics, share: float, rng: np.random.Generator
) -> Draws | None:
    """Importance draws from an atlas that has learnt from slow chains, if they are enough and agree with the chains."""
    outside = atlas.share_outside(record["switches"])
    atlas.adopt(record["theta"], record["switches"])
    mend(atlas, rng)
    chains = len(record["lp"])
    draws = importance_sample(atlas, (chains, -(-RESAMPLED_DRAWS // chains)), rng, share=share, unreached=outside)
    ours, theirs = _series(atlas, draws.theta, draws.switches), _series(atlas, record["theta"], record["switches"])
    middle = np.median(ours, axis=(1, 2), keepdims=True)
    gaps = np.abs((ours > middle).mean(axis=(1, 2)) - (theirs > middle).mean(axis=(1, 2)))
    if (
        draws.failure
        or draws.facts["importance_ess"] < share * LEAST_ESS
        or gaps.max() > 2 / np.sqrt(diagnostics.min_ess)
    ):
        return None
    return replace(draws, facts=draws.facts | {"resampled": 1})


class _Chains(AbstractContextManager):
    """Chains that advance together, a stretch at a time, on as many threads as there are cores."""

    def __init__(
        self, atlas: Atlas, nuts: Nuts, count: int, rng: np.random.Generator, report: Callable[[str, int, int], None]
    ) -> None:
        self._new = lambda: [Chain(atlas, nuts, stream) for stream in rng.spawn(count)]
        # Short stretches keep the progress bar moving and the memory for proposals small.
        self._stretch, self._report = affordable(atlas, 2e4, 25, 250), report
        self._pool, self._stop = ThreadPoolExecutor(min(count, usable_cores())), threading.Event()
        self._forget = atlas.forget_visitors
        self.restart()

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._pool.shutdown(wait=False, cancel_futures=True)

    @property
    def pieces(self) -> list[Piece]:
        """Where each chain is."""
        return [chain.piece for chain in self._chains]

    def restart(self) -> None:
        self._chains, self._done = self._new(), 0
        self._parts: list[Record] = []

    def lean_on_nuts(self) -> None:
        for chain in self._chains:
            chain.nuts_period = -(-chain.nuts_period // 2)

    def extend_to(self, goal: int) -> Record:
        """All draws since warm-up, once each chain has `goal` of them."""
        if not self._parts:
            self._report("warming up", 0, goal)
            for _ in range(6):
                if _divergent_share(self._advance(min(self._stretch, 40), tune=True)) <= MOST_DIVERGENT:
                    break
        while self._done < goal:
            self._report("sampling", self._done, goal)
            self._parts.append(self._advance(count := min(self._stretch, goal - self._done)))
            self._done += count
        return {name: np.concatenate([part[name] for part in self._parts], axis=1) for name in self._parts[0]}

    def _advance(self, count: int, tune: bool = False) -> Record:
        run = np.errstate(all="ignore")(lambda chain: chain.run(count, self._stop, tune))
        records = list(self._pool.map(run, self._chains))
        record = {name: np.stack([each[name] for each in records]) for name in records[0]}
        self._forget(self.pieces)
        if _divergent_share(record) > 0.7 * MOST_DIVERGENT:
            for chain in self._chains:
                chain.step_scale = max(0.7 * chain.step_scale, 0.02)
        return record


def _advice(diagnostics: Diagnostics, draws: int, capped: bool) -> str:
    rhat, ess, divergent = diagnostics
    remedy = (
        f"Pass draws={4 * draws} to run longer, or narrow the problem with a smaller library, known= or more data."
        if capped
        else "Leave draws out, so that the fit runs until it converges, or raise it."
    )
    return (
        f"The chains have not converged after {draws} draws each: R-hat is {rhat:.3f} (at most {WORST_RHAT} is good), "
        f"the least effective sample size is {ess:.0f} (at least {LEAST_ESS}), and {divergent:.1%} of steps diverged "
        f"(at most {MOST_DIVERGENT:.0%}). {remedy}"
    )
