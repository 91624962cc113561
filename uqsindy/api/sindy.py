"""Deterministic SINDy: one sparse set of equations, for time series and for fields."""

from typing import Any

from ..data.checks import check_whole
from ..data.field import Field
from ..data.runs import Data
from ..dynamics.equations import Equations
from ..errors import ModelError
from ..library.candidates import candidate_terms
from ..library.maps import map_step
from ..numerics.threads import one_thread
from ..regression.derivatives import Derivative
from ..regression.forms import check_linear, noisy_system, pointwise_system
from ..regression.report import SolverPaths, notes_on
from ..regression.sparse.solvers import Solver, as_solver


def sindy(
    data: Data | Field,
    library: Any = None,
    *,
    form: str = "weak",
    solver: Solver | str = "subsets",
    derivative: Derivative | None = None,
    time_order: int = 1,
    discrete: bool = False,
    lags: int = 1,
    rows: int = 10_000,
) -> Equations:
    """Find one sparse set of equations by linear regression, with no threshold to choose.

    Args:
        data: Time series, or fields on a grid.
        library: The candidate terms, or a dict with a library for each equation. The default is
            `Polynomial(2)` for time series, `PDELibrary(3, 4)` for one field in one dimension, and otherwise
            `PDELibrary(3, 2)`.
        form: "weak" integrates against test functions and tolerates far more noise. "strong" differentiates.
        solver: "subsets", "stls", "stridge" or "lasso", each of which chooses its penalty by evidence, or a
            solver with its own settings, such as `STLS(threshold=0.05)`.
        derivative: For the strong form, `FiniteDifference(...)` or `LocalPolynomial(...)`. The default
            smooths as much as the noise calls for: by local polynomials for time series and by splines for fields.
        time_order: 2 finds second-order equations from time series of positions alone.
        discrete: Find a map, which gives the next state. Its default form allows for noise in the terms, and
            its "strong" form is ordinary least squares.
        lags: How many of the last states a map may use. The earlier ones are `x_lag1`, `x_lag2` and so on.
        rows: For the strong form on a field, about how many grid points enter the regression.

    Returns:
        The equations. Their `notes` say where the data leave the choice of terms open.
    """
    step = map_step(data, discrete, lags, time_order)
    basis = candidate_terms(data, library, lags if step else time_order, step)
    if step and derivative is not None:
        raise ModelError("A map has no derivatives. Leave derivative out.")
    check_linear(basis, form)
    chosen = as_solver(solver)
    if derivative is not None and (form == "weak" or not isinstance(derivative, Derivative)):
        raise ModelError('derivative must be a FiniteDifference or a LocalPolynomial, and needs form="strong".')
    check_whole(rows, 10, 1_000_000, "rows", ModelError)
    with one_thread():
        system = noisy_system(data, basis, form) if form == "weak" else pointwise_system(data, basis, derivative, rows)
        solutions = system.solve_all(chosen)
        notes, path = notes_on(basis, solutions), SolverPaths(basis, solutions, chosen)
    return Equations(basis, system.coefficients(solutions), notes=notes, path=path, data=data)
