"""Each of a chain's moves against a closed form: x' = Θ(t) Ξ in 24 runs, with 6 coefficients and 24 starts.

The model is linear and Gaussian within each of its 64 supports. Its charts would be perfect, so they are spoilt.
"""

import copy
from contextlib import closing
from dataclasses import replace
from itertools import product

import numpy as np
import numpyro.distributions as dist
import pytest
from arviz_stats.base import array_stats
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal, special, stats
from support import assert_within_mc_error, first_atlas

import uqsindy as uq
from uqsindy.inference.mcmc import chains, sampling
from uqsindy.inference.mcmc.chain import Chain
from uqsindy.inference.mcmc.diagnostics import Diagnostics
from uqsindy.inference.mcmc.walkers import Walkers

RUNS, NOISE, T = 24, 0.5, np.linspace(0, 3, 5)
INTEGRALS = {
    "1": T,
    "t": T**2 / 2,
    "sin(t)": 1 - np.cos(T),
    "cos(t)": np.sin(T),
    "sin(2*t)": (1 - np.cos(2 * T)) / 2,
    "cos(2*t)": np.sin(2 * T) / 2,
}
DESIGN = np.hstack([np.tile(np.transpose(list(INTEGRALS.values())), (RUNS, 1)), np.repeat(np.eye(RUNS), len(T), 0)])
RNG = np.random.default_rng(0)
Y = DESIGN @ np.append([0.6, 0, 0, 0.5, 0, 0], RNG.standard_normal(RUNS)) + RNG.normal(0, NOISE, len(DESIGN))


def within(support):
    """A support's log evidence; and each unknown's presence and first two moments, with the coefficients first."""
    present = np.append(support, np.ones(RUNS))
    design = DESIGN * present
    evidence = stats.multivariate_normal.logpdf(Y, cov=design @ design.T + NOISE**2 * np.eye(len(Y)))
    covariance = np.linalg.inv(design.T @ design / NOISE**2 + np.eye(len(present)))
    mean = covariance @ design.T @ Y / NOISE**2
    return evidence, np.array([present, mean, present * (mean**2 + covariance.diagonal())])


@pytest.fixture(scope="module")
def exact():
    evidences, moments = zip(*map(within, product([0, 1], repeat=len(INTEGRALS))), strict=True)
    return np.tensordot(special.softmax(evidences), moments, 1)


@pytest.fixture(scope="module")
def whole():
    runs = list(Y.reshape(RUNS, -1, 1))
    model = uq.Model(
        uq.Data(runs, [T] * RUNS, errors=NOISE),
        uq.Terms(list(INTEGRALS)),
        prior=uq.SpikeSlab(0.5, 1.0),
        noise="normal",
        x0_prior=dist.Normal(0, 1),
        process_noise=0,
        varying=False,
    )
    with np.errstate(all="ignore"):
        atlas = first_atlas(model)
        atlas.explore()
    assert atlas.positions.size == 30 and atlas.positions.local.size == RUNS
    assert list(model.basis.names) == list(INTEGRALS)
    return atlas


@pytest.fixture(autouse=True)
def long_chains(monkeypatch):
    monkeypatch.setattr(sampling, "suits_walkers", lambda _: False)


def spoilt(whole, supports=None, underrated=0.0):
    """The atlas, or its best few supports, with charts that are too narrow and masses that are too low."""

    def narrowed(piece):
        chart = piece.chart._replace(frame=0.8 * piece.chart.frame, log_det=piece.chart.log_det + 6 * np.log(0.8))
        return replace(piece, chart=chart, log_mass=piece.log_mass - underrated, efficiency=0.3)

    atlas = copy.copy(whole)
    best = sorted(whole.supports.items(), key=lambda pair: -pair[1].mode.evidence)[:supports]
    atlas.supports = {key: replace(each, pieces=list(map(narrowed, each.pieces))) for key, each in best}
    atlas._visited, atlas._flip_chances, atlas._frontier, atlas._tried = {}, {}, {}, set(atlas.supports)
    return atlas


def assert_exact(atlas, theta, switches, exact):
    values = atlas.density.space.unknowns.values(theta, switches)
    draws = np.concatenate([values.xi[..., 0], values.x0[..., :2, 0]], axis=-1)
    for each, (inclusion, mean, square) in zip(np.moveaxis(draws, -1, 0), exact.T, strict=False):
        assert array_stats.ess(each) > 50
        assert_within_mc_error(each != 0, inclusion)
        assert_within_mc_error(each, mean)
        assert_within_mc_error(each**2, square)


