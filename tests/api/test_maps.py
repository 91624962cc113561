"""Maps: the regression, the posterior against exact filters, and all that follows a fit."""

import numpy as np
import pandas as pd
import pytest
import sympy
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support import assert_recovers

import uqsindy as uq
from uqsindy.inference.density import Density
from uqsindy.library.maps import every_step, map_step

DELAYED = {"x": {"x": 2.1, "x*x_lag1": -2.1}}


def orbit(rule, start, steps, kick=0.0, seed=0):
    rng, states = np.random.default_rng(seed), [np.array(start, float)]
    for k in range(steps - 1):
        states.append(np.array(rule(k, *states[-1])) + kick * rng.standard_normal(len(start)))
    return np.array(states)


def noisy(x, level=0.05, seed=1):
    return x + level * x.std(axis=0) * np.random.default_rng(seed).standard_normal(x.shape)


def terms(equations):
    return {name: dict(column[column != 0]) for name, column in equations.coefficients.items()}


LOGISTIC = orbit(lambda k, x: [3.8 * x * (1 - x)], [0.3], 400)
HENON = orbit(lambda k, x, y: [1 - 1.4 * x**2 + y, 0.3 * x], [0.6, 0.2], 400)
CYCLE = orbit(lambda k, x, before: [2.1 * x * (1 - before), x], [0.3, 0.2], 203)


@pytest.mark.parametrize(
    "x, lags, truth",
    [
        (LOGISTIC, 1, {"x": {"x": 3.8, "x**2": -3.8}}),
        (HENON, 1, {"x": {"1": 1, "y": 1, "x**2": -1.4}, "y": {"x": 0.3}}),
        (HENON[:, :1], 2, {"x": {"1": 1, "x_lag1": 0.3, "x**2": -1.4}}),
        (CYCLE[:, :1], 2, DELAYED),
    ],
    ids=["logistic", "henon", "henon from x", "delayed"],
)
def test_sindy_finds_a_map_through_noise_and_blanks(x, lags, truth):
    y = noisy(x)
    y[np.random.default_rng(0).random(len(y)) < 0.1] = np.nan
    found = terms(uq.sindy(uq.Data(y, range(len(y))), uq.Polynomial(3), discrete=True, lags=lags))
    assert found == {name: pytest.approx(own, rel=0.06) for name, own in truth.items()}


def test_noise_in_the_terms_shrinks_least_squares_but_not_the_default():
    x = orbit(lambda k, x: [0.8 * x], [0.0], 20_000, kick=1)
    data = uq.Data(noisy(x, 0.5), range(len(x)))
    default, plain = (uq.sindy(data, "x", discrete=True, form=form).xi.item() for form in ("weak", "strong"))
    assert plain == pytest.approx(0.8 / 1.25, abs=0.02)
    assert default == pytest.approx(0.8, abs=0.03)


def test_a_map_with_a_delayed_input_and_doses_simulates_as_a_plain_loop():
    u, t = np.random.default_rng(0).normal(size=300), 0.1 * np.arange(300)

    def rule(k, x):
        return [0.5 * (x + 2 * (k == 7)) + u[k] - 0.3 * u[max(k - 1, 0)]]

    x, doses = orbit(rule, [1.0], 300), {"x": [(t[7], 2)]}
    data = uq.Data(x, t, inputs={"u": u}, doses=doses)
    equations = uq.sindy(data, uq.Polynomial(2) + uq.Terms("u(t - 0.1)"), discrete=True)
    assert terms(equations) == {"x": pytest.approx({"x": 0.5, "u": 1, "u(t - 0.1)": -0.3})}
    np.testing.assert_allclose(equations.simulate(t[::3], [1], doses=doses), x[::3], atol=1e-5)


def test_the_likelihood_of_a_linear_map_is_that_of_the_joint_normal():
    t, rng = 2.0 * np.array([0, 1, 2, 2, 5, 6, 7, 8, 12, 13]), np.random.default_rng(0)
    y, u = rng.normal(size=10), np.sin(t)
    data = uq.Data(y, t, inputs={"u": u}, between={"u": "held"})
    model = uq.Model(data, ["x", "x_lag1", "u"], discrete=True, lags=2, noise="normal", process_noise="infer")
    theta = 0.3 * rng.standard_normal((1, model.positions.size))
    values = model.space.unknowns.values(theta[0])
    (a, b, c), (now, before), (q, _) = values.xi[:, 0], values.x0[0], values.process_noise
    rows = [np.eye(14)[0] * before, np.eye(14)[0] * now]  # The mean, and then the response to each kick.
    for k in range(13):
        rows.append(a * rows[-1] + b * rows[-2] + c * u[t <= 2 * k][-1] * np.eye(14)[0] + q * np.eye(14)[k + 1])
    mean, root = np.split(np.array(rows[1:])[(t / 2).astype(int)], [1], axis=1)
    exact = stats.multivariate_normal(mean[:, 0], root @ root.T + values.sigma**2 * np.eye(10)).logpdf(y)
    assert Density(model).log_likelihood(theta, 1)[0] == pytest.approx(exact, rel=1e-8)


