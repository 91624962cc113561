"""The evidence for sets of terms in a linear model with standard normal priors."""

import heapq
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr

from ..model.priors.switches import SwitchPrior
from ..numerics.algebra import invert, log_det, triangle

# A column is nearly dependent if the present ones explain all but this share of its squared norm.
_DEPENDENT = 1e-4


class Neighbourhood(NamedTuple):
    """A support's log evidence and posterior mean, and the gain in log evidence from each move.

    `flips` adds or drops each column. `swaps` is (present column, column): drop the one and add the other.
    """

    support: np.ndarray
    evidence: float
    mean: np.ndarray
    flips: np.ndarray
    swaps: np.ndarray

    def best_moves(self, count: int) -> list[tuple[float, np.ndarray]]:
        """The gains and supports of the most promising flips and swaps."""
        gains, present, size = np.append(self.flips, self.swaps), np.flatnonzero(self.support), len(self.flips)
        moves = []
        for move in np.argsort(-gains)[:count]:
            if gains[move] > -np.inf:
                support = self.support.copy()
                support[move % size] ^= True
                if move >= size:
                    support[present[move // size - 1]] = False
                moves.append((float(gains[move]), support))
        return moves


class LinearEvidence:
    """The log likelihood -½‖root θ - target‖², held as `system` = [root, target].

    `prior` is on which columns are present. Those marked `positive` have half-normal priors.
    """

    def __init__(self, system: np.ndarray, prior: SwitchPrior, positive: np.ndarray) -> None:
        self.system, self.positive, self.required = system, positive, prior.probability == 1
        self._prior = prior
        self._unit, self._norms = np.eye(len(positive), len(positive) + 1), (system**2).sum(axis=0)
        self._seen: dict[bytes, Neighbourhood] = {}

    def around(self, support: np.ndarray) -> Neighbourhood:
        if (key := support.tobytes()) not in self._seen:
            if len(self._seen) * self._unit.size > 1e7:
                self._seen.clear()
            self._seen[key] = self._solve(support)
        return self._seen[key]

    def _solve(self, support: np.ndarray) -> Neighbourhood:
        present = np.flatnonzero(support)
        # The prior's rows for absent columns are orthogonal to the rest, and only add 1 to those columns' norms.
        table = np.concatenate([self.system, self._unit[present]])
        root = triangle(table[:, present])
        inverse = invert(root)
        frame = table[:, present] @ inverse
        along = frame.T @ table
        norms = self._norms - (along**2).sum(axis=0)
        # Rounding spoils that difference for nearly dependent columns, so they and the target are projected twice.
        close = np.flatnonzero(np.append(norms[:-1] < _DEPENDENT * self._norms[:-1], True))
        rest = table[:, close] - frame @ along[:, close]
        again = frame.T @ rest
        rest -= frame @ again
        along[:, close] += again
        pulls, slopes = rest[:, -1] @ table, inverse @ along
        norms[close], pulls[close] = (rest**2).sum(axis=0), rest[:, -1] @ rest
        variance, mean, slopes = (inverse**2).sum(axis=1), slopes[:, -1], slopes[:, :-1]
        norms, pulls = np.maximum(norms[:-1], 0) + 1, pulls[:-1]

        odds = self._prior.log_odds(support)
        kept = odds[present] + self._gain(mean / variance, 1 / variance, present)
        drops = np.where(self.required[present], -np.inf, -kept)
        flips = odds + self._gain(pulls, norms, slice(None))
        flips[present] = drops
        freed = slopes / variance[:, None]
        swaps = drops[:, None] + odds + self._gain(pulls + freed * mean[:, None], norms + freed * slopes, slice(None))
        swaps[:, present] = -np.inf

        evidence = -(rest[:, -1] ** 2).sum() / 2 - log_det(root) + self._prior.log_prob(support)
        evidence += np.sum(self._sign_gain(mean / np.sqrt(variance), present))
        means = np.zeros(len(support))
        means[present] = mean
        return Neighbourhood(support, float(evidence), means, flips, swaps)

    def _gain(self, pull: np.ndarray, precision: np.ndarray, columns: np.ndarray | slice) -> np.ndarray:
        score = pull / np.sqrt(precision)
        return (score**2 - np.log(precision)) / 2 + self._sign_gain(score, columns)

    def _sign_gain(self, score: np.ndarray, columns: np.ndarray | slice) -> np.ndarray | float:
        return self.positive[columns] * (log_ndtr(score) + np.log(2)) if self.positive.any() else 0.0

    def pruned(self) -> np.ndarray:
        """What is left of the full model when its least useful columns are dropped in turn."""
        support = np.ones(len(self.required), bool)
        while useless := np.count_nonzero((gains := np.where(support, self.around(support).flips, 0)) > 0):
            support = support.copy()
            support[np.argsort(-gains)[: max(1, useless // 8)]] = False
        return support

    def best_supports(self, starts: Iterable[np.ndarray], count: int, patience: int = 10) -> list[Neighbourhood]:
        """Go best-first from each start, until `patience` steps bring no gain, and return the best seen."""
        visited: dict[bytes, float] = {}
        for start in starts:
            queue, best, idle = [(0.0, start.tobytes())], -np.inf, 0
            while queue and idle < patience:
                key = heapq.heappop(queue)[1]
                idle += 1
                if key in visited:
                    continue
                here = self.around(np.frombuffer(key, bool))
                visited[key] = here.evidence
                if here.evidence > best:
                    best, idle = here.evidence, 0
                for gain, support in here.best_moves(6):
                    if support.tobytes() not in visited:
                        heapq.heappush(queue, (-here.evidence - gain, support.tobytes()))
        best_keys = sorted(visited, key=lambda key: -visited[key])[:count]
        return [self.around(np.frombuffer(key, bool)) for key in best_keys]
