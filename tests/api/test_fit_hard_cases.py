"""Scale, degeneracy, chaos and data that cannot support an answer."""

import numpy as np
import pytest
from support import assert_recovers, found, measure, says

import uqsindy as uq

pytestmark = pytest.mark.filterwarnings("ignore::uqsindy.ConvergenceWarning")


def fit(x, t, library=None, names=None, **options):
    return uq.fit(uq.Data(x, t, names=names), library, **{"method": "gaussian"} | options)


def van_der_pol(t, x, y):
    return [y, (1 - x * x) * y - x]


def test_an_epidemic_in_millions():
    t = np.linspace(0, 150, 100)
    posterior = fit(
        measure(lambda t, s, i: [-3e-7 * s * i, 3e-7 * s * i - 0.1 * i], [1e6, 100], t), t, names=["S", "I"]
    )
    assert_recovers(posterior, {"S": {"S*I": -3e-7}, "I": {"S*I": 3e-7, "I": -0.1}})
    assert "e-7*S*I" in str(posterior)


def test_a_quick_spring_in_seconds_and_in_milliseconds():
    t = np.linspace(0, 1, 1001)
    x = measure(lambda t, x, v: [v, -1e4 * x - 2 * v], [1, 0], t)
    metres, millimetres = fit(x, t, names=["x", "v"]), fit(x * [1e3, 1], t * 1e3, names=["x", "v"])
    assert_recovers(metres, {"x": {"v": 1}, "v": {"x": -1e4, "v": -2}})
    np.testing.assert_allclose(millimetres.inclusion, metres.inclusion, atol=0.005)


def test_a_linear_system_a_thousand_sds_from_zero():
    t = np.linspace(0, 20, 100)
    x = measure(lambda t, x, y: [y - 0.1 * x, -x - 0.1 * y], [1, 0], t)
    a, b = offset = 1000 * x.std(axis=0)
    truth = {"x": {"1": 0.1 * a - b, "x": -0.1, "y": 1}, "y": {"1": a + 0.1 * b, "x": -1, "y": -0.1}}
    assert_recovers(fit(x + offset, t), truth)


def test_data_with_no_noise_at_all():
    t = np.linspace(0, 1, 100)
    posterior = fit(np.c_[3 * np.exp(-2 * t), 0.5 * np.exp(t)], t, method="nuts")
    assert_recovers(posterior, {"x": {"x": -2}, "y": {"y": 1}})
    assert found(posterior)["x"]["x"] == pytest.approx(-2, abs=1e-5)


def test_a_stiff_system_moves_to_an_implicit_solver():
    t = np.geomspace(1e-5, 5, 80)
    posterior = fit(measure(lambda t, x, y: [-1000 * x, 1000 * x - y], [1, 0], t, method="Radau"), t)
    assert_recovers(posterior, {"x": {"x": -1000}, "y": {"x": 1000, "y": -1}})
    assert posterior.model.choices.stiff


def test_a_forecast_that_blows_up_says_so():
    t = np.linspace(0, 0.8, 100)
    posterior = fit(measure(lambda t, x: [x * x], [1], t), t)
    assert_recovers(posterior, {"x": {"x**2": 1}})
    assert posterior.predict(np.linspace(0, 0.95, 20)).failed == 0
    assert posterior.predict(np.linspace(0, 2, 20)).failed > 0.99


@pytest.mark.parametrize("method", ["nuts", "gaussian"])
def test_lorenz_at_twenty_percent_noise(method):
    t = 0.01 * np.arange(1000)
    x = measure(lambda t, x, y, z: [10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z], [-8, 8, 27], t, 0.2)
    posterior = fit(x, t, method=method)
    assert_recovers(
        posterior,
        {"x": {"x": -10, "y": 10}, "y": {"x": 28, "y": -1, "x*z": -1}, "z": {"z": -8 / 3, "x*y": 1}},
    )
    assert posterior.model.process_noise and says(posterior, "chaos")
    forecast = posterior.predict(np.linspace(t[-1], 12, 30))
    assert forecast.failed == 0
    assert (abs(forecast.median.values[0] - x[-1]) < 4 * 0.2 * x.std(axis=0)).all()


