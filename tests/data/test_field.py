import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import uqsindy as uq

T, X, Y = np.linspace(0, 1, 7), np.linspace(0, 2, 9), np.linspace(-1, 1, 8)
U = np.random.default_rng(0).normal(size=(7, 9))
CUBE = np.random.default_rng(1).normal(size=(7, 9, 8))


def test_swapped_axes_are_named_with_their_fix():
    with pytest.raises(uq.DataError, match=r"must be \(t, x\).*look like \(x, t\): pass u\.T"):
        uq.Field(U.T, t=T, x=X)
    with pytest.raises(uq.DataError, match=r"look like \(x, y, t\): pass u\.transpose\(2, 0, 1\)"):
        uq.Field(CUBE.transpose(1, 2, 0), t=T, x=X, y=Y)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"u": U[:, :5]}, r"shape \(7, 5\)"),
        ({"u": CUBE}, r"must be \(t, x\)"),
        ({"u": np.where(U > 1.3, np.inf, U)}, "infinite .* first at t = "),
        ({"u": np.ma.masked_greater(U, np.quantile(U, 0.1))}, "blank .* limit is 80%"),
        ({"inputs": {"v": U[1:]}}, "Input v has shape"),
        ({"inputs": {"u_x": U}}, "taken by a coordinate or a derivative"),
        ({"inputs": U}, "must map each name"),
        ({"u": np.where(U > 1.3, np.inf, U)}, "infinite"),
        ({"u": np.full(U.shape, "a")}, "not a number"),
        ({"u": np.ones(U.shape)}, "constant"),
        ({"u": {}}, "at least one field"),
        ({"u": {"x": U}}, "taken"),
        ({"u": {"u": U, "u_x": U}}, "taken"),
        ({"t": 0.1}, "not a step"),
        ({"x": np.meshgrid(X, T)[0]}, "meshgrid"),
        ({"x": np.zeros(9)}, "repeated"),
    ],
)
def test_bad_fields_get_a_clear_error(changes, message):
    with pytest.raises(uq.DataError, match=message):
        uq.Field(**{"u": U, "t": T, "x": X} | changes)


def test_an_oversized_field_is_refused_before_it_is_copied():
    grid = np.arange(1000.0)
    with pytest.raises(uq.DataError, match="limit"):
        uq.Field(np.broadcast_to(0.0, (1000,) * 3), t=grid, x=grid, y=grid)


@given(st.permutations(range(7)), st.permutations(range(9)))
def test_coordinates_in_any_order_are_sorted(rows, columns):
    field = uq.Field(U[np.ix_(rows, columns)], t=T[rows], x=X[columns])
    np.testing.assert_array_equal(field.values[0], U)
    np.testing.assert_allclose(field.x, X)


def test_a_real_field_as_matlab_stores_it():
    field = uq.Field(U + 1e-9j, t=T[:, None], x=X.astype(np.float32)[None] + 100)
    assert field.names == ("u",)
    np.testing.assert_array_equal(field.values[0], U)


def test_a_complex_field_is_split():
    field = uq.Field({"psi": U + 2j * U}, t=T, x=X)
    assert field.names == ("psi_re", "psi_im")
    np.testing.assert_array_equal(field.values, [U, 2 * U])


def test_xarray_in_any_order_and_with_dates():
    days = np.datetime64("2020-01-01") + np.timedelta64(2, "D") * np.arange(7)
    array = xr.DataArray(CUBE, {"time": days, "lon": X, "lat": Y}, ("time", "lon", "lat"), name="sea level")
    field = uq.Field.from_xarray(array.transpose("lat", "time", "lon"), x="lon", y="lat")
    assert field.names == ("sea_level",)
    np.testing.assert_array_equal(field.values[0], CUBE)
    np.testing.assert_allclose(field.t, 2 * np.arange(7))
    with pytest.raises(uq.DataError, match="Say which is which"):
        uq.Field.from_xarray(array)
    pair = xr.Dataset({"a": (("x", "t"), U.T), "b": (("t", "x"), -U)}, {"t": T, "x": X})
    np.testing.assert_array_equal(uq.Field.from_xarray(pair).values, [U, -U])


def test_a_density_integrates_to_one_and_survives_storage():
    walks = np.random.default_rng(0).normal(size=(500, 20)).cumsum(axis=1)
    field = uq.density(walks, np.arange(20))
    np.testing.assert_allclose(field.values[0].sum(axis=1) * (field.x[1] - field.x[0]), 1)
    np.testing.assert_equal(uq.Field.from_dict(field.to_dict()).to_dict(), field.to_dict())
    assert field.flux_noise == pytest.approx((1 / 500,), rel=0.06)
    with pytest.raises(uq.DataError, match="swapaxes"):
        uq.density(walks.T, np.arange(20))
    with pytest.raises(uq.DataError, match="at least 100 walkers"):
        uq.density(walks[:5], np.arange(20))
