"""Simulations against closed forms and SciPy. Tests share two bases, since each new one compiles."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import solve_ivp

import uqsindy as uq
from uqsindy.dynamics.failures import out_of_steps
from uqsindy.dynamics.forcing.signals import Signal
from uqsindy.dynamics.ode import adaptive
from uqsindy.dynamics.ode.cells import Forcing
from uqsindy.dynamics.ode.simulate import simulate
from uqsindy.library.basis import resolve

QUADRATIC = resolve(uq.Polynomial(2), ["x", "y"])
FORCED = resolve(uq.Terms(["x", "u", "cos(w*t)", "log(x)"], {"w": (1, 3)}), ["x"], ["u"])
PREY = uq.datasets.lotka_volterra_equations().xi


def driven(times, values):
    return Forcing([Signal.through(times, values)])


def quadratic(x, y):
    return np.array([[x.get(name, 0.0), y.get(name, 0.0)] for name in QUADRATIC.names])


def test_draws_match_scipy_across_blocks_and_windows():
    xi = PREY * np.random.default_rng(0).normal(1, 0.05, (300, 6, 2))
    t = np.linspace(0, 30, 700)
    paths = simulate(QUADRATIC, xi, [10, 5], t)
    for draw in (0, 255, 256, 299):
        exact = solve_ivp(
            lambda _, x, d=draw: QUADRATIC.design(x) @ xi[d],
            (0, 30),
            [10, 5],
            "DOP853",
            t,
            rtol=1e-10,
            atol=1e-10,
        )
        assert_allclose(paths[draw], exact.y.T, rtol=1e-4)


def test_new_sizes_compile_nothing():
    simulate(QUADRATIC, [PREY] * 100, [10, 5], [0, 1])
    compiled = adaptive.advance_explicitly._cache_size()
    simulate(resolve(uq.Polynomial(2), ["a", "b"]), [PREY] * 777, [3, 4], np.arange(1234) / 100)
    assert adaptive.advance_explicitly._cache_size() == compiled


@given(st.integers(-12, 12), st.integers(-12, 12), st.integers(-9, 9), st.sampled_from([0, 1900, -1e5]))
def test_any_units_and_origin(x_power, y_power, t_power, origin):
    a, b, unit = 10.0**x_power, 10.0**y_power, 10.0**t_power
    t = np.linspace(0, 20, 30)
    xi = quadratic({"y": -a / b}, {"x": b / a}) / unit
    path = simulate(QUADRATIC, [xi], [a, 0], (origin + t) * unit)[0]
    assert_allclose(path / [a, b], np.column_stack([np.cos(t), np.sin(t)]), atol=1e-5)


def test_times_in_any_order_and_backwards():
    t = np.array([1.0, 3, -1, 1, 3, 0])
    path = simulate(QUADRATIC, [quadratic({"x": -1}, {"y": 1})], [2, 0], t)[0]
    assert_allclose(path, np.column_stack([2 * np.exp(1 - t), 0 * t]), rtol=1e-6)


def test_a_long_solve_between_two_times():
    path = simulate(QUADRATIC, [quadratic({"y": -1}, {"x": 1})], [1, 0], [0, 3000], rtol=1e-9)[0]
    assert_allclose(path[-1], [np.cos(3000), np.sin(3000)], atol=1e-4)


def test_each_draw_is_nan_from_its_own_blow_up():
    rates, t = np.r_[np.linspace(0.31, 2.03, 70), np.nan], np.linspace(0, 2, 400)
    paths = simulate(QUADRATIC, [quadratic({"x**2": rate}, {}) for rate in rates], [1, 1], t)[:, 1:, 0]
    remaining = 1 - np.outer(rates, t[1:])
    assert_array_equal(np.isfinite(paths), remaining > 0)
    assert_allclose(1 / paths[remaining > 0], remaining[remaining > 0], atol=1e-6)


def test_stiff_draws_among_easy_ones():
    rates, t = np.array([2, 1e3, 1e9]), np.r_[0, np.logspace(-10, 3, 50)]
    paths = simulate(QUADRATIC, [quadratic({"x": -k}, {"x": k, "y": -1}) for k in rates], [1, 0], t)
    k = rates[:, None]
    assert_allclose(paths[..., 1], k / (k - 1) * (np.exp(-t) - np.exp(-k * t)), atol=1e-6)


@pytest.mark.parametrize("points", [11, 3000])
def test_a_stiff_state_follows_its_forcing_at_every_time(points, monkeypatch):
    calls, explicit = [], adaptive.advance_explicitly
    monkeypatch.setattr(adaptive, "advance_explicitly", lambda *args: calls.append(1) or explicit(*args))
    t = np.linspace(0, 10, points)
    path = simulate(FORCED, [[[-1e6], [0], [1e6], [0]]], 1, t, parameters=1, forcing=driven([0, 10], [0, 0]))
    assert_allclose(path[0, 1:, 0], (np.cos(t) + 1e-6 * np.sin(t))[1:], atol=1e-6)
    assert len(calls) == 1


def test_dry_friction_takes_the_same_amount_off_each_swing():
    basis = resolve(uq.Terms(["x", "v", "sign(v)"]), ["x", "v"])
    path = simulate(basis, [[[0, -1], [1, 0], [0, -0.1]]], [1.05, 0], np.pi * np.arange(4), rtol=1e-9)
    assert_allclose(path[0, :, 0], [1.05, -0.85, 0.65, -0.45], atol=1e-6)


def test_the_root_of_an_input_that_falls_to_zero():
    basis = resolve(uq.Terms(["sqrt(u)"]), ["x"], ["u"])
    path = simulate(basis, [[[1]]], 0, np.linspace(0, 3, 31), forcing=driven([0, 1, 2, 3], [0, 1, 0, 0]))
    assert path[0, -1, 0] == pytest.approx(4 / 3, rel=1e-5)


def test_stiff_and_nonlinear_over_many_decades():
    """Robertson's reactions, with the third species eliminated as 1 - x - y."""
    release = {"y": 1e4, "x*y": -1e4, "y**2": -1e4}
    xi = quadratic({"x": -0.04} | release, {"x": 0.04, "y": -1e4, "x*y": 1e4, "y**2": 1e4 - 3e7})
    t = np.r_[0, np.logspace(-5, 7, 40)]
    exact = solve_ivp(lambda _, x: QUADRATIC.design(x) @ xi, (0, 1e7), [1, 0], "LSODA", t, rtol=1e-10, atol=1e-18)
    assert_allclose(simulate(QUADRATIC, [xi] * 2, [1, 0], t, rtol=1e-9)[0], exact.y.T, rtol=1e-4)