@pytest.mark.parametrize("prior", [uq.SpikeSlab(), uq.Laplace(), uq.Horseshoe()], ids=lambda prior: prior.slab)
def test_the_size_of_process_noise_is_inferred(prior):
    rng, x, decay, q = np.random.default_rng(0), [2.0], np.exp(-0.2), 0.5
    for _ in range(499):
        x.append(decay * x[-1] + q * np.sqrt((1 - decay**2) / 2) * rng.standard_normal())
    posterior = fit(x + rng.normal(0, 0.1, 500), 0.2 * np.arange(500), uq.Polynomial(1), prior=prior, method="nuts")
    sample = posterior.idata["posterior"]
    assert posterior.reliable
    for draws, truth in ((sample["process_noise"], q), (sample["xi"].sel(term="x"), -1)):
        assert abs(draws.mean() - truth) < 4 * draws.std() < abs(truth) * 1.5


@pytest.mark.parametrize("seed", range(3))
def test_noise_alone_gives_no_dynamics(seed):
    kicks, t = np.random.default_rng(seed).standard_normal((100, 2)), np.linspace(0, 10, 100)
    for x in (kicks, 5 + 0.05 * kicks[:, 0]):
        posterior = fit(x, t)
        assert not any(found(posterior).values())
        assert says(posterior, "no dynamics")


def test_random_walks_give_no_terms_or_a_refusal():
    walks = np.random.default_rng(0).standard_normal((8, 100, 2)).cumsum(axis=1)
    for posterior in (fit(walk, np.linspace(0, 10, 100)) for walk in walks):
        assert says(posterior, "no dynamics") or (says(posterior, "told from a random walk") and not posterior.reliable)


def test_a_library_that_is_too_small_is_a_misfit():
    t = np.linspace(0, 20, 100)
    x = measure(van_der_pol, [2, 0], t)
    for process_noise in ("auto", 0):
        small = fit(x, t, uq.Polynomial(2), process_noise=process_noise)
        assert not small.reliable and says(small, "library does not fit")
    assert_recovers(fit(x, t, uq.Polynomial(3)), {"x": {"y": 1}, "y": {"x": -1, "y": 1, "x**2*y": -1}})


def test_terms_that_agree_on_a_circle_are_named():
    t = np.linspace(0, 12, 100)
    posterior = fit(measure(lambda t, x, y: [-y, x], [1, 0], t), t, uq.Polynomial(3))
    assert_recovers(posterior, {"x": {"y": -1}, "y": {"x": 1}})
    assert says(posterior, "1, x**2 and y**2 cannot be told apart")


def test_terms_that_agree_near_zero_share_the_probability():
    t = np.linspace(0, 5, 100)
    posterior = fit(measure(lambda t, x: [-x], [0.05], t), t, uq.Terms(["x", "sin(x)"]))
    assert posterior.inclusion["x"].between(0.3, 0.9).all()
    assert says(posterior, "x and sin(x) cannot be told apart")


def test_sparse_sampling_is_named():
    t = 2.0 * np.arange(30)
    posterior = fit(measure(lambda t, x, y: [y, -x], [1, 0], t), t, uq.Terms(["x", "y"]))
    assert says(posterior, "sampling is too sparse")


def test_a_term_that_the_data_cannot_see_is_left_to_the_prior(decay_data, quick):
    posterior = uq.fit(
        decay_data(),
        uq.Polynomial(1),
        prior=uq.SpikeSlab(scale={"x": {"1": 1e-5}}),
        known=uq.Known(required=["1"]),
        **quick,
    )
    assert says(posterior, "The prior decides x': 1")
