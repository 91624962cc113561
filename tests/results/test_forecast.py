"""Forecasts, against closed forms and SciPy."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

import uqsindy as uq
from uqsindy.results.forecasts.bands import central_interval

RATES = np.linspace(0.4, 0.6, 400)


@pytest.fixture(scope="module")
def model(decay_data):
    return uq.Model(decay_data(), noise="normal")


@pytest.fixture(scope="module")
def decay(from_draws, model):
    return from_draws(model, {("x", "x"): -RATES}, x0=2.0)


@given(st.integers(0, 2**32 - 1), st.integers(0, 200), st.floats(0.05, 0.99))
def test_a_band_holds_its_share_of_all_draws_however_many_fail(seed, failures, prob):
    draws = np.random.default_rng(seed).normal(size=(200, 1))
    draws[:failures] = np.nan
    lower, upper = central_interval(draws, prob)
    if failures == 0:
        np.testing.assert_allclose([lower, upper], np.quantile(draws, [(1 - prob) / 2, (1 + prob) / 2], axis=0))
    if 200 - failures < 200 * prob:
        assert (lower, upper) == (-np.inf, np.inf)
    else:
        assert np.sum((lower <= draws) & (draws <= upper)) == pytest.approx(200 * prob, abs=2)


def test_every_draw_of_a_real_fit_matches_scipy(pelts_fit):
    t = np.linspace(1910, 1925, 16)
    forecast = pelts_fit.predict(t, draws=8)
    sample = pelts_fit.idata["posterior"].to_dataset().stack(sample=("chain", "draw"))
    assert forecast.draws.dims == ("draw", "time", "state")
    for path in forecast.draws:
        draw = sample.isel(sample=int(path["draw"]))

        def rate(x, _, xi=draw["xi"].values):
            return np.array([1, x[0], x[1], x[0] ** 2, x[0] * x[1], x[1] ** 2]) @ xi

        exact = integrate.odeint(rate, draw["x0"].values[0], [1900, *t], rtol=1e-10, atol=1e-10)[1:]
        np.testing.assert_allclose(path, exact, rtol=1e-3, atol=1e-3)


def test_the_fitted_start_holds_at_the_records_start_and_a_new_one_at_the_first_time(decay):
    t = np.array([5.0, 6.0, 8.0])
    for x0, exact in (
        (None, 2 * np.exp(-np.outer(RATES, t))),
        ("end", 2 * np.exp(-np.outer(RATES, t))),
        ({"x": 7}, 7 * np.exp(-np.outer(RATES, t - 5))),
    ):
        np.testing.assert_allclose(decay.predict(t, x0=x0).draws.sel(state="x"), exact, rtol=1e-5)


def test_only_the_noisy_band_holds_measurement_noise(from_draws, model):
    posterior = from_draws(model, {("x", "x"): -0.5}, sigma=0.1)
    t = np.linspace(0, 4, 50)
    forecast = posterior.predict(t)
    np.testing.assert_allclose(forecast.band(0.9).squeeze(), [np.exp(-t / 2)] * 2, rtol=1e-5)
    lower, upper = forecast.band(0.9, noise=True)
    # Each of the 100 bounds is a quantile of 8000 values, with standard error 0.024 sigma.
    assert float((upper - lower).mean()) / 2 == pytest.approx(0.1 * stats.norm.ppf(0.95), abs=4 * 0.00024)
    assert forecast.band(0.9, noise=True).equals(posterior.predict(t).band(0.9, noise=True))
    assert not forecast.measurements.equals(posterior.predict(t, seed=1).measurements)


def test_draws_that_blow_up_are_counted_and_widen_the_band(from_draws, model):
    growth = np.linspace(0.5, 1.5, 400)  # x' = c x² from 1 blows up at t = 1/c
    forecast = from_draws(model, {("x", "x**2"): growth}).predict([0, 0.5, 0.68, 1.0])
    table = forecast.to_frame().xs("x", level="state")
    np.testing.assert_allclose(table["failed"], [np.mean(growth * t >= 1) for t in table.index], atol=0.003)
    assert forecast.failed == 0.5 and "50% of the draws blow up" in repr(forecast)
    assert np.nanquantile(forecast.draws[:, 2], 0.95) < table.loc[0.68, "upper"] < np.inf
    assert table.loc[1.0, "upper"] == table.loc[1.0, "measured_upper"] == np.inf


def test_process_noise_spreads_from_the_end_of_the_record(from_draws, model):
    posterior = from_draws(model, {("x", "x"): -0.5}, x0=2.0, x_end=5.0, process_noise=0.3, count=1000)
    paths = posterior.predict([0, 4, 6]).draws.values[..., 0]
    np.testing.assert_allclose(paths[:, :2], np.tile([2.0, 5.0], (1000, 1)))
    sd = 0.3 * np.sqrt(1 - np.exp(-2))  # Ornstein-Uhlenbeck
    assert paths[:, 2].mean() == pytest.approx(5 / np.e, abs=4 * sd / np.sqrt(1000))
    assert paths[:, 2].std() == pytest.approx(sd, rel=4 / np.sqrt(2000))


@pytest.fixture(scope="module")
def driven(from_draws):
    """x' = u from 0, in a run with the ramp u = t and a run with the dose u = 3."""
    t = np.linspace(0, 2, 11)
    data = uq.Data([t**2 / 2, 3 * t], [t, t], inputs={"u": [t, 3.0]}, run_labels=["ramp", "dose"])
    return from_draws(uq.Model(data, uq.Polynomial(1), noise="normal"), {("x", "u"): 1}, x0=0.0, count=4)