def test_time_keeps_its_origin_and_absent_terms_may_be_undefined():
    t = np.linspace(3, 20, 40)
    exact = (0.5 * np.cos(2 * t) + 2 * np.sin(2 * t)) / 4.25
    path = simulate(FORCED, [[[-0.5], [0], [1], [0]]], exact[0], t, parameters=2, forcing=driven([3, 20], [0, 0]))
    assert_allclose(path[0, :, 0], exact, atol=1e-6)


def test_a_brief_pulse_and_jumps_are_not_stepped_over():
    times, u = [0, 4, 4.001, 4.002, 7, 7, 10, 10], [0, 0, 1000, 0, 0, 2, 2, 50]
    xi = [[[0], [1], [0], [0]]]
    assert_allclose(simulate(FORCED, xi, 1, [0, 5, 7, 10], forcing=driven(times, u))[0, :, 0], [1, 2, 2, 8])
    assert_allclose(simulate(FORCED, xi, 8, [10, 5, 0], forcing=driven(times, u))[0, :, 0], [8, 2, 1])


def test_a_rough_input_is_integrated_exactly():
    times, u = np.arange(1001) * 0.01, np.random.default_rng(0).normal(size=1001)
    path = simulate(FORCED, [[[0], [1], [0], [0]]], 0, np.linspace(0, 10, 101), forcing=driven(times, u))
    assert_allclose(path[0, 1:, 0], np.cumsum(0.005 * (u[1:] + u[:-1]))[9::10], atol=1e-10)


def test_process_noise_has_the_exact_moments():
    """x is an Ornstein-Uhlenbeck process, and log y is a Brownian motion with drift."""
    draws, t = 2000, np.array([0, 0.003, 0.5, 4])
    options = {"process_noise": [0.6, 0.3], "log_states": [False, True]}
    xi = [quadratic({"x": -2}, {"y": 0.1})] * draws
    paths = simulate(QUADRATIC, xi, [1, 1], t, **options)[:, 1:]
    x_sd, y_sd = 0.3 * np.sqrt(1 - np.exp(-4 * t[1:])), 0.3 * np.sqrt(t[1:])
    scores = np.hstack([(paths[..., 0] - np.exp(-2 * t[1:])) / x_sd, (np.log(paths[..., 1]) - 0.1 * t[1:]) / y_sd])
    assert_allclose(scores.mean(axis=0), 0, atol=4 / np.sqrt(draws))
    assert_allclose(scores.std(axis=0), 1, atol=4 / np.sqrt(2 * draws))
    first, again, other = (simulate(QUADRATIC, xi[:99], [1, 1], t, seed=seed, **options) for seed in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def test_too_large_a_request_is_refused():
    with pytest.raises(uq.DataError, match="limit"):
        simulate(QUADRATIC, [PREY] * 2000, [1, 1], np.arange(100_000))


@pytest.mark.parametrize("times", [2, 200])
def test_damped_oscillators_come_to_rest_however_far_ahead(times):
    xi = [quadratic({"y": 1}, {"1": 1, "x": -1, "y": -damping}) for damping in (1, 0.2, 0.01)]
    paths = simulate(QUADRATIC, xi, [2, 0], np.linspace(0, 1e6, times))
    assert_allclose(paths[:, -1], [[1, 0]] * 3, atol=1e-6)


def test_running_out_of_steps_is_told_from_blowing_up():
    xi = [quadratic({"y": 1}, {"x": -1}), quadratic({"x**2": 1}, {}), quadratic({"x": 1}, {})]
    end = simulate(QUADRATIC, xi, [1, 0], [0, 1e6])[:, -1]
    assert np.isnan(end).all() and out_of_steps(end).all(axis=1).tolist() == [True, False, False]
    with pytest.warns(RuntimeWarning, match="ran out of steps"):
        uq.Equations(QUADRATIC, xi[0]).simulate([0, 1e8], [1, 0])
