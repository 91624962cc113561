"""Plots show the numbers that they stand for, and keep users' text as text."""

import io

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.dates import date2num
from scipy.signal import lfilter

import uqsindy as uq
from uqsindy.plots.checks import plot_elbo
from uqsindy.results.forecasts.bands import central_interval
from uqsindy.results.forecasts.drawing import series_of, smoothed


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def rendered(figure):
    figure.savefig(io.BytesIO(), format="png", dpi=40)
    return figure


def test_bands_lie_over_the_data(pelts_fit):
    run = pelts_fit.model.data.runs[0]
    figure = rendered(pelts_fit.plot_fit())
    assert [ax.get_ylabel() for ax in figure.axes] == ["hare", "lynx"]
    for ax, measured in zip(figure.axes, run.x.T, strict=True):
        points, band, noisy_band = ax.collections
        np.testing.assert_array_equal(points.get_offsets(), np.c_[run.t, measured])
        inside = [area.get_paths()[0].contains_points(points.get_offsets()).mean() for area in (band, noisy_band)]
        assert inside[0] <= inside[1] > 0.7


@pytest.mark.filterwarnings("ignore::uqsindy.errors.ConvergenceWarning")
def test_with_process_noise_the_fit_is_drawn_one_step_ahead(decay_data, quick):
    posterior = uq.fit(decay_data(), **quick | {"process_noise": 0.05})
    (ax,) = rendered(posterior.plot_fit()).axes
    points, band = ax.collections
    assert ax.lines[0].get_label() == "one step ahead"
    assert band.get_paths()[0].contains_points(points.get_offsets()).mean() > 0.7


def test_phase_portrait_takes_states_by_name(pelts_fit):
    (ax,) = rendered(pelts_fit.plot_phase("lynx")).axes
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("lynx", "hare")
    np.testing.assert_array_equal(ax.collections[1].get_offsets(), pelts_fit.model.data.runs[0].x[:, ::-1])


def test_inclusion_map_frames_the_best_model(pelts_fit):
    ax = rendered(pelts_fit.plot_inclusion()).axes[0]
    np.testing.assert_array_equal(ax.images[0].get_array(), pelts_fit.inclusion)
    framed = {tuple(np.rint(patch.get_center())[::-1]) for patch in ax.patches}
    assert framed == set(map(tuple, np.argwhere(pelts_fit.equations.xi)))


def test_coefficients_and_traces_cover_the_probable_terms(pelts_fit):
    probable = (pelts_fit.inclusion >= 0.05).sum().sum()
    assert len(rendered(pelts_fit.plot_coefficients()).axes) == probable
    last = rendered(pelts_fit.plot_trace()).axes[-1]
    np.testing.assert_array_equal(last.lines[0].get_ydata(), pelts_fit.sample["included"][0].sum(["term", "equation"]))


def test_residuals_and_predictive_check_show_a_good_fit_as_good(decay_fit):
    t, residual = rendered(decay_fit.plot_residuals()).axes[0].collections[0].get_offsets().T
    np.testing.assert_array_equal(t, decay_fit.model.data.runs[0].t)
    assert 0.6 < residual.std() < 1.4
    nominal, covered = rendered(decay_fit.plot_ppc()).axes[1].lines[0].get_data()
    assert np.abs(covered - nominal).max() < 1.95 / np.sqrt(len(t))  # Kolmogorov's 0.1% point


def test_elbo_is_drawn_only_where_there_is_one(decay_fit):
    with pytest.raises(ValueError, match='method="svi"'):
        decay_fit.plot_elbo()
    steps, smooth = rendered(plot_elbo(np.arange(100.0))).axes[0].lines[1].get_data()
    np.testing.assert_allclose(smooth, steps)


def test_an_unbounded_band_fills_the_panel_and_a_dollar_stays_a_dollar(from_draws):
    t = np.linspace(0, 0.5, 10)
    model = uq.Model(uq.Data(1 / (1 - t), t, time_name=r"cost $\oops$"), noise="normal")
    posterior = from_draws(model, {("x", "x**2"): np.linspace(0.5, 1.5, 400)})
    (ax,) = rendered(posterior.predict(np.linspace(0, 3, 50)).plot()).axes
    assert "100% of the draws blow up" in ax.get_title("right")
    band = ax.collections[1].get_paths()[0]
    assert band.contains_points([(2, y) for y in np.linspace(*ax.get_ylim(), 7)[1:-1]]).all()


@pytest.mark.parametrize("name", ["fit", "phase", "inclusion", "coefficients", "trace", "residuals", "ppc"])
def test_every_plot_goes_on_the_users_axes_or_subfigure(pelts_fit, name):
    plot = getattr(pelts_fit, f"plot_{name}")
    figure = plt.figure(layout="constrained")
    left, right = figure.subfigures(1, 2)
    axes = left.subplots(4, 4)
    assert plot(axes=axes) is plot(axes=right) is figure and plt.get_fignums() == [figure.number]
    assert axes[0, 0].has_data() and right.axes[0].has_data() and not (left.legends or left.texts or figure.legends)


def test_a_solver_path_goes_on_the_users_axes_and_too_few_are_refused(decay_data):
    figure, axes = plt.subplots(2)
    equations = uq.sindy(decay_data())
    assert equations.plot_path(axes=axes) is figure and axes[1].has_data()
    with pytest.raises(ValueError, match="2 panels"):
        equations.plot_path(axes=axes[0])


