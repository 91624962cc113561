"""A few long chains on threads, for models that are large or costly."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from ...numerics.threads import usable_cores
from ..charts.atlas import Atlas
from ..draws import Record
from ..importance import affordable, weighted_draws
from .chain import Chain, tries_for
from .diagnostics import MOST_DIVERGENT, divergent_share
from .nuts import Nuts

# NUTS cannot leave a support, so among this many it is the last resort.
_MANY_SUPPORTS = 100
# Jumps alone may do where a turn's tries are worth this many good draws. NUTS then needs only one turn in so many.
_GOOD_TRIES, _NUTS_PERIOD = 4, 4
_NUTS_TRIES = 35  # A short NUTS turn costs as much as this many tries.
_WARM_UP, _MOST_WARM_UPS = 40, 6


def jumps_suffice(atlas: Atlas) -> bool:
    """Whether a turn's tries seem mostly to find a good draw, so that the chains can start without NUTS."""
    if atlas.pieces[0].chart.pooling is not None:  # Each run adds an error, and the test draws are too few to show it.
        return atlas.efficiency > 0.25
    enough = 1 if len(atlas.supports) >= _MANY_SUPPORTS else _GOOD_TRIES
    return atlas.efficiency > 0.4 or atlas.efficiency * tries_for(atlas) > enough


class Chains:
    """Chains that advance together, a stretch at a time, on as many threads as there are cores.

    Attributes:
        first: How many draws in each chain are worth a first look.
    """

    def __init__(
        self, atlas: Atlas, count: int, share: float, rng: np.random.Generator, report: Callable[[str, int, int], None]
    ) -> None:
        self._atlas, self._count, self._rng, self._report = atlas, count, rng, report
        self._pool, self._stop = ThreadPoolExecutor(min(count, usable_cores())), threading.Event()
        self.first, self.restarts = -(-int(np.sqrt(share) * affordable(atlas, 4e5, 640, 1400)) // count), 0
        self._start(with_nuts=not jumps_suffice(atlas))

    def close(self) -> None:
        self._stop.set()
        self._pool.shutdown(wait=False, cancel_futures=True)

    @property
    def work(self) -> float:
        return sum(chain.work for chain in self._chains)

    @property
    def restart_work(self) -> float:
        """Roughly the work of as many draws as so far, once NUTS has joined."""
        chain = self._chains[0]
        return self.work * (1 if self._has_nuts else 1 + _NUTS_TRIES / chain.nuts_period / tries_for(self._atlas))

    def _start(self, with_nuts: bool) -> None:
        atlas, self._has_nuts = self._atlas, with_nuts
        nuts = Nuts(atlas.density, atlas.pieces[0].chart) if with_nuts else None
        period = _NUTS_PERIOD if atlas.efficiency * tries_for(atlas) > 1 else 1
        self._chains = [Chain(atlas, nuts, period, stream) for stream in self._rng.spawn(self._count)]
        self._parts: list[Record] = []
        self._done = 0

    def restarted(self, record: Record) -> "Chains":
        """Chart the places where the chains have lingered, and start afresh. The draws so far count as warm-up.

        NUTS now joins, except that among many supports better charts get a try first.
        """
        atlas, self.restarts = self._atlas, self.restarts + 1
        with_nuts = self.restarts > 1 or len(atlas.supports) < _MANY_SUPPORTS or not jumps_suffice(atlas)
        if with_nuts:
            Nuts(atlas.density, atlas.pieces[0].chart)  # It compiles meanwhile.
        self._report("charting", 0, 0)
        for piece, z, *_ in (chain.heaviest for chain in self._chains):
            atlas.split(piece, z)
        atlas.adopt(record["theta"], record["switches"])
        self._start(with_nuts)
        return self

    def extend_to(self, goal: int, expected: int, most_work: float) -> Record:
        """All draws since warm-up, once each chain has `goal` of them or the work has run out."""
        if not self._parts:
            self._report("warming up", 0, goal)
            for _ in range(_MOST_WARM_UPS):
                if divergent_share(self._advance(_WARM_UP, tune=True)) <= MOST_DIVERGENT or self.work > most_work / 4:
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
        if divergent_share(record) > 0.7 * MOST_DIVERGENT:
            for chain in self._chains:
                chain.step_scale = max(0.7 * chain.step_scale, 0.02)
        return record

    def evidence(self) -> dict[str, float]:
        return weighted_draws(self._atlas, affordable(self._atlas, 1e5, 200, 8000), self._rng).evidence
