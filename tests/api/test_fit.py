"""`fit` as users call it: convergence, what comes back, refusals and interruption."""

import logging
import signal
import threading
import time
import warnings

import arviz
import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from arviz_stats.base import array_stats
from support import assert_recovers, found, measure, says

import uqsindy as uq
from uqsindy.inference import seeding
from uqsindy.inference.mcmc.chain import Chain
from uqsindy.numerics import compiled

LOTKA_VOLTERRA = {"u": {"u": 1.0, "u*v": -0.1}, "v": {"v": -1.5, "u*v": 0.075}}


@pytest.fixture(scope="module")
def predators():
    return uq.fit(uq.datasets.lotka_volterra())


def assert_converged(posterior):
    sample = posterior.idata["posterior"]
    series = np.concatenate(
        [sample[name].values.reshape(4, sample.sizes["draw"], -1) for name in ("xi", "x0", "sigma")], axis=-1
    )
    series = series[..., np.ptp(series, axis=(0, 1)) > 0].transpose(2, 0, 1)
    assert array_stats.rhat(series).max() <= 1.01
    assert array_stats.ess(series).min() >= 400
    assert posterior.idata["sample_stats"]["diverging"].mean() <= 0.01
    assert posterior.reliable


def test_defaults_find_lotka_volterra_and_its_noise(predators):
    assert_converged(predators)
    assert_recovers(predators, LOTKA_VOLTERRA)
    assert (predators.model.noise, predators.model.process_noise) == ("lognormal", False)
    assert ": exact ODE, lognormal noise" in str(predators)


@pytest.mark.parametrize("prior", [uq.SpikeSlab(), uq.Laplace(), uq.Horseshoe()], ids=lambda prior: prior.slab)
def test_the_pelts_converge_under_each_prior(prior):
    posterior = uq.fit(uq.datasets.lynx_hare(), uq.Polynomial(2), prior=prior, noise="lognormal")
    assert_converged(posterior)
    assert posterior.models()["probability"].iloc[0] < 0.8
    assert posterior.inclusion.loc["hare*lynx"].min() > 0.9


def test_inference_data_has_the_documented_shape(predators):
    idata = predators.idata
    assert {"posterior", "sample_stats", "log_likelihood", "posterior_predictive", "observed_data"} <= set(
        idata.children
    )
    assert idata["posterior"]["xi"].dims == ("chain", "draw", "term", "equation")
    assert ((idata["posterior"]["xi"] != 0) == idata["posterior"]["included"]).all()
    np.testing.assert_array_equal(idata["observed_data"]["y"], predators.model.data.runs[0].x.ravel())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        loo = arviz.loo(arviz.from_datatree(idata) if arviz.__version__ < "1" else idata)
    # The fit has eight parameters, and leaving out one point should cost about as many.
    assert 4 < (loo["p_loo"] if arviz.__version__ < "1" else loo.p) < 14


def test_a_seed_fixes_the_draws_and_a_fitted_model_is_kept(predators):
    first, again, other = (uq.fit(predators.model, draws=20, seed=seed, method="gaussian") for seed in (1, 1, 2))
    assert first.model.priors is predators.model.priors
    assert first.idata["posterior"].equals(again.idata["posterior"])
    assert not first.idata["posterior"].equals(other.idata["posterior"])
    assert uq.fit(uq.datasets.lotka_volterra()).idata["posterior"].equals(predators.idata["posterior"])


def test_a_model_may_stand_beside_keywords_at_their_defaults(predators):
    assert uq.fit(predators.model, noise="auto", known=None, method="gaussian").model.priors is predators.model.priors


def test_a_second_data_set_of_the_same_size_compiles_nothing(predators, caplog):
    before, run = len(compiled._executables), uq.datasets.lotka_volterra(seed=1).runs[0]
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        uq.fit(uq.Data(1000 * run.x, run.t + 50, names=["prey", "predator"]))
    assert len(compiled._executables) == before
    assert "Compiling" not in caplog.text


def test_results_do_not_depend_on_units_or_the_time_origin(predators):
    run, units, tick = predators.model.data.runs[0], np.array([1e-6, 1e6]), 1e4
    plain = uq.fit(predators.model.data, method="gaussian")
    scaled = uq.fit(uq.Data(run.x * units, (run.t + 2000) * tick, names=["u", "v"]), method="gaussian")
    np.testing.assert_allclose(scaled.inclusion, plain.inclusion, atol=0.01)
    assert found(scaled)["u"]["u*v"] * tick * units[1] == pytest.approx(found(plain)["u"]["u*v"], rel=0.005)


def test_unsorted_rows_and_repeated_times_simply_work(decay_data, quick):
    runs = [decay_data(seed=seed).runs[0] for seed in (0, 1)]
    order = np.random.default_rng(0).permutation(60)
    x, t = np.concatenate([run.x for run in runs])[order], np.concatenate([run.t for run in runs])[order]
    assert_recovers(uq.fit(uq.Data(x, t), **quick), {"x": {"x": -0.5}})


def test_a_fit_stopped_early_is_unreliable_and_says_what_to_do(predators):
    with pytest.warns(uq.ConvergenceWarning, match="not converged"):
        posterior = uq.fit(predators.model, draws=20)
    assert not posterior.reliable
    assert says(posterior, "Leave draws out")