@pytest.fixture(scope="module")
def delayed():
    y = noisy(CYCLE[:200, :1])
    y[[20, 21, 90]] = np.nan
    t = np.delete(np.arange(200), 150)
    return uq.fit(uq.Data(y[t], t), uq.Polynomial(2), discrete=True, lags=2, noise="normal", noise_correlation=0)


def test_fit_finds_the_delayed_logistic_map(delayed):
    assert_recovers(delayed, DELAYED)
    assert delayed.reliable
    assert list(delayed.inclusion) == ["x"]
    assert delayed.models()["terms"].iloc[0] == 2


def test_a_map_forecasts_its_next_steps_and_survives_saving(delayed, tmp_path):
    delayed.save(tmp_path / "map.nc")
    loaded = uq.load(tmp_path / "map.nc")
    forecast = loaded.predict([200, 201, 202])
    lower, upper = forecast.band(0.999).sel(state="x").values
    assert (lower < CYCLE[200:, 0]).all() and (CYCLE[200:, 0] < upper).all() and (upper - lower < 0.05).all()
    np.testing.assert_array_equal(forecast.draws, delayed.predict([200, 201, 202]).draws)
    fresh = loaded.predict([0, 1], x0={"x": 0.5, "x_lag1": 0.2}).median.values[1]
    assert fresh == pytest.approx([2.1 * 0.5 * 0.8], abs=0.01)
    with pytest.raises(uq.DataError, match=r"never reaches 200\.5"):
        loaded.predict([200, 200.5])


def test_a_map_is_written_as_a_map(delayed):
    x, before = sympy.symbols("x x_lag1")
    assert str(delayed.equations).startswith("x[k+1] = 2.") and "x_lag1[k+1]" not in str(delayed)
    assert "x[k+1] &=" in delayed.to_latex() and "x[k] x[k-1]" in delayed.to_latex()
    assert float(delayed.to_sympy()["x"].subs({x: 0.5, before: 0.2})) == pytest.approx(0.84, abs=0.01)
    assert delayed.plot_phase().axes[0].get_ylabel() == "x_lag1"
    assert delayed.plot_fit().axes[0].get_ylabel() == "x"


def test_fit_follows_chaos_and_tells_kicks_from_measurement_noise():
    runs = [orbit(lambda k, x: [3.8 * x * (1 - x)], [x0], 200, kick=0.005, seed=4) for x0 in (0.3, 0.6)]
    data = uq.Data(
        [x + 0.01 * np.random.default_rng(i).standard_normal(x.shape) for i, x in enumerate(runs)], range(200)
    )
    posterior = uq.fit(data, uq.Polynomial(3), discrete=True, noise="normal", varying=False, method="gaussian")
    assert_recovers(posterior, {"x": {"x": 3.8, "x**2": -3.8}})
    for name, truth in (("sigma", 0.01), ("process_noise", 0.005)):
        draws = posterior.sample[name]
        assert abs(draws.mean() - truth) < 4 * draws.std() < truth


def test_months_are_steps():
    data = uq.Data(LOGISTIC[:60], pd.date_range("2000-01-01", periods=60, freq="MS"))
    equations = uq.sindy(data, discrete=True)
    np.testing.assert_allclose(equations.simulate(data.runs[0].t[[0, 1, 7]], LOGISTIC[0]), LOGISTIC[[0, 1, 7]], 1e-5)


@given(st.lists(st.integers(1, 9), min_size=1, max_size=20), st.floats(1e-6, 1e6), st.floats(-100, 100))
def test_the_steps_between_rows_are_found_in_any_unit(gaps, step, origin):
    numbers = np.cumsum([0, 1, *gaps])
    t = step * (origin + numbers)
    found = map_step(uq.Data(np.arange(len(t)) ** 2.0, t), True, 1, 1)
    np.testing.assert_allclose(every_step(t, found) / step, origin + np.arange(numbers[-1] + 1), atol=1e-9)


@pytest.mark.parametrize(
    "t, options, message",
    [
        (np.arange(30) ** 1.2, {"discrete": True}, "whole steps apart"),
        (range(30), {"lags": 2}, "discrete=True"),
        (range(30), {"discrete": True, "time_order": 2}, "lags=2"),
        (range(30), {"discrete": True, "lags": 0}, "lags"),
    ],
)
@pytest.mark.parametrize("call", [uq.sindy, uq.Model])
def test_what_a_map_cannot_mean_is_refused(call, t, options, message):
    with pytest.raises((uq.DataError, uq.ModelError), match=message):
        call(uq.Data(LOGISTIC[:30], t), **options)
