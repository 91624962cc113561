"""Runs whose coefficients differ."""

import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support import assert_recovers, assert_within_mc_error, solve

import uqsindy as uq

T = np.linspace(0, 10, 30)
TRUTH = {"x": {"y": 1.0}, "y": {"x": -2.0, "y": -0.3}}


def oscillators(spread):
    """Six runs, and each one's stiffness. Only that differs."""
    rng = np.random.default_rng(0)
    stiffness = 2 * (1 + spread * rng.standard_normal(6))
    runs = [solve(lambda t, x, y, k=k: [y, -k * x - 0.3 * y], rng.uniform(0.5, 1.5, 2), T) for k in stiffness]
    return uq.Data([x + rng.normal(0, 0.02, x.shape) for x in runs], [T] * 6, run_labels=list("abcdef")), stiffness


@pytest.fixture(scope="module")
def differing(quick):
    data, stiffness = oscillators(0.25)
    return uq.fit(data, uq.Polynomial(2), **quick), stiffness


def test_the_terms_are_shared_and_one_coefficient_varies(differing):
    posterior, stiffness = differing
    assert_recovers(posterior, TRUTH)
    table = posterior.variation()
    assert table["probability"].idxmax() == "y': x" and table["probability"].drop("y': x").max() < 0.5
    assert table.loc["y': x", "lower"] < stiffness.std(ddof=1) < table.loc["y': x", "upper"]
    for label, value in zip("abcdef", stiffness, strict=True):
        own = posterior.parameter("y': x", run=label)
        assert abs(own.mean() + value) < 4.5 * own.std() < 0.2
    assert "Between runs" in str(posterior)


def test_a_fitted_run_keeps_its_coefficients_and_a_new_one_draws_its_own(differing, tmp_path):
    differing[0].save(tmp_path / "fit.nc")
    posterior, stiffness = uq.load(tmp_path / "fit.nc"), differing[1]
    assert str(posterior) == str(differing[0]) and str(posterior.model) == str(differing[0].model)
    run = posterior.model.data.runs[4]
    assert np.abs(posterior.predict(T, run="e").median.values - run.x).max() < 0.1
    # From rest at x = 1, the first velocity is minus the stiffness times the time.
    own, new = (-100 * posterior.predict([0, 0.01], x0=[1, 0], run=label).draws[:, 1, 1] for label in ("e", None))
    assert abs(own.mean() - stiffness[4]) < 0.05 > own.std()
    assert stiffness.std() < np.subtract(*np.quantile(new, [0.84, 0.16])) / 2 < 2 * stiffness.std()


def test_identical_runs_are_recognised(quick):
    posterior = uq.fit(oscillators(0)[0], uq.Polynomial(2), **quick)
    assert_recovers(posterior, TRUTH)
    assert len(posterior.variation()) == 3 and posterior.variation()["probability"].max() < 0.2
    assert "run_value" not in posterior.sample


@pytest.mark.parametrize("jumps_suffice", [True, False], ids=["jumps", "sweeps and NUTS"])
def test_chains_agree_with_quadrature_where_a_difference_is_in_doubt(jumps_suffice, monkeypatch):
    """x = c t in each run, with known noise, so each run's slope is one normal measurement of its own c."""
    t, slopes, error = np.arange(6.0), 1 + 0.03 * np.array([-1.6, -0.9, -0.2, 0.3, 0.8, 1.6]), 0.02
    data = uq.Data([c * t for c in slopes], [t] * 6, errors=error * np.linalg.norm(t))
    known = uq.Known(x0={"x": 0}, priors={"x": {"1": dist.Normal(0, 2)}})
    model = uq.Model(data, uq.Terms(["1"]), known=known, noise="normal", process_noise=0)
    model = model.with_choices(varying={"x': 1": 1.0})
    raw = np.linspace(-5, 5, 4001)
    sds = model.priors.variation.spread(np, raw[:, None])[:, 0]
    assert stats.norm.sf(raw[sds > 0][0]) == pytest.approx(0.84, abs=5e-3)
    weights = stats.norm.pdf(raw) * [
        stats.multivariate_normal.pdf(slopes, cov=4 + (s**2 + error**2) * np.eye(6)) for s in sds
    ]
    weights /= weights.sum()
    assert 0.5 < weights @ (sds > 0) < 0.97

    monkeypatch.setattr("uqsindy.inference.mcmc.sampling.jumps_suffice", lambda atlas: jumps_suffice)
    posterior = uq.fit(model)
    sd = posterior.sample["run_sd"].values[..., 0]
    assert posterior.reliable
    assert_within_mc_error(sd > 0, weights @ (sds > 0))
    assert_within_mc_error(sd, weights @ sds)
    kept = weights @ (sds**2 / (sds**2 + error**2))  # The share of its own slope that a run keeps.
    assert_within_mc_error(posterior.parameter("x': 1", run=5) - 1, kept * (slopes[5] - 1))


@pytest.mark.parametrize("prior", [uq.SpikeSlab(), uq.Laplace()])
def test_a_named_rate_with_a_sign_varies_on_the_log_scale(prior, quick):
    rng, t = np.random.default_rng(0), np.linspace(0, 4, 8)
    rates = 0.5 * np.exp(0.4 * rng.standard_normal(15))
    data = uq.Data([2 * np.exp(-k * t) + rng.normal(0, 0.02, 8) for k in rates], [t] * 15)
    known = uq.Known(equations={"x": "-k*x"}, signs={"k": "+"})
    posterior = uq.fit(data, known=known, varying=["k"], prior=prior, **quick)
    logs, row = np.log(posterior.parameter("k")), posterior.variation().loc["k"]
    assert abs(logs.mean() - np.log(rates).mean()) < 0.3 * logs.std()
    assert row["probability"] == pytest.approx(1) and row["sd"] == pytest.approx(np.log(rates).std(ddof=1), rel=0.1)


@given(st.floats(0.05, 0.95), st.floats(-3, 3))
def test_a_runs_value_stays_within_its_bounds_and_gives_back_its_deviation(share, deviation):
    library = uq.Terms(["x/(K + x)"], parameters={"K": (1, 3)})
    variation = uq.Model(oscillators(0)[0], library, varying="K").priors.variation
    own = variation.moved(np, np.array([1 + 2 * share]), deviation)
    assert 1 < own[0] < 3
    assert variation.deviation(np.array([1 + 2 * share]), own)[0] == pytest.approx(deviation, abs=1e-9)


@pytest.mark.parametrize(
    "runs, varying, words",
    [(6, ["wolf"], "valid names"), (6, True, "must be"), (1, ["x"], "several runs")],
)
def test_a_statement_about_runs_that_cannot_hold_is_refused(runs, varying, words):
    with pytest.raises(uq.ModelError, match=words):
        uq.fit(oscillators(0)[0].select(runs=list("abcdef")[:runs]), varying=varying)