def test_the_cap_on_draws_is_reported(predators, monkeypatch):
    monkeypatch.setattr("uqsindy.inference.mcmc.walkers._WALKERS", 1)
    monkeypatch.setattr("uqsindy.inference.mcmc.walkers._FIRST_TURNS", 4)
    monkeypatch.setattr("uqsindy.inference.mcmc.sampling._MOST_WORK", 1)
    monkeypatch.setattr("uqsindy.inference.mcmc.sampling._MOST_EVALUATIONS", 1)
    with pytest.warns(uq.ConvergenceWarning, match="Pass draws="):
        assert not uq.fit(predators.model).reliable


def test_too_few_solver_steps_are_noticed_and_corrected(monkeypatch):
    t = np.linspace(0, 20, 24)
    data = uq.Data(measure(lambda t, x, y: [1.5 * y, -1.5 * x], [1, 0], t, 1e-4), t)
    monkeypatch.setattr(seeding, "MOST_STEPS", 1)
    posterior = uq.fit(data, uq.Terms(["x", "y"]), noise="normal", process_noise=0, method="gaussian")
    assert posterior.model.choices.steps.max() > 1
    assert found(posterior)["x"]["y"] == pytest.approx(
        1.5, abs=5 * posterior.idata["posterior"]["xi"].std(["chain", "draw"]).max().item()
    )


def test_an_interrupt_stops_every_chain(predators, monkeypatch, request):
    # A shell's background jobs start with the signal ignored.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    monkeypatch.setattr("uqsindy.inference.mcmc.sampling.suits_walkers", lambda _: False)  # They use no threads.
    turns, flip = [], Chain._flip

    def interrupting(chain):
        turns.append(None)
        if len(turns) == 300:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        flip(chain)

    monkeypatch.setattr(Chain, "_flip", interrupting)
    with pytest.raises(KeyboardInterrupt):
        uq.fit(predators.model, draws=5000)
    seen = len(turns)
    time.sleep(0.3)
    assert len(turns) <= seen + 4 < 2000


def test_the_progress_bar_names_its_stages(predators, capsys):
    uq.fit(predators.model, progress=True)
    shown = capsys.readouterr().err
    assert all(stage in shown for stage in ("searching", "charting", "sampling"))


T = np.arange(8.0)
GOOD = uq.Data({"hare": 9 - T, "lynx": T % 3}, T + 1900, time_name="Year")


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"noise": "lognormal"}, uq.DataError, "'lynx' is 0 at Year 1900"),
        ({"data": uq.Data(T + 0.5, T), "noise": "counts"}, uq.DataError, "whole numbers"),
        ({"data": uq.Data(T[:4] ** 2, T[:4])}, uq.DataError, "at least 5"),
        ({"data": np.ones((8, 2))}, uq.DataError, "Wrap them first"),
        ({"noise": "gaussian"}, uq.ModelError, "'normal'"),
        ({"method": "mcmc"}, uq.ModelError, "'nuts'"),
        ({"guide": "flow"}, uq.ModelError, 'method="svi"'),
        ({"draws": 0}, uq.ModelError, "whole number from 1"),
        ({"draws": 10**7}, uq.ModelError, "limit"),
        ({"prior": "laplace"}, uq.ModelError, "not a prior"),
        ({"prior": uq.Laplace({"hare": {"wolf": 1}})}, uq.ModelError, "no term 'wolf'"),
        ({"prior": uq.SpikeSlab(scale=0.1, spike=0.2)}, uq.ModelError, "spike is as wide"),
        ({"sigma_prior": dist.HalfNormal(1)}, uq.ModelError, "set noise"),
        ({"sigma_prior": dist.Normal(0, 1), "noise": "normal"}, uq.ModelError, "positive values only"),
        ({"x0_prior": {"wolf": dist.Normal(0, 1)}}, uq.ModelError, "'hare', 'lynx'"),
        ({"process_noise": -1}, uq.ModelError, "process_noise must be"),
        ({"known": uq.Known(x0={"hare": [1, 2]})}, uq.ModelError, "2 values for 1 runs"),
        ({"library": uq.Polynomial(40)}, uq.ModelError, "1,722 candidate coefficients"),
        ({"library": uq.Terms(["log(-hare)"])}, uq.ModelError, "undefined"),
        ({"data": uq.Model(GOOD), "noise": "student"}, uq.ModelError, "already settles 'noise'"),
    ],
)
def test_bad_input_is_refused_before_anything_compiles(arguments, error, words, monkeypatch):
    monkeypatch.setattr(compiled.Compiled, "__init__", lambda *_: pytest.fail("compiled"))
    with pytest.raises(error, match=words):
        uq.fit(**{"data": GOOD} | arguments)


@pytest.mark.parametrize(
    "make", [lambda: uq.SpikeSlab(inclusion=1.5), lambda: uq.Laplace(0), lambda: uq.Horseshoe(slab_df="4")]
)
def test_a_priors_arguments_are_checked(make):
    with pytest.raises(uq.ModelError, match="must be a number above 0"):
        make()
