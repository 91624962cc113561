import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import BSpline

from uqsindy.numerics.noise import noise_level, relative_variance, roughness
from uqsindy.numerics.smoothing import coarsen, survey
from uqsindy.numerics.splines import spline_fit, weak_matrices
from uqsindy.numerics.stencils import derivative_matrix, differentiate, interpolation_matrix
from uqsindy.regression.derivatives import FiniteDifference


def grid_of(count, jitter, seed=0):
    return np.linspace(0, 1, count) + jitter / count * np.random.default_rng(seed).uniform(-1, 1, count)


@given(st.integers(1, 6), st.integers(0, 5), st.sampled_from([0, 0.4]), st.integers(0, 99))
def test_local_fits_differentiate_polynomials_exactly(degree, spare, jitter, seed):
    grid = grid_of(60, jitter, seed)
    polynomial = np.polynomial.Polynomial(np.random.default_rng(seed).normal(size=degree + 1))
    for order in range(min(degree, 3) + 1):
        found = differentiate(grid, polynomial(grid)[:, None], order, degree + 1 + spare, degree)[:, 0]
        np.testing.assert_allclose(found, polynomial.deriv(order)(grid), atol=1e-6)
    at = np.linspace(grid[0], grid[-1], 17)
    np.testing.assert_allclose(interpolation_matrix(grid, at, degree) @ polynomial(grid), polynomial(at), atol=1e-9)


@pytest.mark.parametrize("accuracy", [2, 4, 6])
@pytest.mark.parametrize("order", [1, 2, 3])
def test_finite_differences_converge_at_their_stated_order(accuracy, order):
    errors = []
    for count in (21, 41):
        grid = np.linspace(0, 4, count)
        window = FiniteDifference(accuracy).window(grid, None, order)
        errors.append(abs((derivative_matrix(grid, order, *window) @ np.exp(grid))[count // 2] - np.exp(2)))
    assert np.log2(errors[0] / errors[1]) == pytest.approx(accuracy, abs=0.1)


@pytest.mark.parametrize("jitter", [0, 0.4])
def test_weak_rows_integrate_derivatives_against_scipys_splines(jitter):
    grid, order = grid_of(121, jitter), 3
    knots = np.concatenate([[grid[0]] * 5, grid[::12], [grid[-1]] * 5])
    fine = np.linspace(grid[0], grid[-1], 20001)
    tests = BSpline.design_matrix(fine, knots, 5).toarray()[:, order:-order]
    for d, matrix in enumerate(weak_matrices(grid, 10, order)):
        expected = np.trapezoid(tests * 5**d * np.sin(5 * fine + d * np.pi / 2)[:, None], fine, axis=0)
        np.testing.assert_allclose(matrix @ np.sin(5 * grid), expected, atol=1e-6 * 5**d)


def test_spline_noise_covariance_matches_simulation():
    grid, at, draws = np.linspace(0, 1, 80), np.array([0.5]), 20_000
    fit = spline_fit(grid, 20, 7)
    coefficients = fit.coefficients(np.random.default_rng(0).normal(size=(80, draws)))
    simulated = np.cov([(matrix @ coefficients)[0] for matrix in fit.derivatives(at, 2)])
    exact = fit.noise_covariance(at, 2)
    error = np.sqrt(2 * np.outer(exact.diagonal(), exact.diagonal()) / draws)
    assert (np.abs(simulated - exact) < 4 * error).all()


@pytest.mark.parametrize("jitter", [0, 0.4])
def test_noise_level_ignores_the_signal_and_a_jump(jitter):
    grid = grid_of(4000, jitter)
    values = 50 * np.sin(30 * grid) + 9 * (grid > 0.5) + 0.1 * np.random.default_rng(1).normal(size=4000)
    # Sixth differences overlap, which leaves about a third of the samples' worth: a standard error of 2%.
    assert noise_level(roughness(grid, values)) == pytest.approx(0.1, rel=0.08)


def test_relative_variance_follows_proportional_noise_only():
    smooth, noise = np.linspace(1, 5, 20_000), np.random.default_rng(0).normal(size=20_000)
    assert relative_variance(smooth, noise) == 1.0
    middle = slice(2000, -2000)
    expected = smooth**2 / np.mean(smooth**2)
    np.testing.assert_allclose(relative_variance(smooth, smooth * noise)[middle], expected[middle], rtol=0.2)


def test_coarsening_keeps_the_signal_and_states_its_noise():
    def signal(t, x):
        return np.sin(3 * x - 2 * t[:, None]) * np.exp(-t[:, None])

    grids = [np.linspace(0, 2, 300), np.linspace(0, 5, 400)]
    values = (signal(*grids) + 0.2 * np.random.default_rng(0).normal(size=(300, 400)))[None]
    coarse, coarse_grids, (sigma,) = coarsen(values, grids, survey(values, grids))
    assert coarse.size < values.size / 20
    assert (coarse[0] - signal(*coarse_grids)).std() == pytest.approx(sigma, rel=0.08)
