"""The moves for runs that differ, against quadrature: x' = a, where each run has its own a and its own start."""

import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import special, stats
from support import assert_within_mc_error, first_atlas

import uqsindy as uq
from uqsindy.inference.charts.inverse import invert
from uqsindy.inference.mcmc.walkers import Walkers

RUNS, NOISE, T = 5, 0.3, np.linspace(0, 3, 6)
RNG = np.random.default_rng(0)
Y = RNG.normal(0.8, 0.15, (RUNS, 1)) * T + RNG.standard_normal((RUNS, 1)) + RNG.normal(0, NOISE, (RUNS, len(T)))


@pytest.fixture(scope="module")
def atlas():
    model = uq.Model(
        uq.Data(list(Y[..., None]), [T] * RUNS, errors=NOISE),
        known=uq.Known(equations={"x": "a"}, priors={"a": dist.Normal(0, 1)}),
        noise="normal",
        x0_prior=dist.Normal(0, 1),
        process_noise=0,
        varying=["a"],
    )
    return first_atlas(model)


def assert_exact(atlas, record):
    """Given the spread, the data are normal. So the posterior means are sums over a grid of spreads."""
    unknowns, raw, t = atlas.density.space.unknowns, np.linspace(-6, 6, 241), np.tile(T, RUNS)
    spreads, same_run = unknowns.variation.spread(np, raw), np.kron(np.eye(RUNS), np.ones((len(T), len(T))))
    covariances = [np.outer(t, t) * (1 + sd**2 * same_run) + same_run + NOISE**2 * np.eye(len(t)) for sd in spreads]
    weights = special.softmax([stats.multivariate_normal.logpdf(Y.ravel(), cov=c) for c in covariances] - raw**2 / 2)
    pulls = np.array([np.linalg.solve(each, Y.ravel()) for each in covariances])
    values = unknowns.values(record["theta"], record["switches"])
    assert_within_mc_error(np.log(values.run_sd[..., 0]), weights @ np.log(spreads))
    assert_within_mc_error(values.population[..., 0], weights @ pulls @ t)
    assert_within_mc_error(values.run_values[..., 0, 0], weights @ (pulls @ t + spreads**2 * (pulls[:, : len(T)] @ T)))


def test_steps_in_pooled_coordinates_are_exact(atlas):
    with np.errstate(all="ignore"):
        walkers = Walkers(atlas, 4, None, 1.0, np.random.default_rng(1), lambda *_: None)
        walkers._weigh = lambda theta, *_: np.full(len(theta), np.inf)  # No jump is ever accepted.
        assert_exact(atlas, walkers.extend_to(1500, 1500, np.inf))
    assert walkers._pooled_steps


def test_a_pooled_chart_is_undone_by_its_inverse(atlas):
    rng, piece = np.random.default_rng(0), atlas.pieces[0]
    z = 1.5 * rng.standard_normal((50, atlas.positions.size))
    theta, log_weights = piece.chart.apply(np, z)
    back, again = invert([piece.chart], theta, rng)
    np.testing.assert_allclose(back, z, atol=1e-5)
    np.testing.assert_allclose(again, log_weights, atol=1e-4)
