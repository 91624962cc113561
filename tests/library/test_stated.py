"""Stated equations and observations mean what was written, however they are split into terms and coefficients."""

import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import uqsindy as uq
from uqsindy.library.basis import Basis
from uqsindy.library.known.resolution import resolve_known

T = np.arange(8.0)
DOSED = {"equations": {"gut": "-ka*gut", "body": "ka*gut - CL/V*body"}, "observed": {"conc": "body/V"}}
EXPRESSIONS = st.recursive(
    st.sampled_from(["x", "y", "u", "t", "a", "b", "c", "2", "0.5"]),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(["({} + {})", "({} - {})", "{}*{}", "{}/(3 + ({})**2)", "max({}, {})", "-{}*tanh({})"]),
        inner,
        inner,
    ),
    max_leaves=7,
)


def coefficients(basis, structure, values):
    return (structure.offset + structure.matrix @ [values.get(name, 0) for name in structure.names]).reshape(
        basis.allowed.shape
    )


@pytest.mark.parametrize("library", [None, uq.Polynomial(2)])
@given(EXPRESSIONS)
def test_any_equation_has_the_value_that_python_gives_it(library, text):
    basis, structure = resolve_known(library, ["x", "y"], ["u"], uq.Known(equations={"x": text}))
    basis = Basis.from_dict(basis.to_dict())
    at = {"x": 0.7, "y": -1.3, "u": 0.4, "t": 2.1, "a": 1.7, "b": -0.6, "c": 0.9}
    terms = basis.design([at["x"], at["y"]], [at["u"]], at["t"], [at[name] for name in basis.parameters])
    assert terms @ coefficients(basis, structure, at)[:, 0] == pytest.approx(
        eval(text, {"tanh": np.tanh}, at), abs=1e-12
    )
    assert sum(name.startswith("y'") for name in structure.names) == 10


def test_states_columns_and_unknowns():
    known = uq.Known(**DOSED, priors={"CL": dist.LogNormal(0, 1)}, signs={"ka": "+"})
    basis, structure = resolve_known(None, ["conc", "body"], [], known)
    assert (basis.states, basis.hidden, basis.shown) == (("body", "gut"), ("gut",), ("conc", "body", "gut"))
    assert (structure.names, list(structure.sign), basis.parameters) == (("ka",), [1], ("CL", "V"))
    assert basis.encoded_priors["CL"]["family"] == "LogNormal" and basis.encoded_priors["V"]["sign"] == 1
    assert_allclose(basis.read([6.0, 1.0], p=[1.0, 3.0]), [2, 6])


def test_how_a_stated_model_prints():
    known = uq.Known(equations={"S": "-beta*S - Vm*S/(K + S)"}, observed={"cases": "rho*integral(beta*S)"})
    basis, structure = resolve_known(None, ["cases"], [], known, runs=uq.Data(T, 7 * T).runs)
    equations = uq.Equations(basis, coefficients(basis, structure, {"beta": 2}), [3, 4, 0.5])
    assert equations.lines() == [
        "S' = -2*S - Vm*S/(K + S)",
        "cases = rho*integral(2*S, 7)",
        "Vm = 3",
        "K = 4",
        "rho = 0.5",
    ]
    assert r"- 3 \, \frac{S}{S + 4.0}" in equations.to_latex() and r"\int\limits_{t - 7.0}^{t}" in equations.to_latex()


def test_default_priors_follow_the_units():
    """Milligrams and hours against micrograms and minutes."""
    t, known = np.linspace(0.5, 24, 12), uq.Known(**DOSED, signs={"ka": "+", "CL": "+"}, x0={"gut": 0, "body": 0})

    def centres(mass, time):
        data = uq.Data(8 * (np.exp(-t / 10) - np.exp(-t)), time * t, names=["conc"], doses={"gut": [(0, 300 * mass)]})
        model = uq.Model(data, known=known, noise="normal")
        values = model.priors.unknowns.values(np.zeros(model.positions.size))
        return np.array([-values.xi[0, 0], *values.parameters])

    assert_allclose(centres(1000, 60), centres(1, 1) * [1 / 60, 1000 / 60, 1000], rtol=1e-3)
    assert np.abs(np.log10(centres(1, 1) / [1, 3.4, 34])).max() < 1


def test_no_term_drains_a_positive_state_that_is_empty():
    basis, structure = resolve_known(uq.Polynomial(2), ["a", "b"], [], uq.Known(positive=["a", "b"]))
    signed = {name for name, sign in zip(structure.names, structure.sign, strict=True) if sign > 0}
    assert signed == {"a': 1", "a': b", "a': b**2", "b': 1", "b': a", "b': a**2"} and structure.sign.min() == 0


def test_a_state_is_absent_only_if_nothing_is_seen_to_feed_it():
    def absent(b):
        data = uq.Data([np.column_stack([9 - T, 0 * T]), np.column_stack([8 - T, b])], [T, T], names=["a", "b"])
        return resolve_known(None, data.names, [], None, runs=data.runs)

    basis, structure = absent(1 + T)
    assert basis.absent == ("b",) and {name for name in structure.names if "b'" in name} == {
        "b': b",
        "b': a*b",
        "b': b**2",
    }
    assert_allclose(structure.x0["b"], [0, np.nan])
    assert absent(T)[0].absent == ()


@pytest.mark.parametrize(
    ("known", "message"),
    [
        ({"observed": {"z": "x"}}, "no column 'z'"),
        ({"observed": {"y": "k*h"}}, "holds no state"),
        ({"observed": {"y": "2*y"}, "equations": {"y": "-y"}}, "cannot be a state too"),
        ({"observed": {"y": "integral(x, w)"}}, "must be one positive number"),
        ({"observed": {"y": "x + u(t - 1)"}}, "not in what 'y' measures"),
        ({"equations": {"x": "integral(x)"}}, "cannot stand in an equation"),
        ({"equations": {"x": "y(t - 1)"}}, "Only inputs can be delayed"),
        ({"equations": {"x": "u(t + 1)"}}, "must be a positive number or an unknown"),
        ({"equations": {"x": "-k"}, "signs": {"k": "+"}, "positive": "x"}, "drains it even when it is zero"),
        ({"equations": {"x": "-k*x"}, "signs": {"K": "+"}}, "'K'.*unknowns are: 'k'"),
        ({"positive": "x", "x0": {"x": -1}}, "x0 is negative"),
        ({"equations": {"x": "-k*X"}}, "'X' is not a state or an input, but 'x' is"),
        ({"positive": "z"}, "no state 'z'"),
    ],
)
def test_statements_that_cannot_hold(known, message):
    with pytest.raises(uq.ModelError, match=message):
        uq.Model(uq.Data(np.column_stack([T, T**2]), T, inputs={"u": T}), known=uq.Known(**known))
