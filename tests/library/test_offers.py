"""The families that a growing library draws on."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from uqsindy.library.domains import finite_everywhere
from uqsindy.library.expressions import evaluate, name_of, normal_form
from uqsindy.library.grown import Grown
from uqsindy.library.offers import offers

AMOUNT, SWING = np.linspace(0.5, 6, 50), np.linspace(-2, 3, 50)


def by_name(**values):
    return {offer.name.replace("?", ""): offer for offer in offers(values)}


def test_a_form_shares_its_probability_among_its_terms():
    def total(names):
        found = offers(dict.fromkeys(names, AMOUNT))
        return sum(each.probability for each in found if each.shape.family == "exponentials")

    assert total("xyzw") == pytest.approx(total("x"))


def test_no_term_is_offered_twice():
    found = offers({"x": AMOUNT, "y": SWING, "z": AMOUNT[::-1] + 7})
    assert len({normal_form(each.term)[1] for each in found}) == len(found)


def test_terms_are_offered_only_inside_their_domains():
    found = by_name(x=AMOUNT, y=SWING, z=AMOUNT - 0.5)
    assert {"sqrt(x)", "log(x)", "x/(K + x)", "y*abs(y)", "sqrt(z)", "z*log(z)"} <= set(found)
    assert not {"sqrt(y)", "log(y)", "y/(K + y)", "1/y", "x*abs(x)", "log(z)", "1/z"} & set(found)


def test_sines_are_of_radians_or_degrees_that_the_rows_follow():
    assert "sin(x)" in by_name(x=SWING)
    assert "sin(pi*x/180)" in by_name(x=np.degrees(SWING))
    assert not any("sin" in name for unit in (1e-3, 1e5) for name in by_name(x=unit * SWING))


@given(st.floats(-9, 9))
def test_terms_with_unknowns_have_the_same_shapes_in_any_unit(decades):
    ours, theirs = ([o for o in offers({"x": x}) if o.shape.unknowns] for x in (AMOUNT, AMOUNT * 10**decades))
    for one, other in zip(ours, theirs, strict=True):
        inner = np.full(len(one.shape.unknowns), 0.7)
        ratio = other.value({"x": AMOUNT * 10**decades}, inner) / one.value({"x": AMOUNT}, inner)
        assert one.probability == other.probability
        np.testing.assert_allclose(ratio, ratio[0], rtol=1e-8)


def test_an_absent_term_spoils_no_draw_outside_its_domain():
    found = offers({"x": AMOUNT})
    values = {"?K": 0.7, "?m": 2.0, "?n": 2.5}

    def absent(x):
        return sum(0.0 * evaluate(finite_everywhere(each.term), jnp, values | {"x": x}) for each in found)

    with jax.enable_x64(True):
        rate, slope = jax.jit(jax.vmap(jax.value_and_grad(absent)))(jnp.array([-1e4, -1.0, 0.0, 1e4]))
    assert not np.any(rate)
    assert not np.any(slope)
    for each in found:
        inside = values | {"x": AMOUNT}
        np.testing.assert_array_equal(*(evaluate(t, np, inside) for t in (finite_everywhere(each.term), each.term)))


def test_unknowns_take_no_name_that_is_in_use():
    found = by_name(K=AMOUNT)
    library = Grown([found["K/(K + K)"], found["1/(1 + (K/K)**n)"]], taken=["K", "K3"])
    assert library.unknowns == [["K2"], ["K4", "n4"]]
    assert name_of(library.added[1]) == "1/(1 + (K/K4)**n4)"
