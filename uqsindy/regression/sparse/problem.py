"""One equation's linear system b = Gξ, and the evidence by which every solver ranks sets of terms."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

# A misfit that is not noise (quadrature error, a missing term) is smooth, so however many rows show it,
# it is worth only about this many independent ones.
_MISFIT_ROWS = 30
_RIDGE = 1e-14
_FOR_NUMBERS: Any = (math.log, min, max)
_FOR_ARRAYS: Any = (np.log, np.minimum, np.maximum)

Support = tuple[int, ...]


class Problem:
    """`target ≈ design @ ξ`, held as the Gram matrix of the columns and target scaled to unit length.

    Args:
        design: (row, term).
        target: (row,).
        charges: Prior cost of each term in nats, beyond what every term pays.
        tolerance: Share of the target below which a residual is put down to discretisation.
        rows: How many independent rows the system is worth, if fewer than it has.
        whitened: Whether measurement noise leaves independent errors of variance one in the rows.
        products: `design.T @ design`, if it is at hand.
    """

    def __init__(
        self,
        design: np.ndarray,
        target: np.ndarray,
        charges: np.ndarray,
        tolerance: float,
        *,
        rows: float | None = None,
        whitened: bool = False,
        products: np.ndarray | None = None,
    ) -> None:
        self.design, self.target, self.whitened = design, target, whitened
        self.rows = len(target) if rows is None else rows
        self.terms = count = design.shape[1]
        gram = np.empty((count + 1, count + 1))
        gram[:count, :count] = design.T @ design if products is None else products
        gram[count, :count] = gram[:count, count] = target @ design
        gram[count, count] = target @ target
        lengths = np.sqrt(gram.diagonal())
        self.lengths = np.where(lengths > 0, lengths, 1.0)
        self.gram = gram / self.lengths / self.lengths[:, None]
        self.units = self.lengths[-1] / self.lengths[:-1]
        self.costs = charges + max(4.0, 0.5 * np.log(self.rows) + np.log(max(count, 1)))
        self.largest = int(min(count, max(1, 2 * self.rows // 3)))
        self.floor, self._total = tolerance**2, float(self.lengths[-1] ** 2)
        self._few = min(self.rows, _MISFIT_ROWS)
        self._most_from_noise = 1.1 * self.rows + 5 * math.sqrt(self.rows)
        self.known: dict[Support, float] = {}  # What each set of terms leaves unexplained.
        self.walks: dict[Any, list[Support]] = {}  # The sets that each solver has found here.

    def shares(self, support: Iterable[int], ridge: float = 0.0) -> np.ndarray:
        """Least-squares coefficients of the scaled columns in `support`."""
        chosen = np.array(support, dtype=int)
        block = self.gram[chosen[:, None], chosen]
        block.flat[:: len(chosen) + 1] += ridge + _RIDGE
        return np.linalg.solve(block, self.gram[chosen, -1])

    def coefficients(self, support: Support) -> np.ndarray:
        """Least-squares ξ in the user's units, zero outside `support`."""
        xi = np.zeros(self.terms)
        xi[list(support)] = self.shares(support)
        return xi * self.units

    def unexplained(self, support: Support) -> float:
        """Share of the target's sum of squares that `support` leaves."""
        if support not in self.known:
            explained = self.gram[list(support), -1] @ self.shares(support)
            self.known[support] = max(float(self.gram[-1, -1] - explained), 0.0)
        return self.known[support]

    def squares(self, support: Support) -> float:
        """The residual's sum of squares."""
        return self.unexplained(support) * self._total

    def is_noise(self, support: Support) -> bool:
        """Whether a whitened residual is no more than noise and discretisation leave."""
        return bool(self.squares(support) < self._most_from_noise + self.floor * self._total)

    def score(self, support: Support) -> float:
        """Approximate negative log evidence of a set of terms, up to a constant."""
        return float(self.misfit(self.unexplained(support)) + self.costs[list(support)].sum())

    def misfit(self, unexplained: Any) -> Any:
        """Negative log likelihood of a residual: ∫ 1 / (2 `variance`) over its sum of squares."""
        if not self.whitened:
            return 0.5 * min(self.rows, 2 * _MISFIT_ROWS) * np.log(unexplained + self.floor)
        squares = (unexplained + self.floor) * self._total
        few, rows, most = self._few, self.rows, self._most_from_noise
        log, least, greatest = _FOR_NUMBERS if isinstance(squares, float) else _FOR_ARRAYS
        inside = least(greatest(squares, few), most)
        return 0.5 * (
            few * log(least(squares, few) * (1 + greatest(squares - most, 0) * (rows / (few * most))))
            + least(inside, rows)
            + rows * log(greatest(inside, rows))
        )

    def variance(self, unexplained: float) -> float:
        """Variance of a row's error, against which the gain from one more term is judged."""
        few, most = self._few, self._most_from_noise
        squares = (unexplained + self.floor) * self._total
        if not self.whitened:
            return squares / min(self.rows, 2 * _MISFIT_ROWS)
        if squares < self.rows:
            return min(squares / few, 1.0)
        return min(squares, most) / self.rows + max(squares - most, 0) / few
