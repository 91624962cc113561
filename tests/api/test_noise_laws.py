"""Noise laws: the filter against exact moments, recovery, and all that follows a fit."""

import numpy as np
import pytest
import sympy
from scipy import stats
from support import assert_recovers, says

import uqsindy as uq
from uqsindy.dynamics.ode.simulate import simulate
from uqsindy.inference.density import Density
from uqsindy.search.coordinates import Coordinates

STEP = 0.1


def path(drift, variance, rows, start=1.0, seed=0):
    """By Euler and Maruyama's rule, in steps that are fifty times finer than the rows."""
    rng, h, x, kept = np.random.default_rng(seed), STEP / 50, start, []
    for kicks in np.sqrt(h) * rng.standard_normal((rows, 50)):
        kept.append(x)
        for kick in kicks.tolist():
            x += drift(x) * h + variance(x) ** 0.5 * kick
    return np.array(kept)


def one_step(model, xi, x0, sigma, steps):
    """The filter's loc and sd at each row, and its log likelihood."""
    model = model.with_solver(np.full(len(model.grid.t), steps), False)
    theta = model.space.unknowns.place(np.zeros(model.positions.size), x0=np.array([[x0]]), sigma=np.array([sigma]))
    theta[model.positions.dynamic] = Coordinates(model).coordinates(np.array(xi, float)[:, None])
    loc, sd, pointwise = Density(model).outputs(theta[None], 1, "loc", "sd", "pointwise")
    return loc.ravel(), sd.ravel(), pointwise.sum()


def test_the_filters_moments_converge_at_second_order_to_those_of_a_pearson_diffusion():
    # dx = -x dt + √(1 + x²) dW has E x = x0 exp(-t) and E x² = 1 + (x0² - 1) exp(-t).
    t = np.arange(6) / 2
    model = uq.Model(uq.Data(2 - t, t), "x", diffusion=["1", "x**2"], noise="normal")
    variance = 1 + 3 * np.exp(-0.5) - 4 * np.exp(-1)
    errors = []
    for steps in (4, 8):
        loc, sd, _ = one_step(model, [-1, 1, 1], 2.0, 1e-3, steps)
        assert loc[1] == pytest.approx(2 * np.exp(-0.5), rel=1e-6)
        errors.append(abs(sd[1] ** 2 / variance - 1))
    assert errors[1] < min(errors[0] / 3, 0.003)


def test_the_filters_moments_follow_those_of_simulated_paths_under_a_curved_drift():
    rng, x = np.random.default_rng(0), np.full(400_000, 1.2)
    for _ in range(100):
        x += (x - x**3) * 0.001 + np.sqrt(0.001 * (1 + x * x)) * rng.standard_normal(len(x))
    model = uq.Model(uq.Data(np.arange(6), STEP * np.arange(6)), ["x", "x**3"], diffusion=["1", "x**2"], noise="normal")
    loc, sd, _ = one_step(model, [1, -1, 1, 1], 1.2, 1e-3, 8)
    # A filter that left out the skew would overstate the variance by 5%.
    assert sd[1] ** 2 == pytest.approx(x.var(), rel=0.025)
    assert loc[1] == pytest.approx(x.mean(), abs=0.01 * x.std())


def test_under_lognormal_noise_the_likelihood_of_geometric_brownian_motion_is_exact():
    t, y = np.array([0, 1, 1.5, 3, 4, 6]), np.array([2.1, 1.0, 1.7, 4.0, 2.5, 9.0])
    model = uq.Model(uq.Data(y, t), "x", diffusion="x**2", noise="lognormal")
    logs = stats.multivariate_normal(np.log(2) + (0.3 - 0.5 / 2) * t, 0.5 * np.minimum.outer(t, t) + 0.01 * np.eye(6))
    exact = logs.logpdf(np.log(y)) - np.log(y).sum()
    assert one_step(model, [0.3, 0.5], 2.0, 0.1, 4)[2] == pytest.approx(exact, rel=1e-6)


def test_simulation_is_in_itos_sense():
    # Geometric Brownian motion: log x is normal about (a - b / 2) t. Stratonovich's sense would give a t.
    t, count = np.arange(6.0), 4000
    basis = uq.Model(uq.Data(1 + t, t), "x", diffusion="x**2").basis
    logs = np.log(simulate(basis, np.tile([[0.3], [0.5]], (count, 1, 1)), [1.0], [0, 2])[:, 1, 0])
    assert logs.mean() == pytest.approx(0.1, abs=4 / np.sqrt(count))
    assert logs.var() == pytest.approx(1, abs=4 * np.sqrt(2 / count) + 0.03)


