"""The prior in NumPy is the NumPyro model's prior."""

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro.infer import Predictive
from numpyro.infer.util import log_density
from scipy import integrate, stats

import uqsindy as uq
from uqsindy.library import distributions
from uqsindy.results.groups.prior_draws import Law, log_prior, sample_prior

ARGUMENTS = {"low": 0.4, "high": 3.0, "loc": 0.7, "scale": 1.3, "base_dist": {"family": "Normal", "loc": 1, "scale": 2}}


@pytest.mark.parametrize("family", distributions._ARGUMENTS)
def test_each_law_has_numpyros_density_and_draws_from_it(family):
    names = distributions._ARGUMENTS[family]
    encoded = {"family": family} | {name: ARGUMENTS.get(name, 2.5 + k) for k, name in enumerate(names)}
    law = Law(encoded)
    draws = law.sample((4000,), np.random.default_rng(0))
    quartiles = np.quantile(draws, [0.25, 0.75])
    with jax.enable_x64(True):
        expected = jax.jit(distributions.decode(encoded).log_prob)(quartiles)
    np.testing.assert_allclose(law.log_density(quartiles), expected, atol=1e-6)
    mass = integrate.quad(lambda x: np.exp(law.log_density(x)), *quartiles)[0]
    assert mass == pytest.approx(0.5, abs=4 * np.sqrt(0.25 / 4000))


def test_a_cut_far_up_the_tail_keeps_its_precision():
    law = Law(
        {"family": "LeftTruncatedDistribution", "base_dist": {"family": "Normal", "loc": 0, "scale": 1}, "low": 9}
    )
    assert stats.kstest(law.sample((2000,), np.random.default_rng(0)), stats.truncnorm(9, np.inf).cdf).pvalue > 1e-3


@pytest.fixture(params=[uq.SpikeSlab(), uq.Laplace(), uq.Horseshoe()], ids=lambda prior: type(prior).__name__)
def unknowns(request):
    known = uq.Known(signs={"hare": {"hare": "+"}})
    options = {"noise": "lognormal", "process_noise": "infer", "sigma_prior": {"lynx": dist.HalfNormal(0.5)}}
    return uq.Model(uq.datasets.lynx_hare(), prior=request.param, known=known, **options).space.unknowns


def test_the_log_prior_is_numpyros_up_to_a_constant(unknowns):
    theta, switches = sample_prior(unknowns, 20, np.random.default_rng(0))
    ours = sum(log_prior(unknowns, theta, switches).values())
    if switches.size:  # An absent term counts as if it stood one sd from zero.
        slabs = np.concatenate([np.arange(at.start, at.stop) for role, _, at in unknowns.positions() if role == "slab"])
        theta[:, slabs] = np.where(switches, theta[:, slabs], 1.0)
    with jax.enable_x64(True):
        sites, _ = unknowns.constrain(np, theta, switches)
        theirs = jax.jit(jax.vmap(lambda values: log_density(unknowns.sample, (), {}, values)[0]))(sites)
    assert np.ptp(ours) > 1 and np.ptp(ours - np.asarray(theirs)) < 1e-6


def test_prior_draws_follow_the_stated_laws(unknowns):
    count = 4000
    theta, switches = sample_prior(unknowns, count, np.random.default_rng(0))
    values = unknowns.values(theta, switches)
    assert stats.kstest(values.sigma[:, 1], stats.halfnorm(scale=0.5).cdf).pvalue > 1e-3
    assert (values.xi[:, 1, 0] >= 0).all()
    if switches.size:
        prior = unknowns.coefficients.switches
        np.testing.assert_allclose(switches.mean(axis=0), prior.probability, atol=4 * np.sqrt(0.25 / count))
        # Two switches that share a beta-distributed rate of weight 4 have a correlation of 1/5.
        assert np.corrcoef(switches.T)[prior.peers > 0].mean() == pytest.approx(0.2, abs=0.03)
    elif unknowns.coefficients.slab == "laplace":
        first = next(at.start for _, site, at in unknowns.positions() if site.name == "slab")
        assert stats.kstest(theta[:, first], stats.laplace.cdf).pvalue > 1e-3
    else:
        theirs = Predictive(unknowns.coefficients.sample, num_samples=count)(jax.random.key(0))["slab"]
        ours = unknowns.constrain(np, theta, switches)[0]["slab"]
        assert stats.ks_2samp(ours[:, 0], np.asarray(theirs[:, 0])).pvalue > 1e-3
