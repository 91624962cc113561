"""Fields with known input fields, and with blank cells."""

import numpy as np
import pde_support as known
import pytest
import xarray as xr
from pde_support import TRANSPORT, assert_equations, blanked, noisy, transported, wind
from support import assert_recovers

import uqsindy as uq

FIELD = transported()
SCATTERED = np.random.default_rng(1).random(FIELD.values.shape) < 0.3


def steady(t, x):
    return 1 + 0.5 * np.sin(x)


@pytest.mark.parametrize("form", ["weak", "strong"])
@pytest.mark.parametrize("blank", [False, SCATTERED], ids=["whole", "blanks"])
@pytest.mark.parametrize("level", [0, 0.05])
def test_a_known_velocity_gets_no_equation(form, blank, level):
    assert_equations(uq.sindy(blanked(noisy(FIELD, level), blank), form=form), TRANSPORT, rtol=0.02)


def test_a_velocity_that_was_measured_with_noise_and_blanks():
    v = FIELD.inputs["v"] + np.random.default_rng(2).normal(0, 0.02, FIELD.inputs["v"].shape)
    field = uq.Field(
        {"r": noisy(FIELD, 0.02).values[0]}, **FIELD.grids, inputs={"v": np.where(SCATTERED[0], np.nan, v)}
    )
    equations = uq.sindy(field)
    assert_equations(equations, TRANSPORT, rtol=0.02)
    assert np.std(equations.simulate(field.t) - FIELD.values.swapaxes(0, 1)) < 0.03 * FIELD.values.std()


def test_derivatives_that_vanish_give_no_terms():
    field = transported(lambda t, x: np.cos(t) + 0 * x)
    assert field.inputs["v"].shape == (len(field.t), 1)
    equations = uq.sindy(noisy(field, 0.02))
    assert_equations(equations, {"r": {"v*r_x": -1}}, rtol=0.01)
    assert not {"v_x", "r*v_x", "r*v_xx + v*r_xx + 2*r_x*v_x"} & set(equations.basis.names)


@pytest.mark.parametrize("where", [np.s_[:, 30:60, 60:110], np.s_[:, :, 70:100], np.s_[:, 1::3]])
@pytest.mark.parametrize("level", [0, 0.05])
def test_holes_and_lost_frames(where, level):
    field = noisy(known.burgers(), level)
    blank = np.zeros(field.values.shape, bool)
    blank[where] = True
    assert_equations(uq.sindy(blanked(field, blank)), known.BURGERS, rtol=0.02)


def test_the_strong_form_refuses_a_hole():
    field = known.burgers()
    with pytest.raises(uq.DataError, match='form="weak"'):
        uq.sindy(blanked(field, abs(field.x - 1) < 1), form="strong")


def test_a_source_in_a_plane_from_xarray():
    plane = known.skewed_diffusion()
    x, y = np.ix_(plane.x, plane.y)
    # A steady part w adds the source -(its own rate of change under the free equation).
    w, source = np.sin(1.3 * x) + np.exp(-y), 0.169 * np.sin(1.3 * x) - 0.7 * np.exp(-y)
    u = np.where(np.random.default_rng(0).random(plane.values[0].shape) < 0.2, np.nan, plane.values[0] + w)
    data = xr.Dataset({"u": (("t", "x", "y"), u), "s": (("y", "x"), source.T)}, plane.grids)
    equations = uq.sindy(uq.Field.from_xarray(data, inputs="s"), uq.PDELibrary(1, 2))
    assert_equations(equations, {"u": known.SKEWED["u"] | {"s": 1}}, rtol=0.01)


@pytest.mark.parametrize("way", ["array", "samples", "pair"])
def test_simulating_under_another_input(way):
    t = 0.6 * FIELD.t
    velocity = steady if way == "array" else lambda t, x: wind(2 * t, -x)
    truth = transported(velocity, t)
    samples = truth.inputs["v"]
    given = {"array": samples[0], "samples": samples, "pair": (t, samples)}[way]
    path = known.equations_for(FIELD, TRANSPORT).simulate(t, truth.values[0, 0], {"v": given})
    np.testing.assert_allclose(path, truth.values[0], atol=1e-3)


def test_a_posterior_forecasts_and_is_saved(tmp_path):
    field = blanked(noisy(FIELD, 0.05), SCATTERED)
    posterior = uq.fit(field, uq.PDELibrary(1, 2))
    assert_recovers(posterior, TRANSPORT)
    assert posterior.sample["sigma"].mean() == pytest.approx(0.05 * FIELD.values.std(), rel=0.06)
    posterior.save(tmp_path / "fit.nc")
    loaded = uq.load(tmp_path / "fit.nc")
    np.testing.assert_array_equal(loaded.model.data.values, field.values)

    later = np.linspace(3, 4, 11)
    with pytest.raises(uq.DataError, match="known from t = 0 to 3"):
        loaded.predict(later)
    forecast = loaded.predict(later, inputs={"v": wind}, draws=40)
    np.testing.assert_array_equal(forecast.draws, posterior.predict(later, inputs={"v": wind}, draws=40).draws)
    truth = transported(t=np.r_[0, later]).values[0, 1:]
    lower, upper = forecast.band(0.9).values[:, :, 0]
    assert np.mean((lower < truth) & (truth < upper)) > 0.7
    assert np.std(forecast.median[:, 0] - truth) < 0.05 * truth.std()
