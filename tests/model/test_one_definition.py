"""The search, the samplers and the forecasts all consume the same few pieces of a model."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from support import assert_recovers, measure

import uqsindy as uq
from uqsindy.dynamics.ode.transitions import Transition
from uqsindy.inference.density import Density
from uqsindy.model.families import FAMILIES, Family
from uqsindy.model.observations import Observation
from uqsindy.search.shooting import Shooting

T = np.linspace(0, 6, 25)
SPIRAL = measure(lambda t, x, y: [y - 0.2 * x, -x], [1, 0], T, 0.05)


@pytest.mark.parametrize(
    "data, statements",
    [
        (uq.Data(SPIRAL, T, limits={"x": (None, 0.6)}), {"noise": "student"}),
        (uq.Data(np.exp(SPIRAL), T), {"noise": "lognormal"}),
        (
            uq.Data(SPIRAL, T, names=["x", "seen"]),
            {
                "noise": "normal",
                "hidden": ["y"],
                "x0_prior": {"y": dist.Normal(0, 1)},
                "known": uq.Known(observed={"seen": "k*tanh(y)"}, priors={"k": dist.LogNormal(0, 1)}),
            },
        ),
    ],
    ids=["censored", "logged", "observed"],
)
def test_the_searchs_objective_with_closed_defects_is_the_models_log_density(data, statements):
    model = uq.Model(data, uq.Terms(["x", "y"]), **statements)
    density, shooting, positions = Density(model), Shooting(model, model.grid), model.positions
    thetas = 0.02 * np.random.default_rng(0).standard_normal((4, positions.size))
    thetas[:, positions.scales] = 0.5
    log_joint, states = density.outputs(thetas, 1, "log_joint", "states")
    sigma = model.space.unknowns.values(thetas[0]).sigma
    level = replace(shooting.first_level(), sigma=sigma, steps=model.choices.steps, ratio=np.full(2, 1e-3))
    smoother = shooting.smoother(level, shooting.rough_path(), robust=False)
    points = [(shooting.link(path), theta[positions.dynamic]) for path, theta in zip(states, thetas, strict=True)]
    costs = np.array([smoother.cost(*point, smoother.flow(*point, level.steps)) for point in points])
    assert 1 < np.ptp(log_joint) < np.inf
    assert np.ptp(costs + log_joint) < 1e-6 * np.ptp(log_joint)


class Logistic(Family):
    name, information = "logistic", (1 / 3, (np.pi**2 + 3) / 9)

    def weight(self, residual):
        size = abs(residual) + 1e-6
        return (1 - np.e**-size) / (1 + np.e**-size) / size

    def penalty(self, residual):
        return 2 * np.logaddexp(residual / 2, -residual / 2) - np.log(2 * np.pi) / 2

    def distribution(self, loc, sd):
        return dist.Logistic(loc, sd, validate_args=False)

    def sample(self, loc, sd, rng):
        return rng.logistic(loc, sd)


def test_a_new_noise_family_goes_through_search_sampling_and_forecast(monkeypatch):
    monkeypatch.setitem(FAMILIES, "logistic", Logistic())
    t = np.linspace(0, 4, 200)
    y = np.random.default_rng(0).logistic(2 * np.exp(-t / 2), 0.02)
    posterior = uq.fit(uq.Data(y, t), uq.Polynomial(1), noise="logistic", process_noise=0)
    assert_recovers(posterior, {"x": {"x": -0.5}})
    # A scale from 200 readings is known to 6%.
    half_width = np.diff(posterior.predict([5.0]).band(0.9, noise=True).values.ravel())[0] / 2
    assert half_width == pytest.approx(0.02 * np.log(19), rel=0.25)


class Exponential(Transition):
    """Each state grows at the relative rate that its terms give."""

    def step(self, x, span, law):
        return x * jnp.exp(span.length * self.rate(0.0, x, (span, law)))


def test_a_new_transition_goes_through_search_sampling_and_forecast(monkeypatch):
    monkeypatch.setattr(uq.Model, "transition", lambda model, stiff: Exponential(model.basis.evaluator))
    t = np.linspace(0, 4, 40)
    y = 2 * np.exp(-t / 2) + 0.02 * np.random.default_rng(0).standard_normal(40)
    posterior = uq.fit(uq.Data(y, t), uq.Polynomial(1), noise="normal", process_noise=0)
    assert_recovers(posterior, {"x": {"1": -0.5}})
    assert posterior.predict([0, 2], x0=[10]).median.values[1] == pytest.approx(10 / np.e, rel=0.03)


class Saturating(Observation):
    def mean(self, xp, x, inputs, t, parameters):
        return [xp.tanh(x[0])]


def test_a_new_observation_goes_through_search_sampling_and_forecast(monkeypatch):
    monkeypatch.setattr(uq.Model, "observation", Saturating())
    t = np.linspace(0, 6, 40)
    y = np.tanh(2 * np.exp(-t / 2)) + 0.005 * np.random.default_rng(0).standard_normal(40)
    posterior = uq.fit(uq.Data(y, t), uq.Polynomial(1), noise="normal", process_noise=0)
    assert_recovers(posterior, {"x": {"x": -0.5}})
    assert posterior.predict([0, 2], x0=[3]).median.values[1] == pytest.approx(np.tanh(3 / np.e), rel=0.03)
