"""ArviZ's everyday calls work on a fit, on both of its lines, and what they are handed means what they assume."""

from pathlib import Path

import arviz
import arviz_stats
import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import special, stats

import uqsindy as uq

OLD_LINE = arviz.__version__.startswith("0.")
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::UserWarning", "ignore::FutureWarning")


def handed_over(posterior):
    return arviz.from_datatree(posterior.idata) if OLD_LINE else posterior.idata


@pytest.fixture(scope="module")
def walk():
    """dx = -x dt + dW at 150 times, measured with noise of sd 0.1."""
    rng, t = np.random.default_rng(0), 0.2 * np.arange(150)
    x = [1.0]
    for kick in rng.standard_normal(149):
        x.append(x[-1] * np.exp(-0.2) + kick * np.sqrt((1 - np.exp(-0.4)) / 2))
    return uq.Data(np.array(x) + rng.normal(0, 0.1, 150), t)


@pytest.fixture(scope="module")
def walk_fit(walk):
    return uq.fit(walk, uq.Terms(["x"]), noise="normal", process_noise="infer", method="gaussian")


@pytest.fixture(scope="module")
def field_fit():
    t, x = np.linspace(0, 1, 40), np.linspace(0, 2 * np.pi, 48, endpoint=False)
    u = sum(np.exp(-0.3 * k**2 * t[:, None]) * np.sin(k * x + k) for k in (1, 2, 3))
    field = uq.Field(u + np.random.default_rng(0).normal(0, 0.01, u.shape), t=t, x=x)
    return uq.fit(field, uq.PDELibrary(1, 2), method="gaussian")


@pytest.fixture(scope="module")
def nuts_fit(decay_data):
    return uq.fit(decay_data(), noise="normal", process_noise=0)


@pytest.fixture(scope="module")
def stated_fit(decay_data, quick):
    """No term is in doubt, and the noise has variables by column."""
    return uq.fit(decay_data(), known=uq.Known(equations={"x": "-k*x"}), **quick, noise_correlation="infer")


@pytest.fixture(scope="module")
def old_fit():
    return uq.load(Path(__file__).parent / "saved" / "format_1.nc")


@pytest.mark.parametrize("name", ["nuts_fit", "walk_fit", "field_fit", "stated_fit", "old_fit"])
def test_everyday_calls(name, request):
    posterior = request.getfixturevalue(name)
    idata = handed_over(posterior)
    table = arviz.summary(idata, round_to="none")
    means = table.loc[table.index.str.startswith("included"), "mean"]
    np.testing.assert_allclose(means, posterior.inclusion.to_numpy().ravel())
    arviz.plot_trace(idata)
    arviz.plot_pair(idata, var_names=["xi", "sigma"], coords={"term": list(posterior.inclusion.index[:2])})
    arviz.plot_forest(idata)
    if OLD_LINE:
        arviz.plot_ppc(idata, num_pp_samples=10)
        arviz.plot_dist_comparison(idata, var_names=["sigma"])
    else:
        arviz.diagnose(idata)
        arviz.plot_ppc_dist(idata, num_samples=10)
        arviz.plot_prior_posterior(idata)
    plt.close("all")
    assert np.isfinite(arviz.loo(idata).se)
    if name != "old_fit":
        power_scaled = arviz.psens(idata) if OLD_LINE else arviz.psense(idata)
        assert np.isfinite(power_scaled["sigma"]).all()
        assert arviz_stats.psense_summary(posterior.idata)["likelihood"].max() > 0.05


def test_leave_one_out_agrees_with_refitting_a_line():
    """x' = c is a straight line, whose leave-one-out predictions under a flat prior are Student's t."""
    t = np.linspace(0, 4, 30)
    y = 1 + 2 * t + np.random.default_rng(1).normal(0, 0.1, 30)
    posterior = uq.fit(uq.Data(y, t), uq.Terms(["1"]), noise="normal", process_noise=0, method="gaussian")
    design = np.column_stack([np.ones(30), t])
    hat = design @ np.linalg.pinv(design)
    residual, room = y - hat @ y, 1 - np.diag(hat)
    variance = (residual @ residual - residual**2 / room) / 27
    exact = stats.t.logpdf(residual / room, 27, scale=np.sqrt(variance / room)).sum()
    assert arviz_stats.loo(posterior.idata).elpd == pytest.approx(exact, abs=0.4)


