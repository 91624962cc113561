"""Simulation and Monte Carlo checks that several test modules share."""

import numpy as np
from arviz_stats.base import array_stats
from scipy.integrate import solve_ivp

from uqsindy.inference.settle import settle


def first_atlas(model):
    """The charts that the search leaves for a model as it stands."""
    with np.errstate(all="ignore"):
        return settle(model, False, np.random.default_rng(0)).rivals[0].atlas


def solve(rate, start, t, method="DOP853"):
    return solve_ivp(lambda t, x: rate(t, *x), (t[0], t[-1]), start, method, t, rtol=1e-10, atol=1e-12).y.T


def measure(rate, start, t, level=0.01, seed=0, method="DOP853"):
    """A solution with normal noise, as a share of each state's sd."""
    clean = solve(rate, start, t, method)
    return clean + level * clean.std(axis=0) * np.random.default_rng(seed).standard_normal(clean.shape)


def found(posterior):
    """The most probable model, as {equation: {term: coefficient}}."""
    table = posterior.equations.coefficients
    return {name: table[name][table[name] != 0].to_dict() for name in table}


def assert_recovers(posterior, truth, sds=4.5):
    """Exactly the true terms, each within a few posterior sds of its value, in a reliable fit."""
    assert {name: set(terms) for name, terms in found(posterior).items()} == {
        name: set(terms) for name, terms in truth.items()
    }
    for name, terms in truth.items():
        for term, value in terms.items():
            draws = posterior.idata["posterior"]["xi"].sel(equation=name, term=term).values
            draws = draws[draws != 0]
            assert abs(draws.mean() - value) <= sds * draws.std() + 1e-12 * abs(value), (name, term)
    assert posterior.reliable, posterior.notes


def assert_within_mc_error(draws, exact, sigmas=4):
    """The mean of draws (chain, draw) agrees with `exact`, given their effective number."""
    draws = np.asarray(draws, dtype=float)
    error = array_stats.mcse(draws, method="mean") if np.ptp(draws) else 0.0
    # A rare event may not have been seen at all.
    assert abs(draws.mean() - exact) <= sigmas * error + 3 * np.abs(draws).max() / draws.size + 1e-3 * abs(exact)


def says(posterior, words):
    return any(words in note for note in posterior.notes)
