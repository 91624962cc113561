import dataclasses
import itertools
import pickle

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpyro.infer import Predictive
from scipy import integrate, linalg, stats
from support import measure, solve

import uqsindy as uq
from uqsindy.inference.density import Density
from uqsindy.model.families import FAMILIES
from uqsindy.model.priors.slabs import PERCENT, slab_distribution
from uqsindy.model.priors.switches import POOL_WEIGHT, Switches, SwitchPrior

T = np.linspace(0, 6, 25)
SPIRAL = measure(lambda t, x, y: [y - 0.2 * x, -x], [1, 0], T, 0.05)
XI = np.array([[-0.2, -1.0], [1.0, 0.0]])


def log_likelihood(model, **values):
    """The model's pointwise log likelihood at Ξ = XI, with the other quantities given in the user's units."""
    density, unknowns = Density(model), model.space.unknowns
    theta = unknowns.place(np.zeros(density.positions.size), **values)
    theta[density.positions.roles["slab"]] = XI.ravel() / model.coefficient_prior.scale
    return density.outputs(theta[None], 1, "pointwise")[0][0]


def test_exact_likelihood_matches_scipy_with_blanks():
    y = SPIRAL.copy()
    y[[0, 3, 7], [0, 1, 0]] = np.nan
    model = uq.Model(uq.Data(y, T), uq.Terms(["x", "y"]), noise="normal")
    clean, sigma = solve(lambda t, x, y: [y - 0.2 * x, -x], [0.9, 0.1], T), np.array([0.03, 0.05])
    expected = np.nan_to_num(stats.norm.logpdf(y, clean, sigma))
    np.testing.assert_allclose(log_likelihood(model, x0=np.array([[0.9, 0.1]]), sigma=sigma), expected, atol=1e-4)


@pytest.mark.parametrize("disturbed, correlated", [(True, False), (False, True), (True, True)])
@pytest.mark.parametrize("mixing", [np.eye(2), np.array([[1, 0], [2, -1]])], ids=["direct", "observed"])
def test_the_filter_is_the_exact_gaussian_likelihood_of_a_linear_system(disturbed, correlated, mixing):
    q, sigma, start = disturbed * np.array([0.05, 0.2]), np.array([0.03, 0.05]), np.array([0.9, 0.1])
    time, white = np.array([0.4, 3.0]), np.array([0.5, 1.5])
    y = SPIRAL @ mixing.T
    y[5, 1] = np.nan
    direct = mixing[1, 0] == 0
    model = uq.Model(
        uq.Data(y, T, names=["x", "y" if direct else "gap"]),
        uq.Terms(["x", "y"]),
        noise="normal",
        process_noise=dict(zip("xy", q, strict=True)),
        noise_correlation="infer" if correlated else 0,
        **{} if direct else {"hidden": ["y"], "known": uq.Known(observed={"gap": "2*x - y"})},
    )

    def flow(elapsed):
        return linalg.expm(XI.T * elapsed)

    variances = [integrate.quad_vec(lambda s: flow(s) * q**2 @ flow(s).T, 0, t)[0] for t in T]
    share = correlated / (1 + white**2)

    def between(i, j):
        states = flow(T[i] - T[j]) @ variances[j] if i >= j else variances[i] @ flow(T[j] - T[i]).T
        noise = share * np.exp(-abs(T[i] - T[j]) / time) + (1 - share) * (i == j)
        return mixing @ states @ mixing.T + np.diag(sigma**2 * noise)

    covariance = np.block([[between(i, j) for j in range(len(T))] for i in range(len(T))])
    mean, seen = np.ravel([mixing @ flow(t) @ start for t in T]), np.isfinite(y.ravel())
    expected = stats.multivariate_normal.logpdf(y.ravel()[seen], mean[seen], covariance[np.ix_(seen, seen)])
    ours = log_likelihood(model, x0=start[None], sigma=sigma, correlation_time=time, white_ratio=white)
    assert ours.sum() == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("noise, law", [("normal", stats.norm), ("student", stats.t(4))])
def test_a_censored_reading_scores_its_tail_and_an_angle_its_nearest_turn(noise, law):
    y = SPIRAL + np.array([0, 2 * np.pi]) * (np.arange(len(T)) % 3)[:, None]
    model = uq.Model(uq.Data(y, T, limits={"x": (-0.4, 0.6)}, angles=["y"]), uq.Terms(["x", "y"]), noise=noise)
    clean, sigma = solve(lambda t, x, y: [y - 0.2 * x, -x], [0.9, 0.1], T), np.array([0.03, 0.05])
    expected, x = law.logpdf((SPIRAL - clean) / sigma) - np.log(sigma), SPIRAL[:, 0]
    expected[x >= 0.6, 0] = law.logsf((0.6 - clean[x >= 0.6, 0]) / sigma[0])
    expected[x <= -0.4, 0] = law.logcdf((-0.4 - clean[x <= -0.4, 0]) / sigma[0])
    np.testing.assert_allclose(log_likelihood(model, x0=np.array([[0.9, 0.1]]), sigma=sigma), expected, atol=1e-3)


