"""The print-out, the exports and the simulation all show one model."""

import numpy as np
import pandas as pd
import pytest
import sympy
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import solve_ivp

import uqsindy as uq
from uqsindy.library.basis import resolve

FORCED = resolve(uq.Terms(["x", "u", "cos(w*t)", "log(x)"], {"w": (1, 3)}), ["x"], ["u"])
PREY = uq.datasets.lotka_volterra_equations()


def test_text_and_latex():
    basis = resolve(uq.Terms(["1", "1 - in_bed", "theta/(K + theta)"], {"K": (0, 1)}), ["theta", "in_bed", "y2"])
    equations = uq.Equations(basis, [[-3e-7, 0, 0], [1234.56, 0, 0], [0, -1, 0]], [0.25], notes=["a <b>"])
    assert str(equations).splitlines() == [
        "theta' = -3e-7 + 1235*(1 - in_bed)",
        "in_bed' = -theta/(K + theta)",
        "y2' = 0",
        "K = 0.25",
        "Note: a <b>",
    ]
    assert equations.to_latex().splitlines()[1:-1] == [
        r"\frac{d \theta}{dt} &= -3 \times 10^{-7} + 1235 \, \left(1 - \mathrm{in\_bed}\right) \\",
        r"\frac{d \mathrm{in\_bed}}{dt} &= -\frac{\theta}{\theta + 0.25} \\",
        r"\frac{d y_{2}}{dt} &= 0",
    ]
    assert "a &lt;b&gt;" in equations._repr_html_()
    assert equations.coefficients.loc["1 - in_bed", "theta"] == 1234.56


def test_names_that_sympy_reserves_stay_plain_symbols():
    equations = uq.Equations(resolve(uq.Terms("S*I*E"), "SIE"), [[2, 0, 0]])
    assert equations.to_sympy() == {"S": 2.0 * sympy.prod(sympy.symbols("S I E")), "I": 0, "E": 0}


def test_exported_equations_give_the_same_simulation():
    equations, t = uq.Equations(FORCED, [[-1], [2], [0.3], [0.1]], [2.5]), np.linspace(3, 9, 20)
    rate = sympy.lambdify(sympy.symbols("t x u"), equations.to_sympy()["x"])
    exact = solve_ivp(lambda t, x: rate(t, x, np.sqrt(t)), (3, 9), [1], t_eval=t, rtol=1e-10, atol=1e-12)
    assert_allclose(equations.simulate(t, 1, {"u": np.sqrt}), exact.y.T, rtol=1e-6)


def test_inputs_in_every_form():
    t = np.linspace(0, 5, 11)
    exact = 2 * (t - 1) + 3 * np.exp(-t)
    equations = uq.Equations(FORCED, [[-1], [2], [0], [0]], data=uq.Data(exact, t, inputs={"u": t}))
    for inputs in (None, {"u": t}, {"u": ([9, 0], [9, 0])}, {"u": lambda time: time}):
        assert_allclose(equations.simulate(t, [1], inputs)[:, 0], exact, rtol=1e-7)
    assert_allclose(equations.simulate(t, [1], {"u": 0.5}), 1)
    with pytest.raises(uq.DataError, match="'u' is known from time 0 to 5"):
        equations.simulate([0, 6], [1])


def test_inputs_on_different_grids_keep_their_jumps():
    basis = resolve(uq.Polynomial(1), ["x"], ["a", "b"])
    inputs = {"a": ([0, 1, 1, 4], [0, 0, 5, 5]), "b": ([0, 4], [0, 8])}
    assert_allclose(uq.Equations(basis, [[0], [0], [1], [1]]).simulate([0, 2, 4], [0], inputs)[:, 0], [0, 9, 31])


def test_start_by_name():
    for x0 in ({"v": 5, "u": 10}, pd.Series({"v": 5, "u": 10})):
        assert_array_equal(PREY.simulate([0, 1], x0), PREY.simulate([0, 1], [10, 5]))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0, 1], [1]), "one value for each of 'u', 'v'"),
        (([0, 1], {"u": 1}), "no value for the state 'v'"),
        (([0, 1], [1, np.nan]), "finite"),
        (([0, 1],), "x0 is needed"),
        ((5, [1, 1]), "flat array"),
        (([0, 1], [1, 1], {"dose": 1}), "no input 'dose'"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(uq.DataError, match=message):
        PREY.simulate(*arguments)


def test_blowing_up_warns():
    equations = uq.Equations(PREY.basis, np.outer(np.array(PREY.basis.names) == "u**2", [1, 0]))
    with pytest.warns(RuntimeWarning, match="t = 1.5"):
        assert_allclose(equations.simulate([0, 0.5, 1.5], [1, 1])[:, 0], [1, 2, np.nan])
