"""One Markov chain: Metropolis jumps within and between charts and, where those fall short, NUTS."""

import threading
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from ...numerics.algebra import log_sum_exp
from ..charts.atlas import Atlas
from ..charts.pieces import Piece, shares
from ..charts.proposals import locate, map_draws
from .nuts import MOST_DEPTH, Nuts

_TARGET_ACCEPTANCE = 0.8
# A turn's tries may take this many microseconds, and be this many.
_TURN, _MOST_TRIES = 600, 40
# In microseconds: Python's share of a move, and of a try. A leapfrog step costs as much as so many tries.
_MOVE, _TRY, _LEAPFROG = 500, 4, 5
_BY_ENTRY = 0.04  # A flip often needs a new chart, which takes this long for each entry of its frame.
# A state is heavy, or very heavy, if its importance weight is this many nats above its piece's mean.
_HEAVY, _VERY_HEAVY = 5.5, 7.0
_RECORD = "z", "log_density", "energy", "acceptance_rate", "n_steps", "diverging", "step_size"


class State(NamedTuple):
    """A point z of a piece, the posterior's log density there, and that less the proposal's."""

    piece: Piece
    z: np.ndarray
    log_density: float
    log_weight: float

    @property
    def excess(self) -> float:
        """By how many nats the chart underrates this point."""
        return self.log_weight - self.piece.log_mass


def tries_for(atlas: Atlas) -> int:
    """How many independent draws a turn chooses from."""
    return int(np.clip(min(8 / atlas.efficiency**3, _TURN / (atlas.density.draw_cost + _TRY)), 2, _MOST_TRIES))


