"""An oral dose against its closed form on a grid: the solver's steps, and rates that can swap."""

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from support import assert_within_mc_error, says

import uqsindy as uq
from uqsindy.results.modes import find_modes

T, DOSE = np.array([0, 0.3, 0.6, 1, 2, 3.5, 5, 7, 9, 12, 24]), 3.0
SIGMA, GAIN = (-0.5, 1.0), (1.0, 2.0)


def shape(ka, ke):
    return DOSE * T * np.exp(-np.minimum(ka, ke) * T) * special.exprel(-np.abs(ke - ka) * T)


def measured(ka, noise):
    return 2.7 * ka * shape(ka, 0.09) + noise * np.random.default_rng(1).standard_normal(len(T))


def fit(y, t, ka, ke):
    known = uq.Known(
        equations={"gut": "-ka*gut", "conc": "kv*gut - ke*conc"},
        x0={"gut": DOSE, "conc": 0},
        priors={"ka": dist.LogNormal(*ka), "ke": dist.LogNormal(*ke), "kv": dist.LogNormal(*GAIN)},
    )
    options = {"noise": "normal", "process_noise": 0, "sigma_prior": dist.LogNormal(*SIGMA)}
    return uq.fit(uq.Data(y, t, names=["conc"]), known=known, **options)


def on_grid(y, ka, ke):
    """log ka, log ke and their posterior on a grid. kv and sigma are summed out by quadrature."""
    logs = np.linspace(-5, 5, 241)
    curve = shape(np.exp(logs)[:, None, None], np.exp(logs)[:, None])
    size = (curve**2).sum(axis=-1)
    best, total = curve @ y / size, 0
    for z, weight in zip(*special.roots_hermitenorm(30), strict=True):
        sigma = np.exp(SIGMA[0] + SIGMA[1] * z / 2)
        gains = best[..., None] + sigma / np.sqrt(size)[..., None] * special.roots_hermitenorm(4)[0]
        prior = stats.lognorm.pdf(gains, GAIN[1], scale=np.exp(GAIN[0])) @ special.roots_hermitenorm(4)[1]
        height = np.exp(-(y @ y - best**2 * size) / 2 / sigma**2 + 3 * z**2 / 8) * sigma ** (1 - len(y))
        total = total + weight * height * prior / np.sqrt(size)
    joint = total * np.outer(stats.norm.pdf(logs, *ka), stats.norm.pdf(logs, *ke))
    return logs[:, None], logs, joint / joint.sum()


def test_a_quick_rate_meets_no_wall_in_a_long_gap_and_blank_rows_change_nothing():
    y, priors = measured(8.0, 0.8), ((0.4, 1), (-2.5, 1))
    log_ka, _, posterior = on_grid(y, *priors)
    fitted = fit(y, T, *priors)
    draws = np.log(fitted.parameter("ka").values)
    assert_within_mc_error(draws, (posterior * log_ka).sum())
    assert_within_mc_error(draws > np.log(12), posterior[log_ka[:, 0] > np.log(12)].sum())
    assert fitted.reliable and len(fitted.modes()) == 1 and not says(fitted, "process noise")

    blanks = np.arange(0.1, 24, 0.2).round(1)[2:]
    blanks = blanks[~np.isin(blanks, T)]
    padded = fit(np.append(y, np.nan * blanks), np.append(T, blanks), *priors)
    np.testing.assert_allclose(padded.parameter("ka"), fitted.parameter("ka"))


@pytest.mark.parametrize("priors", [((-1, 2), (-1, 2)), ((-0.5, 2), (-1, 2))], ids=["alike", "uneven"])
def test_rates_that_can_swap_are_two_weighed_answers(priors):
    y = measured(1.8, 0.4)
    log_ka, log_ke, posterior = on_grid(y, *priors)
    fitted, exact = fit(y, T, *priors), posterior[log_ka > log_ke].sum()
    assert 0.45 < exact < 0.7
    assert_within_mc_error(fitted.parameter("ka") > fitted.parameter("ke"), exact)
    modes = fitted.modes()
    assert says(fitted, "two separate answers") and modes["probability"].sum() == pytest.approx(1)
    assert modes["ka"].tolist() == pytest.approx(modes["ke"].tolist()[::-1], rel=0.1)
    # The equations are one answer, and not the mean of both.
    assert fitted.equations.coefficients.loc["gut", "gut"] == pytest.approx(-modes["ka"].iloc[0], rel=0.1)


@given(st.integers(0, 10**6), st.sampled_from([stats.norm(), stats.cauchy(), stats.lognorm(2), stats.uniform()]))
def test_one_hump_is_one_mode(seed, law):
    assert len(find_modes(pd.DataFrame({"a": law.rvs(1400, seed)}))[0]) == 1


@given(st.integers(0, 10**6), st.floats(0.05, 0.45))
def test_separate_humps_get_their_shares(seed, share):
    rng, minor = np.random.default_rng(seed), np.arange(2000) < 2000 * share
    modes, telling = find_modes(pd.DataFrame({"a": rng.normal(size=2000), "b": rng.normal(size=2000) + 12 * minor}))
    assert telling == ["b"] and modes[1].tolist() == np.flatnonzero(minor).tolist()
