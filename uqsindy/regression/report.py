"""What a deterministic fit says about itself: its notes, and its solver's path."""

from dataclasses import dataclass
from typing import Any

from .sparse.solvers import Path, Solver
from .sparse.subsets import stand_ins
from .system import Solution

NOTABLE_MISFIT = 0.05  # Share of the time derivative.


def notes_on(basis: Any, solutions: dict[int, Solution]) -> list[str]:
    """Say which chosen terms have rivals that fit as well, and which equations do not fit."""
    notes = []
    for equation, solution in solutions.items():
        state, problem, support = basis.states[equation], solution.problem, solution.support
        names = [basis.names[term] for term in solution.terms]
        rivals: dict[int, list[str]] = {}
        for chosen, other in dict.fromkeys([*map(solution.swap_to, solution.ties), *stand_ins(problem, support)]):
            rivals.setdefault(chosen, []).append(names[other])
        for chosen, others in rivals.items():
            listing = ", ".join([names[chosen], *others[:-1][:4]]) + f" and {others[-1]}"
            notes.append(
                f"In the equation for {state}, {listing} cannot be told apart on these data. "
                "Measure from another start, or use fit() for the probability of each."
            )
        if (share := solution.misfit) > NOTABLE_MISFIT:
            notes.append(
                f"The equation for {state} leaves {share:.0%} of its time derivative unexplained, more than "
                "independent noise would. The library may lack a term, or the noise may be correlated."
            )
    return notes


@dataclass(frozen=True)
class SolverPaths:
    """The path that the solver walked for each equation, worked out when it is asked for."""

    basis: Any
    solutions: dict[int, Solution]
    solver: Solver

    def by_equation(self) -> dict[str, tuple[list[str], Path]]:
        """The names of each fitted equation's candidate terms, and its path."""
        return {
            self.basis.states[e]: ([self.basis.names[term] for term in each.terms], self.solver.path(each.problem))
            for e, each in self.solutions.items()
        }

    def plot(self, axes: Any = None) -> Any:
        """Draw each term's share and the evidence along the path, with the chosen step marked."""
        from ..plots.paths import PathPanel, plot_paths

        return plot_paths(
            [
                PathPanel(state, names, path.knob, path.values, path.shares, path.scores, path.chosen)
                for state, (names, path) in self.by_equation().items()
            ],
            axes,
        )
