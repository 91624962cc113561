"""Sparse solvers for b = Gξ. Each walks a path of penalties and keeps the terms with the best evidence.

Columns and target are scaled to unit length first, so penalties are free of units. A term's *share* is its
coefficient after that scaling: the size of its contribution relative to the time derivative.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ...errors import ModelError, ignoring
from .problem import Problem, Support
from .subsets import best_of_each_size, pruned


@dataclass(frozen=True)
class Path:
    """A solver's fits: `coefficients` and `shares` are (step, term), and `chosen` is the step kept."""

    knob: str
    values: np.ndarray
    coefficients: np.ndarray
    shares: np.ndarray
    scores: np.ndarray
    chosen: int


class Solver(ABC):
    """What the sparse solvers share."""

    knob: ClassVar[str]

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not (isinstance(value, int | float | np.number) and 0 <= value < np.inf):
                raise ModelError(f"{type(self).__name__} needs a number of at least 0 for {name}, not {value!r}.")

    @property
    def chooses(self) -> bool:
        """Whether the solver is left to choose its own penalty."""
        return getattr(self, self.knob) is None

    @abstractmethod
    def _walk(self, problem: Problem) -> list[tuple[float, Support]]:
        """Each value of the knob that is tried, with the terms that it keeps."""

    def supports(self, problem: Problem) -> list[Support]:
        """The distinct sets of terms along the path."""
        if self not in problem.walks:
            problem.walks[self] = list(dict.fromkeys(support for _, support in self._walk(problem)))
        return problem.walks[self]

    def solve(self, problem: Problem) -> np.ndarray:
        """The coefficients at the best step of the path."""
        supports = self.supports(problem)
        return problem.coefficients(supports[0] if len(supports) == 1 else _best(problem, supports))

    def path(self, problem: Problem) -> Path:
        """Every step of the path, refitted by least squares."""
        values, supports = zip(*self._walk(problem), strict=True)
        coefficients = np.array([problem.coefficients(support) for support in supports])
        scores = np.array([problem.score(support) for support in supports])
        chosen = supports.index(_best(problem, supports))
        return Path(self.knob, np.array(values), coefficients, coefficients / problem.units, scores, chosen)


def _best(problem: Problem, supports: list[Support] | tuple[Support, ...]) -> Support:
    return min(supports, key=lambda support: (len(support) > problem.largest, problem.score(support)))


class Keep(Solver):
    """Least squares on a given set of terms."""

    def __init__(self, support: Support) -> None:
        self._support = support

    def _walk(self, problem: Problem) -> list[tuple[float, Support]]:
        return [(len(self._support), self._support)]


@dataclass(frozen=True)
class BestSubset(Solver):
    """The set of terms with the highest evidence, by beam search. The default solver.

    Args:
        terms: Keep this many terms in each equation, in place of the number with the best evidence.
        beam: Sets kept at each size. A wider beam searches more thoroughly.
    """

    terms: int | None = None
    beam: int = 12
    knob: ClassVar[str] = "terms"

    def _walk(self, problem: Problem) -> list[tuple[float, Support]]:
        supports = best_of_each_size(problem, max(int(self.beam), 1), self.terms)
        return [(len(support), support) for support in (supports if self.terms is None else supports[-1:])]