def walk(atlas, draws, with_nuts):
    with np.errstate(all="ignore"), closing(chains.Chains(atlas, 4, 1, np.random.default_rng(1), lambda *_: 0)) as four:
        four._start(with_nuts)
        return four.extend_to(draws, draws, np.inf)


def test_jumps_with_long_tails_are_exact(whole, exact):
    record = walk(atlas := spoilt(whole), 400, with_nuts=False)
    assert 0.1 < exact[0, :6].min() < 0.5
    assert_exact(atlas, record["theta"], record["switches"], exact)


def test_flips_give_the_supports_outside_the_atlas_their_share(whole, exact):
    record = walk(atlas := spoilt(whole, supports=1), 700, with_nuts=False)
    assert atlas.share_outside(record["switches"]) > 0.5
    assert_exact(atlas, record["theta"], record["switches"], exact)


def test_nuts_out_of_turn_and_with_careful_steps_is_exact(whole, monkeypatch):
    for move in ("_take_offer", "_flip"):
        monkeypatch.setattr(Chain, move, lambda *_: None)
    # Every state is about heavy, so the chance of each kind of step varies from one to the next.
    record = walk(atlas := spoilt(whole, supports=1, underrated=6.0), 800, with_nuts=True)
    assert 0.35 < (record["n_steps"] > 0).mean() < 0.9
    assert_exact(atlas, record["theta"], record["switches"], within(atlas.best.mode.switches)[1])


def test_walkers_carry_each_runs_start_along(whole, exact):
    with np.errstate(all="ignore"):
        walkers = Walkers(atlas := spoilt(whole, supports=1), 4, None, 1.0, np.random.default_rng(1), lambda *_: None)
        record = walkers.extend_to(1500, 1500, np.inf)
    assert_exact(atlas, record["theta"], record["switches"], exact)


def test_slow_chains_start_afresh_with_more_charts_and_with_nuts(whole, exact, monkeypatch):
    monkeypatch.setattr(sampling, "_PATIENCE", 1)
    with np.errstate(all="ignore"):
        draws = sampling.sample(atlas := spoilt(whole, supports=1), 4, None, np.random.default_rng(0), lambda *_: None)
    assert len(atlas.supports) > 10 and draws.stats["n_steps"].any() and draws.failure is None
    assert_exact(atlas, draws.theta, draws.switches, exact)


def test_easy_chains_do_without_nuts(whole, monkeypatch):
    monkeypatch.setattr(chains, "Nuts", None)
    with np.errstate(all="ignore"):
        assert sampling.sample(copy.copy(whole), 4, None, np.random.default_rng(0), lambda *_: None).failure is None


def test_hopeless_chains_stop_early_and_the_bar_shows_how_far_off_they_are(whole, monkeypatch):
    for move in ("_take_offer", "_flip"):
        monkeypatch.setattr(Chain, move, lambda *_: None)
    monkeypatch.setattr(chains, "Nuts", lambda *_: None)
    monkeypatch.setattr(sampling, "_MOST_WORK", 1e7)
    reports = []
    with np.errstate(all="ignore"):
        draws = sampling.sample(spoilt(whole), 4, None, np.random.default_rng(0), lambda *said: reports.append(said))
    assert "not converged" in draws.failure
    _, done, total = reports[-1]
    assert draws.theta.shape[1] < 0.6 * total and done < 0.6 * total, reports


@settings(max_examples=15)
@given(st.integers(0, 10**6), st.floats(-0.3, 0.95), st.integers(2, 4), st.integers(200, 300))
def test_the_diagnostics_are_those_of_arviz(seed, memory, chains, draws):
    rng = np.random.default_rng(seed)
    series = signal.lfilter([1], [1, -memory], rng.standard_normal((chains, draws)))
    series = np.where(series > rng.normal(-1, 1), series, 0)  # A term that is often absent gives ties.
    ess = min(array_stats.ess(series), array_stats.ess(series, method="tail", prob=(0.05, 0.95)))
    ours = Diagnostics.of(series[..., None], 0.0)
    if ess > 20:  # Below that, correlations may reach the last lag, where the two differ slightly.
        assert ours[:2] == pytest.approx((float(array_stats.rhat(series)), float(ess)), rel=0.01)
    else:
        assert ours.min_ess < 25