@pytest.mark.parametrize("name", FAMILIES)
def test_noise_densities_agree_and_describe_their_samples(name):
    noise, rng = FAMILIES[name], np.random.default_rng(0)
    loc = noise.link(np.full(20_000, 12.0))
    sd = noise.sd(np, loc, 0.2, 1.0)
    y = noise.sample(loc, sd, rng)
    with jax.enable_x64(True):
        by_numpyro = jax.jit(lambda y: noise.distribution(loc[:50], sd[:50]).log_prob(y))(y[:50])
    np.testing.assert_allclose(noise.log_density(y[:50], loc[:50], sd[:50]), by_numpyro, rtol=1e-6)
    # Under the right density the likelihood ratio of a nearby one has mean one.
    ratios = np.exp(noise.log_density(y, loc + 0.3 * sd, 0.95 * sd) - noise.log_density(y, loc, sd))
    assert abs(ratios.mean() - 1) < 4 * ratios.std() / np.sqrt(len(y))


@pytest.mark.parametrize("xi", [0.02, 0.1, 1.0, 4.0])
def test_horseshoe_density_matches_the_integral_over_its_local_scale(xi):
    tau, slab_variance = 0.1, 2.0

    def integrand(log_scale):
        scale = np.exp(log_scale)
        sd = ((tau * scale) ** -2 + 1 / slab_variance) ** -0.5
        return stats.norm.pdf(xi, 0, sd) * stats.halfcauchy.pdf(scale) * scale

    with jax.enable_x64(True):
        ours = np.exp(slab_distribution("horseshoe", np.array([tau, slab_variance])).log_prob(np.array(PERCENT * xi)))
    assert PERCENT * ours == pytest.approx(integrate.quad(integrand, -12, 25, limit=200)[0], rel=5e-3)


@given(st.floats(0.02, 0.9), st.integers(2, 4))
def test_pooled_switches_are_beta_binomial(probability, size):
    peers = linalg.block_diag(1 - np.eye(size), 0)
    prior = SwitchPrior(np.append(np.full(size, probability), 0.3), peers)
    counts = np.zeros(size + 1)
    for switches in map(np.array, itertools.product([False, True], repeat=size + 1)):
        counts[switches[:size].sum()] += np.exp(prior.log_prob(switches))
        on, off = (prior.log_prob(np.append(first, switches[1:])) for first in (True, False))
        assert prior.log_odds(switches)[0] == pytest.approx(on - off)
    shapes = POOL_WEIGHT * probability, POOL_WEIGHT * (1 - probability)
    np.testing.assert_allclose(counts, stats.betabinom.pmf(range(size + 1), size, *shapes))


def test_switches_are_drawn_as_they_are_scored():
    prior, count = SwitchPrior(np.array([0.2, 0.2, 0.7]), linalg.block_diag(1 - np.eye(2), 0)), 20_000
    draws = np.asarray(jax.jit(lambda key: Switches(prior).sample(key, (count,)))(jax.random.key(0)))
    for switches in map(np.array, itertools.product([0, 1], repeat=3)):
        expected = np.exp(prior.log_prob(switches))
        assert abs((draws == switches).all(axis=1).mean() - expected) < 4 * np.sqrt(expected / count)


def test_prior_draws_follow_the_stated_priors_in_the_users_units():
    prior = uq.SpikeSlab(inclusion={"x": {"y": 0.25}}, scale={"x": {"y": 3.0}}, spike=0.01)
    model = uq.Model(uq.Data(SPIRAL, T), uq.Terms(["x", "y"]), prior=prior, x0_prior={"y": dist.Uniform(2, 3)})
    draws = jax.jit(Predictive(model, num_samples=4000, return_sites=["xi", "x0"]))(jax.random.key(0))

    def mixture(x):
        return 0.25 * stats.norm.cdf(x, 0, 3) + 0.75 * stats.norm.cdf(x, 0, 0.01)

    assert stats.kstest(draws["xi"][:, 1, 0], mixture).pvalue > 1e-4
    assert stats.kstest(draws["x0"][:, 0, 1], "uniform", (2, 1)).pvalue > 1e-4


@given(st.floats(-6, 6), st.floats(-6, 6), st.floats(-6, 6), st.floats(-1e3, 1e3))
def test_default_prior_follows_the_units_and_ignores_the_time_origin(log_x, log_y, log_t, origin):
    units, tick = 10.0 ** np.array([log_x, log_y]), 10.0**log_t
    plain, scaled = uq.Model(uq.Data(SPIRAL, T)), uq.Model(uq.Data(SPIRAL * units, (T + origin) * tick))
    factor = units / tick / np.prod(units ** np.array(plain.basis.powers), axis=1)[:, None]
    np.testing.assert_allclose(
        scaled.coefficient_prior.scale, plain.coefficient_prior.scale * factor.ravel(), rtol=1e-6
    )


def test_a_model_is_frozen_printable_and_serialisable():
    model = uq.Model(uq.Data(SPIRAL, T), prior=uq.Laplace(scale=2.0), noise="normal", sigma_prior=dist.HalfNormal(0.5))
    with pytest.raises(dataclasses.FrozenInstanceError):
        model.prior = uq.SpikeSlab()
    assert all(words in str(model) for words in ("Laplace(scale=2.0)", "sigma[y] ~ HalfNormal(0.5)", "x0[x] ~ Normal("))
    assert str(pickle.loads(pickle.dumps(model))) == str(model)


@pytest.mark.parametrize("noise", [0.0, 0.3, 1.0])
def test_the_typical_rate_of_an_oscillation_survives_noise(noise):
    t = np.linspace(0, 20, 2000)
    x = np.sqrt(2) * np.sin(10 * t) + noise * np.random.default_rng(0).standard_normal(len(t))
    # Differences over a finite lag lose some of the rate, and the noise's own estimate adds about a tenth.
    assert uq.Model(uq.Data(x, t)).scales.rate[0] == pytest.approx(10, rel=0.25)
