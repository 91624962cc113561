"""The weak or strong system with independent errors: the likelihood of a Bayesian linear regression."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from ..data.field import Field
from ..errors import ModelError
from ..numerics.threads import one_thread
from .forms import check_linear, noisy_system
from .sparse.solvers import BestSubset
from .system import Solution


@dataclass(frozen=True)
class WhitenedSystem:
    """Rows in which `target[e] - design[e] @ ξ[:, e]` is independent N(0, `sigma[e]`²) at the true ξ.

    Attributes:
        design: (equation, row, term); zero for a term that an equation may not have.
        target: (equation, row).
        sigma: (equation,) the estimated measurement noise, in the user's units.
        rate: (equation,) the root mean square of the time derivative.
        size: (term,) the spread of each term.
        guess: (term, equation) the sparse fit at which the covariance is frozen.
        misfit: (equation,) the share of the time derivative that it leaves, where that is far more than noise.
    """

    design: np.ndarray
    target: np.ndarray
    sigma: np.ndarray
    rate: np.ndarray
    size: np.ndarray
    guess: np.ndarray
    misfit: np.ndarray

    def to_dict(self) -> dict[str, Any]:
        """The arrays by name, for storage."""
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "WhitenedSystem":
        """The inverse of `to_dict`."""
        stored = {"misfit": np.zeros(len(stored["sigma"])), **stored}
        return cls(**{each.name: np.asarray(stored[each.name], dtype=float) for each in fields(cls)})


def whitened_system(data: Any, basis: Any, form: str = "weak") -> WhitenedSystem:
    """Fit a Data or Field sparsely, and whiten each equation by the covariance of its residual there."""
    check_linear(basis, form)
    if isinstance(data, Field) and form == "strong":
        raise ModelError('A posterior for a Field needs form="weak". For PDE-FIND use sindy(..., form="strong").')
    with one_thread():
        system = noisy_system(data, basis, form)
        solutions = system.solve_all(BestSubset())
    guess = system.coefficients(solutions)
    design = np.zeros((len(basis.states), *system.design.shape))
    target = np.zeros(system.targets.shape)
    for e, solution in solutions.items():
        design[e][:, solution.terms], target[e] = _tempered(solution)
        if system.overstates_noise:
            target[e] = _with_full_noise(design[e][:, solution.terms], target[e])
    # A given equation x' = x_t has nothing to fit. The residual of x'' speaks for the noise in x.
    for given, e in enumerate(range(len(basis.rates), 2 * len(basis.rates))):
        target[given] = target[e] - design[e] @ guess[:, e]
    sigma = system.sigma
    rate = np.where(system.rate > 0, system.rate, 1.0)
    misfit = np.array([solutions[e].misfit if e in solutions else 0.0 for e in range(len(sigma))])
    design, target = design * sigma[:, None, None], target * sigma[:, None]
    return WhitenedSystem(design, target, sigma, rate, system.size, guess, misfit)


def _fair_to_ties(solution: Solution) -> np.ndarray:
    """The design, with the column of each tied term made to stand in exactly for the chosen one.

    Under the chosen terms' weights, the noise in that column would count as evidence against it.
    """
    design = solution.problem.design.copy()
    for tie in solution.ties:
        term, difference = solution.swap_to(tie)[1], (solution.xi - tie.xi)[solution.terms]
        design[:, term] -= solution.problem.design @ difference / difference[term]
    return design


def _with_full_noise(design: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Raise to variance one the part of the target that no term explains, which alone tells the noise level."""
    rest = _unexplained(design, target)
    variance = rest @ rest / max(len(rest) - design.shape[1], 1)
    return target + rest * (variance**-0.5 - 1) if 0.1 < variance < 1 else target


def _unexplained(design: np.ndarray, values: np.ndarray) -> np.ndarray:
    scaled = design / np.linalg.norm(design, axis=0).clip(1e-300)
    return values - scaled @ np.linalg.lstsq(scaled, values, rcond=1e-10)[0]


def _tempered(solution: Solution) -> tuple[np.ndarray, np.ndarray]:
    """Weaken what the rows say about ξ where the misfit is not noise, as the deterministic evidence does.

    Otherwise the quadrature error in clean data, or a missing term, would make false terms certain.
    """
    problem, design, residual = solution.problem, _fair_to_ties(solution), solution.residual
    squares = float(residual @ residual)
    excess = problem.variance(squares / problem.lengths[-1] ** 2) / max(squares / problem.rows, 1e-300)
    if excess < 1.2:
        return design, problem.target
    rest = _unexplained(design, residual)
    if rest @ rest < 1e-12 * squares:  # With as many terms as rows, nothing is left to set the noise level.
        return design, problem.target
    weight = excess**-0.5
    rest *= np.sqrt((squares - weight**2 * (squares - rest @ rest)) / (rest @ rest)) - weight
    return weight * design, weight * problem.target + rest
