"""Comparing fits by evidence and by held-out forecasts."""

import numpy as np
import pytest
from scipy import stats

import uqsindy as uq
from uqsindy.results.forecasts.scores import forecast_scores


@pytest.fixture(scope="module")
def fits(decay_data, decay_fit, quick):
    return {
        "wrong": uq.fit(decay_data(), uq.Polynomial(2), known=uq.Known(banned=["1", "x"]), **quick),
        "right": decay_fit,
    }


def test_evidence_prefers_the_library_that_holds_the_truth(fits):
    table = uq.compare(fits)
    assert list(table.index) == ["right", "wrong"]
    assert table.loc["right", "probability"] > 0.999 and table["probability"].sum() == pytest.approx(1)
    assert list(uq.compare(list(fits.values())).index) == [1, 0]


def test_refits_forecast_the_end_of_the_record(fits):
    right, wrong = (row for _, row in uq.compare(fits, held_out=0.3).iterrows())
    assert right.name == "right"
    # Nine points, each with a log density of sd 0.71 about the noise's own entropy.
    assert right["log_score"] == pytest.approx(-stats.norm(0, 0.02).entropy(), abs=4 * 0.71 / 3)
    assert wrong["error"] > 3 * right["error"]


def test_a_new_run_is_forecast_from_its_first_row(fits, decay_data):
    run = decay_data(seed=1, start=1.0).runs[0]
    table = uq.compare(fits, held_out=uq.Data(run.x, run.t, run_labels=["new"]))
    assert table.index[0] == "right" and table.loc["right", "coverage"] > 0.6


def test_scores_match_their_definitions_when_some_draws_blow_up(from_draws, decay_fit):
    lost = np.arange(400) < 20
    posterior = from_draws(decay_fit.model, {("x", "x"): -0.5 * ~lost, ("x", "x**2"): 1.0 * lost}, sigma=0.1)
    t, miss = np.array([5.0, 6, 7, 8]), np.array([0.05, np.nan, -0.1, 0.4])
    scores = forecast_scores(posterior.parts, uq.Data(np.exp(-t / 2) + miss, t), seed=0)
    assert scores == pytest.approx(
        {
            "log_score": np.log(0.95) + np.nanmean(stats.norm.logpdf(miss, 0, 0.1)),
            "error": np.sqrt(np.nanmean(miss**2)) / decay_fit.model.data.runs[0].x.std(),
            "coverage": 2 / 3,
            "failed": 0.05,
        },
        rel=1e-4,
    )


def test_what_cannot_be_compared_is_refused(fits, decay_data, from_draws):
    right = fits["right"]
    with pytest.raises(uq.DataError, match="different data"):
        uq.compare([right, from_draws(uq.Model(decay_data(seed=1)), {})])
    with pytest.raises(uq.ModelError, match="held_out=0.25"):
        uq.compare([right, uq.Posterior(uq.Model(decay_data(), form="weak"), right.idata)])
    with pytest.raises(uq.DataError, match="only later times"):
        uq.compare(fits, held_out=decay_data())
    with pytest.raises(uq.DataError, match="between 0 and 1"):
        uq.compare(fits, held_out=25)
    with pytest.raises(uq.ModelError, match="several fits"):
        uq.compare(right)