@dataclass(frozen=True)
class STLS(Solver):
    """Sequentially thresholded least squares (Brunton, Proctor and Kutz, 2016).

    Args:
        threshold: Terms with a smaller share are dropped. `None` chooses it by evidence.
        normalise: With `False` the threshold applies to the coefficients in the user's units.
    """

    threshold: float | None = None
    normalise: bool = True
    knob: ClassVar[str] = "threshold"

    def _ridge(self) -> float:
        return 0.0

    def _walk(self, problem: Problem) -> list[tuple[float, Support]]:
        units = np.ones(problem.terms) if self.normalise else problem.units
        everything = tuple(range(problem.terms))
        known: dict[Support, np.ndarray] = {}

        def sizes(support: Support) -> np.ndarray:
            if support not in known:
                known[support] = np.abs(problem.shares(support, self._ridge())) * units[list(support)]
            return known[support]

        def settle(support: Support, threshold: float) -> Support:
            while (small := sizes(support) < threshold).any():
                support = tuple(term for term, drop in zip(support, small.tolist(), strict=True) if not drop)
            return support

        if self.threshold is not None:
            return [(self.threshold, settle(everything, self.threshold))]
        # Raising the threshold just past the smallest survivor visits one set after another, with no grid.
        steps: list[tuple[float, Support]] = []
        support = everything
        while support:
            smallest = max(float(sizes(support).min()), 1e-12 * float(units.min()))
            steps.append((smallest, support))
            support = settle(support, 1.0001 * smallest)
        return [*steps, (2 * steps[-1][0] if steps else 1.0, ())]


@dataclass(frozen=True)
class STRidge(STLS):
    """`STLS` with ridge regression inside the loop (Rudy et al., 2017), for nearly dependent columns.

    Args:
        ridge: Weight of the sum of squared shares. `None` tries several and chooses by evidence.
    """

    ridge: float | None = None

    def _ridge(self) -> float:
        return self.ridge or 0.0

    def _walk(self, problem: Problem) -> list[tuple[float, Support]]:
        if self.ridge is not None:
            return super()._walk(problem)
        walks = [STRidge(self.threshold, self.normalise, ridge)._walk(problem) for ridge in (1e-8, 1e-5, 1e-3, 1e-1)]
        return min(walks, key=lambda walk: min(problem.score(support) for _, support in walk))


@dataclass(frozen=True)
class Lasso(Solver):
    """Minimises ½‖b - Gξ‖² + penalty ‖ξ‖₁ on the scaled system (Tibshirani, 1996), by scikit-learn's LARS.

    Args:
        penalty: From 0 (least squares) to 1 (no terms); the result is the shrunken LASSO estimate. `None`
            takes the step of the path with the best evidence, less the terms that lower it, without shrinkage.
    """

    penalty: float | None = None
    knob: ClassVar[str] = "penalty"

    def _lars(self, problem: Problem) -> tuple[np.ndarray, np.ndarray]:
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.linear_model import lars_path_gram

        # LARS compares penalties with single-precision epsilon, so small ones are lifted clear of it.
        lift = 1e6
        # It warns as it passes over a column that others already span, which is the wanted outcome.
        with ignoring(ConvergenceWarning):
            penalties, _, shares = lars_path_gram(
                lift * problem.gram[-1, :-1],
                problem.gram[:-1, :-1].copy(),
                n_samples=1,
                alpha_min=lift * (self.penalty or 1e-9),
                method="lasso",
            )
        return penalties / lift, shares.T / lift

    def _walk(self, problem: Problem) -> list[tuple[float, Support]]:
        steps = [
            (float(penalty), tuple(np.flatnonzero(np.abs(shares) > 1e-13).tolist()))
            for penalty, shares in zip(*self._lars(problem), strict=True)
        ]
        if self.penalty is not None:
            return steps[-1:]
        # Where columns are correlated a false term can enter before the true ones, and stay on the whole path.
        return [(penalty, pruned(problem, support)) for penalty, support in steps]

    def solve(self, problem: Problem) -> np.ndarray:
        """The LASSO estimate at the given penalty, or the best refitted step of the path."""
        if self.penalty is None:
            return super().solve(problem)
        return self._lars(problem)[1][-1] * problem.units


_BY_NAME = {"subsets": BestSubset, "stls": STLS, "stridge": STRidge, "lasso": Lasso}


def as_solver(solver: Solver | str) -> Solver:
    """The solver itself, or the one of that name with its defaults."""
    if isinstance(solver, Solver):
        return solver
    if isinstance(solver, str) and solver.lower() in _BY_NAME:
        return _BY_NAME[solver.lower()]()
    raise ModelError(f"Unknown solver {solver!r}. Use one of {list(_BY_NAME)}, or an object such as STLS(0.05).")
