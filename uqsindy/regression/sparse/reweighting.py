"""Sparse fits of systems whose weights depend on the coefficients."""

from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np

from ..system import Solution, System
from .problem import Problem, Support
from .solvers import Keep, Solver
from .subsets import best_of_each_size, swaps

_MOST_REWEIGHTINGS = 5
_MOST_RIVALS = 5
_MOST_MISSING_TERMS = 8
NOISE_HEADROOM = 1.3  # A residual above this multiple of the expected one is misfit, not measurement noise.


class ReweightedSystem(System, ABC):
    """A system in which noise reaches G as well as b, so that the rows' errors depend on ξ."""

    rival_reach = 1.5  # A rival is tried if its residual under frozen weights is within this factor of the best.

    swaps_need_own_weights = True  # Whether terms that look alike can carry very different noise.

    level_error = 0.0  # Relative error in the variance that `whiten` expects of a residual.

    @abstractmethod
    def whiten(self, equation: int, xi: np.ndarray | None, clean: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """The design and target with errors of variance one for coefficients near `xi`, or for typical ones.

        With `clean`, the noise that the residual reveals is taken out of the design.
        """

    def solve(self, equation: int, solver: Solver) -> Solution:
        """The covariance depends on ξ, so fit and reweight in turn. Then let rivals do the same.

        Weights that are frozen at one model flatter it, so rivals are compared each under its own.
        """
        first = self._fit(equation, solver, *self.whiten(equation, None), whitened=True)
        best = self._settle(equation, solver, self._approach(equation, solver, first))
        if not solver.chooses:
            return best
        best = self._against_sparser(equation, solver, first, best)
        if not best.fits:
            best = self._rescue(equation, solver, first, best)
        if self.swaps_need_own_weights and best.support and not best.misfit:
            return self._with_ties(equation, first, best)
        return best

    def _against_sparser(self, equation: int, solver: Solver, first: Solution, best: Solution) -> Solution:
        tried, views = {best.support}, [first]
        if best.support != first.support:
            views += self.other_views(equation, solver)
        while len(tried) <= _MOST_RIVALS and (rivals := _rivals(solver, best, views, tried, self.rival_reach)):
            tried.add(rivals[0].support)
            rival = self._settle(equation, Keep(rivals[0].support), rivals[0].xi)
            # An extra term can also gain just by reshaping the weights. A rival's own weights rule that out.
            unneeded = len(rival.support) < len(best.support) and rival.score < rival.problem.score(best.support)
            if rival.score < best.score or (unneeded and rival.fits):
                best = min(rival, self._settle(equation, solver, rival.xi), key=lambda each: each.score)
                tried.add(best.support)
        return best

    def _with_ties(self, equation: int, first: Solution, best: Solution) -> Solution:
        """Find the swaps of one term that fit as well, and lead with the simplest of them."""
        ties = []
        for support in _close_swaps(first.problem, best.support):
            rival = self._audition(equation, first.keeping(support))
            gap = abs(rival.residual @ rival.residual - best.residual @ best.residual)
            # Different weights see different parts of the noise, which alone makes the two sums differ.
            by_chance = 5 * np.sqrt(max(np.sum((rival.residual - best.residual) ** 2) - gap, 0))
            if not rival.misfit and gap < 6 + by_chance + self.level_error * best.problem.rows:
                ties.append(rival)
        simplest = min([best, *ties], key=lambda each: each.cost)
        others = [each for each in (best, *ties) if len(set(each.support) - set(simplest.support)) == 1]
        return replace(simplest, ties=tuple(others))

    def _approach(self, equation: int, solver: Solver, first: Solution) -> np.ndarray:
        """Coefficients good enough for their residual to be read as noise."""
        if first.fits:
            return first.xi
        return self._fit(equation, solver, *self.whiten(equation, first.xi, clean=False), whitened=True).xi

    def other_views(self, equation: int, solver: Solver) -> list[Solution]:
        """Fits under other weights, whose paths may hold rivals."""
        return []

    def _rescue(self, equation: int, solver: Solver, first: Solution, best: Solution) -> Solution:
        """A misfit may be the weights' fault: those of a smooth model magnify the noise in high derivatives.

        A larger model takes over if, under its own weights, it leaves only noise and still explains the target.
        """
        size = len(best.support)
        largest = min(size + _MOST_MISSING_TERMS, first.problem.largest)
        for support in best_of_each_size(first.problem, 24, largest)[size + 1 :]:
            rival = self._audition(equation, first.keeping(support))
            if rival.fits and rival.score < min(best.score, rival.problem.score(()) - 10):
                return min(rival, self._settle(equation, solver, rival.xi), key=lambda each: each.score)
        return best

    def _audition(self, equation: int, start: Solution) -> Solution:
        """A set of terms under its own weights. Unless one step brings it near the noise, it gets no more."""
        keep = Keep(start.support)
        rival = self._fit(equation, keep, *self.whiten(equation, start.xi), whitened=True)
        near = rival.problem.squares(rival.support) < 3 * rival.problem.rows
        return self._settle(equation, keep, rival.xi) if near else rival

    def _settle(self, equation: int, solver: Solver, xi: np.ndarray) -> Solution:
        for _ in range(_MOST_REWEIGHTINGS):
            design, target = self.whiten(equation, xi)
            solution = self._fit(equation, solver, design, target, whitened=True)
            moved, same = design @ (solution.xi - xi), np.array_equal(solution.xi != 0, xi != 0)
            xi = solution.xi
            if same and moved @ moved < 25 + (self.tolerance**2) * (target @ target):
                break
        return solution


def _close_swaps(problem: Problem, support: Support) -> list[Support]:
    """The sets with one term swapped that fit best under weights that favour no term, if they come close."""
    swapped = swaps(problem, support)
    bound = 1.5 * problem.unexplained(support) + (2 * problem.rows + 50) / problem.lengths[-1] ** 2
    best = np.argsort(swapped.ravel(), kind="stable")[:_MOST_RIVALS]
    pairs = zip(*np.unravel_index(best, swapped.shape), strict=True)
    return [tuple(sorted({*support, int(j)} - {support[i]})) for i, j in pairs if swapped[i, j] < bound]


def _rivals(solver: Solver, best: Solution, views: list[Solution], tried: set[Support], reach: float) -> list[Solution]:
    """Untried sets of terms, no larger than the best, that other weights could favour. Smallest first."""
    rivals = []
    for source in (*views, best):
        problem = source.problem
        bound = reach * problem.squares(best.support) + 50 * problem.whitened
        for support in solver.supports(problem):
            if support not in tried and 0 < len(support) <= len(best.support) and problem.squares(support) < bound:
                rivals.append(source.keeping(support))
    return sorted(rivals, key=lambda rival: len(rival.support))
