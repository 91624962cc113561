"""The samplers against quadrature, on x' = a + b x, whose solution has a closed form.

The data leave it open which of the two terms is present, and the coefficients lie on a curved ridge.
"""

from itertools import product

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro.infer import MCMC, NUTS, DiscreteHMCGibbs
from scipy import special, stats
from support import assert_within_mc_error

import uqsindy as uq

T, START, NOISE = np.linspace(0, 2, 9), 1.0, 0.12
Y = START * np.exp(-0.45 * T) + np.random.default_rng(3).normal(0, NOISE, len(T))
EDGES = np.sinh(np.linspace(-1, 1, 502) * np.arcsinh(6 / 0.02)) * 0.02
POINTS = np.append((EDGES[1:] + EDGES[:-1]) / 2, 0)


def model(prior, **known):
    data, known = uq.Data(Y, T), uq.Known(x0={"x": START}, **known)
    return uq.Model(
        data,
        uq.Polynomial(1),
        prior=prior,
        noise="normal",
        sigma_prior=dist.LogNormal(-2, 0.5),
        process_noise=0,
        known=known,
    )


def likelihood():
    """On POINTS x POINTS for (a, b), with sigma summed out."""
    a, b = POINTS[:, None, None], POINTS[:, None]
    squares = ((START * np.exp(b * T) + a * T * special.exprel(b * T) - Y) ** 2).sum(axis=-1)
    normals, weights = special.roots_hermitenorm(40)
    sigmas = np.exp(-2 + 0.5 * normals)
    terms = (
        weight * np.exp(-squares / 2 / sigma**2) / sigma ** len(T)
        for sigma, weight in zip(sigmas, weights, strict=True)
    )
    return sum(terms) / weights.sum() / (2 * np.pi) ** (len(T) / 2)


def masses(cdf):
    """A distribution's mass at each of POINTS, with none at the last one, which is exactly zero."""
    return np.append(np.diff(cdf(EDGES)), 0)


def horseshoe():
    """The prior on (a, b), by quadrature over τ, c² and each λ."""
    middles = (np.arange(40) + 0.5) / 40
    local = stats.halfcauchy.ppf((np.arange(150) + 0.5) / 150)
    total = 0
    for tau in stats.halfcauchy.ppf(middles, scale=0.3):
        for slab in stats.invgamma.ppf(middles[2::5], 2, scale=2):
            sds = ((tau * local) ** -2 + 1 / slab) ** -0.5
            each = masses(lambda x, sds=sds: special.ndtr(x[:, None] / sds).mean(axis=1))
            total = total + np.outer(each, each) / 320
    return total


SLAB, ZERO = masses(stats.norm(0, 1).cdf), np.eye(len(POINTS))[-1]
SPIKE = masses(stats.norm(0, 0.05).cdf)
# For each prior: the model, and the prior masses of a and b as (absent, present).
CASES = {
    "dirac": (lambda: model(uq.SpikeSlab(0.4, 1.0)), [(0.6 * ZERO, 0.4 * SLAB)] * 2),
    "relaxed": (lambda: model(uq.SpikeSlab(0.4, 1.0, spike=0.05)), [(0.6 * SPIKE, 0.4 * SLAB)] * 2),
    "signed": (
        lambda: model(uq.SpikeSlab(0.4, 1.0), signs={"1": "+", "x": "-"}),
        [(0.6 * ZERO, 0.8 * SLAB * (side * POINTS > 0) + 0.4 * SLAB * (POINTS == 0)) for side in (1, -1)],
    ),
    "laplace": (lambda: model(uq.Laplace(0.5)), [(0 * ZERO, masses(stats.laplace(0, 0.5).cdf))] * 2),
    "horseshoe": (lambda: model(uq.Horseshoe(1.0, global_scale=0.3)), None),
}


@pytest.fixture(scope="module")
def exact():
    """For a prior's name: the log evidence, the posterior on the grid, and each term's inclusion."""
    grid = likelihood()

    def solve(name):
        parts = CASES[name][1]
        joint = grid * (horseshoe() if parts is None else np.outer(*map(sum, parts)))
        inclusion = parts and [
            parts[0][1] @ grid @ sum(parts[1]) / joint.sum(),
            sum(parts[0]) @ grid @ parts[1][1] / joint.sum(),
        ]
        return np.log(joint.sum()), joint / joint.sum(), inclusion

    return solve


def assert_moments(xi, posterior):
    for draws, marginal in zip(np.moveaxis(xi, -1, 0), (posterior.sum(axis=1), posterior.sum(axis=0)), strict=True):
        assert_within_mc_error(draws, marginal @ POINTS)
        assert_within_mc_error(draws**2, marginal @ POINTS**2)


def test_the_gaussian_method_is_near_the_horseshoes_posterior(exact):
    # Its normal draws seldom reach the horseshoe's heavy tails, so it is held to the bounds of an approximation.
    marginal = exact("horseshoe")[1].sum(axis=1)
    draws = uq.fit(CASES["horseshoe"][0](), method="gaussian").idata["posterior"]["xi"].values[..., 0, 0]
    mean = marginal @ POINTS
    sd = np.sqrt(marginal @ (POINTS - mean) ** 2)
    assert (draws.mean(), draws.std()) == pytest.approx((mean, sd), abs=0.25 * sd)


@pytest.mark.parametrize(
    ("name", "method"), [case for case in product(CASES, ["nuts", "gaussian"]) if case != ("horseshoe", "gaussian")]
)
def test_the_posterior_matches_enumeration(exact, name, method):
    evidence, posterior, inclusion = exact(name)
    # The horseshoe mixes more slowly, so it draws until it has converged.
    draws = None if name == "horseshoe" else 1000 if method == "nuts" else 250
    fitted = uq.fit(CASES[name][0](), method=method, draws=draws)
    sample, facts = fitted.idata["posterior"], fitted.idata.attrs
    assert fitted.reliable
    assert_moments(sample["xi"].values[..., 0], posterior)
    assert facts["log_evidence"] == pytest.approx(evidence, abs=4 * facts["log_evidence_error"] + 0.02)
    if fitted.model.inclusion_threshold is None:
        assert 0.02 < min(inclusion) < 0.9
        for draws, share in zip(np.moveaxis(sample["included"].values[..., 0], -1, 0), inclusion, strict=True):
            assert_within_mc_error(draws, share)


def test_supports_outside_the_atlas_get_their_share(exact, monkeypatch):
    monkeypatch.setattr(
        "uqsindy.inference.charts.atlas.Atlas.explore",
        lambda atlas: setattr(atlas, "supports", {atlas.best.mode.switches.tobytes(): atlas.best}),
    )
    _, posterior, inclusion = exact("dirac")
    sample = uq.fit(CASES["dirac"][0](), draws=2000).idata["posterior"]
    assert_moments(sample["xi"].values[..., 0], posterior)
    assert_within_mc_error(sample["included"].values[..., 0, 0], inclusion[0])


@pytest.mark.parametrize("name", ["laplace", "dirac"])
def test_the_model_runs_under_numpyros_own_mcmc(exact, name):
    kernel = NUTS(CASES[name][0]().with_choices(steps=np.ones(len(T), int)), target_accept_prob=0.9, max_tree_depth=6)
    mcmc = MCMC(
        kernel if name == "laplace" else DiscreteHMCGibbs(kernel),
        num_warmup=300,
        num_samples=2500,
        progress_bar=False,
    )
    mcmc.run(jax.random.key(0))
    assert_moments(np.asarray(mcmc.get_samples(group_by_chain=True)["xi"])[..., 0], exact(name)[1])
