import numpy as np
import pytest
from pde_support import (
    BURGERS,
    SCHRODINGER,
    SIVASHINSKY,
    SKEWED,
    burgers,
    equations_for,
    heat,
    noisy,
    skewed_diffusion,
    solved,
)

import uqsindy as uq
from uqsindy.dynamics.field.domain import Domain

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")
HEAT = {"u": {"u_xx": 0.1}}


def window_of_sivashinsky():
    field = solved("sivashinsky")
    return uq.Field(field.values[0, :40, 10:70], t=field.t[:40], x=field.x[10:70])


@pytest.mark.parametrize(
    ("make", "truth", "tolerance"),
    [
        (lambda: solved("sivashinsky"), SIVASHINSKY, 1e-3),
        (lambda: solved("schrodinger"), SCHRODINGER, 1e-3),
        (lambda: burgers(x=np.linspace(-1, 3, 120)), BURGERS, 1e-3),
        (window_of_sivashinsky, SIVASHINSKY, 0.02),
        (skewed_diffusion, SKEWED, 5e-3),
    ],
    ids=["stiff", "coupled", "open ends", "stiff with open ends", "plane"],
)
def test_simulation_matches_an_independent_solution(make, truth, tolerance):
    field = make()
    path = equations_for(field, truth).simulate(field.t, field.values[:, 0])
    np.testing.assert_allclose(path, field.values.swapaxes(0, 1), atol=tolerance * field.values.std())


def test_the_result_mirrors_the_start_and_can_begin_from_the_data():
    field = heat()
    equations = equations_for(noisy(field, 0.02), HEAT)
    np.testing.assert_allclose(
        equations.simulate([0, 30], np.cos(2 * field.x))[1], np.exp(-12) * np.cos(2 * field.x), atol=1e-9
    )
    assert equations.simulate([0, 1], {"u": np.cos(field.x)}).shape == (2, 1, 64)
    np.testing.assert_allclose(equations.simulate([7.0])[0, 0], np.exp(-0.7) * np.sin(field.x), atol=0.01)


def test_fixed_ends_hold_beyond_the_data():
    t, x = np.linspace(0, 1, 20), np.linspace(0, np.pi, 50)
    equations = equations_for(uq.Field(np.exp(-0.1 * t[:, None]) * np.sin(x), t=t, x=x), HEAT)
    np.testing.assert_allclose(equations.simulate([0, 5])[1, 0], np.exp(-0.5) * np.sin(x), atol=1e-4)
    settled = equations.simulate([0, 150], np.cos(x), boundary="fixed")[1]
    np.testing.assert_allclose(settled, 1 - 2 * x / np.pi, atol=1e-4)


def test_moving_ends_beyond_the_data_get_a_warning():
    field = burgers(x=np.linspace(-1, 3, 120))
    with pytest.warns(RuntimeWarning, match="known only from t = 0 to 10"):
        equations_for(field, BURGERS).simulate(np.linspace(9, 12, 101))


@pytest.mark.parametrize("level", [0, 0.1])
def test_periodic_axes_are_recognised(level):
    field = heat()
    closed = uq.Field(field.values[0][:, [*range(64), 0]], t=field.t, x=np.linspace(0, 2 * np.pi, 65))
    periods = [
        Domain(noisy(each, level)).periods for each in (field, closed, window_of_sivashinsky(), skewed_diffusion())
    ]
    assert periods == [[64], [64], [None], [None, None]]


def test_a_blow_up_is_reported_and_leaves_nan():
    equations = equations_for(heat(), {"u": {"u**2": 1, "u_xx": 0.1}})
    with pytest.warns(RuntimeWarning, match="blows up"):
        path = equations.simulate([0, 0.5, 2], np.ones(64))
    np.testing.assert_allclose(path[1], 2, rtol=1e-4)
    assert np.isnan(path[2]).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"t": [0, 1], "x0": np.ones(5)}, "every point"),
        ({"t": [-1, 1]}, "before the data"),
        ({"t": [1, 0], "x0": np.ones(64)}, "forwards"),
        ({"t": [0, 1], "boundary": "open"}, "periodic"),
        ({"t": np.linspace(0, 1, 5_000_000)}, "limit"),
    ],
)
def test_bad_requests_are_refused(arguments, message):
    with pytest.raises((uq.DataError, uq.ModelError), match=message):
        equations_for(heat(), HEAT).simulate(**arguments)
