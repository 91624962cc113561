import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import uqsindy as uq
from uqsindy.regression.sparse.problem import Problem
from uqsindy.regression.sparse.subsets import stand_ins

XI = np.array([0, 1.5, 0, 0, -2, 0, 0.7, 0])


def problem_of(seed, noise=0.05, units=1.0):
    rng = np.random.default_rng(seed)
    design = rng.normal(size=(200, 8)) + rng.normal(size=(200, 1))
    return Problem(design * units, design @ XI + noise * rng.normal(size=200), np.zeros(8), 1e-6)


@given(st.integers(0, 999), st.sampled_from([0.05, 1, 5]))
def test_best_subset_equals_enumeration(seed, noise):
    problem = problem_of(seed, noise)
    every = itertools.chain.from_iterable(itertools.combinations(range(8), size) for size in range(9))
    assert tuple(np.flatnonzero(uq.BestSubset().solve(problem))) == min(every, key=problem_of(seed, noise).score)


@pytest.mark.parametrize("solver", [uq.BestSubset(), uq.STLS(), uq.STRidge(), uq.Lasso()], ids=repr)
@given(seed=st.integers(0, 999))
def test_each_solver_chooses_its_penalty_in_any_units(solver, seed):
    units = 10.0 ** np.random.default_rng(seed).uniform(-8, 8, 8)
    found = solver.solve(problem_of(seed, units=units)) * units
    assert np.array_equal(found != 0, XI != 0)
    np.testing.assert_allclose(found, XI, atol=0.02)


def test_search_finds_terms_that_help_only_together():
    rng = np.random.default_rng(0)
    design = rng.normal(size=(2000, 40))
    target = rng.normal(size=2000)
    design[:, 6] = 0.001 * target - design[:, :6].sum(axis=1)
    problem = Problem(design, target + 1e-3 * rng.normal(size=2000), np.zeros(40), 1e-6)
    assert np.flatnonzero(uq.BestSubset().solve(problem)).tolist() == list(range(7))


def test_given_settings_are_obeyed():
    problem = problem_of(0)
    assert np.flatnonzero(uq.STLS(1.0, normalise=False).solve(problem)).tolist() == [1, 4]
    assert np.count_nonzero(uq.STLS(0.0).solve(problem)) == 8
    assert np.count_nonzero(uq.BestSubset(terms=5).solve(problem)) == 5
    assert not uq.STRidge(threshold=0.05, ridge=1e3).solve(problem).any()


@pytest.mark.parametrize("penalty", [1e-4, 0.05, 0.3])
def test_lasso_meets_its_optimality_conditions(penalty):
    problem = problem_of(3)
    shares = uq.Lasso(penalty).solve(problem) / problem.units
    pull = problem.gram[-1, :-1] - problem.gram[:-1, :-1] @ shares
    np.testing.assert_allclose(pull[shares != 0], penalty * np.sign(shares[shares != 0]), rtol=1e-6)
    assert (np.abs(pull) <= penalty * (1 + 1e-6)).all()


def test_a_copy_of_a_chosen_column_is_named_as_its_stand_in():
    problem = problem_of(0)
    copied = Problem(np.column_stack([problem.design, -3 * problem.design[:, 4]]), problem.target, np.zeros(9), 1e-6)
    assert stand_ins(copied, (1, 4, 6)) == [(4, 8)]


@given(st.floats(1e-9, 1), st.booleans())
def test_variance_is_the_slope_of_the_misfit(unexplained, whitened):
    plain = problem_of(0)
    problem = Problem(plain.design, 30 * plain.target, np.zeros(8), 1e-4, whitened=whitened)
    step = 1e-6 * unexplained
    slope = (problem.misfit(unexplained + step) - problem.misfit(unexplained)) / step / np.sum(problem.target**2)
    assert 0.5 / slope == pytest.approx(problem.variance(unexplained), rel=1e-3)


def test_bad_settings_are_refused():
    with pytest.raises(uq.ModelError, match="threshold"):
        uq.STLS(-1)
    with pytest.raises(uq.ModelError, match="width"):
        uq.LocalPolynomial(degree=4, width=3)


def test_denoise_finds_the_rank_and_removes_the_rest():
    rng = np.random.default_rng(0)
    clean = rng.normal(size=(80, 3)) @ rng.normal(size=(3, 120))
    noisy = clean + 0.1 * rng.normal(size=clean.shape)
    left, values, right = np.linalg.svd(noisy, full_matrices=False)
    np.testing.assert_allclose(uq.denoise(noisy), left[:, :3] * values[:3] @ right[:3], atol=1e-9)
    field = uq.denoise(uq.Field(noisy.T, t=np.arange(120), x=np.arange(80)), rank=2)
    assert np.linalg.matrix_rank(field.values[0], tol=1e-8) == 2
    with pytest.raises(uq.DataError, match="rank"):
        uq.denoise(noisy, rank=81)
