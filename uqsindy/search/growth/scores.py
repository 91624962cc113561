"""The evidence for many offers in one linear problem, each beside the other terms that suit it best.

A new form usually replaces the terms that mimicked it. So each offer is scored beside several *choices* of which
movable terms are present. All coefficients have standard normal priors.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from .columns import WIDTH, Products

# For how many offers the best choice is sought, from each start, and for how many the second best is proposed too.
_CLIMBERS, _SECOND_CHANCES = 6, 2
# Rounding may leave a normal matrix indefinite by this share of its diagonal.
_JITTER = 1e-12
_COEFFICIENT_SIZES = 0.01, 10.0


class Movable(NamedTuple):
    """Terms that may come and go: the unknowns that each `carries` (term, unknown), and its prior log odds."""

    carries: np.ndarray
    log_odds: np.ndarray
    is_added: np.ndarray


class Proposal(NamedTuple):
    """A cell and its coefficient, the other unknowns, and the gain in log evidence. The cell may be None."""

    cell: int | None
    coefficient: float
    theta: np.ndarray
    support: np.ndarray
    gain: float


class Scores:
    """Scores the cells of all offers, and one more that is empty and stands for adding nothing.

    Args:
        starts, log_prior: Where each offer's cells begin, and each cell's prior log odds.
    """

    def __init__(
        self, products: Products, starts: np.ndarray, log_prior: np.ndarray, support: np.ndarray, movable: Movable
    ) -> None:
        self._carries, self._odds, self._is_added = movable
        self._fixed = support & ~self._carries.any(axis=0)
        self._now = np.asarray((self._carries <= support).all(axis=1))
        self._normal = products.others + np.diag(1 + _JITTER * products.others.diagonal())
        gram, self._cross = (np.pad(part, ((0, 0), (0, 0), (0, 1))) for part in (products.own, products.cross))
        self._gram = gram + np.eye(WIDTH)[..., None] * (1 + _JITTER * gram)
        self._starts, self._log_prior = np.append(starts, len(log_prior)), np.append(log_prior, 0)
        self._scores: dict[bytes, np.ndarray] = {}

    def _support(self, choice: np.ndarray) -> np.ndarray:
        return self._fixed | (choice @ self._carries)

    def _score(self, choice: np.ndarray) -> np.ndarray:
        """The log evidence of every cell beside these terms, up to a constant."""
        if (key := choice.tobytes()) not in self._scores:
            at = np.flatnonzero(self._support(choice))
            root = np.linalg.cholesky(self._normal[np.ix_(at, at)])
            inverse = solve_triangular(root, np.eye(len(at)), lower=True, check_finite=False) if len(at) else root
            fitted, along = inverse @ self._normal[at, -1], np.tensordot(inverse, self._cross[at], 1)
            gram = self._gram - np.einsum("kic,kjc->ijc", along, along)
            pull = self._cross[-1] - np.tensordot(fitted, along, 1)
            score = self._log_prior + fitted @ fitted / 2 - np.log(root.diagonal()).sum() + self._odds @ choice
            # A move within the cell changes the term in proportion to its coefficient, which a first pass finds.
            size = np.clip(np.abs(_summed_out(gram, pull, 1.0)[1]), *_COEFFICIENT_SIZES)
            score = score + _summed_out(gram, pull, size)[0]
            self._scores[key] = np.nan_to_num(score, nan=-np.inf, neginf=-np.inf)
        return self._scores[key]

    def _by_offer(self, scores: np.ndarray) -> np.ndarray:
        """Scores (..., cell) with the inner unknowns summed out."""
        return np.logaddexp.reduceat(scores, self._starts, axis=-1)

    def _best_cell(self, offer: int, choice: np.ndarray) -> int:
        scores = self._score(choice)
        start, end = np.append(self._starts, len(scores))[offer : offer + 2]
        return int(start + scores[start:end].argmax())

    def _joint(self, cell: int, at: np.ndarray) -> np.ndarray:
        """The normal matrix of a cell's columns, then of the unknowns `at`, then of the target."""
        at = np.append(at, -1)
        cross = self._cross[at, :, cell]
        return np.block([[self._gram[..., cell], cross.T], [cross, self._normal[np.ix_(at, at)]]])

    def _climb(self, cell: int, choice: np.ndarray) -> np.ndarray:
        """Add and drop terms beside one cell, while that raises the evidence."""
        at = np.flatnonzero(self._fixed | self._carries.any(axis=0))
        joint, flips = self._joint(cell, at), np.eye(len(choice) + 1, len(choice), -1, dtype=bool)
        joint[-1, -1] *= 2  # It takes no part in the evidence, and must not stop the factorisation.
        for _ in range(2 * len(choice)):
            choices = choice ^ flips
            used = np.pad(self._support(choices)[:, at], ((0, 0), (WIDTH, 1)), constant_values=True)
            roots = np.linalg.cholesky(np.where(used[:, None] & used[..., None], joint, np.eye(len(joint))))
            volumes = np.log(roots.diagonal(axis1=1, axis2=2)[:, :-1]).sum(axis=1)
            if not (best := ((roots[:, -1, :-1] ** 2).sum(axis=1) / 2 - volumes + choices @ self._odds).argmax()):
                break
            choice = choices[best]
        return choice

    def _ranked(self, count: int) -> list[tuple[int, np.ndarray]]:
        """The best offers so far, each with the choice that suits it."""
        choices, table = list(self._scores), self._by_offer(np.array(list(self._scores.values())))
        best = table.argmax(axis=0)
        return [(i, np.frombuffer(choices[best[i]], bool)) for i in np.argsort(-table.max(axis=0))[:count]]

    def best(self, count: int) -> list[Proposal]:
        """The most promising changes."""
        now, own, flips = self._now, ~self._is_added, np.eye(len(self._now), dtype=bool)
        for choice in (now, now & own, *(now ^ flips[now]), now & False, *flips[own & (self._odds > -1)]):
            self._score(choice)
        starts = [(len(self._starts) - 1, now)]
        # What fits best beside all the model's own terms may make several of them needless.
        for choice in {each.tobytes(): each for each in (own, own | now)}.values():
            starts += [(offer, choice) for offer in np.argsort(-self._by_offer(self._score(choice)))[:_CLIMBERS]]
        for offer, choice in starts + self._ranked(_CLIMBERS):
            self._score(self._climb(self._best_cell(offer, choice), choice))
        ranked = self._ranked(count)
        # The choice that seems to suit an offer best may owe that to the linearisation.
        for offer, _ in ranked[:_SECOND_CHANCES]:
            by_choice = sorted(self._scores, key=lambda key: -self._by_offer(self._scores[key])[offer])
            ranked += [(offer, np.frombuffer(key, bool)) for key in by_choice[1:2]]
        return [self._proposal(*each) for each in ranked]

    def _proposal(self, offer: int, choice: np.ndarray) -> Proposal:
        """The coefficients are those for the centre of the offer's best cell."""
        cell, support = self._best_cell(offer, choice), self._support(choice)
        joint = self._joint(cell, np.flatnonzero(support))
        joint = np.delete(np.delete(joint, slice(1, WIDTH), 0), slice(1, WIDTH), 1)
        fitted, theta = np.linalg.solve(joint[:-1, :-1], joint[:-1, -1]), np.zeros(len(support))
        theta[support] = fitted[1:]
        gain = self._by_offer(self._score(choice))[offer] - self._score(self._now)[-1]
        return Proposal(cell if cell < self._starts[-1] else None, fitted[0], theta, support, gain)


def _summed_out(gram: np.ndarray, pull: np.ndarray, size: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's gain in log evidence and its coefficient, if its moves have the prior sd `size`.

    `gram` holds standard normal priors already.
    """
    gain = np.zeros(pull.shape[-1])
    for last in range(WIDTH - 1, -1, -1):
        precision = size**-2.0 if last else 1.0
        pivot = np.maximum(gram[last, last] - 1, 0) + precision
        gain += (pull[last] ** 2 / pivot - np.log(pivot / precision)) / 2
        mean, slope = pull[last] / pivot, gram[last, :last] / pivot
        gram, pull = gram[:last, :last] - slope[:, None] * gram[last, :last], pull[:last] - slope * pull[last]
    return gain, mean
