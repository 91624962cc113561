import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.linalg import expm
from support import solve

import uqsindy as uq
from uqsindy.dynamics.ode.solvers import ChordKvaerno5, Exponential, UnrolledTsit5
from uqsindy.dynamics.ode.stepping import march, schedule
from uqsindy.dynamics.ode.transitions import Ode
from uqsindy.library.basis import resolve
from uqsindy.model.grid import Grid


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64(True):
        yield


def fixed_steps(solver, rate, y0, end, count):
    solution = diffrax.diffeqsolve(diffrax.ODETerm(rate), solver, 0.0, end, end / count, jnp.array(y0))
    return np.asarray(solution.ys[-1])


def test_unrolled_solver_is_diffrax_tsit5():
    def rate(t, y, _):
        return jnp.array([y[1], jnp.cos(t) - jnp.sin(y[0])])

    ours, theirs = (fixed_steps(solver, rate, [1.0, 0.0], 2.0, 5) for solver in (UnrolledTsit5(), diffrax.Tsit5()))
    np.testing.assert_allclose(ours, theirs, rtol=1e-12)


def test_implicit_solver_is_stable_and_of_high_order():
    errors = [
        abs(fixed_steps(ChordKvaerno5(), lambda t, y, _: t - y**2 - t + jnp.zeros(1), [1.0], 1.0, count)[0] - 0.5)
        for count in (8, 16)
    ]
    assert np.log2(errors[0] / errors[1]) > 4.5
    assert (
        abs(fixed_steps(ChordKvaerno5(), lambda t, y, _: 1e6 * (jnp.cos(t) - y), [3.0], 1.0, 4)[0] - np.cos(1)) < 1e-4
    )


@pytest.mark.parametrize("fast", [0.01, 1.0, 3e4])
def test_one_exponential_step_solves_linear_equations_however_stiff(fast):
    whole = np.array([[-fast, 0, 0, 1], [fast, -0.1, 2, 0], [0, -2, 0, 0], [0, 0, 0, 0]])
    ours = fixed_steps(Exponential(), lambda t, y, _: whole[:3, :3] @ y + whole[:3, 3], [3.0, 1, 0], 2.0, 1)
    np.testing.assert_allclose(ours, (expm(2 * whole) @ [3, 1, 0, 1])[:3], rtol=1e-7)


@pytest.fixture(scope="module")
def forced_runs():
    """Two uneven runs of x' = a x + b u x, with a ramp as the input, and a function that marches along them."""
    times = [np.array([0, 0.3, 0.3, 1.0]), np.array([2.0, 2.5, 2.6])]
    data = uq.Data([1 + t for t in times], times, inputs={"u": times})
    basis = resolve(uq.Terms(["x", "u*x"]), ["x"], ["u"])
    grid, motion = Grid.from_data(data, basis), Ode(basis.evaluator)
    plan = schedule(grid.spans, grid.run, np.array([1, 3, 1, 9, 1, 8, 2]), 1)

    def path(starts, xi):
        return march(lambda x, row, law: motion.step(x, row[0], law), 7, starts, (xi, jnp.zeros(0)), plan)

    return times, path


def test_march_restarts_each_run_and_follows_its_input(forced_runs):
    times, path = forced_runs
    exact = [x0 * np.exp(-(t - t[0]) + 0.25 * (t**2 - t[0] ** 2)) for x0, t in zip((2, 3), times, strict=True)]
    np.testing.assert_allclose(
        path(jnp.array([[2.0], [3.0]]), jnp.array([[-1.0], [0.5]]))[:, 0], np.concatenate(exact), rtol=1e-7
    )
    np.testing.assert_allclose(exact[1], solve(lambda t, x: [-x + 0.5 * t * x], [3], times[1])[:, 0], rtol=1e-8)


def test_march_can_be_mapped_over_draws_even_under_a_condition(forced_runs):
    path, xi = forced_runs[1], jnp.array([[-1.0], [0.5]])
    starts = jnp.arange(1.0, 7).reshape(3, 2, 1)
    expected = np.array([path(each, xi) for each in starts])
    np.testing.assert_allclose(jax.vmap(path, (0, None))(starts, xi), expected, rtol=1e-12)
    guarded = jax.vmap(lambda each: jax.lax.cond(each[0, 0] > 0, lambda: path(each, xi), lambda: jnp.zeros((7, 1))))
    np.testing.assert_allclose(guarded(starts), expected, rtol=1e-12)


def test_march_gradient_matches_the_closed_form(forced_runs):
    times, path = forced_runs
    weights = np.arange(1.0, 8)

    def closed_form(starts, xi):
        parts = [
            x0 * jnp.exp(xi[0] * (t - t[0]) + xi[1] * (t**2 - t[0] ** 2) / 2)
            for x0, t in zip(starts, times, strict=True)
        ]
        return weights @ jnp.concatenate(parts)

    point = jnp.array([[2.0], [3.0]]), jnp.array([[-1.0], [0.5]])
    ours = jax.jit(jax.grad(lambda *args: weights @ path(*args)[:, 0], (0, 1)))(*point)
    for got, want in zip(ours, jax.jit(jax.grad(closed_form, (0, 1)))(*point), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-6)