@pytest.mark.parametrize("budget", [1e9, 0], ids=["every draw", "a few draws"])
def test_leave_one_out_under_process_noise_is_that_of_the_gaussian_process(walk, monkeypatch, budget):
    monkeypatch.setattr("uqsindy.results.groups.leave_out._MICROSECONDS", budget)
    posterior = uq.fit(
        walk, uq.Terms(["x"]), noise="normal", process_noise="infer", noise_correlation=0, method="gaussian"
    )
    sample, (t, y) = posterior.sample.isel(chain=0), (walk.runs[0].t, walk.runs[0].x[:, 0])
    terms, joint = [], []
    for rate, q, sigma, x0 in zip(
        *(sample[name].values.ravel() for name in ("xi", "process_noise", "sigma", "x0")), strict=True
    ):
        shared = np.minimum(t, t[:, None])
        kicks = q**2 * np.exp(rate * np.abs(t - t[:, None])) * shared * special.exprel(2 * rate * shared)
        precision, residual = np.linalg.inv(kicks + sigma**2 * np.eye(150)), y - x0 * np.exp(rate * t)
        terms.append(stats.norm.logpdf(precision @ residual / precision.diagonal(), 0, precision.diagonal() ** -0.5))
        joint.append((np.linalg.slogdet(precision)[1] - residual @ precision @ residual) / 2)
    exact = posterior.idata.isel(chain=[0]).copy()
    ours = arviz_stats.loo(exact).elpd
    # Power scaling sums the terms, and takes that for the log likelihood.
    assert np.std(exact["log_likelihood"]["y"].sum("observation").values - joint) < 0.05
    exact["log_likelihood"]["y"].values[0] = terms
    assert ours == pytest.approx(arviz_stats.loo(exact).elpd, abs=0.1 if budget else 1)


def test_a_long_record_keeps_every_draw_of_the_log_likelihood(decay_data, quick, decay_fit, monkeypatch):
    monkeypatch.setattr("uqsindy.results.groups.inference_data._MOST_REPLICATES", 10_000)
    monkeypatch.setattr("uqsindy.results.groups.inference_data._MOST_LIKELIHOOD_TERMS", 15)
    idata, whole = uq.fit(decay_data(), **quick).idata, decay_fit.idata["log_likelihood"]["y"].values
    assert idata["posterior_predictive"].sizes["draw"] < 100
    np.testing.assert_allclose(idata["log_likelihood"]["y"], whole[..., ::2] + whole[..., 1::2])
    assert np.isfinite(arviz_stats.psense_summary(idata, var_names=["sigma"])["likelihood"]).all()


def test_resampled_draws_do_not_pass_for_independent_ones(decay_data, quick, monkeypatch):
    monkeypatch.setattr("uqsindy.inference.importance.affordable", lambda *_: 400)  # As for a costly model.
    posterior = uq.fit(decay_data(), **quick)
    size = posterior.idata.attrs["importance_ess"]
    assert size < 500 and f"importance sample size {size:.0f}" in " ".join(str(posterior).split())
    np.testing.assert_allclose(posterior.summary()[["ess_bulk", "ess_tail"]], size)
    assert arviz_stats.ess(posterior.idata, var_names=["sigma"])["sigma"].item() < 1.5 * size


def test_a_handful_of_draws_is_unreliable(decay_data, quick):
    with pytest.warns(uq.ConvergenceWarning, match="Only 12 draws"):
        assert not uq.fit(decay_data(), **quick, draws=3).reliable


def test_nuts_runs_until_the_tails_have_converged(nuts_fit):
    table = nuts_fit.summary()
    tails = arviz_stats.ess(nuts_fit.sample[["xi", "sigma", "x0"]], method="tail", prob=(0.05, 0.95))
    least = min(table["ess_bulk"].min(), *(values.min().item() for values in tails.values()))
    assert nuts_fit.idata.attrs["min_ess"] == pytest.approx(least) and least >= 400


def test_the_groups_of_several_error_models_line_up(decay_data):
    idata = uq.fit(decay_data(), noise="normal", method="gaussian", process_noise="auto").idata
    assert np.ptp(idata["sample_stats"]["error_model"].values) > 0
    assert arviz_stats.loo(idata).elpd == pytest.approx(30 * stats.norm.logpdf(0.02, 0, 0.02), abs=10)
    assert np.isfinite(arviz_stats.psense_summary(idata, var_names=["x0"])["likelihood"]).all()
