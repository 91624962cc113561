import matplotlib.pyplot as plt
import numpy as np
import pytest
from pde_support import BURGERS, assert_equations, burgers, heat, noisy

import uqsindy as uq

LIBRARY = uq.PDELibrary(2, 2)


@pytest.fixture(scope="module")
def early_burgers():
    return uq.fit(noisy(burgers(np.linspace(0, 6, 61)), 0.05), LIBRARY, method="gaussian")


def test_the_forecast_follows_the_held_out_field(early_burgers):
    assert_equations(early_burgers.equations, BURGERS, 0.02)
    t = np.linspace(6.1, 10, 14)
    forecast, truth = early_burgers.predict(t), burgers(t).values[0]
    assert forecast.draws.dims == ("draw", "time", "state", "x") and forecast.failed == 0
    assert np.linalg.norm(forecast.median.values[:, 0] - truth) < 0.02 * np.linalg.norm(truth)
    lower, upper = forecast.band(0.9, noise=True).values[:, :, 0]
    sigma = 0.05 * burgers(np.linspace(0, 6, 61)).values.std()
    measured = truth + sigma * np.random.default_rng(1).normal(size=truth.shape)
    assert np.mean((lower < measured) & (measured < upper)) == pytest.approx(0.9, abs=0.04)


def test_a_saved_fit_forecasts_and_plots_the_same(early_burgers, tmp_path):
    early_burgers.save(tmp_path / "fit.nc")
    t = np.linspace(0, 6.5, 14)
    before, after = (each.predict(t, draws=10) for each in (early_burgers, uq.load(tmp_path / "fit.nc")))
    np.testing.assert_array_equal(before.draws, after.draws)
    figure = after.plot()
    assert [ax.get_title() for ax in figure.axes[:4]] == ["u: data", "u: fit", "u: residual", "u at t = 6"]
    plt.close(figure)


def test_a_held_out_field_is_drawn_on_the_users_axes(early_burgers):
    later = burgers(np.linspace(6.1, 10, 14))
    figure, axes = plt.subplots(2, 2)
    assert early_burgers.predict(later.t, draws=5).plot(held_out=later, axes=axes) is figure
    np.testing.assert_array_equal(axes[0, 0].collections[0].get_array(), later.values[0])
    plt.close(figure)


def test_running_out_of_steps_is_not_called_blowing_up(early_burgers):
    assert "100% of the draws run out of steps" in repr(early_burgers.predict([0, 6], draws=2, max_steps=3))


def test_noiseless_data_give_no_false_terms():
    assert_equations(uq.fit(burgers(), LIBRARY, method="gaussian").equations, BURGERS, 1e-3)


def test_one_mode_shares_the_probability_between_decay_and_diffusion():
    posterior = uq.fit(noisy(heat((1, 0)), 0.01), LIBRARY, method="gaussian")
    assert posterior.inclusion["u"][["u", "u_xx"]].between(0.1, 0.95).all()
    assert any("told apart" in note for note in posterior.notes)


def test_bands_in_an_open_window_carry_the_noise_of_its_boundary_values():
    field = burgers(x=np.linspace(-1, 3, 120))
    covered = []
    for seed in range(4):
        forecast = uq.fit(noisy(field, 0.1, seed), LIBRARY, method="gaussian").predict(field.t[::10], draws=40)
        lower, upper = forecast.band(0.9).values[:, :, 0]
        covered.append((lower < field.values[0, ::10]) & (field.values[0, ::10] < upper))
    # Errors are smooth, so each fit has only a few independent ones.
    assert np.mean(covered) > 0.7 and np.mean(np.array(covered)[..., [0, -1]]) > 0.7
