"""Suggested experiments, against what they would really reveal."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import entr, logsumexp

import uqsindy as uq
from uqsindy.results.forecasts.suggest import bhattacharyya, information_bound

T, SIGMA = np.linspace(0, 4, 30), 0.01
LIBRARY = uq.Terms(["x", "sin(x)"])


def linear(rate, start):
    return start * np.exp(-np.multiply.outer(rate, T))


def pendulum(rate, start):
    return 2 * np.arctan(linear(rate, np.tan(start / 2)))


def doubt_left(first_run, start, rng):
    """The mean entropy of the choice between the rivals after a second run, by quadrature over the rate."""
    rates = np.linspace(0.85, 1.15, 151)
    entropies = []
    for truth in (linear, pendulum):
        second_runs = truth(1.0, start) + rng.normal(0, SIGMA, (100, 1, len(T)))
        evidence = [
            logsumexp(
                stats.norm.logpdf(first_run, rival(rates, 0.25), SIGMA).sum(axis=-1)
                + stats.norm.logpdf(second_runs, rival(rates, start), SIGMA).sum(axis=-1),
                axis=-1,
            )
            for rival in (linear, pendulum)
        ]
        entropies.append(entr(np.exp(evidence - logsumexp(evidence, axis=0))).sum(axis=0))
    return np.mean(entropies)


def test_the_suggested_start_separates_two_rivals_better_than_the_median_random_one(quick):
    rng = np.random.default_rng(0)
    first_run = pendulum(1.0, 0.25) + rng.normal(0, SIGMA, len(T))
    posterior = uq.fit(uq.Data(first_run, T), LIBRARY, **quick)
    assert 0.2 < posterior.inclusion.loc["sin(x)", "x"] < 0.9

    starts = rng.uniform(-1.2, 1.2, 15)
    ranked = posterior.suggest(x0=starts[:, None])
    doubt = np.array([doubt_left(first_run, start, rng) for start in starts])
    assert doubt[ranked.index[0]] < np.median(doubt) / 2
    assert stats.spearmanr(ranked["information"], doubt[ranked.index]).statistic < -0.8


@pytest.fixture(scope="module")
def two_rates(from_draws, decay_data):
    """x' = -x against x' = -x², both from 1 and equally probable."""
    first = np.arange(400) < 200
    model = uq.Model(decay_data(), noise="normal")
    return from_draws(model, {("x", "x"): -1.0 * first, ("x", "x**2"): -1.0 * ~first}, sigma=0.1)


def test_the_best_time_is_where_the_rivals_differ_most(two_rates):
    t = np.array([0.0, 0.3, 2.5, 8.0, 40.0])
    ranked = two_rates.suggest(t=t)
    gap = (1 / (1 + t) - np.exp(-t)) / 0.1
    assert ranked["t"].iloc[0] == 2.5
    # The noise's sd is estimated from 400 draws, to 3.5%.
    np.testing.assert_allclose(ranked["separation"].sort_index(), gap, rtol=0.14, atol=1e-4)


def test_starts_by_default_and_by_name(two_rates):
    spread = two_rates.suggest()
    assert len(spread) == 32 and spread["x"].min() > 0 and spread["x"].max() > 2.5
    assert spread["information"].is_monotonic_decreasing and spread["information"].max() <= 1
    named = two_rates.suggest(x0={"x": [0.0, -1.0]}).set_index("x")
    assert named.loc[0.0, "information"] == pytest.approx(0) and named.loc[-1.0, "failed"] == pytest.approx(0.5)


def test_one_certain_model_has_no_rivals(from_draws, two_rates):
    with pytest.raises(uq.ModelError, match="No rivals"):
        from_draws(two_rates.model, {("x", "x"): -1}).suggest()


@given(st.floats(0, 8), st.floats(0, 3), st.floats(0.05, 0.95))
def test_the_bound_lies_below_the_information_and_near_it(gap, spread, weight):
    clouds = [np.zeros((2, 1)), gap + spread * np.array([[-1], [1]]) / np.sqrt(2)]
    weights, y = np.array([weight, 1 - weight]), np.linspace(-30, 40, 7001)
    densities = stats.norm.pdf(y, [[0], [gap]], [[1], [np.hypot(1, spread)]])
    exact = np.trapezoid(entr(weights @ densities) - weights @ entr(densities), y) / np.log(2)
    assert exact / 3 - 1e-9 <= information_bound(bhattacharyya(clouds), weights) <= exact + 1e-9
