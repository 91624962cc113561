"""SVI against posteriors that quadrature gives, from charts that were spoilt on purpose."""

import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats
from scipy.special import logsumexp

import uqsindy as uq
from uqsindy.inference.importance import importance_sample
from uqsindy.inference.settle import settle
from uqsindy.inference.variational.svi import GUIDES, Variational

T = np.linspace(0, 2, 25)
Y = np.exp(-0.6 * T) + np.random.default_rng(3).normal(0, 0.08, len(T))


def decay_model(known):
    """x' = a + b x from x = 1, with N(0, 1) slabs at even odds."""
    return uq.Model(
        uq.Data(Y, T, names=["x"]),
        uq.Polynomial(1),
        prior=uq.SpikeSlab(inclusion=0.5, scale=1.0),
        noise="normal",
        sigma_prior=dist.LogNormal(-2.5, 0.5),
        process_noise=0,
        known=uq.Known(x0={"x": 1.0}, **known),
    )


@pytest.fixture(scope="module")
def exact():
    """For each support (a present, b present): the log evidence, and the first two moments of a and b."""
    line, log_sigma = np.linspace(-4, 4, 800), np.linspace(-4, -1, 40)
    found = {}
    for support in np.ndindex(2, 2):
        a, b = np.meshgrid(*(line if present else [0.0] for present in support))
        growth = T * np.where(b[..., None] == 0, 1, np.expm1(b[..., None] * T) / (b[..., None] * T + 1e-300))
        squares = ((Y - np.exp(b[..., None] * T) - a[..., None] * growth) ** 2).sum(axis=-1)
        by_sigma = stats.norm.logpdf(log_sigma, -2.5, 0.5) - len(T) * (log_sigma + np.log(2 * np.pi) / 2)
        logs = logsumexp(by_sigma - squares[..., None] * np.exp(-2 * log_sigma) / 2, axis=-1)
        logs += np.log(np.diff(log_sigma)[0]) - (a**2 + b**2) / 2
        logs += sum(support) * np.log(np.diff(line)[0] / np.sqrt(2 * np.pi))
        weights = np.exp(logs - logsumexp(logs))
        found[support] = (
            logsumexp(logs),
            *((weights * np.array([a, b]) ** n).sum(axis=(1, 2)) for n in (1, 2)),
        )
    return found


@pytest.fixture(scope="module")
def fitted():
    return uq.fit(decay_model({}), method="svi")


def test_inclusion_and_moments_match_quadrature(fitted, exact):
    log_priors = np.array([fitted.model.coefficient_prior.switches().log_prob(np.array(s, bool)) for s in exact])
    logs, means, squares = map(np.array, zip(*exact.values(), strict=True))
    chances = np.exp(logs + log_priors - logsumexp(logs + log_priors))
    inclusion, mean = chances @ list(exact), chances @ means
    assert 0.1 < inclusion[0] < 0.9, "the models must be rivals"
    facts, sd = fitted.idata.attrs, np.sqrt(chances @ squares - mean**2)
    error = 4 * np.sqrt(1 / facts["importance_ess"] + 1 / 2000)
    assert fitted.reliable
    assert np.abs(fitted.inclusion["x"] - inclusion).max() < error / 2
    table = fitted.coefficients()
    assert (np.abs(table["mean_all_models"] - mean) < error * sd).all()
    np.testing.assert_allclose(table["sd_all_models"], sd, rtol=2 * error)
    # The atlas may leave out a hundredth of the evidence.
    assert facts["log_evidence"] == pytest.approx(logsumexp(logs + log_priors), abs=0.01 + error)


def test_the_bound_lies_just_below_the_evidence(fitted):
    gap = fitted.idata.attrs["log_evidence"] - fitted.idata["elbo"]["elbo"][-24:].mean()
    assert -0.1 < gap < 0.5


def test_a_seed_gives_the_same_draws(fitted):
    assert uq.fit(decay_model({}), method="svi").idata["posterior"]["xi"].equals(fitted.idata["posterior"]["xi"])


@pytest.mark.parametrize("guide", GUIDES)
def test_training_repairs_a_poor_chart(guide, exact):
    rng = np.random.default_rng(0)
    atlas = settle(decay_model({"required": ["1", "x"]}), False, rng).rivals[0].atlas
    (piece,) = atlas.pieces
    chart, shear = piece.chart, np.diag([0.4, 0.5, 2.0])
    shear[2, 1] = 0 if guide == "meanfield" else 1.5
    piece.chart = chart._replace(
        centre=chart.centre + chart.frame @ [2.0, 0, -1.5],
        frame=chart.frame @ shear,
        stretch=0 * chart.stretch,
        bend=0 * chart.bend,
        log_det=chart.log_det + np.log(0.4),
    )
    before = importance_sample(atlas, (1, 1000), rng)
    after = Variational(atlas, guide).sample((1, 1000), rng, lambda *_: None)
    assert before.failure is not None
    assert after.failure is None
    assert after.elbo[:3].mean() < after.elbo[-24:].mean() - 1
    assert after.elbo[-24:].mean() == pytest.approx(exact[1, 1][0], abs=0.6)


def test_many_runs_under_process_noise_and_a_continuous_prior():
    rng, t = np.random.default_rng(0), 0.25 * np.arange(10)
    x = [rng.uniform(1, 3, 30)]
    for _ in t[1:]:
        x.append(np.exp(-0.2) * x[-1] + 0.1 * np.sqrt(-np.expm1(-0.4) / 1.6) * rng.standard_normal(30))
    data = uq.Data(list(np.transpose(x) + rng.normal(0, 0.06, (30, 10))), [t] * 30, names=["x"])
    options = {"prior": uq.Laplace(), "noise": "normal", "process_noise": "infer", "method": "svi"}
    posterior = uq.fit(data, uq.Terms(["x"]), noise_correlation=0, **options)
    assert posterior.reliable
    for name, truth in ("xi", -0.8), ("process_noise", 0.1), ("sigma", 0.06):
        draws = posterior.idata["posterior"][name]
        assert abs(draws.mean() - truth) < 4 * draws.std() < abs(truth)


def test_a_field():
    x, t = np.linspace(0, 2 * np.pi, 64, endpoint=False), np.linspace(0, 2, 50)[:, None]
    u = sum(np.exp(-0.2 * k**2 * t) * np.sin(k * x + k) for k in (1, 2, 3))
    field = uq.Field(u + np.random.default_rng(0).normal(0, 0.01, u.shape), t=t[:, 0], x=x)
    posterior = uq.fit(field, uq.PDELibrary(1, 2), method="svi")
    found = posterior.equations.coefficients["u"]
    assert posterior.reliable
    assert dict(found[found != 0]) == {"u_xx": pytest.approx(0.2, rel=0.02)}
