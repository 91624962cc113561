"""Quick SINDy fits, as starting points for the search over trajectories."""

import numpy as np

from ...data.runs import Data
from ...errors import DataError, ModelError
from ...library.basis import Basis
from ..forms import noisy_system, pointwise_system
from ..sparse.solvers import STLS, BestSubset


def starting_guesses(data: Data, basis: Basis) -> list[np.ndarray]:
    """A few guesses at Ξ (term, equation) with distinct terms, best first; none if no fit is possible.

    Inner parameters are held at their prior medians.
    """
    if basis.noise_terms:
        return [np.pad(xi, ((0, basis.noise_terms), (0, 0))) for xi in starting_guesses(data, basis.drift_basis)]
    try:
        weak, strong = noisy_system(data, basis, "weak"), pointwise_system(data, basis, None, 0)
        solutions = weak.solve_all(BestSubset())
        guesses = [weak.coefficients(solutions), strong.coefficients(strong.solve_all(BestSubset()))]
    except (DataError, ModelError, np.linalg.LinAlgError):
        return []
    for threshold in (0.02, 0.2):
        guesses.append(guesses[0].copy())
        for equation, solution in solutions.items():
            guesses[-1][solution.terms, equation] = STLS(threshold).solve(solution.problem)
    distinct: dict[bytes, np.ndarray] = {}
    for xi in guesses:
        if np.isfinite(xi).all():
            distinct.setdefault((xi != 0).tobytes(), xi)
    return list(distinct.values())
