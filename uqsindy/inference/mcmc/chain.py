"""One Markov chain: NUTS within a chart, alternating with Metropolis jumps between charts."""

import threading

import numpy as np
from scipy.special import expit

from ...numerics.algebra import log_sum_exp
from ..charts.atlas import Atlas
from ..charts.pieces import Piece, shares
from ..charts.proposals import locate, map_draws
from .nuts import MOST_DEPTH, Nuts

_TARGET_ACCEPTANCE = 0.8
_HOPS, _FAR = 8, 2.5
_RECORD = "z", "log_density", "energy", "acceptance_rate", "n_steps", "diverging", "step_size"


class Chain:
    """Its state is a piece and the coordinates z. The atlas must not change while it runs.

    Attributes:
        step_scale: The share of each chart's own pace that NUTS steps at.
        nuts_period: NUTS takes one turn in so many.
    """

    def __init__(self, atlas: Atlas, nuts: Nuts, rng: np.random.Generator) -> None:
        self._atlas, self._density, self._nuts, self._rng = atlas, atlas.density, nuts, rng
        self._pieces, self._proposal, self._ends = atlas.pieces, atlas.proposal, atlas.ends
        self._charts = [piece.chart for piece in self._pieces]
        self._shares = np.maximum(shares(self._pieces), 1e-300)
        self._log_share = dict(zip(self._pieces, np.log(self._shares), strict=True))
        self._cumulative = np.cumsum(self._shares)[:-1]
        efficiency, cost = atlas.efficiency, self._density.cost
        self._tries = int(np.clip(min(8 / efficiency**3, 600 / (cost + 5)), 2, 40))
        self.step_scale, self._scales = 1.0, len(atlas.positions.scales)
        self.piece = max(self._pieces, key=lambda piece: piece.log_mass)
        # In many dimensions a chart's slight errors add up. They call for no shorter steps, and they cancel
        # between charts at a fixed z.
        self._error_scale = float(
            np.clip(np.sqrt((len(self.piece.mode.columns) + atlas.positions.local.size) / 25), 1, 3)
        )
        self._hops = len(self._pieces) > 1 and efficiency < 0.4 and self._error_scale > 1
        # Where a turn's tries mostly find a good draw, NUTS takes only some turns, and fewer if gradients are dear.
        # No try reaches far into a horseshoe's tails.
        enough = efficiency > 0.4 or (efficiency * self._tries > 5 and not len(atlas.positions.roles["hyper"]))
        self.nuts_period = int(np.clip(cost / 25, 4, 40)) if enough else 1
        self._z = self.piece.chart.origin()
        self._log_density = self._at(self.piece)

    def _at(self, piece: Piece) -> float:
        return float(locate(self._density, [piece.chart], np.zeros(1, int), self._z[None]).log_density[0])

    def run(self, count: int, stop: threading.Event, tune: bool = False) -> dict[str, np.ndarray]:
        """Advance, and return each draw's θ, switches and sampler statistics."""
        records, pieces = [], []
        for turn, offer in enumerate(zip(*self._offers(count), strict=True)):
            if stop.is_set():
                raise KeyboardInterrupt
            self._take_offer(*offer)
            # Where one chart falls short its neighbours' do too, so that far from the centre only a hop gets across.
            if self._hops or (len(self._pieces) > 1 and np.abs(self._z[: self._scales]).max(initial=0) > _FAR):
                self._hop()
            self._flip()
            stats = self._slide(turn % self.nuts_period == 0, tune)
            records.append((self._z, self._log_density, *stats))
            pieces.append(self.piece)
        draws = dict(zip(_RECORD, map(np.array, zip(*records, strict=True)), strict=True))
        index = {piece: i for i, piece in enumerate(dict.fromkeys(pieces))}
        which = np.array([index[piece] for piece in pieces])
        theta, switches, log_weight = map_draws([piece.chart for piece in index], which, draws.pop("z"))
        lp = draws.pop("log_density") - log_weight
        return draws | {"theta": theta, "switches": switches, "lp": lp}

    def _slide(self, due: bool, tune: bool) -> tuple[float, ...]:
        """One NUTS transition, bold or careful, or none; and its statistics.

        Where the chart is far off, independent draws cannot dislodge the chain and bold steps stall. There NUTS
        also runs out of turn, and more often with short, careful steps. A Metropolis test pays for that preference.
        """
        rng, chances = self._rng, self._chances(self._z, self._log_density, due)
        kind = int(np.searchsorted(np.cumsum(chances), rng.random()))
        if kind == len(chances):  # The energy is then that of a fresh momentum.
            return rng.chisquare(len(self._z)) / 2 - self._log_density, np.nan, 0, False, np.nan
        pace, careful = min(self.step_scale * self.piece.pace, 1), kind == 1
        step_size = (
            np.sqrt(pace) * np.exp(rng.uniform(-3.3, -1.5)) if careful else pace * np.exp(rng.uniform(-0.8, 0.2))
        )
        move = self._nuts(self.piece.chart, self._z, step_size, MOST_DEPTH - 2 * (not careful), rng)
        if rng.random() * chances[kind] < self._chances(move.z, move.log_density, due)[kind]:
            self._z, self._log_density = move.z, move.log_density
        if tune and not careful:
            self.step_scale = min(
                self.step_scale * np.exp((move.acceptance_rate - _TARGET_ACCEPTANCE) / 3), self._error_scale
            )
        return *move[2:], step_size

    def _chances(self, z: np.ndarray, log_density: float, due: bool) -> np.ndarray:
        """Of a bold transition, and of a careful one."""
        excess = log_density - self._proposal.log_density(z, self.piece.mode.end) - self.piece.log_mass
        care = 0.02 + 0.85 * expit((excess - 7 * self._error_scale) / 1.5)
        return np.array([1 - care, care]) * (1 if due else expit((excess - 5.5 * self._error_scale) / 1.1))

    def _offers(self, count: int) -> tuple[np.ndarray, ...]:
        """For each turn, one of several independent draws picked by weight, with the weight of the rest and of all."""
        rng, shape = self._rng, (count, self._tries)
        which = np.searchsorted(self._cumulative, rng.random(count * self._tries))
        z = self._proposal.draw(rng, ends := self._ends[which])
        log_density = locate(self._density, self._charts, which, z).log_density
        log_weights = (log_density - self._proposal.log_density(z, ends) - np.log(self._shares[which])).reshape(shape)
        picked = (log_weights + rng.gumbel(size=shape)).argmax(axis=1) + self._tries * np.arange(count)
        total = log_sum_exp(log_weights)
        log_weights.flat[picked] = -np.inf
        return which[picked], z[picked], log_density[picked], log_sum_exp(log_weights), total

    def _take_offer(self, which: int, z: np.ndarray, log_density: float, rest: float, total: float) -> None:
        """Multiple-try Metropolis with independent proposals."""
        if self.piece in self._log_share:
            proposal = self._proposal.log_density(self._z, self.piece.mode.end) + self._log_share[self.piece]
            weight = self._log_density - proposal
            if total - np.logaddexp(rest, weight) > -self._rng.exponential():
                self.piece, self._z, self._log_density = self._pieces[which], z, log_density

    def _hop(self) -> None:
        """Choose by weight between this piece and some drawn at random, with z held fixed."""
        if self.piece in self._log_share:
            which = np.searchsorted(self._cumulative, self._rng.random(_HOPS))
            log_density = locate(self._density, self._charts, which, np.tile(self._z, (_HOPS, 1))).log_density
            others, own = log_density - np.log(self._shares[which]), self._log_density - self._log_share[self.piece]
            if (picked := (np.append(others, own) + self._rng.gumbel(size=_HOPS + 1)).argmax()) < _HOPS:
                self.piece, self._log_density = self._pieces[which[picked]], log_density[picked]

    def _flip(self) -> None:
        """Switch one term, to or from a support outside the atlas. This keeps every support within reach."""
        atlas, here = self._atlas, self.piece.mode.switches
        if not len(here):
            return
        term = int(np.searchsorted(np.cumsum(atlas.flip_chances(here)), self._rng.random()))
        if term == len(here):
            return
        there = here ^ (np.arange(len(here)) == term)
        ours, theirs = atlas.support(here).pieces, atlas.support(there).pieces
        chosen = self._rng.choice(len(theirs), p=shares(theirs))
        back = atlas.flip_chances(there)[term] * shares(ours)[ours.index(self.piece)]
        log_hastings = np.log(back / (atlas.flip_chances(here)[term] * shares(theirs)[chosen]))
        if (log_density := self._at(theirs[chosen])) - self._log_density + log_hastings > -self._rng.exponential():
            self.piece, self._log_density = theirs[chosen], log_density
