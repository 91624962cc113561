"""Data as it comes, and what the user already knows."""

import numpy as np
import numpyro.distributions as dist
import pytest
from support import assert_recovers, found, measure, says, solve

import uqsindy as uq

pytestmark = pytest.mark.filterwarnings("ignore::uqsindy.ConvergenceWarning")

T = np.linspace(0, 10, 100)
SPRING = {"x": {"v": 1}, "v": {"x": -4, "v": -0.3}}


def fit(data, library=None, **options):
    return uq.fit(data, library, **{"method": "gaussian"} | options)


def spring(t, x, v):
    return [v, -4 * x - 0.3 * v]


def epidemic(t, s, i, r):
    return [-0.5 * s * i, 0.5 * s * i - 0.15 * i, 0.15 * i]


def assert_holds(draws, truth):
    assert abs(draws.mean() - truth) < 4 * draws.std() < abs(truth)


def test_many_short_runs_with_blanks():
    rng, t = np.random.default_rng(0), np.linspace(0, 5, 6)
    runs = [solve(lambda t, x, y: [-0.5 * x, 0.5 * x - 0.2 * y], rng.uniform(0.5, 3, 2), t) for _ in range(40)]
    runs = [np.where(rng.random(x.shape) < 0.3, np.nan, x + rng.normal(0, 0.008, x.shape)) for x in runs]
    posterior = fit(uq.Data(runs, [t] * 40), method="nuts")
    assert_recovers(posterior, {"x": {"x": -0.5}, "y": {"x": 0.5, "y": -0.2}})
    assert posterior.idata["observed_data"].sizes["observation"] == np.isfinite(runs).sum()


def test_no_row_is_complete():
    x = measure(lambda t, x, y: [y - 0.1 * x, -x - 0.1 * y], [1, 0], 2.5 * T)
    x[::2, 1] = x[1::2, 0] = np.nan
    assert_recovers(fit(uq.Data(x, 2.5 * T)), {"x": {"x": -0.1, "y": 1}, "y": {"x": -1, "y": -0.1}})


def test_runs_with_different_steps_in_either_order():
    times = [np.linspace(0, 6, 40), np.linspace(0, 8, 75)]
    runs = [measure(lambda t, x: [x - x * x], [start], t) for start, t in zip((0.1, 2), times, strict=True)]
    for order in (1, -1):
        assert_recovers(fit(uq.Data(runs[::order], times[::order])), {"x": {"x": 1, "x**2": -1}})


def test_a_sampled_input_and_a_forecast_under_another():
    t = T / 2
    posterior = fit(uq.Data(measure(lambda t, x: [0.6 * t - x], [2], t), t, inputs={"u": 0.3 * t}))
    assert_recovers(posterior, {"x": {"x": -1, "u": 2}})
    assert posterior.predict(t).draws.notnull().all()
    np.testing.assert_allclose(
        posterior.predict(t, x0=[0], inputs={"u": 1.0}).median.values[:, 0], 2 - 2 * np.exp(-t), atol=0.05
    )
    with pytest.raises(uq.DataError, match="input"):
        posterior.predict([0, 9])


def test_explicit_time_keeps_its_origin():
    t = 3 + 1.7 * T
    data = uq.Data(measure(lambda t, x: [np.cos(2 * t) - 0.5 * x], [2], t), t)
    assert_recovers(fit(data, uq.Polynomial(2) + uq.Terms(["cos(2*t)", "sin(2*t)"])), {"x": {"x": -0.5, "cos(2*t)": 1}})


@pytest.mark.parametrize(
    ("rate", "term", "bounds", "truth"),
    [
        (lambda t, x: [-x / (1.5 + x)], "x/(K + x)", (0.1, 10), 1.5),
        (lambda t, x: [np.sin(2.3 * t) - 0.5 * x], "sin(K*t)", (0.1, 6), 2.3),
    ],
)
def test_a_parameter_inside_a_term(rate, term, bounds, truth):
    posterior = fit(uq.Data(measure(rate, [5], T), T), uq.Polynomial(1) + uq.Terms([term], parameters={"K": bounds}))
    assert term in found(posterior)["x"]
    assert_holds(posterior.idata["posterior"]["parameters"], truth)


