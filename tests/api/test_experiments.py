"""Whole fits of experiments as people run them: doses, held and delayed inputs, observations and absent species."""

import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import expm

import uqsindy as uq
from tests.support import assert_recovers, assert_within_mc_error, found, says, solve
from uqsindy.inference.density import Density
from uqsindy.results.forecasts.scores import forecast_scores

QUICK = {"noise": "normal", "process_noise": 0, "method": "gaussian"}


def noisy(values, sd, seed=0):
    return values + np.random.default_rng(seed).normal(0, sd, np.shape(values))


def assert_covers(posterior, **truth):
    for name, value in truth.items():
        low, high = np.quantile(posterior.parameter(name), [0.001, 0.999])
        assert low < value < high, name


def chain(t, doses):
    """a' = -0.3 a, b' = 0.3 a - 0.1 b after unit doses of a."""
    rates = np.array([[-0.3, 0], [0.3, -0.1]])
    return np.array([sum((expm(rates * (s - time))[:, 0] for time in doses if time < s), np.zeros(2)) for s in t])


def unit_doses(*times):
    return {"a": [(time, 1) for time in times]}


@pytest.fixture(scope="module")
def dosed(tmp_path_factory):
    t, schedules = np.arange(0, 36.1, 0.75), [(0, 12, 24), (0, 6, 20)]
    runs = [noisy(chain(t, times), 0.01, seed) for seed, times in enumerate(schedules)]
    data = uq.Data(runs, [t, t], names=["a", "b"], doses=[unit_doses(*times) for times in schedules])
    path = tmp_path_factory.mktemp("fits") / "dosed.nc"
    uq.fit(data, uq.Polynomial(2), **QUICK).save(path)
    return uq.load(path)


def test_terms_are_found_across_doses(dosed):
    assert_recovers(dosed, {"a": {"a": -0.3}, "b": {"a": 0.3, "b": -0.1}})


@pytest.mark.parametrize(
    ("start", "options", "schedule"),
    [
        (0, {"run": "1"}, (0, 6, 20)),
        (0, {"doses": unit_doses(3, 40)}, (3, 40)),
        (36, {"doses": unit_doses(40)}, (0, 12, 24, 40)),
        (0, {"x0": [0, 0], "doses": unit_doses(0, 5, 33)}, (0, 5, 33)),
        (0, {"x0": [0, 0]}, ()),
    ],
)
def test_forecasts_follow_their_schedule(dosed, start, options, schedule):
    t = np.linspace(start, 50, 26)
    forecast = dosed.predict(t, **options)
    assert_allclose(forecast.median, chain(t, schedule), atol=0.015)
    assert (forecast.observed is not None) == (schedule[:3] in [(0, 6, 20), (0, 12, 24)])


