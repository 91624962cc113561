"""Inputs, delays, doses and windows against closed forms, in the likelihood's fixed steps and in simulation alike."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.integrate import quad

import uqsindy as uq
from uqsindy.dynamics.forcing.delays import History
from uqsindy.dynamics.forcing.signals import Signal, bezier
from uqsindy.dynamics.ode.cells import Forcing
from uqsindy.dynamics.ode.simulate import simulate
from uqsindy.dynamics.ode.spans import Span
from uqsindy.library.basis import resolve

T = np.arange(13.0)
RULES = st.sampled_from(["held", "linear", "smooth"])


def rough_signal(between, seed):
    rng = np.random.default_rng(seed)
    times = np.cumsum(rng.uniform(0.5, 1.5, 9))
    times[5] = times[4]
    return Signal.through(times, rng.normal(size=9), between)


def fitted_path(model, xi, x0, parameters=(), steps=8):
    """The columns at the rows, as the likelihood has them."""
    values = model.priors.unknowns.values(np.zeros(model.positions.size))
    values = values._replace(xi=np.array(xi, float), x0=np.array(x0, float), parameters=np.array(parameters, float))
    with jax.enable_x64(True):
        loc = model.with_solver(np.full(len(model.grid.t), steps), False).space.likelihood.predict(values, None).loc
    return np.asarray(loc)[~np.isnan(model.grid.readings).all(axis=1)]


@given(RULES, st.integers(0, 99), st.floats(0.01, 0.99))
def test_a_part_of_a_cell_is_the_same_curve(between, seed, share):
    signal = rough_signal(between, seed)
    starts, ends = signal.times[:-1] + share * np.diff(signal.times), signal.times[1:]
    assert_allclose(bezier(signal.over(starts, ends, 5).T, 0.3), signal(starts + 0.3 * (ends - starts)), atol=1e-9)


@given(RULES, st.integers(0, 99), st.floats(-3, 12), st.floats(0.1, 3))
def test_a_delayed_inputs_line_has_its_mean_and_moment(between, seed, start, length):
    signal = rough_signal(between, seed)
    history, cells = History.of([rough_signal("held", 0), signal])
    first, last = history._replace(bounds=(-np.inf, np.inf)).line(np, cells[1], start, length)
    breaks = np.clip((signal.times - start) / length, 0, 1)
    moments = [quad(lambda s, k=k: s**k * signal(start + s * length), 0, 1, points=breaks)[0] for k in (0, 1)]
    assert_allclose([(first + last) / 2, first / 6 + last / 3], moments, atol=1e-8)


@pytest.mark.parametrize(
    ("between", "u", "integral", "tolerance"),
    [
        ("held", T % 3, np.cumsum(T % 3) - T % 3, 1e-9),
        ("linear", T % 3, np.cumsum(T % 3) - T % 3 / 2, 1e-9),
        ("smooth", np.sin(T / 2), 2 - 2 * np.cos(T / 2), 3e-4),  # A line is off by 0.08.
    ],
)
def test_an_input_follows_its_rule(between, u, integral, tolerance):
    data = uq.Data(integral, T, inputs={"u": u}, between=between)
    model = uq.Model(data, uq.Terms("u"), noise="normal")
    assert_allclose(fitted_path(model, [[1]], [[0]])[:, 0], integral, atol=tolerance)
    equations = uq.Equations(model.basis, [[1]], data=data)
    assert_allclose(equations.simulate(T, [0])[:, 0], integral, atol=tolerance)
    assert_allclose(equations.simulate(T[::-1], integral[-1:], {"u": u[::-1]})[::-1, 0], integral, atol=tolerance)


def test_a_smooth_input_does_not_swing_across_a_gap():
    times = np.append(T, 100 + T)
    assert np.abs(Signal.through(times, np.sin(times), "smooth")(np.arange(12, 100))).max() < 1


def test_a_smooth_input_under_a_root_stays_above_zero():
    data = uq.Data(T, T, inputs={"u": np.maximum(np.sin(T), 0)}, between="smooth")
    assert np.isfinite(fitted_path(uq.Model(data, uq.Terms("sqrt(u)"), noise="normal"), [[1]], [[0]])).all()


def test_a_delayed_step_arrives_on_time_in_every_draw():
    """x' = u(t - d) - x, where u falls from 2 to 1 at t = 3."""
    lags, u = np.linspace(0.2, 4.7, 64), 2.0 - (T >= 3)
    exact = 1 + np.exp(-np.maximum(T - 3 - lags[:, None], 0))
    model = uq.Model(uq.Data(exact[0], T, inputs={"u": u}), uq.Terms(["x", "u(t - d)"], {"d": (0, 5)}), noise="normal")
    assert_allclose(fitted_path(model, [[-1], [1]], [[2]], lags[[40]])[:, 0], exact[40], atol=1e-5)
    paths = simulate(
        model.basis, [[[-1], [1]]] * 64, 2, T, parameters=lags[:, None], forcing=Forcing(model.grid.signals[0])
    )
    assert_allclose(paths[..., 0], exact, atol=1e-3)