def test_a_fixed_equation_stays_exact():
    posterior = fit(uq.Data(measure(spring, [1, 0], T), T, names=["x", "v"]), known=uq.Known(fixed={"x": "v"}))
    assert_recovers(posterior, SPRING)
    assert (posterior.idata["posterior"]["xi"].sel(equation="x").std(["chain", "draw"]) == 0).all()


def test_a_second_order_system_from_position_alone():
    posterior = fit(uq.Data(measure(spring, [1, 0], T)[:, 0], T), time_order=2)
    assert_recovers(posterior, {"x": {"x_t": 1}, "x_t": {"x": -4, "x_t": -0.3}})


@pytest.mark.parametrize("method", ["nuts", "svi", "gaussian"])
@pytest.mark.parametrize("prior", [uq.SpikeSlab(), uq.Horseshoe()], ids=lambda prior: prior.slab)
def test_no_draw_has_the_wrong_sign(prior, method):
    t = np.linspace(0, 5, 12)
    data = uq.Data(measure(lambda t, m: [1 - 0.05 * m], [0], t, 0.1), t, names=["m"])
    posterior = fit(data, uq.Polynomial(1), prior=prior, method=method, known=uq.Known(signs={"m": {"m": "-"}}))
    decay = posterior.idata["posterior"]["xi"].sel(term="m")
    assert decay.max() <= 0 and decay.min() < 0


def test_one_coefficients_own_prior(decay_data, quick):
    posterior = uq.fit(
        decay_data(), uq.Polynomial(2), known=uq.Known(priors={"x": {"x": dist.Uniform(-0.45, -0.1)}}), **quick
    )
    draws = posterior.idata["posterior"]["xi"].sel(term="x")
    assert -0.45 <= draws.min() < draws.max() <= -0.1


def test_each_species_grows_in_proportion_to_itself():
    def compete(t, x, y):
        return [x * (1 - x - 0.5 * y), y * (0.8 - 0.7 * y - 0.4 * x)]

    t = np.linspace(0, 12, 50)
    runs = [measure(compete, start, t, seed=i) for i, start in enumerate([(0.1, 0.2), (0.1, 0), (1.5, 0.05)])]
    posterior = fit(uq.Data(runs, [t] * 3), {name: uq.Terms([name]) * uq.Polynomial(1) for name in "xy"})
    assert_recovers(posterior, {"x": {"x": 1, "x**2": -1, "x*y": -0.5}, "y": {"y": 0.8, "y**2": -0.7, "x*y": -0.4}})
    assert (posterior.predict(t, x0=[0.3, 0]).draws.sel(state="y") == 0).all()


def test_a_conserved_total_is_named_or_obeyed():
    data = uq.Data(measure(epidemic, [0.99, 0.01, 0], 4 * T), 4 * T, names=["S", "I", "R"])
    assert says(fit(data), "linear constraint, S + I + R = 1")
    declared = fit(data, known=uq.Known(conserved="S + I + R"))
    assert_recovers(declared, {"S": {"S*I": -0.5}, "I": {"S*I": 0.5, "I": -0.15}, "R": {"I": 0.15}})
    assert abs(declared.idata["posterior"]["xi"].sum("equation")).max() < 1e-12
    assert not says(declared, "linear constraint")


def test_a_hidden_state_is_found_only_where_it_can_be():
    t = np.linspace(0, 40, 30)
    data = uq.Data(measure(epidemic, [0.99, 0.01, 0], t, 0.05)[:, 1], t, names=["I"])
    library, equations = uq.Terms(["S*I", "I"]), {"S": "-beta*S*I", "I": "beta*S*I - gamma*I"}
    anchored = fit(data, library, hidden=["S"], known=uq.Known(equations=equations, x0={"S": 0.99}), method="nuts")
    assert_recovers(anchored, {"I": {"S*I": 0.5, "I": -0.15}, "S": {"S*I": -0.5}})
    adrift = fit(data, library, hidden=["S"], known=uq.Known(equations=equations | {"S": "-loss*S*I"}))
    assert not adrift.reliable and says(adrift, "S cannot be identified")


