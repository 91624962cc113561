"""Whatever values the free parameters take, the coefficients obey what is known."""

import numpy as np
import numpyro.distributions as dist
import pytest
import scipy.optimize
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import uqsindy as uq
from uqsindy.library.basis import resolve
from uqsindy.library.distributions import decode
from uqsindy.library.known.structure import Structure, structure

SIR = resolve(uq.Polynomial(2), ["S", "I", "R"])


def equations(basis, found, **values):
    xi = found.offset + found.matrix @ [values.get(name, 0.0) for name in found.names]
    return uq.Equations(basis, xi.reshape(basis.allowed.shape)).lines()


def test_whole_equations_with_named_coefficients():
    known = uq.Known(equations={"S": "-b*I*S/4", "I": "(b*S/4 - (g + m))*I", "R": "g*I + 7"}, x0={"R": 0})
    found = structure(SIR, known)
    assert (found.names, found.required.all(), found.x0) == (("b", "g", "m"), True, {"R": 0})
    assert equations(SIR, found, b=8, g=3, m=2) == ["S' = -2*S*I", "I' = -5*I + 2*S*I", "R' = 7 + 3*I"]


def test_shared_coefficients_may_share_a_cell_and_leave_the_rest_open():
    shared = {"k1": {"S": "-S", "I": "S"}, "k2": {"S": {"S": -1}, "R": "2*S"}}
    found = structure(SIR, uq.Known(shared=shared, required=["k1"], signs={"I": {"S": "+"}, "k2": "-"}))
    assert len(found.names) == 30 - 3 + 2
    assert (list(found.required[:2]), list(found.sign[:2])) == ([True, False], [1, -1])
    assert equations(SIR, found, k1=2, k2=3) == ["S' = -5*S", "I' = 2*S", "R' = 6*S"]


def test_fixed_banned_and_required():
    basis = resolve(uq.Polynomial(1), ["x", "v"])
    found = structure(basis, uq.Known(fixed={"x": "v", "v": {"x": -4}}, banned=["1"], required={"v": "v"}))
    assert (found.names, list(found.required)) == (("v': v",), [True])
    assert equations(basis, found) == ["x' = v", "v' = -4*x"]


def test_second_order_statements_are_about_the_acceleration():
    basis = resolve(uq.Polynomial(1), ["x"], time_order=2)
    found = structure(basis, uq.Known(fixed={"x": {"1": -9.8}}))
    assert found.names == ("x_t': x", "x_t': x_t")
    assert equations(basis, found) == ["x' = x_t", "x_t' = -9.8"]


def test_a_sign_truncates_a_prior():
    known = uq.Known(priors={"S": {"I": dist.Normal(1, 2)}}, signs={"S": {"I": "-"}}, x0={"S": [1, 2]})
    found = Structure.from_dict(structure(SIR, known).to_dict())
    ((index, prior),) = found.encoded_priors.items()
    assert found.names[index] == "S': I" and found.required[index]
    exact = scipy.stats.truncnorm.logpdf(-1, -np.inf, -0.5, loc=1, scale=2)
    assert float(decode(prior).log_prob(-1.0)) == pytest.approx(exact, rel=1e-5)
    assert_array_equal(found.matrix, np.eye(30))
    assert_array_equal(found.x0["S"], [1, 2])


@given(st.lists(st.lists(st.integers(1, 3), min_size=4, max_size=4), min_size=1, max_size=2))
def test_transfers_span_exactly_the_conserving_models(totals):
    basis = resolve(uq.Polynomial(1), "abcd")
    found = structure(basis, uq.Known(conserved=[dict(zip("abcd", row, strict=True)) for row in totals]))
    rank = np.linalg.matrix_rank(totals)
    assert_allclose(np.einsum("ce,kef->ckf", totals, found.matrix.reshape(5, 4, -1)), 0, atol=1e-12)
    assert np.linalg.matrix_rank(found.matrix, tol=1e-9) == 5 * (4 - rank)
    assert np.count_nonzero(found.matrix, axis=0).max() <= rank + 1


def test_signs_on_transfers_allow_the_same_models_as_signs_on_cells():
    basis = resolve(uq.Terms("I"), "SIR")
    found = structure(basis, uq.Known(conserved="S + I + R", signs={"I": {"I": "-"}, "R": {"I": "+"}}))
    bounds = (np.where(found.sign > 0, 0, -np.inf), np.where(found.sign < 0, 0, np.inf))
    for xi, allowed in [([1, -3, 2], True), ([-1, -1, 2], True), ([-2, 1, 1], False), ([2, -1, -1], False)]:
        assert (scipy.optimize.lsq_linear(found.matrix, xi, bounds, method="bvls").cost < 1e-12) == allowed


def test_a_total_completes_what_is_stated():
    stated = {"S": "-beta*S*I", "I": "beta*S*I - gamma*I - 0.5*S"}
    found = structure(SIR, uq.Known(equations=stated, conserved="S + I + R"))
    assert found.names == ("beta", "gamma")
    assert equations(SIR, found, beta=2, gamma=3)[2] == "R' = 0.5*S + 3*I"


@pytest.mark.parametrize(
    ("known", "message"),
    [
        ({"required": {"S": ["I"]}, "banned": {"S": ["I"]}}, "S': I cannot be required"),
        ({"fixed": {"S": {"I": 1}}, "banned": {"S": "I"}}, "S': I is banned"),
        ({"fixed": {"S": {"I": 1}}, "signs": {"S": {"I": "-"}}}, "cannot take that sign"),
        ({"fixed": {"S": "I"}, "equations": {"S": "k*I"}}, "given twice"),
        ({"fixed": {"S": "I"}, "shared": {"k": {"S": "R"}}}, "both stated and part of"),
        ({"fixed": {"S": "k*I"}}, "not in the library"),
        ({"fixed": {"Z": "I"}}, "no equation 'Z'.*'S', 'I', 'R'"),
        ({"fixed": {"S": {"I": np.nan}}}, "finite number"),
        ({"required": ["S**3"]}, r"'S\*\*3', which is not in the library"),
        ({"equations": {"S": "-beta*S*i"}}, "'beta', 'i' are not among the variables"),
        ({"equations": {"S": "-k*S", "I": "k*S"}, "signs": {"k": "+", "S": {"S": "+"}}}, "both positive and"),
        ({"signs": {"S": {"I": "up"}}}, "A sign is"),
        ({"signs": ["I"]}, "needs a mapping"),
        ({"signs": {"S": {"I": "-"}}, "priors": {"S": {"I": dist.HalfNormal(1)}}}, "does not fit its"),
        ({"conserved": "S + I + R = 1"}, "without its value"),
        ({"conserved": ["S", "I", "R"]}, "two or more states"),
        ({"conserved": "S*I + R"}, "not in the states"),
        ({"conserved": "S + I", "fixed": {"S": "-I", "I": "2*I"}}, "change a conserved total"),
        ({"conserved": "S + I", "equations": {"S": "-k*I", "I": "0"}}, "nothing can make up"),
        ({"conserved": "S + I + R", "required": {"S": "I"}}, "Say where it"),
        ({"conserved": "S + I + R", "fixed": {"S": {"I": 1}}}, "could make up for it"),
        ({"x0": {"Z": 1}}, "no state 'Z'"),
    ],
)
def test_contradictions_are_named(known, message):
    with pytest.raises(uq.ModelError, match=message):
        structure(SIR, uq.Known(**known))