def test_a_square_wave_is_held():
    t = np.arange(0, 1200, 10.0)
    u, x = 1.0 + 2 * (t // 200 % 3), [0.2]
    for level in u[:-1]:
        x.append(level + (x[-1] - level) * np.exp(-0.1))
    posterior = uq.fit(uq.Data(np.array(x), t, inputs={"u": u}), uq.Polynomial(2), **QUICK)
    assert found(posterior) == {"x": pytest.approx({"x": -0.01, "u": 0.01}, rel=1e-4)}
    assert_allclose(posterior.predict(t).median[:, 0], x, atol=1e-4)


def test_a_delay_is_found_from_rounded_readings():
    def temperature(t, steps):
        return 22 + sum(0.6 * rise * (1 - np.exp(-np.maximum(t - time - 15, 0) / 150)) for time, rise in steps)

    t, steps = np.arange(0, 1200, 6.0), [(30, 60), (300, -40), (540, 60), (780, -80), (1188, 45)]
    q = sum(rise * (t >= time) for time, rise in steps)
    data = uq.Data(np.round(temperature(t, steps) / 0.32) * 0.32, t, names=["T"], inputs={"q": q})
    posterior = uq.fit(data, uq.Polynomial(1) + uq.Terms("q(t - d)", parameters={"d": (0, 60)}), **QUICK)
    assert_recovers(posterior, {"T": {"1": 22 / 150, "T": -1 / 150, "q(t - d)": 0.004}})
    assert_covers(posterior, d=15)
    assert not says(posterior, "cannot be told apart")
    # The pulse at the record's end is still on its way when the heater is switched off.
    later = np.linspace(t[-1], 1300, 12)
    assert_allclose(
        posterior.predict(later, inputs={"q": 0}).median[:, 0], temperature(later, [*steps, (t[-1], -45)]), atol=0.1
    )


def test_a_saturating_sensor():
    t = np.linspace(0, 25, 200)
    x = noisy(solve(lambda t, x, y: (y, -x - 0.15 * y), [2, 0], t), 0.03)
    top = np.quantile(x[:, 0], 0.88)
    data = uq.Data(np.minimum(x, [top, np.inf]), t, limits={"x": (None, top)})
    posterior = uq.fit(data, uq.Polynomial(2), **QUICK)
    assert_recovers(posterior, {"x": {"y": 1}, "y": {"x": -1, "y": -0.15}})
    forecast = posterior.predict(t)
    assert forecast.measurements[..., 0].max() == top < forecast.median[0, 0]


def test_an_absent_species_stays_absent():
    t, rng = np.linspace(0, 15, 25), np.random.default_rng(0)
    starts = [(0.1, 0), (0, 0.1), (0.1, 0.1)]
    runs = [solve(lambda t, a, b: (a * (1 - a - 0.6 * b), b * (0.8 - 0.3 * a - b)), start, t) for start in starts]
    data = uq.Data([x * rng.lognormal(0, 0.02, x.shape) for x in runs], [t] * 3, names=["a", "b"])
    posterior = uq.fit(data, uq.Polynomial(2), varying=False, **QUICK | {"noise": "lognormal"})
    assert {name: set(terms) for name, terms in found(posterior).items()} == {
        "a": {"a", "a**2", "a*b"},
        "b": {"b", "a*b", "b**2"},
    }
    forecast = posterior.predict([0, 7, 15, 60], run="0").draws
    assert not forecast.sel(state="b").any() and abs(forecast.sel(state="a", time=60).median() - 1) < 0.05


def test_an_absent_species_is_forecast_to_read_zero(from_draws):
    t = np.linspace(0, 4, 9)
    data = uq.Data([np.column_stack([np.exp(-t), share * np.exp(-t)]) for share in (0, 1)], [t] * 2)
    posterior = from_draws(uq.Model(data, uq.Polynomial(1), noise="normal"), {("x", "x"): -1, ("y", "y"): -1})
    lacking, holding = (posterior.predict(t, run=run).measurements for run in (0, 1))
    assert not lacking.sel(state="y").any() and min(lacking[..., 0].std("draw").min(), holding.std("draw").min()) > 0.08


def test_process_noise_does_not_stir_an_absent_species():
    """So a run that lacks b has the likelihood of a alone, whatever b would do to it."""
    t = np.linspace(0, 10, 15)
    runs = [solve(lambda t, a, b: (a * (1 - a - b), b * (1 - b)), start, t) for start in [(0.2, 0), (0.2, 0.3)]]
    data = uq.Data([x * np.random.default_rng(0).lognormal(0, 0.03, x.shape) for x in runs], [t] * 2, names=["a", "b"])

    def first_run(harm):
        known = uq.Known(equations={"a": f"a - a**2 - {harm}*a*b", "b": "b - b**2"}, x0={"a": 0.2})
        density = Density(uq.Model(data, known=known, noise="normal", process_noise=0.05))
        return density.outputs(np.zeros((1, density.positions.size)), 1, "pointwise")[0][0, : len(t)]

    assert_allclose(first_run(1), first_run(5))


def test_a_bolus_under_the_default_method_matches_quadrature():
    """log conc = log(100/V) - k t + noise, so the posterior on a grid is exact."""
    t, sd = np.array([0.5, 1, 2, 4, 6, 9.0]), 0.2
    y = np.exp(noisy(np.log(100 / 20) - 0.3 * t, sd))
    known = uq.Known(
        equations={"body": "-CL*conc"},
        observed={"conc": "body/V"},
        x0={"body": 0},
        priors={"CL": dist.LogNormal(2, 1), "V": dist.LogNormal(2, 1)},
    )
    data = uq.Data(y, t, names=["conc"], errors=sd * y, doses={"body": [(0, 100)]})
    posterior = uq.fit(data, known=known, noise="lognormal", process_noise=0)
    log_cl, log_v = np.meshgrid(np.linspace(1, 2.6, 200), np.linspace(2, 4, 200))
    misses = np.log(y / 100) + log_v[..., None] + np.exp(log_cl - log_v)[..., None] * t
    weights = np.exp(-((misses / sd) ** 2).sum(axis=-1) / 2 - ((log_cl - 2) ** 2 + (log_v - 2) ** 2) / 2)
    for name, values in (("CL", log_cl), ("V", log_v)):
        mean = np.average(values, weights=weights)
        assert_within_mc_error(np.log(posterior.parameter(name)), mean)
        assert_within_mc_error(
            (np.log(posterior.parameter(name)) - mean) ** 2, np.average((values - mean) ** 2, weights=weights)
        )
    assert posterior.reliable, posterior.notes
    # Another subject starts from the known x0 under a dose of its own. Its last reading is below a limit.
    later = 10 * np.exp(-0.3 * t)
    other = uq.Data(
        later,
        t,
        names=["conc"],
        errors=sd * later,
        doses={"body": [(0, 200)]},
        limits={"conc": (1.5, None)},
        run_labels=["new"],
    )
    scores = forecast_scores(posterior.parts, other, 0)
    assert scores["coverage"] == 1 and scores["error"] < 0.6 and scores["log_score"] > -1.2


def test_a_small_hidden_state_does_not_shrink_the_prior_of_its_rate():
    t = np.linspace(0, 7, 16)
    rates = lambda t, T, Vi, V: (0.004 * Vi - 0.55 * T, -1.9 * Vi, 480 * 0.55 * T - 1.9 * V)  # noqa: E731
    load = np.exp(noisy(np.log(solve(rates, [1.5e4, 2e6, 2e6], t)[:, 2]), 0.1))
    known = uq.Known(
        equations={"T": "0.004*Vi - delta*T", "Vi": "-c*Vi", "V": "480*delta*T - c*V"},
        x0={"T": 1.5e4, "Vi": 2e6, "V": 2e6},
        signs={"c": "+", "delta": "+"},
    )
    posterior = uq.fit(uq.Data(load, t, names=["V"]), known=known, **QUICK | {"noise": "lognormal"})
    assert_covers(posterior, c=1.9, delta=0.55)
    assert posterior.parameter("delta").std() < 0.05 and posterior.reliable


def test_weekly_counts_with_nothing_measured_directly():
    weeks = np.arange(31.0)
    cases = -np.diff(solve(lambda t, s, i: (-1e-4 * s * i, 1e-4 * s * i - 0.5 * i), [9000, 10], weeks)[:, 0])
    data = uq.Data(np.random.default_rng(0).poisson(cases[:25]), weeks[1:26], names=["cases"])
    known = uq.Known(
        equations={"S": "-beta*S*I", "I": "beta*S*I - 0.5*I"},
        observed={"cases": "integral(beta*S*I)"},
        signs={"beta": "+"},
    )
    posterior = uq.fit(data, known=known, prior=uq.Horseshoe(), **QUICK | {"noise": "counts"})
    assert_covers(posterior, beta=1e-4)
    assert posterior.reliable and "cases_integral" not in str(posterior)
    for forecast in posterior.predict(weeks[1:]), posterior.predict(weeks[1:], x0={"S": 9000, "I": 10}):
        assert list(forecast.draws["state"].values) == ["cases", "S", "I"]
        assert_allclose(forecast.median.sel(state="cases")[:12], cases[:12], rtol=0.3)
    assert_allclose(posterior.predict(weeks[26:]).median.sel(state="cases"), cases[25:], rtol=0.15)


@pytest.mark.filterwarnings("ignore::uqsindy.ConvergenceWarning")
def test_a_gain_on_a_hidden_state_cannot_be_identified():
    t = np.linspace(0, 6, 25)
    data = uq.Data(noisy(3 * np.exp(-0.5 * t) + 1, 0.02), t, names=["signal"])
    statements = {"equations": {"x": "-k*x"}, "observed": {"signal": "gain*x + background"}}
    anchored = uq.fit(data, known=uq.Known(**statements, x0={"x": 2}), **QUICK)
    assert_covers(anchored, k=0.5, gain=1.5, background=1)
    assert anchored.reliable, anchored.notes
    adrift = uq.fit(data, known=uq.Known(**statements), **QUICK)
    assert not adrift.reliable and says(adrift, "x cannot be identified")


def test_a_rate_that_may_be_as_small_as_its_range_allows_is_only_bounded():
    t = np.linspace(0, 6, 25)
    known = uq.Known(equations={"x": "leak - k*x"}, priors={"leak": dist.LogUniform(1e-5, 1e5)}, signs={"k": "+"})
    posterior = uq.fit(uq.Data(noisy(3 * np.exp(-0.5 * t), 0.002), t), known=known, **QUICK)
    assert says(posterior, "leak is only bounded on one side: leak <"), posterior.notes


def test_the_equations_keep_a_sum_that_the_data_fix_though_its_parts_span_decades(from_draws):
    part = np.exp(2.5 * np.random.default_rng(0).standard_normal(400))
    model = uq.Model(uq.Data(np.arange(6.0), np.arange(6.0)), known=uq.Known(equations={"x": "a - b*x + c*t"}))
    other = np.random.default_rng(1).exponential(size=400)
    draws = {("x", "1"): part, ("x", "x"): other, ("x", "t"): 3 - part - other}
    coefficients = from_draws(model, draws).equations.coefficients["x"]
    assert coefficients.sum() == pytest.approx(3) and coefficients["1"] < np.quantile(part, 0.8) < part.mean()


def test_a_model_whose_only_unknowns_are_the_starts_has_their_closed_form():
    t, starts = np.linspace(0, 5, 12), np.linspace(1, 3, 15)
    decay = np.exp(-0.5 * t)
    y = np.outer(starts, decay) + 0.02 * np.random.default_rng(0).normal(size=(15, 12))
    data, law = uq.Data(list(y[..., None]), [t] * 15, errors=0.02), {"x": "-0.5*x"}
    means = uq.fit(data, known=uq.Known(equations=law), process_noise=0).sample["x0"].mean(["chain", "draw"])
    sd = 0.02 / np.linalg.norm(decay)
    assert np.abs(means.values[:, 0] - y @ decay / (decay @ decay)).max() < 4 * sd / np.sqrt(400)
    with pytest.raises(uq.ModelError, match="Nothing is left to infer"):
        uq.fit(data, known=uq.Known(equations=law, x0={"x": list(starts)}))