def test_many_runs_wrap_and_each_panel_shows_its_own(from_draws):
    t, labels, starts = np.linspace(0, 2, 8), list("1234567"), np.arange(1.0, 8)
    data = uq.Data([start * np.exp(-t) for start in starts], [t] * 7, run_labels=labels)
    posterior = from_draws(uq.Model(data, noise="normal"), {("x", "x"): -1.0}, x0=starts[:, None])
    axes = rendered(posterior.plot_fit()).axes
    assert axes[0].get_gridspec().get_geometry() == (2, 4)
    assert [ax.get_title("left") for ax in axes] == [f"Run {label}" for label in labels]
    np.testing.assert_allclose([ax.lines[0].get_ydata()[0] for ax in axes], starts)
    (ax,) = posterior.plot_fit(run=2, prob=0.5).axes
    assert ax.get_title("left") == "Run 2 (2 of 7)" and ax.collections[1].get_label() == "50% band"


def test_dates_and_held_out_points(from_draws):
    dates, x = pd.date_range("2024-01-01", periods=30), np.exp(-np.arange(30) / 10)
    posterior = from_draws(uq.Model(uq.Data(x[:20], dates[:20]), noise="normal"), {("x", "x"): -0.1})
    forecast = posterior.predict(dates)
    assert (forecast.to_frame()["date"] == dates).all() and "from 2024-01-01 to 2024-01-30" in repr(forecast)
    assert (forecast.band()["date"] == dates).all() and (forecast.measurements["date"] == dates).all()
    for held_out in (
        uq.Data(x[20:], dates[20:]),
        uq.Data(x, dates),
    ):  # On a clock of its own, and with the fitted rows.
        for figure in (forecast.plot(held_out=held_out), posterior.plot_fit(held_out=held_out)):
            (ax,) = rendered(figure).axes
            fitted, unseen = (points.get_offsets() for points in ax.collections[:2])
            np.testing.assert_allclose(np.vstack([fitted, unseen]), np.c_[date2num(dates), x])
            assert len(unseen) == 10 and "Jan" in [label.get_text() for label in ax.get_xticklabels()]
    with pytest.raises(uq.DataError, match="Name them as the fit does"):
        forecast.plot(held_out=uq.Data(x, dates, names=["other"]))


def test_smoothing_takes_jitter_from_an_edge_and_leaves_a_step():
    sd = np.where(np.arange(300) < 150, 1.0, 3.0)
    raw = central_interval(sd * np.random.default_rng(0).standard_normal((1000, 300)), 0.9)
    before, after = (edges / sd - [[-1.645], [1.645]] for edges in (raw, smoothed(raw, 0 * sd, 0.9, 1000)))
    assert after[:, :130].std() < 0.5 * before[:, :130].std() and np.abs(after).max() < 0.4


@pytest.mark.parametrize(
    "errors", [{"process_noise": 0.1}, {"noise_correlation": "infer"}], ids=["process", "correlated"]
)
@pytest.mark.filterwarnings("ignore::uqsindy.errors.ConvergenceWarning")
def test_bands_do_not_jump_at_the_end_of_the_record(quick, errors):
    t, rng = np.linspace(0, 4, 30), np.random.default_rng(0)
    drift = lfilter([0.05], [1, -0.85], rng.standard_normal(30))
    posterior = uq.fit(uq.Data(2 * np.exp(-t / 2) + drift, t), **quick | errors)
    forecast = posterior.predict(np.linspace(0, 6, 601))
    (series,) = series_of(forecast, 0.9, None)
    drawn, unconditional = np.ptp(series.noisy_band, axis=0), np.ptp(forecast.band(noise=True).values[..., 0], axis=0)
    assert unconditional[399] > 1.5 * unconditional[400] and drawn[399] == pytest.approx(drawn[400], rel=0.3)


def test_dates_serve_for_inputs_simulations_and_suggestions(from_draws):
    dates, t = pd.date_range("2024-01-01", periods=20), np.arange(20.0)
    data = uq.Data(t**2 / 2, dates, inputs={"u": t}, time_name="day")
    terms = {("x", "u"): 1.0, ("x", "1"): np.arange(400) % 2 * 1e-6}
    posterior = from_draws(uq.Model(data, uq.Terms(["1", "u"]), noise="normal"), terms, x0=0.0)
    later, ramp = ["2024-01-21", "2024-01-31"], {"u": (["2024-01-20", "2024-01-31"], [19, 30])}
    np.testing.assert_allclose(posterior.predict(later, inputs=ramp).median[:, 0], [200, 450], rtol=1e-5)
    np.testing.assert_allclose(posterior.equations.simulate(later, [200], inputs=ramp)[:, 0], [200, 450], rtol=1e-5)
    assert (posterior.suggest(t=later, inputs=ramp).sort_index()["date"] == pd.to_datetime(later)).all()


@pytest.mark.parametrize("name, value", [("seed", None), ("seed", -1), ("draws", 100.0), ("draws", True)])
def test_a_seed_or_count_that_is_not_whole_is_refused_by_name(decay_fit, decay_data, name, value):
    with pytest.raises(uq.ModelError, match=f"{name} must be a whole number"):
        decay_fit.predict([1.0], **{name: value})
    with pytest.raises(uq.ModelError, match=f"{name} must be a whole number"):
        uq.fit(decay_data(), **{name: value})