@pytest.mark.parametrize(
    ("t", "options", "exact"),
    [
        ([1, 2], {}, [0.5, 2]),
        ([1, 10], {"run": "dose"}, [3, 30]),
        ([1, 10], {"run": 1, "inputs": {"u": 5}}, [5, 50]),
        ([2, 3], {"inputs": {"u": 5}}, [2, 7]),
        ([3, 4], {"inputs": {"u": lambda t: t}}, [4.5, 8]),
        ([1, 2, 3], {"inputs": {"u": [1, 2, 0]}}, [0.5, 2, 3]),
        ([2.2, 3], {"inputs": {"u": [2.2, 3]}}, [2.42, 4.5]),
        ([5, 6], {"x0": [1], "inputs": {"u": ([0, 10], [0, 10])}}, [1, 6.5]),
    ],
)
def test_inputs_come_from_the_run_unless_replaced(driven, t, options, exact):
    np.testing.assert_allclose(driven.predict(t, **options).median.squeeze(), exact, rtol=1e-5)


@pytest.mark.parametrize(
    ("t", "options", "message"),
    [
        ([-1, 1], {}, "record starts at 0"),
        ([1, 5], {"x0": "end", "run": "dose"}, "record ends at 2"),
        ([0, 1], {"x0": "middle"}, "x0 is 'middle'"),
        ([0, 1], {"x0": [1, 2]}, "one value for each of 'x'"),
        ([0, 1], {"run": "third"}, "'ramp', 'dose'"),
        ([0, np.nan], {}, "finite"),
        ([0, 3], {}, "Input 'u'"),
        ([5, 6], {"inputs": {"u": [1, 1]}}, "Input 'u'"),
        ([0, 1], {"inputs": {"w": 1}}, "no input 'w'"),
    ],
)
def test_bad_requests_name_their_cause(driven, t, options, message):
    with pytest.raises(uq.DataError, match=message):
        driven.predict(t, **options)


def test_dates_count_from_the_datas_origin(from_draws):
    data = uq.Data(np.exp(-np.arange(8) / 2), pd.date_range("2024-02-25", periods=8))
    posterior = from_draws(uq.Model(data, noise="normal"), {("x", "x"): -0.5})
    median = posterior.predict(pd.to_datetime(["2024-02-27", "2024-03-06"])).median
    np.testing.assert_allclose(median.squeeze(), np.exp([-1, -5]), rtol=1e-5)


def test_a_state_with_kicks_on_the_log_scale_stops_at_zero(from_draws):
    t = np.linspace(0, 4, 9)
    model = uq.Model(uq.Data(6 - t, t), uq.Polynomial(1), noise="lognormal", process_noise="infer")
    paths = from_draws(model, {("x", "1"): -1}, x0=6.0, x_end=2.0, process_noise=0.1, count=200).predict([5, 12]).draws
    assert paths[:, 0].min() > 0 and (paths[:, 1] == 0).all()