def test_doses_come_after_the_measurements_at_their_time():
    t, doses = np.array([0, 1, 1, 2, 3, 4.0]), [(-1, 1), (1, 2), (2.5, 3), (4, 9)]
    exact = np.array([sum(amount * np.exp(time - s) for time, amount in doses if time < s) for s in t])
    model = uq.Model(uq.Data(exact, t, doses={"x": doses}), uq.Terms("x"), noise="normal")
    assert_allclose(fitted_path(model, [[-1]], [[0]])[:, 0], exact, rtol=1e-6)
    assert_allclose(
        uq.Equations(model.basis, [[-1]]).simulate([-1, *t], [0], doses={"x": doses})[1:, 0], exact, rtol=1e-7
    )
    backwards = simulate(
        model.basis, [[[-1]]], exact[-1], t[::-1], forcing=Forcing((), (np.array(doses)[:, 0], np.array(doses)[:, 1:]))
    )
    assert_allclose(backwards[0, ::-1, 0], exact, rtol=1e-5)
    with pytest.raises(uq.DataError, match="dose of 'x' at -1 comes before the start at 0"):
        uq.Equations(model.basis, [[-1]]).simulate(t, [0], doses={"x": doses})


@pytest.mark.parametrize("width", [0.04, 0.1, 0.25])
def test_windows_may_leave_gaps_touch_or_overlap(width):
    t = 0.1 * np.array([1, 2, 3, 4, 6, 7, 7, 9])
    exact = np.exp(t[0] - width) * (np.exp(width - t) - np.exp(-t))
    known = uq.Known(equations={"x": "-x"}, observed={"n": f"integral(x, {width})"})
    model = uq.Model(uq.Data(exact, t, names=["n"]), known=known, noise="normal")
    xi, start = model.structure.offset.reshape(1, -1), np.eye(len(model.basis.states))[:1]
    assert_allclose(fitted_path(model, xi, start)[:, 0], exact, rtol=1e-8)


def test_an_excerpt_keeps_its_doses_and_the_mean_of_its_inputs():
    data = uq.Data(T, T, inputs={"u": T % 2}, doses={"x": [(4.5, 1)]}, between="held")
    grid = uq.Model(data, noise="normal").grid
    part = grid.take(np.array([0, 4, 9, 13]), np.zeros(4, int))
    assert_allclose(part.t, [0, 4, 4.5, 8, 12])
    assert_allclose(part.spans.jump.added[:, 0], [0, 0, 0, 1, 0])
    assert part.spans.inputs.points.mean(axis=1)[:, 0] @ part.spans.length == pytest.approx(6)


def test_rows_that_say_nothing_are_no_nodes():
    assert_allclose(uq.Model(uq.Data(np.where(T % 2, np.nan, T), T), noise="normal").grid.t, T[::2])


def test_a_positive_state_empties_and_stays_empty():
    basis = replace(resolve(uq.Terms("sqrt(x)"), ["x"]), positive=("x",))
    assert_allclose(uq.Equations(basis, [[-1]]).simulate(T, [4])[:, 0], np.maximum(2 - T / 2, 0) ** 2, atol=1e-7)
    paths = simulate(basis, [[[-1]]] * 64, np.arange(64)[:, None] % 2, T / 4, process_noise=1.0)
    assert paths.min() == 0 and not paths[::2].any() and paths[1::2, 1].std() > 0.2


def test_dry_friction_sticks_and_the_likelihood_knows_its_slope():
    """Each swing is shorter by twice the friction, and the fourth ends where the spring is too weak to go on."""
    t, friction = np.pi * np.arange(7), 0.13
    exact = np.array([1, -0.74, 0.48, -0.22, -0.04, -0.04, -0.04])
    model = uq.Model(uq.Data(exact, t), uq.Terms(["x", "sign(x_t)"]), time_order=2, noise="normal")
    xi = np.array([[0, -1], [0, -friction], [1, 0]])
    assert_allclose(uq.Equations(model.basis, xi).simulate(t, [1, 0])[:, 0], exact, atol=1e-6)
    assert_allclose(fitted_path(model, xi, [[1, 0]], steps=400)[:, 0], exact, atol=5e-4)
    # The start's speed moves the turn, which a literal sign would hide from the derivative.
    motion = model.transition(False)
    with jax.enable_x64(True):
        span = Span(0.0, 1.5 * np.pi)
        slopes = motion.linearise(np.array([1.0, -0.3]), span, 400, (xi, np.zeros(0)))[1]
    ends = [uq.Equations(model.basis, xi).simulate([0, span.length], [1, v])[-1] for v in (-0.3, -0.3001)]
    assert_allclose(slopes[:, 1], (ends[0] - ends[1]) / 1e-4, atol=0.1)