class Chain:
    """The atlas must not change while it runs.

    Attributes:
        step_scale: The share of each chart's own pace that NUTS steps at.
        nuts_period: NUTS takes one turn in so many.
        work: Roughly the microseconds spent so far, by count.
        heaviest: The state that its chart has served worst.
    """

    def __init__(self, atlas: Atlas, nuts: Nuts | None, nuts_period: int, rng: np.random.Generator) -> None:
        self._atlas, self._density, self._nuts, self._rng = atlas, atlas.density, nuts, rng
        self._pieces, self._proposal, self._ends = atlas.pieces, atlas.proposal, atlas.ends
        self._charts = [piece.chart for piece in self._pieces]
        self._shares = np.maximum(shares(self._pieces), 1e-300)
        self._log_share = dict(zip(self._pieces, np.log(self._shares).tolist(), strict=True))
        self._cumulative = np.cumsum(self._shares)[:-1]
        self._tries, self._try_cost = tries_for(atlas), self._density.draw_cost + _TRY
        self.step_scale, self.nuts_period, self.work = 1.0, nuts_period, 0.0
        piece = max(self._pieces, key=lambda piece: piece.log_mass)
        # In many dimensions a chart's slight errors add up, but call for no shorter steps.
        self._error_scale = float(np.clip(np.sqrt((len(piece.mode.columns) + atlas.positions.local.size) / 25), 1, 3))
        origin = piece.chart.origin()
        log_density = locate(self._density, [piece.chart], np.zeros(1, int), origin[None]).log_density[0]
        self.state = self.heaviest = self._state(piece, origin, log_density)

    def _state(self, piece: Piece, z: np.ndarray, log_density: float) -> State:
        return State(piece, z, log_density, log_density - float(self._proposal.log_density(z, piece.mode.end)))

    def run(self, count: int, stop: threading.Event, tune: bool = False) -> dict[str, np.ndarray]:
        """Advance, and return each draw's θ, switches and sampler statistics."""
        records, pieces = [], []
        for turn, (offer, rest, total) in enumerate(self._offers(count)):
            if stop.is_set():
                raise KeyboardInterrupt
            self._take_offer(offer, rest, total)
            self._flip()
            stats = self._slide(turn % self.nuts_period == 0, tune)
            records.append((self.state.z, self.state.log_density, *stats))
            pieces.append(self.state.piece)
            if self.state.excess > self.heaviest.excess and self.state.piece.splittable:
                self.heaviest = self.state
        draws = dict(zip(_RECORD, map(np.array, zip(*records, strict=True)), strict=True))
        index = {piece: i for i, piece in enumerate(dict.fromkeys(pieces))}
        which = np.array([index[piece] for piece in pieces])
        theta, switches, log_weight = map_draws([piece.chart for piece in index], which, draws.pop("z"))
        lp = draws.pop("log_density") - log_weight
        return draws | {"theta": theta, "switches": switches, "lp": lp}

    def _offers(self, count: int) -> list[tuple[State, float, float]]:
        """For each turn, one of several independent draws picked by weight, with the weight of the rest and of all."""
        rng, shape = self._rng, (count, self._tries)
        which = np.searchsorted(self._cumulative, rng.random(count * self._tries))
        z = self._proposal.draw(rng, ends := self._ends[which])
        log_density = locate(self._density, self._charts, which, z).log_density
        in_piece = log_density - self._proposal.log_density(z, ends)
        log_weights = (in_piece - np.log(self._shares[which])).reshape(shape)
        picked = (log_weights + rng.gumbel(size=shape)).argmax(axis=1) + self._tries * np.arange(count)
        total = log_sum_exp(log_weights)
        log_weights.flat[picked] = -np.inf
        self.work += len(z) * self._try_cost
        offers = map(State, (self._pieces[i] for i in which[picked]), z[picked], log_density[picked], in_piece[picked])
        return list(zip(offers, log_sum_exp(log_weights), total, strict=True))

    def _take_offer(self, offer: State, rest: float, total: float) -> None:
        """Multiple-try Metropolis with independent proposals."""
        if (log_share := self._log_share.get(self.state.piece)) is None:
            return
        if total - np.logaddexp(rest, self.state.log_weight - log_share) > -self._rng.exponential():
            self.state = offer

    def _flip(self) -> None:
        """Switch one term, to or from a support outside the atlas. This keeps every support within reach.

        Both supports are weighed at the same points: this z, and as many fresh ones as fill a batch. The chain
        then takes one of them by weight, so that it also moves where the flip fails.
        """
        atlas, rng, piece = self._atlas, self._rng, self.state.piece
        if not len(here := piece.mode.switches):
            return
        if (term := int(atlas.flip_chances(here).cumsum().searchsorted(rng.random()))) == len(here):
            return
        there = here ^ (np.arange(len(here)) == term)
        ours, theirs = atlas.support(here).pieces, atlas.support(there).pieces
        other = theirs[chosen := rng.choice(len(theirs), p=shares(theirs))]
        back = atlas.flip_chances(there)[term] * shares(ours)[ours.index(piece)]
        log_hastings = np.log(back / (atlas.flip_chances(here)[term] * shares(theirs)[chosen]))

        count, end = self._density.batch // 2, max(piece.mode.end, other.mode.end)
        z = np.vstack([self.state.z, self._proposal.draw(rng, np.full(count - 1, end))])
        located = locate(self._density, [piece.chart, other.chart], np.repeat([0, 1], count), np.vstack([z, z]))
        log_density = located.log_density.reshape(2, count)
        log_weights = log_density - self._proposal.log_density(z, end)
        side = int(np.diff(log_sum_exp(log_weights))[0] + log_hastings > -rng.exponential())
        picked = (log_weights[side] + rng.gumbel(size=count)).argmax()
        self.state = self._state((piece, other)[side], z[picked], log_density[side, picked])
        self.work += 3 * _MOVE + 2 * count * self._try_cost + _BY_ENTRY * piece.chart.frame.size

    def _slide(self, due: bool, tune: bool) -> tuple[float, ...]:
        """One NUTS transition, bold or careful, or none; and its statistics.

        Independent draws cannot dislodge a heavy state, and bold steps stall there. So there NUTS also runs out of
        turn, and more often with short, careful steps. A Metropolis test pays for that preference.
        """
        rng, (piece, z, log_density, _) = self._rng, self.state
        chances = (0.0, 0.0) if self._nuts is None else self._chances(self.state, due)
        if self._nuts is None or (luck := rng.random()) >= sum(chances):  # The energy is that of a fresh momentum.
            return rng.chisquare(len(z)) / 2 - log_density, np.nan, 0, False, np.nan
        pace, careful = min(self.step_scale * piece.pace, 1), int(luck > chances[0])
        step_size = (
            np.sqrt(pace) * np.exp(rng.uniform(-3.3, -1.5)) if careful else pace * np.exp(rng.uniform(-0.8, 0.2))
        )
        move = self._nuts(piece.chart, z, step_size, MOST_DEPTH - 2 * (not careful), rng)
        moved = self._state(piece, move.z, move.log_density)
        if rng.random() * chances[careful] < self._chances(moved, due)[careful]:
            self.state = moved
        if tune and not careful:
            self.step_scale = min(
                self.step_scale * np.exp((move.acceptance_rate - _TARGET_ACCEPTANCE) / 3), self._error_scale
            )
        self.work += _MOVE + move.n_steps * _LEAPFROG * self._try_cost
        return *move[2:], step_size

    def _chances(self, state: State, due: bool) -> tuple[float, float]:
        """Of a bold transition, and of a careful one."""
        care = 0.02 + 0.85 * expit((state.excess - _VERY_HEAVY * self._error_scale) / 1.5)
        either = 1 if due else expit((state.excess - _HEAVY * self._error_scale) / 1.1)
        return either * (1 - care), either * care