WELL = path(lambda x: x - x**3, lambda x: 1 + x * x, 4000)
NOISY_WELL = uq.Data(WELL + 0.15 * np.random.default_rng(1).standard_normal(4000), STEP * np.arange(4000))


@pytest.fixture(scope="module")
def well():
    return uq.fit(NOISY_WELL, uq.Polynomial(3), diffusion=uq.Polynomial(2), noise="normal")


def test_the_double_well_is_found_under_measurement_noise_and_coarse_sampling(well):
    assert_recovers(well, {"x": {"x": 1, "x**3": -1}})
    assert list(well.diffusion.coefficients["x"] != 0) == [True, False, True]
    table = well.coefficients(0.9999).loc["g2(x)"].loc[["1", "x**2"]]
    assert (table["probability"] > 0.99).all()
    assert ((table["lower_if_present"] < 1) & (table["upper_if_present"] > 1)).all()
    assert abs(well.sample["sigma"].mean() - 0.15) < 4 * well.sample["sigma"].std() < 0.15
    assert not well.notes


def test_forecasts_settle_into_the_stationary_density_that_solves_the_fokker_planck_equation(well):
    x, t, equation = sympy.Symbol("x"), sympy.Symbol("t"), well.fokker_planck()
    (a, b), (c, d) = well.equations.xi[[1, 3], 0], well.diffusion.xi[[0, 2], 0]
    # p ∝ exp(∫ 2 f / g²) / g², for f = a x + b x³ and g² = c + d x².
    density = sympy.exp(b / d * x**2) * (c + d * x**2) ** (a / d - b * c / d**2 - 1)
    change = equation.rhs.subs(sympy.Function("p")(x, t), density).doit()
    assert [float(change.subs(x, value)) for value in (0.3, 1.7)] == pytest.approx([0, 0], abs=1e-9)
    points = np.linspace(-5, 5, 1001)
    squares = well.predict([0, 5, 10], x0=[0.0]).draws.values[:, 1:] ** 2
    exact = np.average(points**2, weights=sympy.lambdify(x, density)(points))
    assert squares.mean() == pytest.approx(exact, abs=4 * squares.std() / np.sqrt(squares.size))


def test_a_noise_law_is_shown_saved_and_drawn(well, tmp_path):
    well.save(tmp_path / "well.nc")
    loaded = uq.load(tmp_path / "well.nc")
    assert str(loaded) == str(well) and "\n  g2(x) = " in str(well) and "process noise of" not in str(well)
    assert list(loaded.models().iloc[0, 1:]) == [4, "x, x**3", "1, x**2"]
    assert loaded.to_latex().count("aligned") == 2 and "g^2_{x} &=" in loaded.to_latex()
    np.testing.assert_array_equal(loaded.predict([401.0], draws=50).draws, well.predict([401.0], draws=50).draws)
    x, variance = loaded.plot_diffusion().axes[1].lines[-1].get_data()
    np.testing.assert_allclose(variance, 1 + x**2, rtol=0.3)
    with pytest.raises(uq.ModelError, match="predict"):
        loaded.diffusion.simulate([0, 1], [0])


def test_a_library_that_lacks_the_noise_law_is_called_out():
    posterior = uq.fit(NOISY_WELL, ["x", "x**3"], diffusion="1", noise="normal", method="gaussian")
    assert says(posterior, "noise law does not fit") and not posterior.reliable


def test_a_map_has_a_noise_law_too():
    rng, x = np.random.default_rng(0), [0.0]
    for kick in rng.standard_normal(1500):
        x.append(0.6 * x[-1] + np.sqrt(1 + 0.25 * x[-1] ** 2) * kick)
    data = uq.Data(x, range(len(x)), errors=0.001)
    posterior = uq.fit(
        data, uq.Polynomial(2), diffusion=uq.Polynomial(2), discrete=True, noise="normal", method="gaussian"
    )
    assert_recovers(posterior, {"x": {"x": 0.6}})
    assert posterior.diffusion.xi[:, 0] == pytest.approx([1, 0, 0.25], abs=0.15)
    assert posterior.predict([0, 1], x0=[4.0]).draws[:, 1].var() == pytest.approx(5, rel=0.35)


@pytest.mark.parametrize(
    "options, message",
    [({"process_noise": 0}, "process_noise"), ({"form": "weak"}, "form"), ({"diffusion": "z"}, "unknown name 'z'")],
)
def test_what_a_noise_law_cannot_mean_is_refused(options, message):
    with pytest.raises(uq.ModelError, match=message):
        uq.Model(NOISY_WELL, **{"diffusion": uq.Polynomial(2)} | options)
