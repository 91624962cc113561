"""The linear system b = Gξ that every form builds, and its sparse solution."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .sparse.problem import Problem, Support
from .sparse.solvers import Solver


@dataclass(frozen=True)
class Solution:
    """One equation's coefficients `xi` (term), and the problem on its allowed `terms` that gave them."""

    xi: np.ndarray
    terms: np.ndarray
    problem: Problem
    earlier_misfit: float = 0.0
    ties: tuple["Solution", ...] = ()  # Fits with one term swapped that are as good under their own weights.

    @property
    def support(self) -> Support:
        """Which of the allowed terms are present."""
        return tuple(np.flatnonzero(self.xi[self.terms]).tolist())

    @property
    def score(self) -> float:
        """Negative log evidence, up to a constant."""
        return self.problem.score(self.support)

    @property
    def fits(self) -> bool:
        """Whether noise and discretisation account for the residual."""
        return self.problem.is_noise(self.support)

    @property
    def misfit(self) -> float:
        """The share of the time derivative left unexplained, if that is far more than noise leaves."""
        if self.problem.whitened and self.problem.squares(self.support) > 3 * self.problem.rows + 20:
            return self.problem.unexplained(self.support) ** 0.5
        return self.earlier_misfit

    @property
    def residual(self) -> np.ndarray:
        """What the fit leaves of its problem's target."""
        return self.problem.target - self.problem.design @ self.xi[self.terms]

    @property
    def cost(self) -> float:
        """The prior cost of the terms in nats."""
        return float(self.problem.costs[list(self.support)].sum())

    def swap_to(self, other: "Solution") -> tuple[int, int]:
        """The term that `other` lacks, and the one that it has in its place."""
        return min(set(self.support) - set(other.support)), min(set(other.support) - set(self.support))

    def keeping(self, support: Support) -> "Solution":
        """The least-squares fit of the same problem with other terms."""
        xi = np.zeros_like(self.xi)
        xi[self.terms] = self.problem.coefficients(support)
        return Solution(xi, self.terms, self.problem)


class System:
    """`targets[e] ≈ design @ ξ[:, e]` for each equation e, with every row weighted alike.

    Attributes:
        design: (row, term).
        targets: (equation, row).
        charges: Prior cost of each term in nats.
        tolerance: Share of a target below which a residual is put down to discretisation.
        rows: How many independent rows the system is worth.
    """

    def __init__(
        self, basis: Any, design: np.ndarray, targets: np.ndarray, tolerance: float, rows: float | None = None
    ) -> None:
        self.basis, self.design, self.targets = basis, design, targets
        self.tolerance, self.rows = tolerance, rows
        self.charges = np.maximum(basis.degrees - 1.0, 0.0)

    @cached_property
    def _products(self) -> np.ndarray:
        """All equations share these while their rows are weighted alike."""
        return self.design.T @ self.design

    def solve(self, equation: int, solver: Solver) -> Solution:
        """The sparse fit of one equation."""
        return self._fit(equation, solver, self.design, self.targets[equation], whitened=False)

    def solve_all(self, solver: Solver) -> dict[int, Solution]:
        """The fit of each equation that is sought. In a second-order system x' = x_t is given."""
        return {e: self.solve(e, solver) for e in range(len(self.basis.rates), len(self.targets))}

    def coefficients(self, solutions: dict[int, Solution]) -> np.ndarray:
        """Ξ as (term, equation). A given equation has one allowed term, whose coefficient is 1."""
        xi = self.basis.allowed.astype(float)
        for equation, solution in solutions.items():
            xi[:, equation] = solution.xi
        return xi

    def _fit(self, equation: int, solver: Solver, design: np.ndarray, target: np.ndarray, whitened: bool) -> Solution:
        terms = np.flatnonzero(self.basis.allowed[:, equation])
        columns = design if len(terms) == design.shape[1] else design[:, terms]
        products = self._products[terms[:, None], terms] if design is self.design else None
        problem = Problem(
            columns, target, self.charges[terms], self.tolerance, rows=self.rows, whitened=whitened, products=products
        )
        xi = np.zeros(design.shape[1])
        xi[terms] = solver.solve(problem)
        return Solution(xi, terms, problem)
