"""Walkers against a closed form: one run of x' = Θ(t) Ξ, which is linear and Gaussian within each of its supports."""

import copy
from dataclasses import replace
from itertools import product

import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats
from support import assert_within_mc_error, first_atlas

import uqsindy as uq
from uqsindy.inference.charts.inverse import Weigher, invert
from uqsindy.inference.importance import weighted_draws
from uqsindy.inference.mcmc.steps import Steps
from uqsindy.inference.mcmc.walkers import Walkers

NOISE, T = 0.2, np.linspace(0, 3, 16)
INTEGRALS = {"1": T, "t": T**2 / 2, "sin(t)": 1 - np.cos(T), "cos(t)": np.sin(T), "sin(2*t)": (1 - np.cos(2 * T)) / 2}
DESIGN = np.transpose([*INTEGRALS.values(), np.ones(len(T))])
Y = DESIGN @ [0.5, 0, 0, 0.4, 0, 1] + np.random.default_rng(0).normal(0, NOISE, len(T))


def within(support, signed):
    """A support's log evidence, and each unknown's presence and mean. If `signed`, the first is positive."""
    present = np.append(support, 1)
    design = DESIGN * present
    evidence = stats.multivariate_normal.logpdf(Y, cov=design @ design.T + NOISE**2 * np.eye(len(Y)))
    covariance = np.linalg.inv(design.T @ design / NOISE**2 + np.eye(len(present)))
    mean = covariance @ design.T @ Y / NOISE**2
    if signed and support[0]:
        sd = covariance[0, 0] ** 0.5
        above = stats.norm.cdf(mean[0] / sd)
        evidence, mean = evidence + np.log(2 * above), mean + covariance[0] / sd * stats.norm.pdf(mean[0] / sd) / above
    return evidence - len(support) * np.log(2), np.array([present, mean])


def atlas_of(model):
    with np.errstate(all="ignore"):
        atlas = first_atlas(model)
        atlas.explore()
        atlas.refine(10)
    return atlas


@pytest.fixture(scope="module", params=[False, True], ids=["free", "signed"])
def problem(request):
    known = uq.Known(signs={"x": {"1": "+"}}) if request.param else None
    options = {"prior": uq.SpikeSlab(0.5, 1.0), "x0_prior": dist.Normal(0, 1), "process_noise": 0, "noise": "normal"}
    atlas = atlas_of(uq.Model(uq.Data(Y, T, errors=NOISE), uq.Terms(list(INTEGRALS)), known=known, **options))
    evidences, moments = zip(*(within(each, request.param) for each in product([0, 1], repeat=5)), strict=True)
    return atlas, special.logsumexp(evidences), np.tensordot(special.softmax(evidences), moments, 1)


def spoilt(whole):
    """The best two supports alone, with charts that are too narrow."""

    def narrowed(piece):
        frame = piece.chart.frame.copy()
        frame[:, : piece.mode.end] *= 0.5
        return replace(piece, chart=piece.chart._replace(frame=frame, log_det=np.linalg.slogdet(frame)[1]))

    atlas, best = copy.copy(whole), sorted(whole.supports.items(), key=lambda pair: -pair[1].mode.evidence)[:2]
    atlas.supports = {key: replace(each, pieces=list(map(narrowed, each.pieces))) for key, each in best}
    return atlas


@pytest.mark.parametrize("jumps", [True, False])
def test_walkers_are_exact_where_the_atlas_misses_most_of_the_posterior(problem, jumps, monkeypatch):
    whole, log_evidence, exact = problem
    with np.errstate(all="ignore"):
        walkers = Walkers(atlas := spoilt(whole), 4, None, 1.0, np.random.default_rng(1), lambda *_: None)
        if not jumps:
            walkers._weigh = lambda theta, *_: np.full(len(theta), np.inf)
        record = walkers.extend_to(6000, 6000, np.inf)
    assert atlas.share_outside(record["switches"]) > 0.4
    xi = atlas.density.space.unknowns.values(record["theta"], record["switches"]).xi[..., 0]
    for each, (inclusion, mean) in zip(np.moveaxis(xi, -1, 0), exact.T, strict=False):
        assert_within_mc_error(each != 0, inclusion)
        assert_within_mc_error(each, mean)
    theta, switches = record["theta"][0, :50], record["switches"][0, :50]
    np.testing.assert_allclose(record["lp"][0, :50], atlas.density.log_joint(theta, switches))
    if jumps:
        found = walkers.evidence()
        assert abs(found["log_evidence"] - log_evidence) < 4 * found["log_evidence_error"] < 0.15


def test_jumps_alone_keep_the_weights_of_a_whole_atlas(problem, monkeypatch):
    whole, _, exact = problem
    monkeypatch.setattr(Steps, "run", lambda _, points, count: (points, np.ones(len(points.theta))))
    with np.errstate(all="ignore"):
        record = Walkers(whole, 4, None, 1.0, np.random.default_rng(2), lambda *_: None).extend_to(1200, 1200, np.inf)
    xi = whole.density.space.unknowns.values(record["theta"], record["switches"]).xi[..., 0]
    assert_within_mc_error(xi[..., 0], exact[1, 0])


@pytest.fixture(scope="module")
def bent():
    """Charts with skews, curves, bends, windows and a funnel."""
    return atlas_of(uq.Model(uq.datasets.lynx_hare(), noise="lognormal", process_noise="infer"))


@settings(max_examples=10, deadline=None)
@given(st.integers(0, 10**6))
def test_a_chart_is_undone_by_its_inverse(bent, seed):
    rng = np.random.default_rng(seed)
    charts, z = [piece.chart for piece in bent.pieces], 1.5 * rng.standard_normal((len(bent.pieces), 18))
    theta, log_weights = map(
        np.array, zip(*(c.apply(np, each) for c, each in zip(charts, z, strict=True)), strict=True)
    )
    back, again = invert(charts, theta, rng)
    np.testing.assert_allclose(back, z, atol=1e-6)
    np.testing.assert_allclose(again, log_weights, rtol=1e-6, atol=1e-6)


def test_a_draw_is_given_the_weight_that_it_was_drawn_with(bent):
    rng = np.random.default_rng(0)
    with np.errstate(all="ignore"):
        points, log_weights, which, _ = weighted_draws(bent, 500, rng)
        present = np.array([bent.positions.present(each) for each in points.switches])
        weights = Weigher(bent)(points.theta, present, points.log_joint, rng)
    whole = np.array([not len(piece.mode.cuts) for piece in bent.pieces])[which] & (log_weights > -1e3)
    assert 50 < whole.sum() < 450
    np.testing.assert_allclose(weights[whole], log_weights[whole], rtol=1e-6)
    assert np.isclose(weights, log_weights)[~whole].mean() > 0.3  # The rest drew the piece across a window.