@pytest.mark.parametrize("noise", ["normal", "proportional", "student"])
def test_the_kind_of_noise_is_recognised(noise):
    rng, clean = np.random.default_rng(0), solve(spring, [1, 0], T)
    sd = np.hypot(0.1 * clean, 0.003) if noise == "proportional" else 0.01
    outliers = (rng.random(clean.shape) < 0.05) * (noise == "student")
    posterior = fit(uq.Data(clean + sd * rng.standard_normal(clean.shape) + outliers, T, names=["x", "v"]))
    assert posterior.model.noise == noise
    assert_recovers(posterior, SPRING)


def test_counts_are_recognised():
    counts = np.random.default_rng(0).poisson(solve(lambda t, x: [x - 0.025 * x * x], [0.5], T))
    posterior = fit(uq.Data(counts, T))
    assert posterior.model.noise == "counts"
    assert_recovers(posterior, {"x": {"x": 1, "x**2": -0.025}})


def test_known_error_bars_set_the_weights():
    rng, clean = np.random.default_rng(0), solve(spring, [1, 0], T)
    errors = np.where(rng.random(clean.shape) < 0.5, 0.002, 1.0)
    posterior = fit(uq.Data(clean + errors * rng.standard_normal(clean.shape), T, names=["x", "v"], errors=errors))
    assert_recovers(posterior, SPRING)
    assert posterior.idata["posterior"]["xi"].sel(equation="v", term="x").std() < 0.01


def test_a_long_record_with_a_known_start_and_no_complete_row():
    t = np.linspace(0, 10, 2800)
    x = measure(spring, [1, 0], t, 0.05)
    x[::2, 1] = x[1::2, 0] = np.nan
    assert_recovers(fit(uq.Data(x, t, names=["x", "v"]), uq.Polynomial(1), known=uq.Known(x0={"x": 1})), SPRING)


def test_two_runs_that_are_searched_in_stretches():
    t = np.linspace(0, 60, 1300)
    runs = [measure(lambda t, x, v: [v, -4 * x], [1, seed], t, 0.05, seed) for seed in (0, 1)]
    assert_recovers(fit(uq.Data(runs, [t, t], names=["x", "v"]), uq.Polynomial(1)), {"x": {"v": 1}, "v": {"x": -4}})


def test_error_bars_on_one_state_leave_the_others_sigma_to_infer():
    x = solve(spring, [1, 0], T) + np.random.default_rng(0).normal(0, [0.01, 0.05], (100, 2))
    sigma = fit(uq.Data(x, T, names=["x", "v"], errors={"x": 0.01})).idata["posterior"]["sigma"]
    np.testing.assert_allclose(sigma.sel(state="x"), 0.01)
    assert_holds(sigma.sel(state="v"), 0.05)


def test_a_product_known_to_start_at_zero_may_have_log_normal_noise_unless_it_is_measured_there():
    amount = (1 - np.exp(-T)) * np.random.default_rng(0).lognormal(0, 0.03, 100)
    data, known = uq.Data(np.where(T > 0, amount, np.nan), T), uq.Known(x0={"x": 0})
    assert_recovers(fit(data, uq.Polynomial(1), known=known, noise="lognormal"), {"x": {"1": 1, "x": -1}})
    with pytest.raises(uq.ModelError, match="starts at or below 0"):
        fit(uq.Data(amount + 0.01, T), known=known, noise="lognormal")


def test_a_second_order_prior_and_weak_forecast_refer_to_the_acceleration():
    data, prior = uq.Data(measure(spring, [1, 0], T)[:, 0], T), uq.SpikeSlab(scale={"x": {"x": 7.0}})
    posterior = fit(data, uq.Polynomial(1), time_order=2, form="weak", prior=prior)
    assert 7.0 in posterior.model.coefficient_prior.scale
    assert posterior.predict(T).failed == 0


def test_a_term_may_be_the_root_of_an_input_that_rests_at_zero(quick):
    rain = np.maximum(np.sin(1.3 * T), 0)
    level = measure(lambda t, h: [np.sqrt(np.interp(t, T, rain)) - 0.5 * h], [1], T)
    data = uq.Data(level, T, names=["h"], inputs={"u": rain})
    posterior = uq.fit(data, uq.Terms(["1", "h", "u", "sqrt(u)"]), **quick)
    assert_recovers(posterior, {"h": {"h": -0.5, "sqrt(u)": 1}})
